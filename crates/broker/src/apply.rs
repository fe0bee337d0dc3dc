//! Applying a batch: to the queues, the delayed messages and the retained messages at once.

use ferrymq_catalog::RouteResult;
use ferrymq_message::{Message, Timestamp};
use ferrymq_queue::{AppliedLocally, DeferredEffects, QueueContext};
use ferrymq_store::{Appended, Records};

use crate::batch::{Applied, ApplyResult, Batch};
use crate::core::Core;
use crate::delayed::message::DelayedMessage;
use crate::replication::RETRY_AFTER;

impl Batch {
    #[inline]
    pub fn apply(mut self, core: &Core, now: Timestamp) -> ApplyResult {
        if let Some(applying) = core.replication.forward(&mut self, now) {
            return applying;
        }
        if self.moves_rejected {
            self.add_rejected(core, now);
            let _outgoing = core.replication.move_to_outbox(&core.context, &mut self);
            return ApplyResult::Done(self.apply_in(&core.context, core, now));
        }
        ApplyResult::Done(self.apply_in(&core.context, core, now))
    }

    /// Applies a batch that takes messages out of the log of `context`, wherever they go.
    pub(crate) fn apply_at_source(
        mut self,
        context: &QueueContext,
        core: &Core,
        now: Timestamp,
        deferred: &mut DeferredEffects,
    ) {
        let _outgoing = core.replication.move_to_outbox(context, &mut self);
        self.apply_deferring(context, core, now, deferred);
    }

    /// Applies a batch whose queues all run in `context`, and does all that follows from it.
    pub fn apply_in(self, context: &QueueContext, core: &Core, now: Timestamp) -> Applied {
        let mut deferred = DeferredEffects::default();
        let applied = self.apply_deferring(context, core, now, &mut deferred);
        Applied { last_append: deferred.execute(), ..applied }
    }

    /// As [`apply_in`](Self::apply_in), but what follows from it is left in `deferred`.
    #[inline]
    fn apply_deferring(
        self,
        context: &QueueContext,
        core: &Core,
        now: Timestamp,
        deferred: &mut DeferredEffects,
    ) -> Applied {
        let Self { queues, mut delayed, retained, .. } = self;
        for message in &mut delayed {
            message.clamp_published_time(&core.catalog);
        }
        let has_retained = !retained.is_empty();
        let schedule = (!delayed.is_empty()).then(|| core.delayed.schedule_of(context)).flatten();
        let add_records = |records: &mut Records| {
            let delayed = schedule.as_ref().map(|it| it.add(delayed, records));
            let retained = has_retained.then(|| core.retained.own.save(retained, records));
            (delayed, retained)
        };
        let AppliedLocally { appended, is_durable, was_refused, acknowledged } =
            queues.apply(context, now, deferred, add_records);
        let mut applied = Applied { was_refused, acknowledged, ..Applied::default() };
        if let Some(Appended { position, congested }) = appended {
            applied.last_append = position;
            if is_durable {
                applied.durable = position;
            }
            if congested {
                applied.congested_until = position;
            }
        }
        if has_retained && !is_durable {
            // Another publisher's batch has logged these topics, and may not be synced yet.
            applied.durable = context.end_of_log();
        }
        applied
    }

    /// Schedules a message that nobody would take back to be routed anew from `exchange` later, if
    /// one of its queues cannot be reached or its routes are not loaded. Returns whether that is so.
    pub(crate) fn retry_if_unreachable(
        &mut self,
        found: &RouteResult,
        vhost: &str,
        exchange: &str,
        message: &Message,
        now: Timestamp,
    ) -> bool {
        let lacks_routes = !found.missing.is_empty();
        let must_wait =
            lacks_routes || found.queues.iter().any(|queue| queue.operations().is_unreachable());
        if must_wait {
            self.delayed.push(DelayedMessage {
                // A message that is due waits for its routes.
                due: if lacks_routes { now } else { now + RETRY_AFTER },
                vhost: vhost.into(),
                exchange: exchange.into(),
                message: message.clone(),
                is_delay: false,
            });
        }
        must_wait
    }
}
