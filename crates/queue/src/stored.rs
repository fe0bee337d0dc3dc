//! What a log holds of each queue. It is gathered at a start, and kept until the queue's definition
//! is read.

use std::collections::BTreeMap;

use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_store::{Backlog, Entry, EntryKind, Id, Records};

use crate::lane_id::{lane_id, split_lane_id};
use crate::requeue_counts::requeue_counts_key;

/// What the log holds of one queue.
#[derive(Default)]
pub struct StoredQueue {
    pub(crate) lanes: Vec<StoredLane>,
    pub(crate) requeue_counts: Vec<StoredRequeueCount>,
    /// Whether the queue has a [`EntryKind::Lifetimes`] entry.
    pub(crate) has_ttls: bool,
}

pub(crate) struct StoredLane {
    pub priority: u8,
    pub backlog: Backlog,
    /// Where the undelivered messages start. Only a shard and a clean shutdown record this.
    pub first_undelivered: Option<u64>,
}

/// How often one message has been requeued.
pub(crate) struct StoredRequeueCount {
    pub priority: u8,
    pub seq: u64,
    pub count: u32,
}

impl StoredQueue {
    fn remove_from_log(self, queue: Id, records: &mut Records) {
        for lane in self.lanes {
            records.settle(lane_id(queue, lane.priority), lane.backlog.seqs);
        }
        for StoredRequeueCount { priority, seq, .. } in self.requeue_counts {
            records.delete(&requeue_counts_key(lane_id(queue, priority), seq));
        }
        if self.has_ttls {
            records.delete(&EntryKind::Lifetimes.key(&[&queue.to_bytes()]));
        }
    }
}

/// What the log holds of all its queues, by their ids.
#[derive(Default)]
pub struct StoredQueues(BTreeMap<Id, StoredQueue>);

impl StoredQueues {
    pub fn new(backlogs: BTreeMap<Id, Backlog>) -> Self {
        let mut stored = BTreeMap::<Id, StoredQueue>::new();
        for (lane, backlog) in backlogs {
            let (queue, priority) = split_lane_id(lane);
            let lane = StoredLane { priority, backlog, first_undelivered: None };
            stored.entry(queue).or_default().lanes.push(lane);
        }
        Self(stored)
    }

    /// Makes the value of [`EntryKind::Delivered`]: where each lane's undelivered messages start.
    pub fn write_delivered_marks(marks: impl Iterator<Item = (Id, u64)>) -> Vec<u8> {
        let mut out = Vec::new();
        for (lane, first_undelivered) in marks.collect::<BTreeMap<_, _>>() {
            out.extend_from_slice(&lane.to_bytes());
            out.put_varint(first_undelivered);
        }
        out
    }

    /// Reads the value of [`EntryKind::Delivered`].
    pub fn decode_delivered_marks(mut value: Cursor) -> Result<Vec<(Id, u64)>, Malformed> {
        let mut marks = Vec::new();
        while !value.is_empty() {
            marks.push((Id::decode(&mut value)?, value.varint()?));
        }
        Ok(marks)
    }

    pub fn read_delivered_marks(&mut self, value: Cursor) -> Result<(), Malformed> {
        for (lane, seq) in Self::decode_delivered_marks(value)? {
            self.set_first_undelivered(lane, seq);
        }
        Ok(())
    }

    pub fn set_first_undelivered(&mut self, lane: Id, seq: u64) {
        let (queue, priority) = split_lane_id(lane);
        let lanes = self.0.get_mut(&queue).into_iter().flat_map(|it| &mut it.lanes);
        lanes.filter(|it| it.priority == priority).for_each(|it| it.first_undelivered = Some(seq));
    }

    pub fn has_messages(&self, queue: Id) -> bool {
        self.0.get(&queue).is_some_and(|it| !it.lanes.is_empty())
    }

    /// Reads an entry of [`EntryKind::Lifetimes`] or [`EntryKind::RequeueCounts`].
    pub fn read_queue_state(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        let (queue, priority) = split_lane_id(Id::decode(&mut Cursor::new(entry.key.bytes()?))?);
        let stored = self.0.entry(queue).or_default();
        match entry.kind {
            EntryKind::Lifetimes => stored.has_ttls = true,
            _ => stored.requeue_counts.push(StoredRequeueCount {
                priority,
                seq: Cursor::new(entry.key.bytes()?).u64()?,
                count: entry.value.u32()?,
            }),
        }
        Ok(())
    }

    pub fn take(&mut self, queue: Id) -> StoredQueue {
        self.0.remove(&queue).unwrap_or_default()
    }

    /// Lets the log forget the queues that nobody has taken.
    pub fn remove_from_log(self, records: &mut Records) {
        for (queue, stored) in self.0 {
            stored.remove_from_log(queue, records);
        }
    }
}
