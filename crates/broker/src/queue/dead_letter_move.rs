//! Taking dead letters from their queue to where they go, in one append.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, Step};
use super::effects::{Death, Effects};
use super::state::Queue;
use super::{Delivery, Outcome, QueueHandle, Rules, Seat};
use crate::dead_letter::DeadLetterRoute;
use crate::{Broker, DEAD_MESSAGE_QUEUE, Discard, Timestamp};

/// Messages that have left their queue, but not yet its log.
pub(crate) struct DeadLetterMove {
    pub(super) queue: QueueHandle,
    rules: Arc<Rules>,
    pub(super) letters: Vec<DeadLetter>,
    /// Whether they have been waiting for a route.
    pub(super) is_retry: bool,
    /// That of the catalogue, before they were routed.
    pub(super) generation: u64,
}

pub(super) struct DeadLetter {
    pub delivery: Delivery,
    pub death: Death,
    /// Whether it has found no route, and has to wait for one.
    pub waits: bool,
}

impl DeadLetterMove {
    pub(super) fn new(
        queue: QueueHandle,
        rules: Arc<Rules>,
        dead: Vec<(Delivery, Death)>,
        is_retry: bool,
    ) -> Self {
        let letter = |(delivery, death)| DeadLetter { delivery, death, waits: false };
        let letters = dead.into_iter().map(letter).collect();
        Self { queue, rules, letters, is_retry, generation: 0 }
    }

    /// Whether the dead message queue has to be made before these are [routed](Self::route).
    pub(super) fn lacks_dead_message_queue(&self, broker: &Broker, now: Timestamp) -> bool {
        let has_no_route = |letter: &DeadLetter| {
            self.rules.dead_letters.as_ref().is_none_or(|route| {
                let message = &letter.delivery.message;
                broker
                    .find_dead_letter_queues(message, letter.death, &self.queue, route, now)
                    .is_err()
            })
        };
        let mut falling_back =
            self.letters.iter().filter(|it| self.falls_back(it.death)).peekable();
        falling_back.peek().is_some()
            && !broker.has_queue(&self.queue.vhost, DEAD_MESSAGE_QUEUE)
            && falling_back.any(has_no_route)
    }

    /// Adds the letters to `batch`, which must be applied together with the step that is returned.
    pub(super) fn route(
        &mut self,
        broker: &Broker,
        now: Timestamp,
        batch: &mut Batch,
    ) -> (&QueueHandle, Step<'_>) {
        self.generation = broker.catalog.generation();
        let may_wait = self.is_retry || self.is_at_least_once();
        let mut letters = mem::take(&mut self.letters);
        let mut failures = Vec::new();
        for letter in &mut letters {
            let failure = self.route_one(letter, broker, now, batch).err();
            letter.waits = may_wait && failure.is_some();
            failures.extend(failure);
        }
        self.letters = letters;
        if !self.is_retry {
            for alike in failures.chunk_by(PartialEq::eq) {
                self.report(alike[0], alike.len() as u64, broker);
            }
        }
        (&self.queue, Step::Move(self))
    }

    fn route_one(
        &self,
        letter: &DeadLetter,
        broker: &Broker,
        now: Timestamp,
        batch: &mut Batch,
    ) -> Result<(), Discard> {
        let (message, death) = (&letter.delivery.message, letter.death);
        let mut send = |route: &DeadLetterRoute| {
            broker.dead_letter(message, death, &self.queue, route, now, batch)
        };
        let outcome = match self.rules.dead_letters.as_deref() {
            // A full queue must not drop it either.
            Some(route) if self.is_retry || self.falls_back(death) => {
                send(&DeadLetterRoute { at_least_once: true, ..route.clone() })
            }
            Some(route) => send(route),
            None => Err(death.discard()),
        };
        if outcome.is_ok() || !self.falls_back(death) {
            return outcome;
        }
        if death == Death::DeliveryLimit {
            let event = "moved messages to mq.sys.dmq: they passed the default delivery limit";
            broker.shard.warnings.warn(event, 1, self.queue.resource());
        }
        send(&DeadLetterRoute::to_dead_message_queue(death))
    }

    /// Whether a letter goes to the dead message queue if it has no other route.
    fn falls_back(&self, death: Death) -> bool {
        match &self.rules.dead_letters {
            _ if self.is_retry || self.is_at_least_once() => false,
            Some(_) => death == Death::DeliveryLimit && self.rules.keeps(death),
            // The queue has dropped all others itself.
            None => true,
        }
    }

    fn is_at_least_once(&self) -> bool {
        self.rules.dead_letters.as_ref().is_some_and(|route| route.at_least_once)
    }

    fn report(&self, failure: Discard, count: u64, broker: &Broker) {
        let exchange = self.rules.dead_letters.as_ref().map_or("", |route| &route.exchange);
        let queue = self.queue.resource();
        let place = format_args!("{queue}, whose dead-letter exchange is '{exchange}'");
        if self.is_at_least_once() {
            let event = format_args!("dead letters wait for a route: {}", failure.cause());
            broker.shard.warnings.warn(event, count, place);
        } else {
            broker.shard.discards.note(failure, count, place);
        }
    }
}

impl QueueHandle {
    /// Rejects deliveries, and leaves their move to a [batch](Batch::moves) of the caller's.
    /// Does nothing in a queue that has no dead-letter exchange. Not for a cluster.
    pub(crate) fn reject_in_batch(
        &self,
        seat: Seat,
        serials: Range<u64>,
    ) -> Option<DeadLetterMove> {
        let reject = |queue: &mut Queue, effects: &mut Effects| {
            queue.rules.dead_letters.as_ref()?;
            queue.settle(seat, serials, Outcome::Reject, effects);
            let dead = mem::take(&mut effects.dying);
            Some(DeadLetterMove::new(self.clone(), queue.rules.clone(), dead, false))
        };
        self.run(reject).0
    }
}
