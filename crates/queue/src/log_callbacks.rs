//! What queues do when their log calls back, because it has synced or read something.
//!
//! That happens on a thread of the log, which every other queue depends on. So only brief work is
//! done there, which spares the usual delivery a wake-up. All else goes to the timers: a queue that
//! stays locked or that tests its messages, dead letters, and most of a large fan-out.

use std::time::Duration;

use ferrymq_message::Message;
use ferrymq_store::{Page, Position, Read, Target};

use crate::effects::Effects;
use crate::lane_id::lane_id;
use crate::local::{LocalQueue, PendingRead, QueueContext};
use crate::state::QueueState;

/// A thread of the log waits no longer than this for a queue's lock.
const MAX_LOCK_WAIT: Duration = Duration::from_micros(200);
/// No more lanes than this hear of a sync in one go.
const MAX_LANES_AT_ONCE: usize = 64;

/// For each lane that waits for one append, the last run that it has there.
pub(crate) type UnsyncedLanes = Vec<(LocalQueue, Target)>;

impl QueueContext {
    /// Lets the queues deliver what they have at `position`, once that is synced.
    pub(crate) fn deliver_after_sync(&self, position: Position, lanes: UnsyncedLanes) {
        let on_commit = move |outcome: Result<_, _>| {
            if outcome.is_ok() {
                mark_synced(lanes);
            }
        };
        self.log.on_commit(position, Box::new(on_commit));
    }
}

fn mark_synced(mut lanes: UnsyncedLanes) {
    let rest = lanes.len().saturating_sub(MAX_LANES_AT_ONCE);
    for (local, target) in lanes.drain(rest..) {
        local.run_briefly(move |queue, effects| queue.mark_synced(target, effects));
    }
    if let Some((local, _)) = lanes.first() {
        let timers = local.context().timers.clone();
        timers.after(Duration::ZERO, move || mark_synced(lanes)).detach();
    }
}

impl PendingRead {
    pub(crate) fn start(self) {
        let Self { queue: local, read, reservation } = self;
        let log = local.context().log.clone();
        let queue = lane_id(local.id, read.request.priority);
        let seqs = read.request.span.stored.clone();
        let max_bytes = read.request.max_bytes;
        let done = Box::new(move |page: Page| {
            local.report_damage(&page);
            local.run_briefly(move |queue, effects| {
                queue.finish_read(read, page, effects);
                drop(reservation);
            });
        });
        log.read(Read { queue, seqs, max_bytes, done });
    }
}

impl LocalQueue {
    /// Runs a command now if that is sure to be brief, and otherwise among the timers.
    fn run_briefly(&self, command: impl FnOnce(&mut QueueState, &mut Effects) + Send + 'static) {
        let timers = &self.context().timers;
        match self.0.inner.try_lock_for(MAX_LOCK_WAIT).filter(|it| !it.queue.may_take_long()) {
            Some(locked) => {
                let ((), deferred) = self.run_locked(locked, command);
                deferred.execute_later(timers);
            }
            None => {
                let local = self.clone();
                timers.after(Duration::ZERO, move || _ = local.run(command)).detach();
            }
        }
    }

    fn report_damage(&self, page: &Page) {
        let damaged = page.messages.iter().filter(|(_, bytes)| !Message::is_whole(bytes)).count();
        if damaged > 0 {
            let event =
                "read damaged messages: each is delivered as a body, with the header x-damaged";
            self.context().warnings.warn(event, damaged as u64, self.resource());
        }
    }
}
