//! Publishing: a message's way into the batch.

use std::mem;
use std::sync::atomic::Ordering;

use ferrymq_catalog::{RouteResult, RoutedMessage};
use ferrymq_message::{Address, Draft, Message, MessageParts, Properties, Qos, Refusal, Timestamp};
use ferrymq_queue::{EnqueueOptions, Queues};
use ferrymq_store::Records;
use ferrymq_task::Promise;

use crate::batch::RoomCheck;
use crate::delayed::message::DelayedMessage;
use crate::gateway::Gateway;
use crate::gateway::outcome::PublishOutcome;
use crate::gateway::publish_options::{PublishOptions, check_delay, properties_without_bcc};
use crate::gateway::requester::Requester;
use crate::gateway::routes::Route;
use crate::replication::MAX_WAIT;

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

/// The route of one message on the slow path.
struct MessageRoute {
    queues: Queues,
    /// The delays and the taps.
    found: RouteResult,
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
    pub fn note_retry(&mut self, body: &[u8]) {
        self.stats.uncount_unroutable(body);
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
        let batch = self.batch.get_or_insert_default();
        let may_fail =
            !batch.queues.records.is_empty() && self.requester.core.replication.is_remote(batch);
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

    /// As [`checked_message`](Self::checked_message), but it caches no route, since a device with a
    /// will may never publish.
    pub(crate) fn checked_will(&mut self, draft: &Draft) -> Result<Message, Refusal> {
        let options = PublishOptions::of(draft, &self.requester)?;
        let route = Route::new(&self.requester, &draft.address, None)?;
        Ok(Message::new(&options.parts(draft, &route.exchange, &route.key, self.now())))
    }

    /// Fails if publishing the draft now would. It changes nothing.
    pub fn check_publish(&mut self, draft: &Draft) -> Result<(), Refusal> {
        let options = PublishOptions::of(draft, &self.requester)?;
        let route = self.routes.get(&self.requester, &draft.address)?;
        if options.has_more_keys || options.delivery_time.is_some() || route.queues.is_none() {
            let message = self.authorized_message(draft, &options)?;
            if options.due_after(self.now()).is_none() {
                self.find_route(draft, &options, &message)?;
            } else if self.core().catalog.has_sharded_sessions() {
                // The message may be due by the time that it is published, and then needs its routes.
                _ = self.find_route(draft, &options, &message);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn route_into_batch(
        &mut self,
        draft: &Draft,
        mode: PublishMode,
    ) -> Result<Batched, Refusal> {
        let is_full = self.batch.as_ref().is_some_and(|batch| batch.queues.is_full());
        if is_full && mode != PublishMode::Transactional {
            self.flush();
        }
        let options = PublishOptions::of(draft, &self.requester)?;
        let now = self.now();
        let route = self.routes.get(&self.requester, &draft.address)?;
        if self.stats.source().is_none()
            && let Some(connection) = &self.stats.meters.connection
        {
            connection.has_published.store(true, Ordering::Relaxed);
        }
        self.stats.select_route(&self.requester, route, now);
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
                self.stats.count_unroutable(&self.requester, route, now);
                Batched::Unroutable
            }
            Some(queues) => {
                let message = Message::new(&options.parts(draft, &route.exchange, &route.key, now));
                if !route.taps.is_empty() {
                    self.tap_writer
                        .copy(&route.taps, now, || RoutedMessage::new(message.clone(), queues));
                }
                let batch = self.batch.get_or_insert_default();
                batch.queues.push(queues, message, mode.enqueue_options(draft, &options));
                Batched::Accepted
            }
            None => {
                let batched = self.route_slow_path(draft, &options, mode)?;
                if batched == Batched::Unroutable {
                    let route = self.routes.get(&self.requester, &draft.address)?;
                    self.stats.count_unroutable(&self.requester, route, now);
                }
                batched
            }
        };
        self.stats.count_published(draft.body);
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
        let message = self.authorized_message(draft, options)?;
        if let Some(due) = options.due_after(now) {
            let route = self.routes.get(&self.requester, &draft.address)?;
            // Bindings may yet be made, but a queue that is named has to be there.
            if route.exchange.is_empty()
                && let Some(queues) = route.queues.as_ref().filter(|it| it.is_empty())
            {
                self.tap_writer.copy(&route.taps, now, || RoutedMessage::new(message, queues));
                return Ok(Batched::Unroutable);
            }
            let exchange = route.exchange.clone();
            self.batch.get_or_insert_default().delayed.push(DelayedMessage {
                due,
                vhost: self.requester.vhost.clone(),
                exchange,
                message,
                is_delay: false,
            });
            return Ok(Batched::Accepted);
        }
        let mut route = self.find_route(draft, options, &message)?;
        // A message that may be refused has a batch of its own, which also retains it.
        let needs_own_batch =
            |route: &MessageRoute| route.queues.may_refuse && mode != PublishMode::Transactional;
        let has_own_batch = needs_own_batch(&route);
        if has_own_batch {
            self.flush_before_message(now);
            if mode == PublishMode::AllOrNone && !has_room_here(&route.queues, &message) {
                self.copy_to_taps(&route, &message, now, || Some(Promise::failed()));
                return Ok(Batched::Refused);
            }
        }
        if options.retain {
            // All checks have passed. The message is routed anew once it is retained, so a
            // subscriber that has come between gets it.
            let Requester { core, vhost, client_id, .. } = &self.requester;
            core.retained.retain_if_asked(
                vhost,
                &message,
                client_id.as_ref(),
                self.batch.get_or_insert_default(),
            );
            route = self.find_route(draft, options, &message).unwrap_or(route);
            if needs_own_batch(&route) && !has_own_batch {
                self.flush_before_message(now);
            }
        }
        let mut watcher = None;
        self.copy_to_taps(&route, &message, now, || {
            let (accepted, resolver) = route.queues.may_refuse.then(Promise::pending)?;
            watcher = Some(resolver);
            Some(accepted)
        });
        let MessageRoute { queues, found } = route;
        if queues.may_refuse && mode == PublishMode::AllOrNone {
            self.batch().room_check = room_check_elsewhere(&queues, &message);
        }
        let batch = self.batch.get_or_insert_default();
        batch.watchers.extend(watcher);
        batch.delay(&found, &self.requester.vhost, &message, now);
        if queues.is_empty() {
            let is_delayed = !found.delays.is_empty();
            return Ok(if is_delayed { Batched::Accepted } else { Batched::Unroutable });
        }
        batch.queues.push(&queues, message, mode.enqueue_options(draft, options));
        let is_refusable = match mode {
            PublishMode::AllOrNone => batch.room_check.is_some(),
            PublishMode::Single | PublishMode::Transactional => queues.may_refuse,
        };
        Ok(if is_refusable { Batched::Refusable } else { Batched::Accepted })
    }

    /// Makes the message, if its publisher may send it wherever its properties lead.
    fn authorized_message(
        &mut self,
        draft: &Draft,
        options: &PublishOptions,
    ) -> Result<Message, Refusal> {
        let now = self.now();
        let route = self.routes.get(&self.requester, &draft.address)?;
        let without_bcc = options.bcc_keys.map(|_| properties_without_bcc(draft));
        let message = Message::new(&MessageParts {
            properties: without_bcc.as_deref().unwrap_or(draft.properties),
            bcc_keys: options.bcc_keys.unwrap_or_default(),
            ..options.parts(draft, &route.exchange, &route.key, now)
        });
        if options.due_after(now).is_some() && route.topic.is_none() {
            let Requester { core, vhost, .. } = &self.requester;
            let writer = self.requester.topic_subject();
            core.catalog.read().vhost(vhost)?.authorize_delayed_key(writer, &route.exchange)?;
        }
        if options.has_more_keys || route.queues.is_none() {
            route.authorize_whole_route(&self.requester, &message)?;
        }
        Ok(message)
    }

    fn find_route(
        &mut self,
        draft: &Draft,
        options: &PublishOptions,
        message: &Message,
    ) -> Result<MessageRoute, Refusal> {
        let Requester { core, vhost, .. } = &self.requester;
        let route = self.routes.get(&self.requester, &draft.address)?;
        if let Some(queues) = route.queues.clone().filter(|_| !options.has_more_keys) {
            let found = RouteResult { taps: route.taps.to_vec(), ..RouteResult::default() };
            return Ok(MessageRoute { queues, found });
        }
        let mut found = core.catalog.find_queues(
            vhost,
            &route.exchange,
            message,
            Some(self.requester.topic_subject()),
        )?;
        if !found.missing.is_empty() {
            let load = core.start_loading(vhost, &found.missing);
            self.routes.set_load(core.timers.fail_after(MAX_WAIT, &load));
            core.check_may_lack_routes()?;
        }
        found.delays().try_for_each(|delay| check_delay(Properties::DELAY, delay))?;
        Ok(MessageRoute { queues: Queues::new(mem::take(&mut found.queues)), found })
    }

    fn copy_to_taps(
        &mut self,
        route: &MessageRoute,
        message: &Message,
        now: Timestamp,
        accepted: impl FnOnce() -> Option<Promise>,
    ) {
        self.tap_writer.copy(&route.found.taps, now, || RoutedMessage {
            message: message.clone(),
            queues: route.queues.clone(),
            is_delayed: !route.found.delays.is_empty(),
            accepted: accepted(),
        });
    }

    /// Starts a new batch for a message that was published at `now`.
    fn flush_before_message(&mut self, now: Timestamp) {
        self.flush();
        self.now = Some(now);
    }
}

fn has_room_here(queues: &Queues, message: &Message) -> bool {
    let mut local = queues.that_may_refuse().filter_map(|it| it.as_local());
    local.all(|queue| queue.has_room_now(1, message.body().len() as u64))
}

fn room_check_elsewhere(queues: &Queues, message: &Message) -> Option<Box<RoomCheck>> {
    let queues: Vec<_> =
        queues.that_may_refuse().filter(|it| it.as_local().is_none()).cloned().collect();
    let bytes = message.body().len() as u64;
    (!queues.is_empty()).then(|| Box::new(RoomCheck { queues, bytes }))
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
