//! Handing a gateway's work to the queues and the logs, in the order in which it was asked for.
//!
//! Nearly all work is done by the time its call returns. What has to wait for another node goes on
//! in the background, and all later work of the gateway queues up behind it.

use std::mem;
use std::task::Waker;
use std::time::Duration;

use ferrymq_queue::Outcome;
use ferrymq_task::{Pending, Promise, poll_once};

use crate::batch::{Applied, ApplyResult, Batch};
use crate::edit::Edit;
use crate::gateway::Gateway;
use crate::gateway::outcome::PublishOutcome;
use crate::replication::{MAX_WAIT, WriteLease};

impl Gateway {
    /// Hands the batch to the queues and the log.
    pub fn flush(&mut self) {
        self.flush_for_outcome();
    }

    /// Flushes, and waits until no work of this gateway is left in the background.
    pub(crate) async fn finish_earlier_work(&mut self) {
        self.flush();
        if let Some(unfinished) = self.tickets.unfinished() {
            unfinished.await;
        }
    }

    /// Flushes, and says whether the queues have taken the batch's messages.
    pub(super) fn flush_for_outcome(&mut self) -> PublishOutcome {
        self.batch.take_if(|batch| batch.is_empty() && self.settlements.is_empty());
        let has_work = !(self.batch.is_none() && self.settlements.is_empty());
        let outcome = if has_work { self.apply_batch() } else { PublishOutcome::Routed };
        let core = &self.requester.core;
        if self.stats.has_published() {
            self.tickets.note_routing(&*core.replication);
        }
        let now = self.now.take();
        self.stats.report(&self.requester, || now.unwrap_or_else(|| core.now()));
        self.tap_writer.report();
        self.tickets.seal(core.log(), &self.inbox);
        outcome
    }

    /// Makes an edit after all earlier work, without waiting for it. A ticket covers it. If it
    /// takes longer than [`MAX_WAIT`] the gateway closes, and the edit is made all the same.
    pub(super) fn edit_in_order(&mut self, change: impl FnOnce(&mut Edit) + Send + 'static) {
        let needs_lease = true;
        self.edit_in_order_with(needs_lease, change);
    }

    /// An edit needs no lease if it changes only what shards keep.
    pub(super) fn edit_in_order_with(
        &mut self,
        needs_lease: bool,
        change: impl FnOnce(&mut Edit) + Send + 'static,
    ) {
        let core = self.requester.core.clone();
        self.run_in_order(async move {
            let editor = core.clone();
            let editing = core.timers.to_completion(async move {
                if needs_lease {
                    editor.edit(change).await
                } else {
                    editor.edit_with(&WriteLease::for_shards_only(), change)
                }
            });
            let Some(((), position)) = core.timers.timeout(MAX_WAIT, editing).await else {
                return Applied { remote_commits: vec![Promise::failed()], ..Applied::default() };
            };
            let committed = core.replication.edits_committed();
            let remote_commits =
                committed.iter().map(|it| core.timers.fail_after(MAX_WAIT, it)).collect();
            Applied {
                last_append: position,
                durable: position,
                remote_commits,
                ..Applied::default()
            }
        });
    }

    /// No later ticket is safe before the wall clock has left its present millisecond.
    pub(crate) fn await_next_millisecond(&mut self) {
        let timers = self.requester.core.timers.clone();
        // The two clocks do not tick at the same moment.
        let due = timers.uptime() + Duration::from_millis(2);
        self.run_in_order(async move {
            timers.sleep_until(due).await;
            Applied::default()
        });
    }

    /// Runs `work` after all earlier work: at once if it can, and otherwise in the background.
    pub(super) fn run_in_order(
        &mut self,
        work: impl Future<Output = Applied> + Send + 'static,
    ) -> Applied {
        let earlier = self.tickets.unfinished();
        let mut work = Box::pin(async move {
            if let Some(earlier) = earlier {
                earlier.await;
            }
            work.await
        });
        let applied =
            poll_once(&mut work, Waker::noop()).unwrap_or_else(|| self.finish_in_background(work));
        self.tickets.note(&applied);
        applied
    }

    /// This stands apart because most flushes of a turn find nothing to do.
    #[inline(never)]
    fn apply_batch(&mut self) -> PublishOutcome {
        let now = self.now();
        let mut batch = self.batch.take().map_or_else(Batch::default, |batch| *batch);
        let watchers = mem::take(&mut batch.watchers);
        for settlement in self.settlements.iter().filter(|it| it.outcome == Outcome::Acknowledge) {
            if let Some(consumer) = self.consumers.get(&settlement.consumer) {
                let count = settlement.serials.end.saturating_sub(settlement.serials.start);
                self.stats.meters.count_acknowledged_on_channel(now, consumer, count);
            }
        }
        batch.queues.settlements = mem::take(&mut self.settlements).resolve(&self.consumers);
        let applied = if self.tickets.unfinished().is_some() {
            let core = self.requester.core.clone();
            self.run_in_order(async move { batch.apply(&core, now).finish().await })
        } else {
            match batch.apply(&self.requester.core, now) {
                ApplyResult::Done(applied) => {
                    self.tickets.note(&applied);
                    applied
                }
                ApplyResult::InStages(stages) => self.run_in_order(stages),
            }
        };
        self.stats.meters.count_acknowledged(now, applied.acknowledged);
        for watcher in watchers {
            applied.accepted().then(|is_accepted| watcher.resolve(is_accepted));
        }
        match applied.remote_accepted {
            _ if applied.was_refused => PublishOutcome::Refused,
            Some(accepted) => PublishOutcome::Pending(accepted),
            None => PublishOutcome::Routed,
        }
    }

    /// Returns promises in the place of the outcome.
    #[cold]
    fn finish_in_background(&mut self, work: Pending<Applied>) -> Applied {
        let (finished, resolve_finished) = Promise::pending();
        let (committed, resolve_committed) = Promise::pending();
        let (accepted, resolve_accepted) = Promise::pending();
        let core = self.requester.core.clone();
        let meters = self.stats.meters.clone();
        self.requester.core.timers.spawn(async move {
            let applied = work.await;
            meters.count_acknowledged(core.now(), applied.acknowledged);
            applied.accepted().then(|is_accepted| resolve_accepted.resolve(is_accepted));
            applied
                .committed(&core.context)
                .then(|is_committed| resolve_committed.resolve(is_committed));
            resolve_finished.succeed();
        });
        self.tickets.note_unfinished(finished, &self.inbox);
        Applied {
            remote_commits: vec![committed],
            remote_accepted: Some(accepted),
            ..Applied::default()
        }
    }
}
