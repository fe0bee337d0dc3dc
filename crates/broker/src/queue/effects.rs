//! What a command on a queue is given, and what it asks to have done.

use std::ops::Range;

use ferrymq_store::{Id, Records};
use smallvec::SmallVec;

use super::shard::Memory;
use super::{Bell, Delivery};
use crate::{Discard, Figure, Timestamp, Uptime};

/// One command sends no more than this many messages to be dead-lettered. A timer does the rest.
const MAX_DEATHS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Death {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Death {
    pub(super) fn figure(self) -> Figure {
        match self {
            Self::Rejected => Figure::Rejected,
            Self::Expired => Figure::Expired,
            Self::MaxLength => Figure::Overflowed,
            Self::DeliveryLimit => Figure::Exhausted,
        }
    }

    /// What it counts as where it is the end of the message.
    pub(crate) fn discard(self) -> Discard {
        match self {
            Self::Rejected => Discard::Rejected,
            Self::Expired => Discard::Expired,
            Self::MaxLength => Discard::MaxLength,
            Self::DeliveryLimit => Discard::DeliveryLimit,
        }
    }
}

pub(super) struct Effects {
    pub now: Timestamp,
    pub uptime: Uptime,
    pub memory: Memory,
    /// Messages that the log may forget, by lane.
    settled: SmallVec<[(Id, Range<u64>); 1]>,
    pub entries: Records,
    pub bells: SmallVec<[Bell; 1]>,
    /// These have left the queue, but not yet its log: that happens together with their move.
    pub dying: Vec<(Delivery, Death)>,
    /// Dead letters that have been waiting for a route, and are to be routed again.
    pub retries: Vec<(Delivery, Death)>,
    /// When the queue next has something to do by itself, on each clock.
    pub deadline: Option<Timestamp>,
    pub timeout: Option<Uptime>,
    pub counts: SmallVec<[(Figure, u32); 2]>,
    pub discards: Vec<(Discard, u64)>,
}

/// What to fetch from the log.
pub(super) struct Fetch {
    pub id: Id,
    pub seqs: Range<u64>,
    pub max_bytes: usize,
}

impl Effects {
    pub(super) fn new(now: Timestamp, uptime: Uptime, memory: Memory) -> Self {
        let (settled, bells) = Default::default();
        Self {
            now,
            uptime,
            memory,
            settled,
            entries: Records::default(),
            bells,
            dying: Vec::new(),
            retries: Vec::new(),
            deadline: None,
            timeout: None,
            counts: SmallVec::new(),
            discards: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, lane: Id, seqs: Range<u64>) {
        match self.settled.last_mut() {
            Some((id, last)) if *id == lane && last.end == seqs.start => last.end = seqs.end,
            _ => self.settled.push((lane, seqs)),
        }
    }

    #[inline]
    pub(super) fn count(&mut self, figure: Figure, amount: usize) {
        match self.counts.iter_mut().find(|(counted, _)| *counted == figure) {
            Some((_, sum)) => *sum += amount as u32,
            None if amount > 0 => self.counts.push((figure, amount as u32)),
            None => {}
        }
    }

    pub(super) fn count_discards(&mut self, reason: Discard, amount: u64) {
        match self.discards.iter_mut().find(|(counted, _)| *counted == reason) {
            Some((_, sum)) => *sum += amount,
            None => self.discards.push((reason, amount)),
        }
    }

    pub(super) fn wake_at_deadline(&mut self, due: Timestamp) {
        self.deadline = Some(self.deadline.map_or(due, |other| other.min(due)));
    }

    pub(super) fn wake_at(&mut self, due: Uptime) {
        self.timeout = Some(self.timeout.map_or(due, |other| other.min(due)));
    }

    /// If not, the queue is woken again at once.
    pub(super) fn has_room_for_deaths(&mut self) -> bool {
        let has_room = self.dying.len() < MAX_DEATHS;
        if !has_room {
            self.wake_at(self.uptime);
        }
        has_room
    }

    pub(super) fn has_records(&self) -> bool {
        !(self.settled.is_empty() && self.entries.is_empty())
    }

    pub(super) fn move_records_to(&mut self, records: &mut Records) {
        self.settled.drain(..).for_each(|(lane, seqs)| records.settle(lane, seqs));
        records.append(&mut self.entries);
    }
}
