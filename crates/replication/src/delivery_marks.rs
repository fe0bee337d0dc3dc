//! How far each quorum queue of a shard may have been delivered. The next owner marks only what lies
//! below as redelivered.
//!
//! No delivery leaves before a mark above it is committed. While deliveries flow, the mark is kept as
//! far ahead as they have lately gone, so that none waits. When they stop it is made exact.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_queue::{Delivery, StoredQueues, lane_id};
use ferrymq_store::{Backlog, Entry, EntryKind, Id, Log, Position, Records};

/// Deliveries count as recent for one or two of these.
pub(crate) const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct DeliveryMarks {
    lanes: BTreeMap<Id, Lane>,
    /// The lanes that have had deliveries lately.
    flowing: BTreeSet<Id>,
    /// How many lanes there were when those of deleted queues were last removed.
    len_at_pruning: usize,
}

#[derive(Default)]
struct Lane {
    /// All that has been delivered lies below this.
    delivered: u64,
    /// How far that has moved in the present period and in the last.
    progress: [u64; 2],
    /// The mark that was logged last, and the one before it.
    last: Mark,
    previous: Mark,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    seq: u64,
    /// The log has this mark or a higher one once it has committed this.
    position: Position,
}

/// The marks that a shard's log holds.
#[derive(Default)]
pub(crate) struct StoredMarks {
    marks: BTreeMap<Id, u64>,
    /// If not, the log is of format 1, and any message may have been delivered.
    are_kept: bool,
}

pub(crate) fn mark_key(lane: Id) -> Vec<u8> {
    EntryKind::Delivered.key(&[&lane.to_bytes()])
}

impl StoredMarks {
    pub(crate) fn recover(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        if entry.key.is_empty() {
            self.are_kept = true;
        } else {
            self.marks
                .insert(Id::decode(&mut Cursor::new(entry.key.bytes()?))?, entry.value.u64()?);
        }
        Ok(())
    }

    /// Gives each of the `lanes` its mark. A lane's numbers go on from its last message, so `records`
    /// lower the marks that are beyond that.
    pub(crate) fn apply(
        mut self,
        lanes: Vec<(Id, Backlog)>,
        stored: &mut StoredQueues,
        records: &mut Records,
    ) -> DeliveryMarks {
        let mut marks = DeliveryMarks::default();
        for (id, backlog) in lanes {
            let logged = self.marks.remove(&id).unwrap_or(0);
            let seq = if self.are_kept { logged.min(backlog.seqs.end) } else { backlog.seqs.end };
            if seq != logged {
                records.put(&mark_key(id), &seq.to_be_bytes());
            }
            stored.set_first_undelivered(id, seq);
            let mark = Mark { seq, position: Position::default() };
            marks.lanes.insert(
                id,
                Lane {
                    delivered: seq.max(backlog.seqs.start),
                    progress: [0; 2],
                    last: mark,
                    previous: mark,
                },
            );
        }
        self.marks.into_keys().for_each(|lane| records.delete(&mark_key(lane)));
        if !self.are_kept {
            records.put(&EntryKind::Delivered.key(&[]), &[]);
        }
        marks
    }
}

impl DeliveryMarks {
    /// Returns what must commit before these deliveries of `queue` leave.
    pub(crate) fn cover<'a>(
        &mut self,
        queue: Id,
        deliveries: impl Iterator<Item = &'a Delivery>,
        log: &dyn Log,
    ) -> Position {
        let mut ends = BTreeMap::new();
        for delivery in deliveries {
            let end = ends.entry(delivery.priority).or_insert(0);
            *end = (delivery.seq + 1).max(*end);
        }
        let mut needed = Position::default();
        for (id, end) in ends.into_iter().map(|(priority, end)| (lane_id(queue, priority), end)) {
            let lane = self.lanes.entry(id).or_default();
            let ahead: u64 = lane.progress.iter().sum();
            lane.progress[0] += end.saturating_sub(lane.delivered);
            lane.delivered = lane.delivered.max(end);
            if lane.delivered + ahead / 2 > lane.last.seq {
                let seq = lane.delivered + ahead;
                lane.previous =
                    mem::replace(&mut lane.last, Mark { seq, position: write(id, seq, log) });
            }
            needed = needed
                .max(if end <= lane.previous.seq { lane.previous } else { lane.last }.position);
            self.flowing.insert(id);
        }
        needed
    }

    pub(crate) fn has_flowing_lanes(&self) -> bool {
        !self.flowing.is_empty()
    }

    /// Call this after each [`PERIOD`], while lanes are flowing.
    pub(crate) fn end_period(&mut self, log: &dyn Log) {
        self.flowing.retain(|id| {
            let Some(lane) = self.lanes.get_mut(id) else { return false };
            lane.progress = [0, lane.progress[0]];
            let is_flowing = lane.progress[1] > 0;
            if !is_flowing && lane.last.seq > lane.delivered {
                write(*id, lane.delivered, log);
                lane.last.seq = lane.delivered;
                lane.previous = lane.last;
            }
            is_flowing
        });
    }

    /// Now and then, deletes the marks of the lanes that are no longer there.
    pub(crate) fn prune(&mut self, is_there: impl Fn(Id) -> bool, log: &dyn Log) {
        if self.lanes.len() > 2 * self.len_at_pruning {
            let mut records = Records::default();
            self.lanes
                .extract_if(.., |id, _| !is_there(*id))
                .for_each(|(id, _)| records.delete(&mark_key(id)));
            log.append(&records);
            self.len_at_pruning = self.lanes.len();
        }
    }
}

fn write(lane: Id, seq: u64, log: &dyn Log) -> Position {
    let mut records = Records::default();
    records.put(&mark_key(lane), &seq.to_be_bytes());
    log.append(&records).position
}
