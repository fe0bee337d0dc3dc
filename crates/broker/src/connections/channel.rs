//! One channel of a connection, as operators see it.

use std::sync::Arc;

use ferrymq_message::Timestamp;
use ferrymq_queue::{ClientMeter, Stat, Stats};
use hashbrown::HashMap;

/// A channel counts apart for so many exchanges and queues. It counts all further ones together.
const MAX_SUBJECTS: usize = 256;

/// What a protocol tells of a channel.
#[derive(Debug, Clone, Copy, Default)]
pub struct ChannelStatus {
    pub confirms: bool,
    pub is_transactional: bool,
    /// The prefetch count of each consumer, and then of all together.
    pub prefetch: u16,
    pub shared_prefetch: u16,
    /// How many of its messages the publisher has been told the outcome of.
    pub outcomes_sent: u64,
    /// What its open transaction holds.
    pub uncommitted_messages: usize,
    pub uncommitted_settlements: usize,
}

/// What messages are published to, or come from. The name is `None` for all that are counted
/// together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Exchange(Option<Arc<str>>),
    Queue(Option<Arc<str>>),
}

/// The totals for one subject, by [`Stat`], as far as a client's own doings go.
pub type SubjectCounts = [u64; Stat::Acknowledged as usize + 1];

#[derive(Default)]
pub(super) struct Channel {
    pub status: ChannelStatus,
    meter: ClientMeter,
    by_subject: HashMap<Subject, SubjectCounts>,
}

pub struct ChannelInfo {
    pub number: u16,
    pub status: ChannelStatus,
    pub stats: Stats,
    pub idle_since: Option<Timestamp>,
}

impl ChannelInfo {
    /// The messages whose publisher still waits for their outcome.
    pub fn unconfirmed(&self) -> u64 {
        self.stats[Stat::Answered].value.saturating_sub(self.status.outcomes_sent)
    }
}

impl Channel {
    pub(super) fn count(&mut self, now: Timestamp, subject: Subject, amounts: &[(Stat, u64)]) {
        self.meter.add(now, amounts);
        let has_room = self.by_subject.len() < MAX_SUBJECTS;
        let subject = match subject {
            _ if has_room || self.by_subject.contains_key(&subject) => subject,
            Subject::Exchange(_) => Subject::Exchange(None),
            Subject::Queue(_) => Subject::Queue(None),
        };
        let counts = self.by_subject.entry(subject).or_default();
        for (stat, amount) in amounts {
            counts[*stat as usize] += amount;
        }
    }

    pub(super) fn info(&self, number: u16, now: Timestamp) -> ChannelInfo {
        let Self { status, meter, .. } = self;
        let idle_since = meter.idle_since(now);
        ChannelInfo { number, status: *status, stats: meter.read(now), idle_since }
    }

    pub(super) fn counts_by_subject(&self) -> Vec<(Subject, SubjectCounts)> {
        self.by_subject.iter().map(|(subject, counts)| (subject.clone(), *counts)).collect()
    }

    pub(super) fn forget(&mut self, subject: &Subject) {
        self.by_subject.remove(subject);
    }
}
