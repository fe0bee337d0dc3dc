//! Where dead letters go: by their queue's dead-letter exchange, or to the dead message queue.

use std::{fmt, mem};

use ferrymq_catalog::{RouteResult, TapWriter};
use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{
    DEAD_MESSAGE_QUEUE, DeadLetter, DeadLetterMove, DeadLetterReason, DeadLetterRoute, DeadLetters,
    Discard, EnqueueOptions, Place, QueueIdentity, QueueRules, Queues, Subject, x_death,
};
use ferrymq_task::Promise;

use crate::batch::Batch;
use crate::core::Core;

/// What dead letters are shown under in a tap, in the place of a protocol.
const LABEL: &str = "dead-letter";

/// Adds the letters to `batch`, and marks those that have to wait for a route.
pub(super) fn route_dead_letters(
    core: &Core,
    moving: &mut DeadLetterMove,
    now: Timestamp,
    batch: &mut Batch,
) {
    moving.dead_letters.generation = core.catalog.generation();
    let mut letters = mem::take(&mut moving.dead_letters.letters);
    let router = DeadLetterRouter::new(core, moving, now);
    let may_wait = router.is_retry || router.is_at_least_once();
    let mut failures = Vec::new();
    for letter in &mut letters {
        let failure = router.route(letter, batch).err();
        letter.waits = may_wait && failure.is_some();
        failures.extend(failure);
    }
    if !router.is_retry {
        for alike in failures.chunk_by(PartialEq::eq) {
            router.report(alike[0], alike.len() as u64);
        }
    }
    moving.dead_letters.letters = letters;
}

/// Routes the dead letters of one queue.
pub(super) struct DeadLetterRouter<'a> {
    pub core: &'a Core,
    pub queue: &'a QueueIdentity,
    pub rules: &'a QueueRules,
    /// Whether the letters have been waiting for a route.
    pub is_retry: bool,
    pub now: Timestamp,
}

impl<'a> DeadLetterRouter<'a> {
    pub(super) fn new(core: &'a Core, moving: &'a DeadLetterMove, now: Timestamp) -> Self {
        Self {
            core,
            queue: &moving.queue,
            rules: &moving.rules,
            is_retry: moving.dead_letters.is_retry,
            now,
        }
    }

    /// A promise that this node has the routes of all these letters.
    pub(super) fn start_loading_routes(&self, dead_letters: &DeadLetters) -> Promise {
        let Some(route) = &self.rules.dead_letter_route else { return Promise::succeeded() };
        let load = |it: &DeadLetter| {
            let message = x_death::make_dead_letter(
                &it.delivery.message,
                it.reason,
                self.queue,
                route,
                self.now,
            );
            self.core.start_loading_routes(&self.queue.vhost, &route.exchange, &message)
        };
        Promise::all(dead_letters.letters.iter().map(load).collect())
    }

    /// Whether the dead message queue has to be made before these letters are routed.
    pub(super) fn lacks_dead_message_queue(&self, dead_letters: &DeadLetters) -> bool {
        let has_no_route = |letter: &DeadLetter| {
            self.rules.dead_letter_route.as_ref().is_none_or(|route| {
                self.find_queues(&letter.delivery.message, letter.reason, route).is_err()
            })
        };
        let mut falling_back =
            dead_letters.letters.iter().filter(|it| self.falls_back(it.reason)).peekable();
        falling_back.peek().is_some()
            && !self.core.catalog.has_queue(&self.queue.vhost, DEAD_MESSAGE_QUEUE)
            && falling_back.any(has_no_route)
    }

    /// Adds one letter to `batch`, or says why it has nowhere to go.
    fn route(&self, letter: &DeadLetter, batch: &mut Batch) -> Result<(), Discard> {
        let (message, reason) = (&letter.delivery.message, letter.reason);
        let outcome = match self.rules.dead_letter_route.as_deref() {
            // A full queue must not drop the letter either.
            Some(route) if self.is_retry || self.falls_back(reason) => self.send(
                message,
                reason,
                &DeadLetterRoute { at_least_once: true, ..route.clone() },
                batch,
            ),
            Some(route) => self.send(message, reason, route, batch),
            None => Err(reason.discard()),
        };
        if outcome.is_ok() || !self.falls_back(reason) {
            return outcome;
        }
        if reason == DeadLetterReason::DeliveryLimit {
            let event = "moved messages to mq.sys.dmq: they passed the default delivery limit";
            self.core.context.warnings.warn(event, 1, self.queue.resource());
        }
        self.send(message, reason, &DeadLetterRoute::to_dead_message_queue(reason), batch)
    }

    pub(super) fn send(
        &self,
        message: &Message,
        reason: DeadLetterReason,
        route: &DeadLetterRoute,
        batch: &mut Batch,
    ) -> Result<(), Discard> {
        let vhost = &self.queue.vhost;
        let (message, found) = self.find_queues(message, reason, route)?;
        if batch.retry_if_unreachable(&found, vhost, &route.exchange, &message, self.now) {
            return Ok(());
        }
        found.copy_to_taps(&mut TapWriter::new(LABEL), &message, self.now);
        batch.delay(&found, vhost, &message, self.now);
        if !found.queues.is_empty() {
            let options = EnqueueOptions {
                priority: message.properties().priority,
                after_sync: false,
                ignores_length_limit: route.at_least_once,
                is_dead_letter: true,
            };
            batch.queues.push(&Queues::new(found.queues), message, options);
        }
        Ok(())
    }

    /// The dead letter that `message` becomes on this route, and where it goes.
    fn find_queues(
        &self,
        message: &Message,
        reason: DeadLetterReason,
        route: &DeadLetterRoute,
    ) -> Result<(Message, RouteResult), Discard> {
        let message = x_death::make_dead_letter(message, reason, self.queue, route, self.now);
        let found =
            self.core.catalog.find_queues(&self.queue.vhost, &route.exchange, &message, None);
        let mut found = found.map_err(|_| Discard::DeadLetterExchangeMissing)?;
        if route.at_least_once && !found.missing.is_empty() {
            // A scheduled letter would be dropped if it then found no queue. This one waits in its own.
            _ = self.core.start_loading(&self.queue.vhost, &found.missing);
            return Err(Discard::DeadLetterUnroutable);
        } else if found.is_empty() && found.refusal.is_some() {
            return Err(Discard::Forbidden);
        } else if found.is_empty() {
            return Err(Discard::DeadLetterUnroutable);
        }
        let history = x_death::read_history(&message);
        found.queues.retain(|target| !x_death::is_cycle(&history, &target.name));
        if found.is_empty() {
            return Err(Discard::DeadLetterCycle);
        }
        Ok((message, found))
    }

    /// Whether a letter goes to the dead message queue if it has no other route.
    fn falls_back(&self, reason: DeadLetterReason) -> bool {
        match &self.rules.dead_letter_route {
            _ if self.is_retry || self.is_at_least_once() => false,
            Some(_) => {
                reason == DeadLetterReason::DeliveryLimit
                    && self.rules.uses_dead_message_queue(reason)
            }
            // The queue has dropped all others itself.
            None => true,
        }
    }

    fn is_at_least_once(&self) -> bool {
        self.rules.dead_letter_route.as_ref().is_some_and(|route| route.at_least_once)
    }

    fn report(&self, failure: Discard, count: u64) {
        let exchange = self.rules.dead_letter_route.as_ref().map_or("", |route| &route.exchange);
        let place = DeadEnd { queue: self.queue, exchange };
        if self.is_at_least_once() {
            let event = format_args!("dead letters wait for a route: {}", failure.cause());
            self.core.context.warnings.warn(event, count, place);
        } else {
            self.core.context.discards.note(failure, count, &place);
        }
    }
}

/// A queue whose dead letters have found no way on.
struct DeadEnd<'a> {
    queue: &'a QueueIdentity,
    exchange: &'a str,
}

impl fmt::Display for DeadEnd<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, whose dead-letter exchange is '{}'", self.queue.resource(), self.exchange)
    }
}

impl Place for DeadEnd<'_> {
    fn vhost(&self) -> Option<&str> {
        Some(&self.queue.vhost)
    }

    fn subject(&self) -> Option<Subject> {
        self.queue.subject()
    }
}
