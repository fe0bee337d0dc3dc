//! Messages on their way into one queue of this broker.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_api::{Deposit, MovedMessage, QueueSummary};
use indicatif::ProgressBar;

use super::age::Ages;
use super::amqp::Delivery;
use super::target::{is_stream, limit, queue_with_counts};
use crate::http::path;
use crate::{Control, Error};

/// A batch holds this much in memory, and one message more.
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Batch<'a> {
    broker: &'a Control,
    vhost: &'a str,
    queue: &'a str,
    progress: &'a ProgressBar,
    ages: &'a mut Ages,
    pending: Vec<Delivery>,
    pending_bytes: usize,
    /// How many messages the broker has confirmed.
    pub stored: u64,
    /// The tag of the last of them, until it is taken to be acknowledged.
    pub confirmed_tag: Option<u64>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(
        broker: &'a Control,
        vhost: &'a str,
        queue: &'a str,
        progress: &'a ProgressBar,
        ages: &'a mut Ages,
    ) -> Self {
        Self {
            broker,
            vhost,
            queue,
            progress,
            ages,
            pending: Vec::new(),
            pending_bytes: 0,
            stored: 0,
            confirmed_tag: None,
        }
    }

    pub(super) fn push(&mut self, delivery: Delivery) -> Result<(), Error> {
        self.pending_bytes += delivery.properties.len() + delivery.body.len();
        self.pending.push(delivery);
        if self.pending_bytes < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    pub(super) fn flush(&mut self) -> Result<(), Error> {
        self.pending_bytes = 0;
        let pending = std::mem::take(&mut self.pending);
        self.store(&pending)
    }

    /// The broker takes all of a request or none. Halving one that it refuses stores everything
    /// before the message that is at fault.
    fn store(&mut self, deliveries: &[Delivery]) -> Result<(), Error> {
        let Some(last) = deliveries.last() else { return Ok(()) };
        match self.post(deliveries) {
            Ok(()) => {
                self.stored += deliveries.len() as u64;
                self.confirmed_tag = Some(last.tag);
                self.progress.inc(deliveries.len() as u64);
                Ok(())
            }
            Err(Error::Refused { status: 400 | 413, .. }) if deliveries.len() > 1 => {
                let (front, back) = deliveries.split_at(deliveries.len() / 2);
                self.store(front).and_then(|()| self.store(back))
            }
            Err(error) => Err(error),
        }
    }

    fn post(&mut self, deliveries: &[Delivery]) -> Result<(), Error> {
        let queue = queue_with_counts(self.broker, self.vhost, self.queue)?;
        check_room(&queue, deliveries)?;
        let ages = self.ages.of(deliveries, &queue, self.broker, self.progress)?;
        let messages = deliveries.iter().zip(ages).map(to_moved).collect();
        let path = path!("/control/queues/{}/{}/messages", self.vhost, self.queue);
        self.broker.post(path, &Deposit { messages }).map(drop)
    }
}

/// A queue that is over its limit would take the messages and drop its oldest.
fn check_room(queue: &QueueSummary, deliveries: &[Delivery]) -> Result<(), Error> {
    let bytes = deliveries.iter().map(|delivery| delivery.body.len()).sum();
    let is_exceeded = |key: &str, held: u64, more: usize| {
        limit(&queue.settings, key).is_some_and(|limit| held + more as u64 > limit)
    };
    let is_full = is_exceeded("max-length", queue.depths.messages_ready, deliveries.len())
        || is_exceeded("max-length-bytes", queue.message_bytes_ready.unwrap_or(0), bytes);
    if is_full && !is_stream(queue) {
        let reason = "the queue here is at its length limit".to_owned();
        return Err(Error::Refused { status: 400, reason });
    }
    Ok(())
}

fn to_moved((delivery, age): (&Delivery, Duration)) -> MovedMessage {
    MovedMessage {
        exchange: delivery.exchange.clone(),
        routing_key: delivery.key.clone(),
        properties: BASE64_STANDARD.encode(&delivery.properties),
        payload: BASE64_STANDARD.encode(&delivery.body),
        age_ms: age.as_millis() as u64,
    }
}
