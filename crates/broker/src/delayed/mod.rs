//! Messages that wait for their time. Each log that this node writes has a schedule of its own.

pub(crate) mod due;
pub(crate) mod message;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_queue::QueueContext;
use ferrymq_store::{Backlog, Id};
use parking_lot::Mutex;

pub(crate) use self::schedule::BUCKET_IDS;
use self::schedule::{RouteDue, Schedule};
use crate::replication::StorageKind;

pub struct DelayedMessages {
    route_due: RouteDue,
    own: Arc<Schedule>,
    of_shards: Mutex<BTreeMap<u16, Arc<Schedule>>>,
}

impl DelayedMessages {
    pub(crate) fn new(context: Arc<QueueContext>, route_due: RouteDue) -> Self {
        Self {
            own: Schedule::new(context, route_due.clone()),
            route_due,
            of_shards: Mutex::default(),
        }
    }

    /// How many messages wait on this node and in its shards, in all virtual hosts.
    pub fn count(&self) -> u64 {
        self.own.count() + self.of_shards().iter().map(|it| it.count()).sum::<u64>()
    }

    /// About how much of that storage they take.
    pub(crate) fn bytes(&self, storage: StorageKind) -> u64 {
        match storage {
            StorageKind::DataFolder => self.own.bytes(),
            StorageKind::ReplicatedLog => self.of_shards().iter().map(|it| it.bytes()).sum(),
        }
    }

    /// Takes the buckets from among what this node's own log held, and goes on with them.
    pub(crate) fn recover(&self, backlogs: &mut BTreeMap<Id, Backlog>) {
        self.own.recover(backlogs);
        self.own.resume();
    }

    /// The same for a shard. Messages can be added during `start_queues`, and fall due only after it.
    pub fn open_shard(
        &self,
        context: &Arc<QueueContext>,
        backlogs: &mut BTreeMap<Id, Backlog>,
        start_queues: impl FnOnce(),
    ) {
        let schedule = Schedule::new(context.clone(), self.route_due.clone());
        schedule.recover(backlogs);
        self.of_shards.lock().extend(context.shard.map(|it| (it, schedule.clone())));
        start_queues();
        schedule.resume();
    }

    pub fn close_shard(&self, shard: u16) {
        let _schedule = self.of_shards.lock().remove(&shard);
    }

    /// `None` if the log is that of a shard which has been closed.
    pub(crate) fn schedule_of(&self, context: &QueueContext) -> Option<Arc<Schedule>> {
        let Some(shard) = context.shard else { return Some(self.own.clone()) };
        let open = self.of_shards.lock().get(&shard).cloned();
        open.filter(|it| Arc::ptr_eq(&it.context.log, &context.log))
    }

    fn of_shards(&self) -> Vec<Arc<Schedule>> {
        self.of_shards.lock().values().cloned().collect()
    }
}

/// Whether that is the id of no queue, but of delayed messages.
pub fn is_delayed_bucket(id: Id) -> bool {
    BUCKET_IDS.contains(&id.boot)
}
