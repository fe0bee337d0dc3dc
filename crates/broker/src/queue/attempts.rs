//! A quorum queue's delivery counts, as entries of the log. Only requeued messages have one.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_store::{Id, Records};

use super::Delivery;
use crate::entry::Kind;

#[derive(Default)]
pub(super) struct Attempts(BTreeMap<u64, u32>);

pub(super) fn key(lane: Id, seq: u64) -> Vec<u8> {
    Kind::Attempts.key(&[&lane.to_bytes(), &seq.to_be_bytes()])
}

impl Attempts {
    pub(super) fn recover(&mut self, seq: u64, count: u32) {
        self.0.insert(seq, count);
    }

    #[inline]
    pub(super) fn of(&self, seq: u64) -> u32 {
        self.0.get(&seq).copied().unwrap_or(0)
    }

    pub(super) fn record(&mut self, lane: Id, delivery: &Delivery, entries: &mut Records) {
        self.0.insert(delivery.seq, delivery.attempts);
        entries.put(&key(lane, delivery.seq), &delivery.attempts.to_be_bytes());
    }

    pub(super) fn forget(&mut self, lane: Id, seqs: Range<u64>, entries: &mut Records) {
        self.0.extract_if(seqs, |_, _| true).for_each(|(seq, _)| entries.delete(&key(lane, seq)));
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
