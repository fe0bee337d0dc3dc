//! How far a shovel has come in a stream, which does not keep that for its consumers.

use std::collections::VecDeque;
use std::time::Duration;

use ferrymq_amqp::client::Delivery;
use ferrymq_message::{Properties, TableBuf, Value};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::spec::{ShovelSpec, Source};
use crate::amqp::headers::with_header;
use crate::failure::Failure;
use crate::key::digest;
use crate::link::Link;
use crate::memory::Remembered;

pub(super) const OFFSET: &str = "x-stream-offset";
/// After a crash, the messages of so long a time are sent again.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    /// Stands for the source and the consumer's arguments. A shovel with others starts anew.
    source: String,
    /// The source's URIs, with no logins. They may change, as long as one stays.
    places: Vec<String>,
    start: Start,
}

/// Where the next consumer starts.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Start {
    /// The arguments say where, or the source is no stream.
    AsGiven,
    /// The shovel is to have what has come since this second, and has had no message yet.
    At(u64),
    /// The destination has confirmed the message with this offset.
    After(i64),
}

impl Remembered for Position {
    const COMPONENT: &str = "shovel-state";
}

/// The first form in which a position was stored. Its `source` stands for the first URI too.
#[derive(Clone, Serialize, Deserialize)]
struct BareOffset {
    source: String,
    offset: i64,
}

impl Remembered for BareOffset {
    const COMPONENT: &str = Position::COMPONENT;
}

pub(crate) struct Progress<'a> {
    link: &'a Link,
    position: Mutex<Position>,
    /// When the position was made, unless it was stored.
    made: Option<Instant>,
}

/// The offsets of the messages that are on their way.
pub(super) struct Offsets<'a> {
    progress: &'a Progress<'a>,
    /// This is `None` once a message has shown that the source is no stream.
    pending: Option<VecDeque<i64>>,
}

impl<'a> Progress<'a> {
    pub(crate) fn load(link: &'a Link, spec: &ShovelSpec) -> Self {
        let arguments = String::from_utf8_lossy(spec.consumer_arguments.as_table().as_bytes());
        let source = digest([&*spec.source.to_string(), &arguments]);
        let places: Vec<_> = spec.source_uris.iter().map(ToString::to_string).collect();
        let stored = Position::load(link)
            .filter(|it| it.source == source && it.places.iter().any(|it| places.contains(it)));
        let stored = stored.map(|it| it.start).or_else(|| {
            let source = digest([&*places[0], &spec.source.to_string(), &arguments]);
            BareOffset::load(link)
                .filter(|it| it.source == source)
                .map(|it| Start::After(it.offset))
        });

        let made = stored.is_none().then(Instant::now);
        let given = spec.consumer_arguments.as_table().get(OFFSET);
        let starts_now = matches!(spec.source, Source::Queue(_))
            && given.is_none_or(|it| it.as_str() == Some("next"));
        let start =
            if starts_now { Start::At(link.broker().now().as_secs()) } else { Start::AsGiven };
        let start = stored.unwrap_or(start);
        Self { link, position: Mutex::new(Position { source, places, start }), made }
    }

    /// The consumer's arguments to go on with, if there is anything to go on from.
    pub(super) fn resuming(&self, spec: &ShovelSpec) -> Option<TableBuf> {
        // Any other queue refuses an offset, and its broker logs that. So a prompt start names none.
        let is_prompt = self.made.is_some_and(|it| it.elapsed() < Duration::from_secs(1));
        let offset = match self.position.lock().start {
            Start::At(seconds) if !is_prompt => Value::Timestamp(seconds),
            Start::After(offset) => Value::Integer(offset.saturating_add(1)),
            Start::At(_) | Start::AsGiven => return None,
        };
        Some(with_header(spec.consumer_arguments.as_table(), OFFSET, offset))
    }

    pub(super) fn note_no_stream(&self) {
        self.position.lock().start = Start::AsGiven;
    }

    pub(super) fn offsets(&'a self) -> Offsets<'a> {
        Offsets { progress: self, pending: Some(VecDeque::new()) }
    }

    pub(crate) async fn save(&self) -> Result<(), Failure> {
        let position = self.position.lock().clone();
        Ok(position.save(self.link).await?)
    }

    /// Goes on until it fails.
    pub(super) async fn keep_saving(&self) -> Failure {
        loop {
            sleep(SAVE_INTERVAL).await;
            if let Err(failure) = self.save().await {
                return failure;
            }
        }
    }
}

impl Offsets<'_> {
    #[inline]
    pub(super) fn note_delivery(&mut self, delivery: &Delivery) {
        let Some(pending) = &mut self.pending else { return };
        let offset = || Properties::decode(delivery.properties).ok()?.header(OFFSET)?.as_integer();
        match offset() {
            Some(offset) => pending.push_back(offset),
            None => {
                self.pending = None;
                self.progress.note_no_stream();
            }
        }
    }

    pub(super) fn note_acknowledged(&mut self, count: u64) {
        if let Some(pending) = &mut self.pending
            && let Some(offset) = pending.drain(..pending.len().min(count as usize)).next_back()
        {
            self.progress.position.lock().start = Start::After(offset);
        }
    }
}
