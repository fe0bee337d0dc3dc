//! A way back for the replies to requests whose reply queue only the source has.
//!
//! The destination gets a queue in that one's place. It holds nothing: it dead-letters each reply at
//! once to the shovel's reply exchange, with the real queue's name as the key.

use std::collections::HashMap;
use std::slice;
use std::time::Duration;

use ferrymq_amqp::client::{ACCESS_REFUSED, NOT_FOUND, RESOURCE_LOCKED};
use ferrymq_catalog::DIRECT_REPLY_TO;
use ferrymq_message::{MAX_NAME_LEN, Properties, TableBuf, Value};
use ferrymq_queue::QueueSpec;
use tokio::time::Instant;

use crate::amqp::end::AmqpEnd;
use crate::amqp::uri::AmqpUri;
use crate::failure::Failure;
use crate::key::digest;
use crate::link::Link;

/// A reply may come so long after its request has been shovelled.
const REPLY_TIME: Duration = Duration::from_secs(5 * 60);
/// What the brokers have said of a reply queue holds for so long.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MAX_KNOWN: usize = 10_000;
/// Any publisher can make up the names of reply queues.
const MAX_REPLACEMENTS: usize = 10_000;

pub(super) struct Replies<'a> {
    link: &'a Link,
    exchange: &'a str,
    /// The source and the destination.
    uris: [AmqpUri; 2],
    /// Connections of their own, on which no request waits behind a delivery.
    ends: Option<[AmqpEnd; 2]>,
    /// The reply queues that have been checked, each with the queue in its place if it needs one.
    known: HashMap<String, Option<String>>,
    known_since: Instant,
    /// When each queue that has been made was last declared.
    replacements: HashMap<String, Instant>,
}

fn reply_to<'a>(properties: &Properties<'a>) -> Option<&'a str> {
    str::from_utf8(properties.reply_to?).ok().filter(|it| !it.is_empty())
}

impl<'a> Replies<'a> {
    pub(super) fn new(link: &'a Link, exchange: &'a str, uris: [AmqpUri; 2]) -> Self {
        Self {
            link,
            exchange,
            uris,
            ends: None,
            known: HashMap::new(),
            known_since: Instant::now(),
            replacements: HashMap::new(),
        }
    }

    /// The message's reply queue, if that has yet to be [checked](Self::check).
    pub(super) fn unchecked(&mut self, properties: &[u8]) -> Option<String> {
        let queue = reply_to(&Properties::decode(properties).ok()?)?;
        if self.known_since.elapsed() > CHECK_INTERVAL || self.known.len() >= MAX_KNOWN {
            self.known.clear();
            self.replacements.retain(|_, declared| declared.elapsed() < REPLY_TIME);
            self.known_since = Instant::now();
        }
        (!self.known.contains_key(queue)).then(|| queue.to_owned())
    }

    /// The `reply_to` that the message is to have in the place of its own.
    pub(super) fn replacement(&self, properties: &Properties) -> Option<&str> {
        self.known.get(reply_to(properties)?)?.as_deref()
    }

    /// If that fails, the request goes on as it is. It is worth more than its reply.
    pub(super) async fn check(&mut self, queue: String) {
        // A broker hangs up on connections that have been idle, since they send no heartbeats.
        let was_connected = self.ends.is_some();
        let outcome = match self.find_replacement(&queue).await {
            Err(failure) if was_connected && failure.code.is_none() => {
                self.find_replacement(&queue).await
            }
            outcome => outcome,
        };
        let note = |failure: &Failure| {
            self.link.note_error(&format_args!("a reply has no way back, since {failure}"))
        };
        self.known.insert(queue, outcome.inspect_err(note).ok().flatten());
    }

    /// A `reply_to` that names no queue of the source means something else, and stays.
    async fn find_replacement(&mut self, queue: &str) -> Result<Option<String>, Failure> {
        let [mut source, mut destination] = match self.ends.take() {
            Some(ends) => ends,
            None => {
                let [source, destination] = self.uris.each_ref().map(slice::from_ref);
                [
                    AmqpEnd::connect(self.link, source).await?,
                    AmqpEnd::connect(self.link, destination).await?,
                ]
            }
        };
        let mut replacement = None;
        if queue.starts_with(DIRECT_REPLY_TO)
            || (!has_queue(&mut destination, queue).await? && has_queue(&mut source, queue).await?)
        {
            let (name, spec) = self.replacement_for(queue);
            if self.replacements.len() >= MAX_REPLACEMENTS && !self.replacements.contains_key(&name)
            {
                self.ends = Some([source, destination]);
                return Err(Failure::new(format_args!(
                    "{MAX_REPLACEMENTS} reply queues are in use"
                )));
            }
            self.replacements.insert(name.clone(), Instant::now());
            // Declaring it again puts its expiry off.
            replacement = Some(destination.declare_queue(&name, &spec).await?);
        }
        self.ends = Some([source, destination]);
        Ok(replacement)
    }

    fn replacement_for(&self, queue: &str) -> (String, QueueSpec) {
        let id = digest([self.exchange, queue]);
        let shown = self.exchange.trim_start_matches("amq.");
        let shown = &shown[..shown.floor_char_boundary(MAX_NAME_LEN - id.len() - 1)];
        let arguments = TableBuf::from_iter([
            ("x-queue-type", Value::text("classic")),
            ("x-message-ttl", Value::Integer(0)),
            ("x-dead-letter-exchange", Value::text(self.exchange)),
            ("x-dead-letter-routing-key", Value::text(queue)),
            ("x-expires", Value::Integer((REPLY_TIME + CHECK_INTERVAL).as_millis() as i64)),
        ]);
        (format!("{shown}.{id}"), QueueSpec { durable: true, arguments, ..QueueSpec::default() })
    }
}

async fn has_queue(end: &mut AmqpEnd, name: &str) -> Result<bool, Failure> {
    match end.queue_depth(name).await {
        Ok(_) => Ok(true),
        Err(failure) => match failure.code {
            Some(RESOURCE_LOCKED) => Ok(true),
            Some(NOT_FOUND | ACCESS_REFUSED) => Ok(false),
            _ => Err(failure),
        },
    }
}
