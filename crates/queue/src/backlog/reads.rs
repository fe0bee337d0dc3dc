//! What a backlog reads from the log, and what it does with each page.

use ferrymq_message::Timestamp;
use ferrymq_store::Page;

use crate::backlog::Backlog;
use crate::consumers::Consumers;
use crate::dead_letter::DeadLetterReason;
use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::expiry::has_expired;
use crate::lane::{Lane, Next};
use crate::page_request::PageRequest;
use crate::rules::QueueRules;
use crate::selection::Selection;

/// The size of a read that looks through a lane. A selector's matches in it stay in memory.
const SCAN_PAGE_BYTES: usize = 256 << 10;
/// The size of a read that wants only the first message.
const HEAD_PAGE_BYTES: usize = 4 << 10;
/// So many of the highest lanes are read ahead. Lower ones are not about to be served.
const LANES_READ_AHEAD: usize = 2;

/// Why a backlog reads a page.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ReadReason {
    Head,
    Sweep,
    /// The size of recovered bodies has to be learnt, or the timestamp of the first message.
    Measure,
    /// The dead letters that wait are to be routed again.
    Retry,
}

impl Backlog {
    #[inline]
    pub(crate) fn has_paged(&self) -> bool {
        self.lanes.iter().any(Lane::has_paged)
    }

    /// What is needed at the heads, by consumers that take whatever is next or by the rules.
    pub(crate) fn head_to_read(
        &self,
        rules: &QueueRules,
        consumers: &Consumers,
        effects: &Effects,
    ) -> Option<(ReadReason, PageRequest)> {
        let small_page = self.small_page_bytes(effects.uptime);
        let request = if let Some(lane) = self.lane_for_consumers(consumers, effects) {
            lane.to_read(0, self.page_bytes(effects))
        } else if let Some(lane) = self.lane_awaited().filter(|_| self.is_over_limit(rules)) {
            lane.to_read(0, small_page)
        } else {
            let lane = self.lanes.iter().find(|it| may_have_expired(it, rules, effects.now))?;
            lane.to_read(0, small_page)
        };
        Some((ReadReason::Head, request?))
    }

    pub(crate) fn selection_to_read(
        &self,
        selection: &Selection,
        effects: &Effects,
    ) -> Option<PageRequest> {
        let max_bytes = self.page_bytes(effects).min(SCAN_PAGE_BYTES);
        self.lanes.iter().find_map(|lane| lane.to_read(selection.to_read(lane)?, max_bytes))
    }

    pub(crate) fn maintenance_to_read(
        &self,
        rules: &QueueRules,
    ) -> Option<(ReadReason, PageRequest)> {
        self.lanes.iter().find_map(|lane| {
            let measures = rules.max_bytes.is_some() || lane.is_in_size_scan();
            let sweep = lane.expiry().and_then(|it| it.sweep);
            if let Some(next) = lane.first_unmeasured().filter(|_| measures) {
                Some((ReadReason::Measure, lane.to_read(next, SCAN_PAGE_BYTES)?))
            } else if let Some(sweep) = sweep {
                Some((ReadReason::Sweep, lane.to_read(sweep.next_seq, SCAN_PAGE_BYTES)?))
            } else if lane.lacks_head_timestamp() {
                Some((ReadReason::Measure, lane.to_read(0, HEAD_PAGE_BYTES)?))
            } else {
                None
            }
        })
    }

    #[inline]
    pub(crate) fn waiting_to_read(&self) -> Option<(ReadReason, PageRequest)> {
        Some((ReadReason::Retry, self.set_aside.as_ref()?.waiting.to_read()?))
    }

    pub(crate) fn before_read(&mut self) {
        self.lanes.iter_mut().for_each(Lane::before_read);
    }

    pub(crate) fn finish_selection_read(
        &mut self,
        selection: &mut Selection,
        request: &PageRequest,
        page: Page,
        effects: &mut Effects,
    ) {
        selection.finish_read(self.lanes.of(request.priority), &request.span, page, effects);
    }

    pub(crate) fn finish_read(
        &mut self,
        read_reason: ReadReason,
        PageRequest { priority, span, .. }: &PageRequest,
        page: Page,
        rules: &QueueRules,
        effects: &mut Effects,
    ) {
        let now = effects.now;
        // The deadlines of messages that stay in the lane, and that a sweep has not seen yet.
        let mut earliest = None;
        let mut note_deadline = |delivery: &Delivery| {
            earliest = earliest.into_iter().chain(delivery.message.expires()).min();
        };
        match read_reason {
            ReadReason::Retry => self.waiting().finish_read(*priority, page, effects),
            ReadReason::Measure => {
                self.lanes.of(*priority).page_in(span, page, |_| false, effects);
            }
            ReadReason::Head => {
                let lane = self.lanes.of(*priority);
                let every_message = |delivery: &Delivery| {
                    note_deadline(delivery);
                    true
                };
                lane.page_in(span, page, every_message, effects);
                lane.note_deadline(earliest);
            }
            ReadReason::Sweep => {
                let lane = self.lanes.of(*priority);
                let is_expired = |delivery: &Delivery| {
                    let is_expired = has_expired(&delivery.message, rules.message_ttl, now);
                    if !is_expired {
                        note_deadline(delivery);
                    }
                    is_expired
                };
                let paged_in = lane.page_in(span, page, is_expired, effects);
                lane.note_deadline(earliest);
                if let Some(sweep) = lane.expiry_mut().and_then(|it| it.sweep.as_mut()) {
                    sweep.next_seq = paged_in.end;
                }
                let expired: Vec<_> =
                    paged_in.seqs.into_iter().filter_map(|seq| lane.remove(seq)).collect();
                for delivery in expired {
                    self.dead_letter_or_drop(delivery, DeadLetterReason::Expired, rules, effects);
                }
            }
        }
    }

    /// The lane that a consumer waits for, or else one that consumers will soon have emptied.
    fn lane_for_consumers(&self, consumers: &Consumers, effects: &Effects) -> Option<&Lane> {
        if !consumers.has_head_consumers() {
            return None;
        }
        if let Some(lane) = self.lane_awaited()
            && consumers.with_capacity().any(|it| it.cursor.is_none())
        {
            return Some(lane);
        }
        if self.consumption.is_idle(effects.uptime) {
            return None;
        }
        let ahead = self.small_page_bytes(effects.uptime);
        self.lanes.iter().filter(|lane| lane.len() > 0).take(LANES_READ_AHEAD).find(|lane| {
            lane.first_paged_from(0) < lane.first_unsynced()
                && (lane.weight_in_memory() < ahead || matches!(lane.front(), Next::OnDisk))
        })
    }

    /// The lane whose turn it is, if its first message has to be read.
    fn lane_awaited(&self) -> Option<&Lane> {
        let mut lanes = self.serving_order().map(|index| &self.lanes[index]);
        let scheduled = lanes.find(|lane| !matches!(lane.front(), Next::Nothing))?;
        matches!(scheduled.front(), Next::OnDisk).then_some(scheduled)
    }
}

/// Whether the lane's first message is paged, and is not known to live beyond `now`.
fn may_have_expired(lane: &Lane, rules: &QueueRules, now: Timestamp) -> bool {
    let can_expire = rules.message_ttl.is_some() || lane.expiry().is_some_and(|it| it.has_ttls());
    can_expire
        && matches!(lane.front(), Next::OnDisk)
        && lane
            .paged_head()
            .is_none_or(|head| head.deadline(rules.message_ttl).is_some_and(|it| it <= now))
}
