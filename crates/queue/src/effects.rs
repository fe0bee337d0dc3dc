//! What a command on a queue is given, and what it asks to have done.

use std::ops::Range;

use ferrymq_message::Timestamp;
use ferrymq_store::{Id, Records};
use ferrymq_task::Uptime;
use smallvec::SmallVec;

use crate::budget::MemoryPressure;
use crate::consumer_ref::ConsumerWaker;
use crate::dead_letter::DeadLetter;
use crate::discards::Discard;
use crate::lane_id::lane_id;
use crate::stats::Stat;

/// One command sends no more than this many messages to be dead-lettered. A timer does the rest.
const MAX_DEAD_LETTERS: usize = 4096;

/// Commands on several queues may share this. The records and the wakers then gather, and the rest
/// is of the present command alone.
pub(crate) struct Effects {
    /// The queue that the command is for.
    pub queue: Id,
    pub now: Timestamp,
    pub uptime: Uptime,
    pub memory: MemoryPressure,
    /// Messages that the log may forget, by lane.
    removed: SmallVec<[(Id, Range<u64>); 1]>,
    records: Records,
    /// Whether the command has something for the log.
    pub awaits_append: bool,
    pub wakers: Wakers,
    /// New dead letters. They have left the queue, but not yet its log: that happens together with
    /// their move.
    pub dead_letters: Vec<DeadLetter>,
    /// Dead letters that have been waiting for a route, and are to be routed again.
    pub retries: Vec<DeadLetter>,
    /// When the queue next has something to do by the wall clock.
    pub wall_wakeup: Option<Timestamp>,
    /// When it next has something to do by the steady clock.
    pub steady_wakeup: Option<Uptime>,
    pub counts: Counts,
    pub discards: Vec<(Discard, u64)>,
}

pub(crate) type Wakers = SmallVec<[ConsumerWaker; 2]>;

/// Amounts to add to some statistics.
#[derive(Default)]
pub(crate) struct Counts(SmallVec<[(Stat, u64); 2]>);

impl Counts {
    #[inline]
    pub(crate) fn add(&mut self, stat: Stat, amount: u64) {
        match self.0.iter_mut().find(|(counted, _)| *counted == stat) {
            Some((_, sum)) => *sum += amount,
            None if amount > 0 => self.0.push((stat, amount)),
            None => {}
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Stat, u64)> {
        self.0.iter().copied()
    }
}

impl Effects {
    /// Call [`start_command`](Self::start_command) next.
    #[inline]
    pub(crate) fn new(now: Timestamp, uptime: Uptime) -> Self {
        Self {
            queue: Id { boot: 0, serial: 0 },
            now,
            uptime,
            memory: MemoryPressure::Low,
            removed: SmallVec::new(),
            records: Records::default(),
            awaits_append: false,
            wakers: SmallVec::new(),
            dead_letters: Vec::new(),
            retries: Vec::new(),
            wall_wakeup: None,
            steady_wakeup: None,
            counts: Counts::default(),
            discards: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn start_command(&mut self, queue: Id, memory: MemoryPressure) {
        self.queue = queue;
        self.memory = memory;
        self.wall_wakeup = None;
        self.steady_wakeup = None;
        self.counts.0.clear();
    }

    /// The id under which the log knows the queue's lane of that priority.
    #[inline]
    pub(crate) fn lane_id(&self, priority: u8) -> Id {
        lane_id(self.queue, priority)
    }

    /// Records to add to. They go to the log behind the removals.
    pub(crate) fn records(&mut self) -> &mut Records {
        self.awaits_append = true;
        &mut self.records
    }

    #[inline]
    pub(crate) fn remove_from_log(&mut self, priority: u8, seqs: Range<u64>) {
        self.awaits_append = true;
        let lane = self.lane_id(priority);
        match self.removed.last_mut() {
            Some((id, last)) if *id == lane && last.end == seqs.start => last.end = seqs.end,
            _ => self.removed.push((lane, seqs)),
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, stat: Stat, amount: usize) {
        self.counts.add(stat, amount as u64);
    }

    pub(crate) fn count_discards(&mut self, reason: Discard, amount: u64) {
        match self.discards.iter_mut().find(|(counted, _)| *counted == reason) {
            Some((_, sum)) => *sum += amount,
            None => self.discards.push((reason, amount)),
        }
    }

    pub(crate) fn wake_at_deadline(&mut self, due: Timestamp) {
        let due = due.max(self.now);
        self.wall_wakeup = Some(self.wall_wakeup.map_or(due, |other| other.min(due)));
    }

    /// Neither wake-up is ever in the past. The most overdue timer runs first, so a queue that kept
    /// asking for one would starve all background work.
    pub(crate) fn wake_at(&mut self, due: Uptime) {
        let due = due.max(self.uptime);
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

    #[inline]
    pub(crate) fn move_records_to(&mut self, records: &mut Records) {
        for (lane, seqs) in self.removed.drain(..) {
            records.settle(lane, seqs);
        }
        records.append(&mut self.records);
    }
}
