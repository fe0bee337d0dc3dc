//! What a backlog reads from the log, and what it does with each page.

use std::ops::Range;

use ferrymq_store::Page;

use crate::backlog::Backlog;
use crate::backlog::maintenance::is_swept;
use crate::dead_letter::DeadLetterReason;
use crate::effects::{Effects, MemoryPressure, PageRequest};
use crate::expiry::TtlOrder;
use crate::lane::Lane;
use crate::rules::QueueRules;
use crate::selection::Selection;

/// How much one read fetches, and how far ahead of consumers reading keeps.
const PAGE_BYTES: usize = 1 << 20;
/// The size of a read when memory is exhausted, or the head is only needed to see what is due.
const SMALL_PAGE_BYTES: usize = 32 << 10;
/// The size of a read for a selector, all of whose matches in the page stay in memory.
const SELECTION_PAGE_BYTES: usize = 256 << 10;
/// So many of the highest lanes are read ahead. Lower ones are not about to be served.
const LANES_READ_AHEAD: usize = 2;

/// Why a backlog reads a page.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ReadReason {
    Head,
    Sweep,
    /// The size of recovered bodies has to be learnt.
    Measure,
    /// The dead letters that wait are to be routed again.
    Retry,
}

impl Backlog {
    /// What is needed at the heads, by consumers that take whatever is next or by the rules.
    pub(crate) fn head_to_read(
        &self,
        rules: &QueueRules,
        has_head_consumers: bool,
        memory: MemoryPressure,
    ) -> Option<(ReadReason, PageRequest)> {
        let page = if memory == MemoryPressure::Exhausted { SMALL_PAGE_BYTES } else { PAGE_BYTES };
        self.lanes.iter().filter(|lane| lane.len() > 0).enumerate().find_map(|(rank, lane)| {
            let is_served = rank < LANES_READ_AHEAD;
            let (ahead, max_bytes) = if is_served && has_head_consumers {
                (page, page)
            } else if is_served && self.is_over_limit(rules) {
                (0, page.min(SELECTION_PAGE_BYTES))
            } else if rules.message_ttl.is_some() || lane.expiry.ttl_order > TtlOrder::None {
                (0, SMALL_PAGE_BYTES)
            } else {
                return None;
            };
            Some((ReadReason::Head, request(lane, lane.head_to_read(ahead)?, max_bytes)))
        })
    }

    pub(crate) fn selection_to_read(&self, selection: &Selection) -> Option<PageRequest> {
        self.lanes
            .iter()
            .find_map(|lane| Some(request(lane, selection.to_read(lane)?, SELECTION_PAGE_BYTES)))
    }

    pub(crate) fn maintenance_to_read(
        &self,
        rules: &QueueRules,
    ) -> Option<(ReadReason, PageRequest)> {
        let measures = rules.max_bytes.is_some() || self.size_scan.is_some();
        self.lanes.iter().find_map(|lane| {
            let measure = lane
                .first_unmeasured()
                .filter(|_| measures)
                .map(|next| (ReadReason::Measure, next));
            let (read_reason, next) =
                measure.or(lane.expiry.sweep.map(|sweep| (ReadReason::Sweep, sweep.next_seq)))?;
            Some((read_reason, request(lane, lane.paged_from(next)?, SELECTION_PAGE_BYTES)))
        })
    }

    pub(crate) fn waiting_to_read(&self) -> Option<(ReadReason, PageRequest)> {
        Some((ReadReason::Retry, self.waiting.as_ref()?.to_read()?))
    }

    pub(crate) fn before_read(&mut self) {
        self.lanes.iter_mut().for_each(Lane::before_read);
    }

    pub(crate) fn finish_selection_read(
        &mut self,
        selection: &mut Selection,
        priority: u8,
        start: u64,
        page: Page,
    ) {
        selection.finish_read(self.lane(priority), start, page);
    }

    pub(crate) fn finish_read(
        &mut self,
        read_reason: ReadReason,
        priority: u8,
        start: u64,
        page: Page,
        rules: &QueueRules,
        effects: &mut Effects,
    ) {
        match read_reason {
            ReadReason::Head => self.lane(priority).extend_head(start, page),
            ReadReason::Measure => _ = self.lane(priority).extract(start, page, |_, _| false),
            ReadReason::Retry => self.waiting().finish_read(priority, page, effects),
            ReadReason::Sweep => {
                let lane = self.lane(priority);
                let end = page.next;
                let now = effects.now;
                let extracted = lane.extract(start, page, |delivery, expiry| {
                    is_swept(delivery, expiry, rules, now)
                });
                if let Some(sweep) = &mut lane.expiry.sweep {
                    sweep.next_seq = end;
                }
                let expired: Vec<_> =
                    extracted.into_iter().flatten().filter_map(|seq| lane.remove(seq)).collect();
                for delivery in expired {
                    self.dead_letter_or_drop(delivery, DeadLetterReason::Expired, rules, effects);
                }
            }
        }
    }
}

fn request(lane: &Lane, seqs: Range<u64>, max_bytes: usize) -> PageRequest {
    PageRequest { id: lane.id, seqs, max_bytes }
}
