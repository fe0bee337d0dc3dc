//! What a backlog does with no consumer's help: it drops what has expired, and what is over its
//! limit.

use std::ops::Range;

use ferrymq_task::Uptime;

use crate::backlog::Backlog;
use crate::consumers::Consumers;
use crate::dead_letter::DeadLetterReason;
use crate::effects::Effects;
use crate::expiry::{deadline, has_expired};
use crate::lane::{Lane, Next};
use crate::rules::{Overflow, QueueRules};
use crate::run::MessageRun;

/// In messages and in bytes.
const BURST: (u64, u64) = (1 << 16, 64 << 20);

impl Backlog {
    #[inline]
    pub(crate) fn maintain(&mut self, rules: &QueueRules, effects: &mut Effects) {
        for index in 0..self.lanes.len() {
            if rules.message_ttl.is_some() || self.lanes[index].expiry().is_some() {
                self.expire_head(index, rules, effects);
                self.sweep_memory(index, rules, effects);
            }
        }
        while self.is_over_limit(rules) && effects.has_room_for_dead_letters() {
            let Some(first) = self.take_first(Lane::pop) else { break };
            self.consumption.note(first.message.weight(), effects.uptime);
            self.dead_letter_or_drop(first, DeadLetterReason::MaxLength, rules, effects);
        }
        if let Some(set_aside) = &mut self.set_aside {
            set_aside.waiting.maintain(effects);
        }
    }

    /// Whether new rules could find something to do, with no consumer's help.
    pub(crate) fn needs_maintenance(&self, rules: &QueueRules) -> bool {
        let has_rules = rules.message_ttl.is_some() || rules.is_limited();
        self.lanes.iter().any(|lane| lane.len() > 0 && (has_rules || lane.expiry().is_some()))
            || self.waiting_dead_letters() > 0
    }

    /// Whether a command might have to look at every message in memory.
    pub(crate) fn may_sweep(&self) -> bool {
        self.lanes.iter().filter_map(Lane::expiry).any(|it| it.is_out_of_order())
    }

    /// Messages that wait for their sync do not count yet, since a consumer may be waiting for
    /// them.
    #[inline]
    pub(super) fn is_over_limit(&self, rules: &QueueRules) -> bool {
        if !rules.is_limited() || rules.overflow != Overflow::DropHead {
            return false;
        }
        let unsynced = self.lanes.iter().map(Lane::unsynced_len).sum();
        let unsynced_bytes = self.lanes.iter().map(Lane::unsynced_bytes).sum();
        rules.is_exceeded_by(
            self.len().saturating_sub(unsynced),
            self.bytes().saturating_sub(unsynced_bytes),
        )
    }

    /// Whether `run` takes a queue that drops new messages over its limit. A publisher's batch
    /// arrives all at once, so while a consumer is taking messages there is room for a burst.
    pub(super) fn is_too_long_with(
        &self,
        run: &MessageRun,
        rules: &QueueRules,
        consumers: &Consumers,
        now: Uptime,
    ) -> bool {
        let is_consumed = consumers.with_capacity().next().is_some()
            || (consumers.has_consumers() && !self.consumption.is_idle(now));
        let (spare_messages, spare_bytes) = if is_consumed { BURST } else { (0, 0) };
        rules.is_exceeded_by(
            (self.len() + run.messages.len() as u64).saturating_sub(spare_messages),
            (self.estimated_bytes() + run.bytes).saturating_sub(spare_bytes),
        )
    }

    /// Drops as many of the last of `arrived` as are over a limit.
    #[cold]
    pub(super) fn drop_newest(
        &mut self,
        priority: u8,
        arrived: Range<u64>,
        rules: &QueueRules,
        effects: &mut Effects,
    ) {
        let mut dropped = Vec::new();
        for seq in arrived.rev() {
            if !rules.is_exceeded_by(self.len(), self.estimated_bytes()) {
                break;
            }
            dropped.extend(self.lanes.of(priority).remove(seq));
        }
        for delivery in dropped.into_iter().rev() {
            self.dead_letter_or_drop(delivery, DeadLetterReason::MaxLength, rules, effects);
        }
    }

    fn expire_head(&mut self, index: usize, rules: &QueueRules, effects: &mut Effects) {
        while let Next::Here(first) = self.lanes[index].front()
            && let Some(deadline) = deadline(&first.message, rules.message_ttl)
        {
            if deadline > effects.now || !effects.has_room_for_dead_letters() {
                return effects.wake_at_deadline(deadline);
            }
            if let Next::Here(expired) = self.lanes[index].pop() {
                self.consumption.note(expired.message.weight(), effects.uptime);
                self.dead_letter_or_drop(expired, DeadLetterReason::Expired, rules, effects);
            }
        }
        // A paged head that is due is read, and expires then.
        let paged_head = self.lanes[index].paged_head();
        let deadline = paged_head.and_then(|head| head.deadline(rules.message_ttl));
        if let Some(deadline) = deadline.filter(|it| *it > effects.now) {
            effects.wake_at_deadline(deadline);
        }
    }

    /// Starts a sweep that is due. Reads continue it through what is on disk.
    fn sweep_memory(&mut self, index: usize, rules: &QueueRules, effects: &mut Effects) {
        let lane = &mut self.lanes[index];
        let now = effects.now;
        let mut expired = Vec::new();
        if let Some(expiry) = lane.expiry_mut().filter(|it| it.is_sweep_due(effects)) {
            expiry.start_sweep(effects.uptime);
            expired = lane.remove_expired(|message| has_expired(message, rules.message_ttl, now));
        }
        let first_unsynced = lane.first_unsynced();
        if let Some(sweep) = lane.expiry().and_then(|it| it.sweep)
            && let next_paged = lane.first_paged_from(sweep.next_seq)
            && next_paged >= first_unsynced
            && let Some(expiry) = lane.expiry_mut()
        {
            expiry.finish_sweep(effects.uptime);
            // The sweep has not seen what is on disk and waits for its sync.
            expiry.note_deadline((next_paged != u64::MAX).then_some(now));
            // The timer's command works out when the next sweep is.
            effects.wake_at(effects.uptime);
        }
        if !expired.is_empty() {
            for delivery in expired {
                self.dead_letter_or_drop(delivery, DeadLetterReason::Expired, rules, effects);
            }
            // Another message may be at the head now.
            effects.wake_at(effects.uptime);
        }
    }
}
