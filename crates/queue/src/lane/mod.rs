//! The ready messages of one priority, in order. Each is either in memory or paged out to the log.

mod figures;
mod in_memory;
mod paged;
mod paging;

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_message::{Message, Timestamp};

use crate::backlog::delayed_retries::LoggedMessage;
use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::expiry::{Expiry, PagedHead};
use crate::lane::in_memory::InMemory;
use crate::lane::paged::PagedRanges;
use crate::measure::SizeScan;
use crate::requeue_counts::RequeueCounts;
use crate::run::MessageRun;
use crate::tally::{Tally, Volume};
use crate::unsynced::UnsyncedRuns;

/// There may be millions of lanes, so one whose messages are all paged owns no allocation.
pub(crate) struct Lane {
    priority: u8,
    /// Whether the log has ever been given a message for this lane.
    pub has_logged: bool,
    next_seq: u64,
    /// Nothing from here on has ever been delivered.
    pub first_undelivered: u64,
    /// Messages below this count as redelivered when they are read from the log. It starts as
    /// what `first_undelivered` was at the restart.
    redelivered_below: u64,
    /// The bytes of all bodies, except the recovered ones that have not been read yet.
    bytes: u64,
    unmeasured: Range<u64>,
    paged: PagedRanges,
    /// This is never empty.
    in_memory: Option<Box<InMemory>>,
    extras: Option<Box<Extras>>,
}

/// What most lanes do without. It is dropped whenever all of it is empty.
#[derive(Default)]
struct Extras {
    unsynced: UnsyncedRuns,
    requeue_counts: RequeueCounts,
    /// Without this, no message of the lane has a time to live of its own.
    expiry: Option<Expiry>,
    /// This is set while somebody wants the size of the recovered bodies.
    size_scan: Option<Arc<SizeScan>>,
    /// The paged messages that are not persistent.
    paged_transient: Volume,
    paged_timestamp: Option<PagedTimestamp>,
}

/// The `timestamp` property of the first paged message, in a lane whose messages have one.
#[derive(Clone, Copy)]
enum PagedTimestamp {
    Known {
        seq: u64,
        timestamp: u64,
    },
    /// That message has been paged in, and the next has not been read.
    Unknown,
}

/// What comes next in a lane.
pub(crate) enum Next<T> {
    Here(T),
    /// The next message has to be read first.
    OnDisk,
    Nothing,
}

impl Lane {
    pub(crate) fn new(priority: u8) -> Self {
        Self {
            priority,
            has_logged: false,
            next_seq: 0,
            first_undelivered: 0,
            redelivered_below: 0,
            bytes: 0,
            unmeasured: 0..0,
            paged: PagedRanges::default(),
            in_memory: None,
            extras: None,
        }
    }

    pub(crate) fn recover(
        &mut self,
        stored: &ferrymq_store::Backlog,
        first_undelivered: Option<u64>,
    ) {
        self.paged.add(stored.seqs.clone(), stored.messages, stored.bytes);
        self.unmeasured = stored.seqs.clone();
        self.next_seq = stored.seqs.end;
        self.first_undelivered = first_undelivered.unwrap_or(u64::MAX).min(self.next_seq);
        self.redelivered_below = self.first_undelivered;
        self.has_logged = true;
    }

    #[inline]
    pub(crate) fn priority(&self) -> u8 {
        self.priority
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.paged.len() + self.len_in_memory() as u64
    }

    #[inline]
    pub(crate) fn len_in_memory(&self) -> usize {
        self.in_memory.as_ref().map_or(0, |it| it.len())
    }

    #[inline]
    pub(crate) fn has_paged(&self) -> bool {
        self.paged.len() > 0
    }

    /// The size of the bodies. It is too low for as long as some are
    /// [unmeasured](Self::first_unmeasured).
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The size of the bodies. Unmeasured ones count by their size on disk, which is a little more.
    pub(crate) fn estimated_bytes(&self) -> u64 {
        if self.unmeasured.is_empty() { self.bytes } else { self.weight() }
    }

    pub(crate) fn first_unmeasured(&self) -> Option<u64> {
        self.unmeasured.clone().next()
    }

    /// Keeps `size_scan` until the lane is measured.
    pub(crate) fn join_size_scan(&mut self, size_scan: &Arc<SizeScan>) {
        if !self.unmeasured.is_empty() {
            self.extras().size_scan.get_or_insert_with(|| size_scan.clone());
        }
    }

    pub(crate) fn is_in_size_scan(&self) -> bool {
        self.extras.as_ref().is_some_and(|it| it.size_scan.is_some())
    }

    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        self.weight_in_memory() as u64 + self.paged.weight()
    }

    #[inline]
    pub(crate) fn weight_in_memory(&self) -> usize {
        self.in_memory.as_ref().map_or(0, |it| it.weight())
    }

    /// What the messages in memory cost, with what it takes to hold any at all.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.in_memory.as_ref().map_or(0, |it| it.weight() + size_of::<InMemory>())
    }

    /// The first sequence number that may not be delivered yet, or `u64::MAX` if all are synced.
    #[inline]
    pub(crate) fn first_unsynced(&self) -> u64 {
        self.extras.as_ref().map_or(u64::MAX, |it| it.unsynced.first_seq())
    }

    /// At most how many messages wait for a sync.
    pub(crate) fn unsynced_len(&self) -> u64 {
        self.next_seq.saturating_sub(self.first_unsynced())
    }

    pub(crate) fn unsynced_bytes(&self) -> u64 {
        self.extras.as_ref().map_or(0, |it| it.unsynced.body_bytes())
    }

    pub(crate) fn await_sync(&mut self, first_seq: u64, body_bytes: u64) {
        self.extras().unsynced.add(first_seq, body_bytes);
    }

    /// The run that starts at `first_seq` is synced, and so is every run before it.
    pub(crate) fn mark_synced(&mut self, first_seq: u64) {
        self.change_extras(|it| it.unsynced.mark_synced(first_seq));
    }

    pub(crate) fn requeue_counts(&mut self) -> &mut RequeueCounts {
        &mut self.extras().requeue_counts
    }

    #[inline]
    pub(crate) fn expiry(&self) -> Option<&Expiry> {
        self.extras.as_ref()?.expiry.as_ref()
    }

    #[inline]
    pub(crate) fn expiry_mut(&mut self) -> Option<&mut Expiry> {
        self.extras.as_mut()?.expiry.as_mut()
    }

    /// Call this before a message that has a time to live is added.
    pub(crate) fn ensure_expiry(&mut self) -> &mut Expiry {
        let is_empty = self.len() == 0;
        let new = if is_empty { Expiry::default } else { Expiry::after_messages_without_ttl };
        self.extras().expiry.get_or_insert_with(new)
    }

    /// What is known of the first message, if that is paged.
    pub(crate) fn paged_head(&self) -> Option<PagedHead> {
        let head = self.expiry()?.paged_head?;
        (head.seq == self.paged.first_seq() && matches!(self.front(), Next::OnDisk)).then_some(head)
    }

    /// Takes the next `count` sequence numbers.
    #[inline]
    pub(crate) fn take_seqs(&mut self, count: usize) -> Range<u64> {
        let first = self.next_seq;
        self.next_seq += count as u64;
        first..self.next_seq
    }

    /// Adds the messages of `run` to memory, but for the first `skipped`. `deliveries` has them.
    #[inline]
    pub(crate) fn extend(
        &mut self,
        run: &MessageRun,
        skipped: usize,
        deliveries: impl Iterator<Item = Delivery>,
    ) {
        let (skipped, added) = run.messages.split_at(skipped);
        self.note_arrivals(run, added);
        let mut tally = run.tally();
        skipped.iter().for_each(|it| tally -= Tally::of(it));
        self.bytes += tally.bytes;
        self.in_memory.get_or_insert_default().add_arrived(deliveries, tally);
    }

    /// Adds a run that goes to the log, without keeping it in memory.
    #[inline]
    pub(crate) fn extend_paged(&mut self, run: &MessageRun, seqs: Range<u64>) {
        self.note_arrivals(run, &run.messages);
        self.bytes += run.bytes;
        self.note_paged_message(seqs.start, || run.messages[0].properties().timestamp);
        self.paged.add(seqs, run.messages.len() as u64, run.weight as u64);
        self.note_paged_out(run.tally());
    }

    pub(crate) fn requeue(&mut self, delivery: Delivery) {
        self.note_return(delivery.message.expires());
        self.bytes += self.measured_bytes(&delivery);
        self.in_memory.get_or_insert_default().add_returned(delivery);
    }

    /// As [`requeue`](Self::requeue), for a message that has been delivered and is in the log.
    pub(crate) fn requeue_paged(&mut self, message: &LoggedMessage) {
        let LoggedMessage { seq, tally, expires, timestamp, .. } = *message;
        self.note_return(expires);
        self.bytes += if self.unmeasured.contains(&seq) { 0 } else { tally.bytes };
        self.note_paged_message(seq, || timestamp);
        if self.paged.is_extracted(seq) {
            self.paged.restore(seq, tally.weight as u64);
        } else {
            self.paged.add(seq..seq + 1, 1, tally.weight as u64);
        }
        self.note_paged_out(tally);
    }

    /// The message counts as redelivered when it is read from the log, although it has no count of
    /// requeues. So do those before it.
    pub(crate) fn mark_redelivered(&mut self, seq: u64) {
        self.redelivered_below = self.redelivered_below.max(seq + 1);
    }

    /// The first message that may be delivered.
    #[inline]
    pub(crate) fn front(&self) -> Next<&Delivery> {
        self.first_of(self.in_memory.as_ref().and_then(|it| it.first()), self.paged.first_seq())
    }

    /// The first message from `seq` on that may be delivered.
    pub(crate) fn first_from(&self, seq: u64) -> Next<&Delivery> {
        let in_memory = self.in_memory.as_ref().and_then(|it| it.first_from(seq));
        self.first_of(in_memory, self.paged.first_from(seq))
    }

    /// Takes the [`front`](Self::front).
    #[inline]
    pub(crate) fn pop(&mut self) -> Next<Delivery> {
        let first_paged = self.paged.first_seq();
        let first_unsynced = self.first_unsynced();
        let limit = first_paged.min(first_unsynced);
        match self.in_memory.as_mut().and_then(|it| it.pop_below(limit)) {
            Some(first) => {
                self.note_removal(&first);
                Next::Here(first)
            }
            None if first_paged < first_unsynced => Next::OnDisk,
            None => Next::Nothing,
        }
    }

    /// Takes a message, if it is in memory.
    pub(crate) fn remove(&mut self, seq: u64) -> Option<Delivery> {
        let delivery = self.in_memory.as_mut()?.remove(seq)?;
        self.note_removal(&delivery);
        Some(delivery)
    }

    /// Takes, in order, the messages in memory that may be delivered and that `has_expired` picks.
    /// The deadlines of the others are noted.
    pub(crate) fn remove_expired(
        &mut self,
        has_expired: impl Fn(&Message) -> bool,
    ) -> Vec<Delivery> {
        let first_unsynced = self.first_unsynced();
        let Some(in_memory) = &mut self.in_memory else { return Vec::new() };
        let mut earliest = None;
        let expired = in_memory.remove_all(|it| {
            let is_expired = it.seq < first_unsynced && has_expired(&it.message);
            if !is_expired {
                earliest = earliest.into_iter().chain(it.message.expires()).min();
            }
            is_expired
        });
        self.note_deadline(earliest);
        self.bytes -= expired.iter().map(|it| self.measured_bytes(it)).sum::<u64>();
        self.free_if_empty();
        expired
    }

    /// A message with this deadline of its own stays in the lane.
    pub(crate) fn note_deadline(&mut self, deadline: Option<Timestamp>) {
        self.change_expiry(|expiry| expiry.note_deadline(deadline));
    }

    /// The messages among `seqs` that are in memory, in no order.
    pub(crate) fn in_memory(&self, seqs: Range<u64>) -> impl Iterator<Item = &Delivery> {
        self.in_memory.iter().flat_map(move |it| it.range(seqs.clone()))
    }

    /// Whether the message is paged. That may also be said of one that has left the log.
    pub(crate) fn may_be_paged(&self, seq: u64) -> bool {
        self.paged.may_contain(seq)
    }

    /// No message from `seq` on is paged before this. It is `u64::MAX` if none is.
    pub(crate) fn first_paged_from(&self, seq: u64) -> u64 {
        self.paged.first_from(seq)
    }

    /// Tells the log that a delivery has left the lane for good, acknowledged or not.
    #[inline]
    pub(crate) fn remove_from_log(&mut self, delivery: &Delivery, effects: &mut Effects) {
        let seqs = delivery.seq..delivery.seq + 1;
        if delivery.requeues > 0 {
            self.forget_requeue_counts(seqs.clone(), effects);
        }
        if delivery.logged {
            effects.remove_from_log(self.priority, seqs);
            self.paged.note_removal_from_log(delivery.seq);
        }
    }

    /// Drops all that is ready. `outstanding` is what consumers have, sorted.
    pub(crate) fn purge(&mut self, outstanding: &[u64], effects: &mut Effects) {
        self.clear();
        if self.has_logged {
            let starts = iter::once(0).chain(outstanding.iter().map(|seq| seq + 1));
            let ends = outstanding.iter().copied().chain([self.next_seq]);
            for gap in starts.zip(ends).map(|(start, end)| start..end).filter(|it| !it.is_empty()) {
                self.forget_requeue_counts(gap.clone(), effects);
                effects.remove_from_log(self.priority, gap);
            }
        }
    }

    #[inline]
    fn first_of<'a>(
        &self,
        in_memory: Option<&'a Delivery>,
        first_paged: u64,
    ) -> Next<&'a Delivery> {
        let first_unsynced = self.first_unsynced();
        match in_memory {
            Some(first) if first.seq < first_paged.min(first_unsynced) => Next::Here(first),
            _ if first_paged < first_unsynced => Next::OnDisk,
            _ => Next::Nothing,
        }
    }

    /// `messages` are of `run`, and are about to be added.
    #[inline]
    fn note_arrivals(&mut self, run: &MessageRun, messages: &[Message]) {
        if run.has_ttls {
            let expiry = self.ensure_expiry();
            for message in messages {
                expiry.note_arrival(message.expires());
            }
        } else {
            self.change_expiry(|expiry| expiry.note_arrival(None));
        }
    }

    /// A message with this deadline of its own is about to come back.
    fn note_return(&mut self, deadline: Option<Timestamp>) {
        match deadline {
            Some(_) => self.ensure_expiry().note_return(deadline),
            None => self.change_expiry(|expiry| expiry.note_return(None)),
        }
    }

    #[inline]
    fn note_removal(&mut self, delivery: &Delivery) {
        self.bytes -= self.measured_bytes(delivery);
        self.free_if_empty();
    }

    #[inline]
    fn free_if_empty(&mut self) {
        if self.weight_in_memory() == 0 {
            self.in_memory = None;
            if !self.has_paged() {
                self.clear();
            }
        }
    }

    fn clear(&mut self) {
        self.in_memory = None;
        self.paged = PagedRanges::default();
        self.bytes = 0;
        self.unmeasured = 0..0;
        self.change_extras(|extras| {
            extras.expiry = None;
            extras.size_scan = None;
            extras.paged_transient = Volume::default();
            extras.paged_timestamp = None;
        });
    }

    #[inline]
    fn measured_bytes(&self, delivery: &Delivery) -> u64 {
        if self.unmeasured.contains(&delivery.seq) { 0 } else { body_bytes(&delivery.message) }
    }

    fn forget_requeue_counts(&mut self, seqs: Range<u64>, effects: &mut Effects) {
        let lane = effects.lane_id(self.priority);
        self.change_extras(|it| it.requeue_counts.forget(lane, seqs, effects.records()));
    }

    #[inline]
    fn change_expiry(&mut self, change: impl FnOnce(&mut Expiry)) {
        if let Some(expiry) = self.expiry_mut() {
            change(expiry);
        }
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Makes a change that may leave the extras empty, unless there are none.
    fn change_extras(&mut self, change: impl FnOnce(&mut Extras)) {
        self.extras.take_if(|extras| {
            change(extras);
            let Extras {
                unsynced,
                requeue_counts,
                expiry,
                size_scan,
                paged_transient,
                paged_timestamp,
            } = &**extras;
            unsynced.is_empty()
                && requeue_counts.is_empty()
                && expiry.is_none()
                && size_scan.is_none()
                && paged_transient.messages == 0
                && paged_timestamp.is_none()
        });
    }
}

#[inline]
fn body_bytes(message: &Message) -> u64 {
    message.body().len() as u64
}
