//! What a backlog does with no consumer's help: it drops what has expired, and what is over its
//! limit.

use super::Backlog;
use crate::Timestamp;
use crate::queue::effects::{Death, Effects};
use crate::queue::expiry::{Expiry, deadline, has_expired};
use crate::queue::lane::{Lane, Next};
use crate::queue::rules::Overflow;
use crate::queue::{Delivery, Rules};

impl Backlog {
    pub(in crate::queue) fn keep_up(&mut self, rules: &Rules, effects: &mut Effects) {
        for index in 0..self.lanes.len() {
            self.expire_head(index, rules, effects);
            self.sweep_memory(index, rules, effects);
        }
        while self.is_over_limit(rules) && effects.has_room_for_deaths() {
            let Some(first) = self.take_first(Lane::pop) else { break };
            self.kill(first, Death::MaxLength, rules, effects);
        }
        if let Some(waiting) = &mut self.waiting {
            waiting.keep_up(effects);
        }
        if self.measurement.is_some() && self.is_measured() {
            self.measurement = None;
        }
    }

    /// Messages that wait for their sync do not count yet, since a consumer may be waiting for them.
    pub(super) fn is_over_limit(&self, rules: &Rules) -> bool {
        if !rules.is_limited() || rules.overflow != Overflow::DropHead {
            return false;
        }
        let held =
            self.lanes.iter().map(|lane| lane.next_seq.saturating_sub(lane.holds.limit())).sum();
        let held_bytes = self.lanes.iter().map(|lane| lane.holds.bytes()).sum();
        rules.is_exceeded_by(
            self.len().saturating_sub(held),
            self.bytes().saturating_sub(held_bytes),
        )
    }

    fn expire_head(&mut self, index: usize, rules: &Rules, effects: &mut Effects) {
        while let Next::Here(first) = self.lanes[index].front()
            && let Some(deadline) = deadline(&first.message, rules.message_ttl)
        {
            if deadline > effects.now || !effects.has_room_for_deaths() {
                return effects.wake_at_deadline(deadline);
            }
            if let Next::Here(expired) = self.lanes[index].pop() {
                self.kill(expired, Death::Expired, rules, effects);
            }
        }
    }

    /// Starts a sweep that is due. Reads take it on through what is on disk.
    fn sweep_memory(&mut self, index: usize, rules: &Rules, effects: &mut Effects) {
        let (lane, now) = (&mut self.lanes[index], effects.now);
        let mut expired = Vec::new();
        if lane.expiry.is_sweep_due(effects) {
            lane.expiry.start_sweep(effects.uptime);
            expired = lane.remove_all(|delivery, expiry| is_swept(delivery, expiry, rules, now));
        }
        if lane.expiry.sweep.is_some_and(|(next, _)| lane.paged_from(next).is_none()) {
            lane.expiry.finish_sweep(effects.uptime);
            // It has not seen those.
            lane.expiry.note_survivor(lane.has_held_pages().then_some(now));
            // That command works out when the next sweep is.
            effects.wake_at(effects.uptime);
        }
        if !expired.is_empty() {
            expired
                .into_iter()
                .for_each(|delivery| self.kill(delivery, Death::Expired, rules, effects));
            // The head may be another now.
            effects.wake_at(effects.uptime);
        }
    }
}

pub(super) fn is_swept(
    delivery: &Delivery,
    expiry: &mut Expiry,
    rules: &Rules,
    now: Timestamp,
) -> bool {
    let is_swept = has_expired(&delivery.message, rules.message_ttl, now);
    if !is_swept {
        expiry.note_survivor(delivery.message.expires());
    }
    is_swept
}
