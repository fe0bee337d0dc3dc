//! Which of a backlog's messages are in memory: how much it keeps of what arrives, how much it
//! reads at once, and when it evicts. All follow from its demand and from the shared budget.
//!
//! Past the budget a queue keeps a fraction of what it hands out in a second. So slow consumers
//! give way, and a queue that is drained fast still reads whole pages.

use ferrymq_task::Uptime;

use crate::backlog::Backlog;
use crate::budget::MemoryPressure;
use crate::consumers::Consumers;
use crate::effects::Effects;
use crate::lane::Next;
use crate::rules::QueueRules;
use crate::run::MessageRun;

/// While memory is plentiful, a lane this short stays in memory even if its queue is idle.
const SHORT_LANE: usize = 256 << 10;
/// While its queue is being drained and the budget lasts, a lane this short stays in memory.
const DRAINING_LANE: usize = 16 << 20;
/// A lane evicts once it has this many times what it may keep, so that it seldom does.
const EVICTION_RATIO: usize = 2;

const MIN_PAGE_BYTES: usize = 32 << 10;
const MAX_PAGE_BYTES: usize = 1 << 20;
/// The least that is read for consumers while the budget lasts.
const USUAL_PAGE_BYTES: usize = 256 << 10;
/// A page is this part of what the queue hands out in a second. So pages grow for as long as a read
/// takes less than this part of a second.
const PAGES_PER_SECOND: usize = 8;

impl Backlog {
    /// What the backlog's messages take of the budget.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.lanes.iter().map(|lane| lane.memory()).sum()
    }

    /// Whether a run that arrives in the lane of that priority stays in memory.
    #[inline]
    pub(super) fn admits(
        &mut self,
        run: &MessageRun,
        priority: u8,
        consumers: &Consumers,
        effects: &Effects,
    ) -> bool {
        let now = effects.uptime;
        let lane = self.lanes.of(priority);
        let weight = lane.weight();
        let has_paged = lane.has_paged();
        if !has_paged && consumers.with_capacity().next().is_some() {
            self.consumption.note(0, now);
            if weight == 0 {
                return true;
            }
        }
        // The queues of a fan-out share the allowance, since each would spill a copy of its own.
        let allowance = match (self.consumption.is_idle(now), effects.memory) {
            (true, MemoryPressure::Low) if !has_paged => SHORT_LANE / run.fan_out,
            (true, _) => return false,
            (false, MemoryPressure::Exhausted) => self.allowance_past_budget(consumers, now),
            (false, _) => {
                let least = if consumers.has_consumers() { SHORT_LANE } else { 0 };
                let share = DRAINING_LANE / run.fan_out;
                share.max(self.consumption.recent_weight(now)).clamp(least, DRAINING_LANE)
            }
        };
        weight + run.weight as u64 <= allowance as u64
    }

    /// Pages out what the lanes should no longer keep in memory.
    #[inline]
    pub(crate) fn evict(
        &mut self,
        rules: &QueueRules,
        consumers: &Consumers,
        effects: &mut Effects,
    ) {
        let now = effects.uptime;
        for index in 0..self.lanes.len() {
            let weight = self.lanes[index].weight_in_memory();
            // Whichever lane is the last to stay for this reason has seen all the others counted.
            if weight == 0 || (effects.memory == MemoryPressure::Low && weight <= SHORT_LANE) {
                continue;
            }
            let allowance = match effects.memory {
                _ if self.consumption.is_idle(now) => 0,
                MemoryPressure::Exhausted => self.allowance_past_budget(consumers, now),
                _ => DRAINING_LANE,
            };
            let lane = &mut self.lanes[index];
            if weight > allowance * EVICTION_RATIO {
                if let Next::Here(first) = lane.front()
                    && (rules.message_ttl.is_some() || lane.expiry().is_some())
                {
                    let first = first.clone();
                    lane.ensure_expiry().remember_head(first.seq, &first.message);
                }
                lane.evict(if consumers.has_consumers() { allowance } else { 0 }, effects);
            }
            if lane.weight_in_memory() > 0 {
                effects.wake_at(self.consumption.idle_from());
            }
        }
    }

    /// The least that is worth a read, and so also how far reading keeps ahead of consumers. It is
    /// the same at any pressure, or reading and evicting could take turns with nothing delivered.
    pub(super) fn small_page_bytes(&self, now: Uptime) -> usize {
        (self.consumption.recent_weight(now) / PAGES_PER_SECOND)
            .clamp(MIN_PAGE_BYTES, MAX_PAGE_BYTES)
    }

    /// How much is read at once for consumers.
    pub(super) fn page_bytes(&self, effects: &Effects) -> usize {
        let small_page = self.small_page_bytes(effects.uptime);
        match effects.memory {
            MemoryPressure::Exhausted => small_page,
            _ => small_page.max(USUAL_PAGE_BYTES),
        }
    }

    /// Two pages: one that is being consumed, and one that has been read ahead.
    fn allowance_past_budget(&self, consumers: &Consumers, now: Uptime) -> usize {
        let two_pages = 2 * self.small_page_bytes(now);
        if consumers.has_consumers() {
            two_pages
        } else {
            two_pages.min(self.consumption.recent_weight(now))
        }
    }
}
