//! Publishing: a message's way into the batch.

use std::sync::atomic::Ordering;

use ferrymq_message::{Address, Draft, Message, MessageParts, Properties, Qos, Refusal};
use ferrymq_queue::{EnqueueOptions, Queues};
use ferrymq_store::Records;

use crate::batch::RoomCheck;
use crate::delayed::message::DelayedMessage;
use crate::gateway::Gateway;
use crate::gateway::outcome::PublishOutcome;
use crate::gateway::publish_options::{PublishOptions, check_delay, properties_without_bcc};
use crate::gateway::requester::Requester;
use crate::tap::writer::RoutedMessage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PublishMode {
    /// Each queue takes or refuses the message for itself.
    Single,
    /// If one queue is full, none takes the message.
    AllOrNone,
    /// The message is refused or taken with the rest of its transaction.
    Transactional,
}

/// Where routing has left a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Batched {
    Accepted,
    /// A queue may yet refuse the message. Outside a transaction the batch holds nothing else.
    Refusable,
    Unroutable,
    Refused,
}

impl Gateway {
    /// Adds a message to the batch. A [ticket](Self::ticket) taken afterwards says when it is safe.
    #[inline]
    pub fn publish(&mut self, draft: &Draft) -> Result<PublishOutcome, Refusal> {
        self.publish_with(draft, |_| {})
    }

    /// The message that has just found no queue goes back to its publisher.
    pub fn note_return(&mut self) {
        self.stats.count_returned();
    }

    /// The message that has just found no queue is published again, and counts only then.
    pub fn note_retry(&mut self) {
        self.stats.uncount_unroutable();
    }

    /// Publishes a message. `entries` are logged in one append with it, unless it is refused.
    #[inline]
    pub(crate) fn publish_with(
        &mut self,
        draft: &Draft,
        entries: impl FnOnce(&mut Records),
    ) -> Result<PublishOutcome, Refusal> {
        let batched = self.route_into_batch(draft, PublishMode::Single)?;
        entries(self.records());
        Ok(match batched {
            Batched::Accepted => PublishOutcome::Routed,
            Batched::Refusable => self.flush_for_outcome(),
            Batched::Unroutable => PublishOutcome::Unroutable,
            Batched::Refused => PublishOutcome::Refused,
        })
    }

    /// As [`publish_with`](Self::publish_with), but if one queue is full then none takes the
    /// message. At QoS 2 the publisher sends it again, and the others would have it twice.
    pub(crate) fn publish_to_all_or_none(
        &mut self,
        draft: &Draft,
        entries: impl FnOnce(&mut Records),
    ) -> Result<PublishOutcome, Refusal> {
        let batched = self.route_into_batch(draft, PublishMode::AllOrNone)?;
        if batched == Batched::Refused {
            return Ok(PublishOutcome::Refused);
        }
        entries(self.records());
        if batched == Batched::Unroutable {
            return Ok(PublishOutcome::Unroutable);
        }
        // Where the message can fail apart from its entries, the caller must not count it as taken.
        let may_fail = !self.core().layout.has_one_log && !self.records().is_empty();
        Ok(if may_fail || batched == Batched::Refusable {
            self.flush_for_outcome()
        } else {
            PublishOutcome::Routed
        })
    }

    /// Checks a draft as if publishing it, and makes the message for later.
    pub(crate) fn checked_message(&mut self, draft: &Draft) -> Result<Message, Refusal> {
        let options = PublishOptions::of(draft, &self.requester)?;
        let now = self.now();
        let route = self.routes.get(&self.requester, &draft.address)?;
        Ok(Message::new(&options.parts(draft, &route.exchange, &route.key, now)))
    }

    #[inline(always)]
    pub(super) fn route_into_batch(
        &mut self,
        draft: &Draft,
        mode: PublishMode,
    ) -> Result<Batched, Refusal> {
        let options = PublishOptions::of(draft, &self.requester)?;
        let now = self.now();
        let route = self.routes.get(&self.requester, &draft.address)?;
        if !self.stats.has_exchange()
            && let Some(connection) = &self.connection
        {
            connection.has_published.store(true, Ordering::Relaxed);
        }
        self.stats.select_exchange(&self.requester, &route.meter, now);
        let is_plain =
            !(options.has_more_keys || options.retain || options.delivery_time.is_some());
        let batched = match route.queues.as_ref().filter(|queues| is_plain && !queues.may_refuse) {
            Some(queues) if queues.is_empty() => {
                if !route.taps.is_empty() {
                    self.tap_writer.copy(&route.taps, now, || {
                        let parts = options.parts(draft, &route.exchange, &route.key, now);
                        RoutedMessage::new(Message::new(&parts), queues)
                    });
                }
                self.stats.count_unroutable(&self.requester, route);
                Batched::Unroutable
            }
            Some(queues) => {
                let message = Message::new(&options.parts(draft, &route.exchange, &route.key, now));
                if !route.taps.is_empty() {
                    self.tap_writer
                        .copy(&route.taps, now, || RoutedMessage::new(message.clone(), queues));
                }
                self.batch.queues.push(queues, message, mode.enqueue_options(draft, &options));
                Batched::Accepted
            }
            None => {
                let batched = self.route_slow_path(draft, &options, mode)?;
                if batched == Batched::Unroutable {
                    let route = self.routes.get(&self.requester, &draft.address)?;
                    self.stats.count_unroutable(&self.requester, route);
                }
                batched
            }
        };
        self.stats.count_published();
        Ok(batched)
    }

    /// Routes a message that is delayed or retained, whose properties decide its route, or that a
    /// queue may refuse.
    fn route_slow_path(
        &mut self,
        draft: &Draft,
        options: &PublishOptions,
        mode: PublishMode,
    ) -> Result<Batched, Refusal> {
        let now = self.now();
        let Requester { core, vhost, client_id, .. } = &self.requester;
        let route = self.routes.get(&self.requester, &draft.address)?;
        let without_bcc = options.bcc_keys.map(|_| properties_without_bcc(draft));
        let message = Message::new(&MessageParts {
            properties: without_bcc.as_deref().unwrap_or(draft.properties),
            bcc_keys: options.bcc_keys.unwrap_or_default(),
            ..options.parts(draft, &route.exchange, &route.key, now)
        });
        if options.has_more_keys || route.queues.is_none() {
            route.authorize_whole_route(&self.requester, &message)?;
        }

        if let Some(due) = options.delivery_time.filter(|due| *due > now) {
            // Bindings may yet be made, but a queue that is named has to be there.
            if route.exchange.is_empty()
                && let Some(queues) = route.queues.as_ref().filter(|it| it.is_empty())
            {
                self.tap_writer.copy(&route.taps, now, || RoutedMessage::new(message, queues));
                return Ok(Batched::Unroutable);
            }
            let exchange = route.exchange.clone();
            self.batch.delayed.push(DelayedMessage {
                due,
                vhost: vhost.clone(),
                exchange,
                message,
                is_delay: false,
            });
            return Ok(Batched::Accepted);
        }
        // The message is routed after it is retained, so a subscriber that comes between gets it.
        core.retained.retain_if_asked(vhost, &message, client_id.as_ref(), &mut self.batch);
        let route = self.routes.get(&self.requester, &draft.address)?;
        let (queues, found) = match route.queues.clone().filter(|_| !options.has_more_keys) {
            Some(queues) => {
                self.tap_writer
                    .copy(&route.taps, now, || RoutedMessage::new(message.clone(), &queues));
                (queues, None)
            }
            None => {
                let found = core.catalog.find_queues(
                    vhost,
                    &route.exchange,
                    &message,
                    client_id.as_deref(),
                )?;
                found.delays().try_for_each(|delay| check_delay(Properties::DELAY, delay))?;
                found.copy_to_taps(&mut self.tap_writer, &message, now);
                (Queues::new(found.queues.clone()), Some(found).filter(|it| !it.is_empty()))
            }
        };
        if queues.may_refuse && mode != PublishMode::Transactional {
            self.flush();
            self.now = Some(now);
            if mode == PublishMode::AllOrNone && !self.check_room(&queues, &message) {
                return Ok(Batched::Refused);
            }
        }
        if let Some(found) = &found {
            self.batch.delay(found, &self.requester.vhost, &message, now);
        }
        if queues.is_empty() {
            return Ok(if found.is_some() { Batched::Accepted } else { Batched::Unroutable });
        }
        self.batch.queues.push(&queues, message, mode.enqueue_options(draft, options));
        let is_refusable = match mode {
            PublishMode::AllOrNone => self.batch.room_check.is_some(),
            PublishMode::Single | PublishMode::Transactional => queues.may_refuse,
        };
        Ok(if is_refusable { Batched::Refusable } else { Batched::Accepted })
    }

    /// Whether the queues here have room for `message`. The batch will ask those elsewhere.
    fn check_room(&mut self, queues: &Queues, message: &Message) -> bool {
        let bytes = message.body().len() as u64;
        let mut elsewhere = Vec::new();
        for queue in queues.that_may_refuse() {
            match queue.as_local() {
                Some(local) if !local.has_room_now(1, bytes) => return false,
                Some(_) => {}
                None => elsewhere.push(queue.clone()),
            }
        }
        if !elsewhere.is_empty() {
            self.batch.room_check = Some(Box::new(RoomCheck { queues: elsewhere, bytes }));
        }
        true
    }
}

impl PublishMode {
    #[inline]
    fn enqueue_options(self, draft: &Draft, options: &PublishOptions) -> EnqueueOptions {
        let is_exactly_once =
            matches!(draft.address, Address::Mqtt(it) if it.qos == Qos::ExactlyOnce);
        EnqueueOptions {
            priority: options.priority,
            after_sync: is_exactly_once || self != Self::Single,
            ignores_length_limit: self == Self::AllOrNone,
            is_dead_letter: false,
        }
    }
}
