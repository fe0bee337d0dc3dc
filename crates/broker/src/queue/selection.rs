//! A consumer's selector and read filter, and how far it has looked. It tests each message once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ferrymq_store::Page;

use super::Delivery;
use super::expiry::Expiry;
use super::lane::{Lane, Next};
use crate::access::ReadFilter;
use crate::selector::Selector;

pub(super) struct Selection {
    criteria: Criteria,
    /// By priority.
    cursors: BTreeMap<u8, Cursor>,
}

struct Criteria {
    selector: Option<Arc<Selector>>,
    filter: Option<Arc<ReadFilter>>,
}

impl Criteria {
    fn are_met_by(&self, Delivery { message, .. }: &Delivery) -> bool {
        self.selector.as_ref().is_none_or(|it| it.matches(&message.facts()))
            && self.filter.as_ref().is_none_or(|it| it.admits(message))
    }
}

#[derive(Default)]
struct Cursor {
    /// Every message below this has been tested.
    next: u64,
    /// Those of them that match and are loose in the lane, unless somebody has taken them since.
    found: BTreeSet<u64>,
}

impl Selection {
    /// `None` for a consumer that takes every message.
    pub(super) fn new(
        selector: Option<Arc<Selector>>,
        filter: Option<Arc<ReadFilter>>,
    ) -> Option<Self> {
        (selector.is_some() || filter.is_some())
            .then(|| Self { criteria: Criteria { selector, filter }, cursors: BTreeMap::new() })
    }

    pub(super) fn criteria(&self) -> (Option<Arc<Selector>>, Option<Arc<ReadFilter>>) {
        (self.criteria.selector.clone(), self.criteria.filter.clone())
    }

    /// Takes the lane's first message that matches.
    pub(super) fn take_from(&mut self, lane: &mut Lane) -> Next<Delivery> {
        let cursor = self.cursors.entry(lane.priority()).or_default();
        loop {
            let seq = match cursor.found.pop_first() {
                Some(seq) => seq,
                None => match lane.first_from(cursor.next) {
                    Next::Here(candidate) => {
                        cursor.next = candidate.seq + 1;
                        if !self.criteria.are_met_by(candidate) {
                            continue;
                        }
                        candidate.seq
                    }
                    Next::OnDisk => return Next::OnDisk,
                    Next::Nothing => return Next::Nothing,
                },
            };
            if let Some(delivery) = lane.remove(seq) {
                return Next::Here(delivery);
            }
        }
    }

    /// What it has to have read before it can go on in this lane.
    pub(super) fn to_read(&self, lane: &Lane) -> Option<Range<u64>> {
        let next = self.cursors.get(&lane.priority()).map_or(0, |cursor| cursor.next);
        matches!(lane.first_from(next), Next::OnDisk).then(|| lane.paged_from(next)).flatten()
    }

    /// Takes the answer to [`to_read`](Self::to_read). Only what matches stays in memory.
    pub(super) fn finish_read(&mut self, lane: &mut Lane, start: u64, page: Page) {
        let (cursor, end) = (self.cursors.entry(lane.priority()).or_default(), page.next);
        let is_match = |delivery: &Delivery| self.criteria.are_met_by(delivery);
        // Others may have picked some of these, or requeued some before them.
        let loose = lane.loose(cursor.next.min(end)..end).filter(|it| is_match(it));
        let loose: Vec<_> = loose.map(|it| it.seq).collect();
        let wanted = |delivery: &Delivery, expiry: &mut Expiry| {
            // A sweep that is under way will not see what is picked.
            expiry.note_survivor(delivery.message.expires());
            is_match(delivery)
        };
        if let Some(picked) = lane.pick(start, page, wanted) {
            cursor.found.extend(loose.into_iter().chain(picked));
            cursor.next = cursor.next.max(end);
        }
    }

    /// `delivery` is about to be requeued in `lane`, perhaps behind the cursor.
    pub(super) fn note_return(&mut self, lane: &Lane, delivery: &Delivery) {
        let Some(cursor) = self.cursors.get_mut(&lane.priority()) else { return };
        if cursor.found.len() > 2 * lane.loose_len() {
            cursor.found.retain(|seq| lane.loose(*seq..seq + 1).next().is_some());
        }
        if delivery.seq < cursor.next && self.criteria.are_met_by(delivery) {
            cursor.found.insert(delivery.seq);
        }
    }
}
