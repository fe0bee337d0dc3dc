//! What a backlog fetches from the log, and what it does with each page.

use std::ops::Range;

use ferrymq_store::Page;

use super::Backlog;
use super::upkeep::is_swept;
use crate::queue::Rules;
use crate::queue::effects::{Death, Effects, Fetch};
use crate::queue::expiry::Lifetimes;
use crate::queue::lane::Lane;
use crate::queue::selection::Selection;
use crate::queue::shard::Memory;

/// How much one read fetches, and how far ahead of consumers reading keeps.
const PAGE_BYTES: usize = 1 << 20;
/// The same when memory is spent, or the head is only needed to see what is due.
const SMALL_PAGE_BYTES: usize = 32 << 10;
/// For a selector, all of whose matches in the page stay in memory.
const SELECTION_PAGE_BYTES: usize = 256 << 10;
/// Lower lanes than these are not about to be served.
const LANES_READ_AHEAD: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::queue) enum Purpose {
    Head,
    Sweep,
    /// To learn the size of recovered bodies.
    Measure,
    /// To route the dead letters that wait.
    Retry,
}

impl Backlog {
    /// What is needed at the heads, by consumers that take whatever is next or by the rules.
    pub(in crate::queue) fn head_to_read(
        &self,
        rules: &Rules,
        has_takers: bool,
        memory: Memory,
    ) -> Option<(Purpose, Fetch)> {
        let page = if memory == Memory::Spent { SMALL_PAGE_BYTES } else { PAGE_BYTES };
        self.lanes.iter().filter(|lane| lane.len() > 0).enumerate().find_map(|(rank, lane)| {
            let is_served = rank < LANES_READ_AHEAD;
            let (ahead, max_bytes) = if is_served && has_takers {
                (page, page)
            } else if is_served && self.is_over_limit(rules) {
                (0, page.min(SELECTION_PAGE_BYTES))
            } else if rules.message_ttl.is_some() || lane.expiry.lifetimes > Lifetimes::None {
                (0, SMALL_PAGE_BYTES)
            } else {
                return None;
            };
            Some((Purpose::Head, fetch(lane, lane.head_to_read(ahead)?, max_bytes)))
        })
    }

    pub(in crate::queue) fn selection_to_read(&self, selection: &Selection) -> Option<Fetch> {
        self.lanes
            .iter()
            .find_map(|lane| Some(fetch(lane, selection.to_read(lane)?, SELECTION_PAGE_BYTES)))
    }

    pub(in crate::queue) fn upkeep_to_read(&self, rules: &Rules) -> Option<(Purpose, Fetch)> {
        let measures = rules.max_bytes.is_some() || self.measurement.is_some();
        self.lanes.iter().find_map(|lane| {
            let measure =
                lane.first_unmeasured().filter(|_| measures).map(|next| (Purpose::Measure, next));
            let (purpose, next) =
                measure.or(lane.expiry.sweep.map(|(next, _)| (Purpose::Sweep, next)))?;
            Some((purpose, fetch(lane, lane.paged_from(next)?, SELECTION_PAGE_BYTES)))
        })
    }

    pub(in crate::queue) fn waiting_to_read(&self) -> Option<(Purpose, Fetch)> {
        Some((Purpose::Retry, self.waiting.as_ref()?.to_read()?))
    }

    pub(in crate::queue) fn before_read(&mut self) {
        self.lanes.iter_mut().for_each(Lane::before_read);
    }

    pub(in crate::queue) fn finish_selection_read(
        &mut self,
        selection: &mut Selection,
        priority: u8,
        start: u64,
        page: Page,
    ) {
        selection.finish_read(self.lane(priority), start, page);
    }

    pub(in crate::queue) fn finish_read(
        &mut self,
        purpose: Purpose,
        priority: u8,
        start: u64,
        page: Page,
        rules: &Rules,
        effects: &mut Effects,
    ) {
        match purpose {
            Purpose::Head => self.lane(priority).extend_head(start, page),
            Purpose::Measure => _ = self.lane(priority).pick(start, page, |_, _| false),
            Purpose::Retry => self.waiting().finish_read(priority, page, effects),
            Purpose::Sweep => {
                let (lane, end, now) = (self.lane(priority), page.next, effects.now);
                let picked = lane
                    .pick(start, page, |delivery, expiry| is_swept(delivery, expiry, rules, now));
                lane.expiry.sweep.iter_mut().for_each(|(next, _)| *next = end);
                let expired: Vec<_> =
                    picked.into_iter().flatten().filter_map(|seq| lane.remove(seq)).collect();
                expired
                    .into_iter()
                    .for_each(|delivery| self.kill(delivery, Death::Expired, rules, effects));
            }
        }
    }
}

fn fetch(lane: &Lane, seqs: Range<u64>, max_bytes: usize) -> Fetch {
    Fetch { id: lane.id, seqs, max_bytes }
}
