//! What a lane keeps only for operators: how much of it is transient, and the timestamp at its head.

use crate::delivery::Delivery;
use crate::lane::{Lane, Next, PagedTimestamp};
use crate::tally::{Tally, Volume};

impl Lane {
    pub(crate) fn volume_in_memory(&self) -> Volume {
        Volume { messages: self.len_in_memory() as u64, bytes: self.tally_in_memory().bytes }
    }

    pub(crate) fn transient(&self) -> Volume {
        let mut transient = self.tally_in_memory().transient;
        transient += self.extras.as_ref().map(|it| it.paged_transient).unwrap_or_default();
        transient
    }

    /// The `timestamp` property of the first message.
    pub(crate) fn head_timestamp(&self) -> Option<u64> {
        let in_memory = self.in_memory.as_ref().and_then(|it| it.first());
        match (in_memory, self.paged_timestamp()) {
            (_, Some(PagedTimestamp::Known { seq, timestamp }))
                if in_memory.is_none_or(|it| seq < it.seq) =>
            {
                Some(timestamp)
            }
            (first, _) => first?.message.properties().timestamp,
        }
    }

    /// How often the first of the messages in memory has been requeued.
    pub(crate) fn head_requeues(&self) -> u32 {
        self.in_memory.as_ref().and_then(|it| it.first()).map_or(0, |it| it.requeues)
    }

    /// Whether the first message has to be read for its timestamp.
    pub(crate) fn lacks_head_timestamp(&self) -> bool {
        matches!(self.paged_timestamp(), Some(PagedTimestamp::Unknown))
            && matches!(self.front(), Next::OnDisk)
    }

    /// A message is about to be paged out, and may then be the first of those.
    #[inline]
    pub(super) fn note_paged_message(&mut self, seq: u64, timestamp: impl FnOnce() -> Option<u64>) {
        let is_before_known = matches!(self.paged_timestamp(), Some(PagedTimestamp::Known { seq: it, .. }) if seq < it);
        if is_before_known || seq <= self.paged.first_seq() {
            self.set_paged_timestamp(
                timestamp().map(|it| PagedTimestamp::Known { seq, timestamp: it }),
            );
        }
    }

    /// A page from the start of the paged messages has been read. `left` is the first of it that
    /// stays paged, and `taken` the last that does not.
    pub(super) fn note_first_page(&mut self, left: Option<&Delivery>, taken: Option<&Delivery>) {
        let timestamp_of = |it: &Delivery| it.message.properties().timestamp;
        let timestamp = match (left, taken) {
            _ if !self.has_paged() => None,
            (Some(it), _) => {
                timestamp_of(it).map(|timestamp| PagedTimestamp::Known { seq: it.seq, timestamp })
            }
            (None, Some(it)) => timestamp_of(it).map(|_| PagedTimestamp::Unknown),
            (None, None) => self.paged_timestamp(),
        };
        self.set_paged_timestamp(timestamp);
    }

    fn set_paged_timestamp(&mut self, timestamp: Option<PagedTimestamp>) {
        match timestamp {
            Some(_) => self.extras().paged_timestamp = timestamp,
            None => self.change_extras(|it| it.paged_timestamp = None),
        }
    }

    #[inline]
    pub(super) fn note_paged_out(&mut self, tally: Tally) {
        if tally.transient.messages > 0 {
            self.extras().paged_transient += tally.transient;
        }
    }

    pub(super) fn note_paged_in(&mut self, tally: Tally) {
        self.change_extras(|it| it.paged_transient -= tally.transient);
    }

    fn paged_timestamp(&self) -> Option<PagedTimestamp> {
        self.extras.as_ref()?.paged_timestamp
    }

    fn tally_in_memory(&self) -> Tally {
        self.in_memory.as_ref().map(|it| it.tally()).unwrap_or_default()
    }
}
