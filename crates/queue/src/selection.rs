//! A consumer's selector and topic ACL, and how far it has looked. It tests each message once,
//! unless a match is evicted before it is taken.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_access::TopicAcl;
use ferrymq_message::Selector;
use ferrymq_store::Page;

use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::lane::{Lane, Next};
use crate::page_request::ReadSpan;

/// A cursor remembers this many matches, and two more for each message in memory.
const MIN_FOUND: usize = 4096;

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
    /// The tested messages that match. Since then some may have been taken, or evicted.
    found: BTreeSet<u64>,
}

impl Cursor {
    /// The search goes on from `seq`, before which nothing matches.
    fn rewind(&mut self, seq: u64) {
        self.next = seq;
        self.found.clear();
    }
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
            } else if lane.may_be_paged(seq) {
                cursor.rewind(seq);
            }
        }
    }

    /// Where reading has to start before the search can go on in this lane.
    pub(crate) fn to_read(&self, lane: &Lane) -> Option<u64> {
        let next = match self.cursors.get(&lane.priority()) {
            Some(cursor) if !cursor.found.is_empty() => return None,
            Some(cursor) => cursor.next,
            None => 0,
        };
        matches!(lane.first_from(next), Next::OnDisk).then_some(next)
    }

    /// Takes the page that [`to_read`](Self::to_read) asked for. Only what matches stays in memory.
    pub(crate) fn finish_read(
        &mut self,
        lane: &mut Lane,
        span: &ReadSpan,
        page: Page,
        effects: &mut Effects,
    ) {
        let cursor = self.cursors.entry(lane.priority()).or_default();
        // An eviction may have put something between the cursor and the page.
        if lane.first_paged_from(cursor.next) < span.seqs.start {
            return;
        }
        // A sweep that is under way will not see what is paged in.
        let mut earliest = None;
        let is_match = |delivery: &Delivery| {
            earliest = earliest.into_iter().chain(delivery.message.expires()).min();
            self.criteria.are_met_by(delivery)
        };
        let paged_in = lane.page_in(span, page, is_match, effects);
        lane.note_deadline(earliest);
        cursor.found.extend(paged_in.seqs);
        // The cursor also passes the messages in between that were in memory already.
        for delivery in lane.in_memory(cursor.next..paged_in.end) {
            if !cursor.found.contains(&delivery.seq) && self.criteria.are_met_by(delivery) {
                cursor.found.insert(delivery.seq);
            }
        }
        cursor.next = cursor.next.max(paged_in.end);
    }

    /// `delivery` is about to be requeued in `lane`, perhaps behind the cursor.
    pub(crate) fn note_return(&mut self, lane: &Lane, delivery: &Delivery) {
        let Some(cursor) = self.cursors.get_mut(&lane.priority()) else { return };
        if cursor.found.len() > MIN_FOUND + 2 * lane.len_in_memory() {
            let is_ready = |seq: &u64| {
                lane.may_be_paged(*seq) || lane.in_memory(*seq..seq + 1).next().is_some()
            };
            cursor.rewind(cursor.found.iter().copied().find(is_ready).unwrap_or(cursor.next));
        }
        if delivery.seq < cursor.next && self.criteria.are_met_by(delivery) {
            cursor.found.insert(delivery.seq);
        }
    }

    /// As [`note_return`](Self::note_return), for a message that has to be read to be tested.
    pub(crate) fn note_paged_return(&mut self, priority: u8, seq: u64) {
        if let Some(cursor) = self.cursors.get_mut(&priority).filter(|it| seq < it.next) {
            cursor.rewind(cursor.found.first().map_or(seq, |found| seq.min(*found)));
        }
    }
}
