//! What a backlog does with no consumer's help: it drops what has expired, and what is over its
//! limit.

use ferrymq_message::Timestamp;

use crate::backlog::Backlog;
use crate::dead_letter::DeadLetterReason;
use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::expiry::{Expiry, deadline, has_expired};
use crate::lane::{Lane, Next};
use crate::rules::{Overflow, QueueRules};

impl Backlog {
    pub(crate) fn maintain(&mut self, rules: &QueueRules, effects: &mut Effects) {
        for index in 0..self.lanes.len() {
            self.expire_head(index, rules, effects);
            self.sweep_memory(index, rules, effects);
        }
        while self.is_over_limit(rules) && effects.has_room_for_dead_letters() {
            let Some(first) = self.take_first(Lane::pop) else { break };
            self.dead_letter_or_drop(first, DeadLetterReason::MaxLength, rules, effects);
        }
        if let Some(waiting) = &mut self.waiting {
            waiting.maintain(effects);
        }
        if self.size_scan.is_some() && self.is_measured() {
            self.size_scan = None;
        }
    }

    /// Messages that wait for their sync do not count yet, since a consumer may be waiting for
    /// them.
    pub(super) fn is_over_limit(&self, rules: &QueueRules) -> bool {
        if !rules.is_limited() || rules.overflow != Overflow::DropHead {
            return false;
        }
        let unsynced = self
            .lanes
            .iter()
            .map(|lane| lane.next_seq.saturating_sub(lane.unsynced.first_seq()))
            .sum();
        let unsynced_bytes = self.lanes.iter().map(|lane| lane.unsynced.body_bytes()).sum();
        rules.is_exceeded_by(
            self.len().saturating_sub(unsynced),
            self.bytes().saturating_sub(unsynced_bytes),
        )
    }

    fn expire_head(&mut self, index: usize, rules: &QueueRules, effects: &mut Effects) {
        while let Next::Here(first) = self.lanes[index].front()
            && let Some(deadline) = deadline(&first.message, rules.message_ttl)
        {
            if deadline > effects.now || !effects.has_room_for_dead_letters() {
                return effects.wake_at_deadline(deadline);
            }
            if let Next::Here(expired) = self.lanes[index].pop() {
                self.dead_letter_or_drop(expired, DeadLetterReason::Expired, rules, effects);
            }
        }
    }

    /// Starts a sweep that is due. Reads continue it through what is on disk.
    fn sweep_memory(&mut self, index: usize, rules: &QueueRules, effects: &mut Effects) {
        let lane = &mut self.lanes[index];
        let now = effects.now;
        let mut expired = Vec::new();
        if lane.expiry.is_sweep_due(effects) {
            lane.expiry.start_sweep(effects.uptime);
            expired = lane.remove_all(|delivery, expiry| is_swept(delivery, expiry, rules, now));
        }
        if lane.expiry.sweep.is_some_and(|sweep| lane.paged_from(sweep.next_seq).is_none()) {
            lane.expiry.finish_sweep(effects.uptime);
            // The sweep has not seen what is on disk and waits for its sync.
            lane.expiry.note_deadline(lane.has_unsynced_pages().then_some(now));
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

/// Whether a sweep removes `delivery`. If not, `expiry` notes when it will be due.
pub(super) fn is_swept(
    delivery: &Delivery,
    expiry: &mut Expiry,
    rules: &QueueRules,
    now: Timestamp,
) -> bool {
    let is_swept = has_expired(&delivery.message, rules.message_ttl, now);
    if !is_swept {
        expiry.note_deadline(delivery.message.expires());
    }
    is_swept
}
