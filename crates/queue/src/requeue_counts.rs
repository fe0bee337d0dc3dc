//! How often messages have been requeued, for when they come back from the log.
//!
//! A quorum queue has every such count here, and as an entry of the log. A classic queue has only
//! those of the messages that it has evicted.

use std::ops::Range;

use ferrymq_store::{EntryKind, Id, Records};
use rangemap::RangeMap;

use crate::delivery::Delivery;

#[derive(Default)]
pub(crate) struct RequeueCounts {
    counts: RangeMap<u64, u32>,
    are_logged: bool,
}

pub(crate) fn requeue_counts_key(lane: Id, seq: u64) -> Vec<u8> {
    EntryKind::RequeueCounts.key(&[&lane.to_bytes(), &seq.to_be_bytes()])
}

impl RequeueCounts {
    #[inline]
    pub(crate) fn of(&self, seq: u64) -> u32 {
        self.counts.get(&seq).copied().unwrap_or(0)
    }

    pub(crate) fn remember(&mut self, seqs: Range<u64>, count: u32) {
        self.counts.insert(seqs, count);
    }

    /// Remembers a count that the log has.
    pub(crate) fn recover(&mut self, seq: u64, count: u32) {
        self.are_logged = true;
        // No message has the last number, so an entry for that is of no use.
        if let Some(end) = seq.checked_add(1) {
            self.remember(seq..end, count);
        }
    }

    /// Remembers the delivery's count, and logs it.
    pub(crate) fn record(&mut self, lane: Id, delivery: &Delivery, records: &mut Records) {
        self.recover(delivery.seq, delivery.requeues);
        records.put(&requeue_counts_key(lane, delivery.seq), &delivery.requeues.to_be_bytes());
    }

    /// `seqs` is not empty.
    pub(crate) fn forget(&mut self, lane: Id, seqs: Range<u64>, records: &mut Records) {
        if self.are_logged {
            for (counted, _) in self.counts.overlapping(&seqs) {
                for seq in counted.start.max(seqs.start)..counted.end.min(seqs.end) {
                    records.delete(&requeue_counts_key(lane, seq));
                }
            }
        }
        self.counts.remove(seqs);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }
}
