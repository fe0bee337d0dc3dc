//! What commands leave to be done once no queue is locked: ringing bells, moving dead letters,
//! and deleting queues whose lease has ended.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_store::Position;
use smallvec::SmallVec;

use super::batch::{Batch, Step};
use super::effects::{Death, Effects};
use super::state::Queue;
use super::{Bell, Conditions, DeadLetterRoute, Delivery, Outcome, QueueHandle, Seat, Shard};
use crate::cluster::RETRY_AFTER;
use crate::{Broker, DEAD_MESSAGE_QUEUE, Timestamp};

/// Of the dead letters that other dead letters cause, this many are moved in one go. A timer takes
/// up the rest, so that queues which feed each other do not keep a connection's thread.
const MAX_KNOCK_ON_LETTERS: usize = 1024;

#[derive(Default)]
pub(super) struct Aftermath {
    bells: SmallVec<[Bell; 2]>,
    funerals: VecDeque<Funeral>,
    expired: Vec<QueueHandle>,
    position: Position,
}

/// Messages that have left their queue, but not yet its log.
pub(crate) struct Funeral {
    queue: QueueHandle,
    route: Arc<DeadLetterRoute>,
    dead: Vec<(Delivery, Death)>,
}

impl Funeral {
    /// Adds the letters to `batch`, which must be applied together with the step that is returned.
    pub(super) fn arrange(
        &self,
        broker: &Broker,
        now: Timestamp,
        batch: &mut Batch,
    ) -> (&QueueHandle, Step<'_>) {
        for (delivery, death) in &self.dead {
            broker.dead_letter(&delivery.message, *death, &self.queue, &self.route, now, batch);
        }
        (&self.queue, Step::Bury(&self.dead))
    }

    /// For letters that went to another log. Unless they arrived, they are sent again.
    fn conclude(self, has_arrived: bool) {
        if has_arrived {
            self.queue.run(|queue, effects| queue.bury(&self.dead, effects));
        } else if !self.queue.inspect(|queue| queue.is_deleted) {
            let shard = self.queue.shard().clone();
            let again = Aftermath { funerals: [self].into(), ..Aftermath::default() };
            let task = move |broker: &Arc<Broker>| _ = again.carry_out(&broker.shard);
            shard.timers.after(RETRY_AFTER, task).detach();
        }
    }
}

impl QueueHandle {
    /// Rejects deliveries, and leaves their move to a [batch](Batch::funerals) of the caller's.
    /// Does nothing in a queue that has no dead-letter exchange. Not for a cluster.
    pub(crate) fn condemn(&self, seat: Seat, serials: Range<u64>) -> Option<Funeral> {
        let reject = |queue: &mut Queue, effects: &mut Effects| {
            let route = queue.rules.dead_letters.clone()?;
            queue.settle(seat, serials, Outcome::Reject, effects);
            Some(Funeral { queue: self.clone(), route, dead: mem::take(&mut effects.dying) })
        };
        self.run(reject).0
    }
}

impl Aftermath {
    pub(super) fn note(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    /// Takes on what is left to do in another shard. Returns the last append there.
    pub(super) fn inherit(&mut self, other: Self) -> Position {
        self.bells.extend(other.bells);
        self.funerals.extend(other.funerals);
        self.expired.extend(other.expired);
        other.position
    }

    #[inline]
    pub(super) fn take_over(&mut self, handle: &QueueHandle, queue: &Queue, effects: Effects) {
        self.bells.extend(effects.bells);
        if !effects.dying.is_empty() {
            // Only what is abandoned dies in a queue that has no route of its own.
            let route = queue.rules.dead_letters.clone().unwrap_or_else(|| {
                let key = Some(DEAD_MESSAGE_QUEUE.into());
                Arc::new(DeadLetterRoute { exchange: "".into(), key, at_least_once: true })
            });
            self.funerals.push_back(Funeral { queue: handle.clone(), route, dead: effects.dying });
        }
        if queue.lease_end().is_some_and(|end| end <= effects.uptime) {
            self.expired.push(handle.clone());
        }
    }

    /// Returns the last append of it all. A dead letter may push another out of a full queue.
    #[inline]
    pub(super) fn carry_out(self, shard: &Shard) -> Position {
        self.carry_on(shard, usize::MAX)
    }

    /// The first `due_now` funerals are held whatever their size.
    fn carry_on(mut self, shard: &Shard, due_now: usize) -> Position {
        let broker = (!(self.funerals.is_empty() && self.expired.is_empty()))
            .then(|| shard.broker.upgrade())
            .flatten();
        if let Some(broker) = broker {
            let mut budget = MAX_KNOCK_ON_LETTERS
                + self.funerals.iter().take(due_now).map(|it| it.dead.len()).sum::<usize>();
            while let Some(funeral) = self.funerals.pop_front_if(|_| budget > 0) {
                budget = budget.saturating_sub(funeral.dead.len());
                let (mut batch, now) = (Batch::default(), broker.now());
                let burial = funeral.arrange(&broker, now, &mut batch);
                let is_own = |it: &Shard| std::ptr::eq(it, &*broker.shard);
                let is_local =
                    || is_own(shard) && is_own(funeral.queue.shard()) && batch.stays_here();
                if let Some(cluster) = broker.cluster().filter(|_| !is_local()) {
                    batch
                        .forward(&broker, cluster, now, &mut self)
                        .then(|is_kept| funeral.conclude(is_kept));
                } else {
                    batch.apply_steps(vec![burial], 0, &broker.shard, &broker, now, &mut self);
                }
            }
            if !self.funerals.is_empty() {
                let rest = Self { funerals: mem::take(&mut self.funerals), ..Self::default() };
                shard
                    .timers
                    .after(Duration::ZERO, move |broker| _ = rest.carry_on(&broker.shard, 0))
                    .detach();
            }
            for queue in &self.expired {
                let if_expired = Conditions { if_expired: true, ..Conditions::default() };
                match broker.cluster() {
                    Some(cluster) => cluster.delete_soon(queue.clone(), if_expired),
                    None => _ = broker.edit(|edit| edit.delete_queue(queue, if_expired)),
                }
            }
        }
        self.bells.iter().for_each(|bell| bell.inbox.ring(bell.consumer));
        self.position
    }
}
