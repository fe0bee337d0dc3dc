//! A consumer's selector and topic ACL, and how far it has looked. It tests each message once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use ferrymq_access::TopicAcl;
use ferrymq_message::Selector;
use ferrymq_store::Page;

use crate::delivery::Delivery;
use crate::expiry::Expiry;
use crate::lane::{Lane, Next};

pub(crate) struct Selection {
    criteria: Criteria,
    /// How far each lane has been searched, by its priority.
    cursors: BTreeMap<u8, Cursor>,
}

struct Criteria {
    selector: Option<Arc<Selector>>,
    acl: Option<Arc<TopicAcl>>,
}

impl Criteria {
    fn are_met_by(&self, Delivery { message, .. }: &Delivery) -> bool {
        self.selector.as_ref().is_none_or(|it| it.matches(&message.selector_input()))
            && self.acl.as_ref().is_none_or(|it| it.allows_message(message))
    }
}

#[derive(Default)]
struct Cursor {
    /// Every message below this has been tested.
    next: u64,
    /// The tested messages that match and are out of order in the lane, unless somebody has taken
    /// them since.
    found: BTreeSet<u64>,
}

impl Selection {
    /// `None` for a consumer that takes every message.
    pub(crate) fn new(selector: Option<Arc<Selector>>, acl: Option<Arc<TopicAcl>>) -> Option<Self> {
        (selector.is_some() || acl.is_some())
            .then(|| Self { criteria: Criteria { selector, acl }, cursors: BTreeMap::new() })
    }

    pub(crate) fn criteria(&self) -> (Option<Arc<Selector>>, Option<Arc<TopicAcl>>) {
        (self.criteria.selector.clone(), self.criteria.acl.clone())
    }

    /// Takes the lane's first message that matches.
    pub(crate) fn take_from(&mut self, lane: &mut Lane) -> Next<Delivery> {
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

    /// What has to be read before the search can go on in this lane.
    pub(crate) fn to_read(&self, lane: &Lane) -> Option<Range<u64>> {
        let next = self.cursors.get(&lane.priority()).map_or(0, |cursor| cursor.next);
        matches!(lane.first_from(next), Next::OnDisk).then(|| lane.paged_from(next)).flatten()
    }

    /// Takes the answer to [`to_read`](Self::to_read). Only what matches stays in memory.
    pub(crate) fn finish_read(&mut self, lane: &mut Lane, start: u64, page: Page) {
        let cursor = self.cursors.entry(lane.priority()).or_default();
        let end = page.next;
        let is_match = |delivery: &Delivery| self.criteria.are_met_by(delivery);
        // Other consumers may have extracted some of these, or requeued some before them.
        let out_of_order = lane.out_of_order(cursor.next.min(end)..end).filter(|it| is_match(it));
        let out_of_order: Vec<_> = out_of_order.map(|it| it.seq).collect();
        let wanted = |delivery: &Delivery, expiry: &mut Expiry| {
            // A sweep that is under way will not see what is extracted.
            expiry.note_deadline(delivery.message.expires());
            is_match(delivery)
        };
        if let Some(extracted) = lane.extract(start, page, wanted) {
            cursor.found.extend(out_of_order.into_iter().chain(extracted));
            cursor.next = cursor.next.max(end);
        }
    }

    /// `delivery` is about to be requeued in `lane`, perhaps behind the cursor.
    pub(crate) fn note_return(&mut self, lane: &Lane, delivery: &Delivery) {
        let Some(cursor) = self.cursors.get_mut(&lane.priority()) else { return };
        if cursor.found.len() > 2 * lane.out_of_order_len() {
            cursor.found.retain(|seq| lane.out_of_order(*seq..seq + 1).next().is_some());
        }
        if delivery.seq < cursor.next && self.criteria.are_met_by(delivery) {
            cursor.found.insert(delivery.seq);
        }
    }
}
