//! What a command on a queue is given, and what it asks to have done.

use std::ops::Range;

use ferrymq_message::Timestamp;
use ferrymq_store::{Id, Records};
use ferrymq_task::Uptime;
use smallvec::SmallVec;

use crate::consumer_ref::ConsumerWaker;
use crate::dead_letter::DeadLetter;
use crate::discards::Discard;
use crate::stats::Stat;

/// One command sends no more than this many messages to be dead-lettered. A timer does the rest.
const MAX_DEAD_LETTERS: usize = 4096;

pub(crate) struct Effects {
    pub now: Timestamp,
    pub uptime: Uptime,
    pub memory: MemoryPressure,
    /// Messages that the log may forget, by lane.
    removed: SmallVec<[(Id, Range<u64>); 1]>,
    pub records: Records,
    pub wakers: SmallVec<[ConsumerWaker; 1]>,
    /// New dead letters. They have left the queue, but not yet its log: that happens together with
    /// their move.
    pub dead_letters: Vec<DeadLetter>,
    /// Dead letters that have been waiting for a route, and are to be routed again.
    pub retries: Vec<DeadLetter>,
    /// When the queue next has something to do by the wall clock.
    pub wall_wakeup: Option<Timestamp>,
    /// When it next has something to do by the steady clock.
    pub steady_wakeup: Option<Uptime>,
    pub counts: SmallVec<[(Stat, u32); 2]>,
    pub discards: Vec<(Discard, u64)>,
}

/// A page to read from the log.
pub(crate) struct PageRequest {
    pub id: Id,
    pub seqs: Range<u64>,
    pub max_bytes: usize,
}

impl Effects {
    pub(crate) fn new(now: Timestamp, uptime: Uptime, memory: MemoryPressure) -> Self {
        Self {
            now,
            uptime,
            memory,
            removed: SmallVec::new(),
            records: Records::default(),
            wakers: SmallVec::new(),
            dead_letters: Vec::new(),
            retries: Vec::new(),
            wall_wakeup: None,
            steady_wakeup: None,
            counts: SmallVec::new(),
            discards: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn remove_from_log(&mut self, lane: Id, seqs: Range<u64>) {
        match self.removed.last_mut() {
            Some((id, last)) if *id == lane && last.end == seqs.start => last.end = seqs.end,
            _ => self.removed.push((lane, seqs)),
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, stat: Stat, amount: usize) {
        match self.counts.iter_mut().find(|(counted, _)| *counted == stat) {
            Some((_, sum)) => *sum += amount as u32,
            None if amount > 0 => self.counts.push((stat, amount as u32)),
            None => {}
        }
    }

    pub(crate) fn count_discards(&mut self, reason: Discard, amount: u64) {
        match self.discards.iter_mut().find(|(counted, _)| *counted == reason) {
            Some((_, sum)) => *sum += amount,
            None => self.discards.push((reason, amount)),
        }
    }

    pub(crate) fn wake_at_deadline(&mut self, due: Timestamp) {
        self.wall_wakeup = Some(self.wall_wakeup.map_or(due, |other| other.min(due)));
    }

    pub(crate) fn wake_at(&mut self, due: Uptime) {
        self.steady_wakeup = Some(self.steady_wakeup.map_or(due, |other| other.min(due)));
    }

    /// Whether this command may make another dead letter. If not, the queue is woken again at once.
    pub(crate) fn has_room_for_dead_letters(&mut self) -> bool {
        let has_room = self.dead_letters.len() < MAX_DEAD_LETTERS;
        if !has_room {
            self.wake_at(self.uptime);
        }
        has_room
    }

    pub(crate) fn has_records(&self) -> bool {
        !(self.removed.is_empty() && self.records.is_empty())
    }

    pub(crate) fn move_records_to(&mut self, records: &mut Records) {
        for (lane, seqs) in self.removed.drain(..) {
            records.settle(lane, seqs);
        }
        records.append(&mut self.records);
    }
}

/// How much of the memory that all backlogs share is in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryPressure {
    Low,
    /// Half the budget is used. The rest is for queues that have consumers.
    High,
    Exhausted,
}
