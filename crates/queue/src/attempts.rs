//! A quorum queue's delivery counts, as entries of the log. Only requeued messages have one.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_store::{EntryKind, Id, Records};

use crate::delivery::Delivery;

#[derive(Default)]
pub(crate) struct Attempts(BTreeMap<u64, u32>);

pub(crate) fn attempts_key(lane: Id, seq: u64) -> Vec<u8> {
    EntryKind::Attempts.key(&[&lane.to_bytes(), &seq.to_be_bytes()])
}

impl Attempts {
    pub(crate) fn recover(&mut self, seq: u64, count: u32) {
        self.0.insert(seq, count);
    }

    #[inline]
    pub(crate) fn of(&self, seq: u64) -> u32 {
        self.0.get(&seq).copied().unwrap_or(0)
    }

    pub(crate) fn record(&mut self, lane: Id, delivery: &Delivery, records: &mut Records) {
        self.0.insert(delivery.seq, delivery.attempts);
        records.put(&attempts_key(lane, delivery.seq), &delivery.attempts.to_be_bytes());
    }

    pub(crate) fn forget(&mut self, lane: Id, seqs: Range<u64>, records: &mut Records) {
        for (seq, _) in self.0.extract_if(seqs, |_, _| true) {
            records.delete(&attempts_key(lane, seq));
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
