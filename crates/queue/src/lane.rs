//! The ready messages of one priority, in order: a head in memory, then paged ranges that only the
//! log holds. To the log each lane is a queue of its own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::{iter, mem};

use ferrymq_store::{Id, Page};

use crate::attempts::Attempts;
use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::expiry::Expiry;
use crate::unsynced::UnsyncedRuns;

/// A lane's id is its queue's, with the priority in the top byte of the serial.
const PRIORITY_SHIFT: u32 = 56;

pub(crate) fn lane_id(queue: Id, priority: u8) -> Id {
    Id { serial: queue.serial | u64::from(priority) << PRIORITY_SHIFT, ..queue }
}

/// The id of a lane's queue, and the lane's priority.
pub fn split_lane_id(lane: Id) -> (Id, u8) {
    (
        Id { serial: lane.serial & ((1 << PRIORITY_SHIFT) - 1), ..lane },
        (lane.serial >> PRIORITY_SHIFT) as u8,
    )
}

pub(crate) struct Lane {
    pub id: Id,
    pub next_seq: u64,
    /// Nothing from here on has ever been delivered.
    pub first_undelivered: u64,
    /// What `first_undelivered` was at the restart. Recovered messages below it count as
    /// redelivered.
    redelivered_below: u64,
    /// Whether the log has ever been given a message for this lane.
    pub has_logged: bool,
    pub unsynced: UnsyncedRuns,
    pub attempts: Attempts,
    pub expiry: Expiry,
    ready: ReadyMessages,
}

#[derive(Default)]
struct ReadyMessages {
    /// Messages that are in memory out of order: requeued, or extracted from a paged range.
    out_of_order: BTreeMap<u64, Delivery>,
    head: VecDeque<Delivery>,
    paged_ranges: VecDeque<PagedRange>,
    /// Messages extracted from a paged range, which reads must pass over until the log has
    /// forgotten them.
    extracted: BTreeSet<u64>,
    /// The `extracted` messages that have left the log, so that reads from now on will not see
    /// them.
    removed: Vec<u64>,
    len: u64,
    /// The weight of the messages in memory.
    weight_in_memory: usize,
    /// The weight of the messages in paged ranges.
    paged_weight: u64,
    /// The bytes of all bodies, except the recovered ones that have not been read yet.
    bytes: u64,
    unmeasured: Range<u64>,
}

/// Messages that only the log holds. A range costs the same however many it stands for.
struct PagedRange {
    seqs: Range<u64>,
    messages: u64,
    /// Newer messages, kept in memory because the lane had grown short again. This is how
    /// consumers that catch up come to be served from memory.
    after: VecDeque<Delivery>,
}

/// What comes next in a lane.
pub(crate) enum Next<T> {
    Here(T),
    /// The next message has to be read first.
    OnDisk,
    Nothing,
}

impl Lane {
    pub(crate) fn new(queue: Id, priority: u8) -> Self {
        Self {
            id: lane_id(queue, priority),
            next_seq: 0,
            first_undelivered: 0,
            redelivered_below: 0,
            has_logged: false,
            unsynced: UnsyncedRuns::default(),
            attempts: Attempts::default(),
            expiry: Expiry::default(),
            ready: ReadyMessages::default(),
        }
    }

    pub(crate) fn recover(
        &mut self,
        stored: &ferrymq_store::Backlog,
        first_undelivered: Option<u64>,
    ) {
        self.extend_paged(stored.seqs.clone(), stored.messages, stored.bytes, 0);
        self.ready.unmeasured = stored.seqs.clone();
        self.next_seq = stored.seqs.end;
        self.first_undelivered = first_undelivered.unwrap_or(u64::MAX).min(self.next_seq);
        self.redelivered_below = self.first_undelivered;
        self.has_logged = true;
    }

    #[inline]
    pub(crate) fn priority(&self) -> u8 {
        split_lane_id(self.id).1
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.ready.len
    }

    /// The size of the bodies. It is too low for as long as some are
    /// [unmeasured](Self::first_unmeasured).
    pub(crate) fn bytes(&self) -> u64 {
        self.ready.bytes
    }

    /// The size of the bodies. Unmeasured ones count by their size on disk, which is a little more.
    pub(crate) fn estimated_bytes(&self) -> u64 {
        if self.ready.unmeasured.is_empty() { self.ready.bytes } else { self.weight() }
    }

    pub(crate) fn first_unmeasured(&self) -> Option<u64> {
        self.ready.unmeasured.clone().next()
    }

    pub(crate) fn weight_in_memory(&self) -> usize {
        self.ready.weight_in_memory
    }

    pub(crate) fn weight(&self) -> u64 {
        self.ready.weight_in_memory as u64 + self.ready.paged_weight
    }

    pub(crate) fn extend(&mut self, deliveries: impl ExactSizeIterator<Item = Delivery>) {
        let ReadyMessages { head, paged_ranges, len, weight_in_memory, bytes, .. } =
            &mut self.ready;
        *len += deliveries.len() as u64;
        paged_ranges.back_mut().map_or(head, |last| &mut last.after).extend(deliveries.inspect(
            |it| {
                *weight_in_memory += it.message.weight();
                *bytes += it.message.body().len() as u64;
            },
        ));
    }

    /// Adds messages that are in the log, without keeping them in memory.
    pub(crate) fn extend_paged(
        &mut self,
        seqs: Range<u64>,
        messages: u64,
        weight: u64,
        bytes: u64,
    ) {
        let ready = &mut self.ready;
        ready.len += messages;
        ready.paged_weight += weight;
        ready.bytes += bytes;
        // A paged range never covers a message that was in memory, which a consumer may hold now.
        match ready.paged_ranges.back_mut().filter(|last| last.seqs.end == seqs.start) {
            Some(last) => {
                last.seqs.end = seqs.end;
                last.messages += messages;
            }
            None => {
                ready.paged_ranges.push_back(PagedRange { seqs, messages, after: VecDeque::new() })
            }
        }
    }

    pub(crate) fn requeue(&mut self, delivery: Delivery) {
        let ready = &mut self.ready;
        ready.len += 1;
        ready.weight_in_memory += delivery.message.weight();
        ready.bytes += ready.measured_bytes(&delivery);
        ready.out_of_order.insert(delivery.seq, delivery);
    }

    /// The first message that may be delivered.
    #[inline]
    pub(crate) fn front(&self) -> Next<&Delivery> {
        let ReadyMessages { out_of_order, head, paged_ranges, .. } = &self.ready;
        let in_order = head
            .front()
            .map(|first| first.seq)
            .or(paged_ranges.front().map(|first| first.seqs.start));
        match out_of_order.first_key_value() {
            Some((seq, first)) if in_order.is_none_or(|in_order| *seq < in_order) => {
                Next::Here(first)
            }
            _ if in_order.is_none_or(|seq| seq >= self.unsynced.first_seq()) => Next::Nothing,
            _ => head.front().map_or(Next::OnDisk, Next::Here),
        }
    }

    /// Takes the [`front`](Self::front).
    #[inline]
    pub(crate) fn pop(&mut self) -> Next<Delivery> {
        let limit = self.unsynced.first_seq();
        if self.ready.out_of_order.is_empty()
            && let Some(first) = self.ready.head.pop_front_if(|it| it.seq < limit)
        {
            self.note_removal(&first);
            return Next::Here(first);
        }
        match self.front() {
            Next::Here(first) => self.remove(first.seq).map_or(Next::Nothing, Next::Here),
            Next::OnDisk => Next::OnDisk,
            Next::Nothing => Next::Nothing,
        }
    }

    /// The first message from `seq` on that may be delivered.
    pub(crate) fn first_from(&self, seq: u64) -> Next<&Delivery> {
        let queued = self
            .ready
            .deques()
            .find_map(|deque| deque.get(deque.partition_point(|it| it.seq < seq)));
        let out_of_order =
            self.ready.out_of_order.range(seq..).next().map(|(_, delivery)| delivery);
        let in_memory = queued.into_iter().chain(out_of_order).min_by_key(|it| it.seq);
        match (in_memory.filter(|it| it.seq < self.unsynced.first_seq()), self.paged_from(seq)) {
            (Some(first), paged) if paged.as_ref().is_none_or(|paged| first.seq < paged.start) => {
                Next::Here(first)
            }
            (_, Some(_)) => Next::OnDisk,
            (_, None) => Next::Nothing,
        }
    }

    /// Takes a message that is in memory.
    #[inline]
    pub(crate) fn remove(&mut self, seq: u64) -> Option<Delivery> {
        let ready = &mut self.ready;
        let delivery = ready
            .head
            .pop_front_if(|first| first.seq == seq)
            .or_else(|| ready.out_of_order.remove(&seq));
        let delivery = delivery.or_else(|| {
            let mut deques = iter::once(&mut ready.head)
                .chain(ready.paged_ranges.iter_mut().map(|it| &mut it.after));
            deques
                .find_map(|deque| deque.remove(deque.binary_search_by_key(&seq, |it| it.seq).ok()?))
        })?;
        self.note_removal(&delivery);
        Some(delivery)
    }

    /// Takes, in order, the messages in memory that may be delivered and that `wanted` picks.
    pub(crate) fn remove_all(
        &mut self,
        mut wanted: impl FnMut(&Delivery, &mut Expiry) -> bool,
    ) -> Vec<Delivery> {
        let limit = self.unsynced.first_seq();
        let ready = &mut self.ready;
        let mut wanted = |it: &Delivery| {
            let is_unsynced = it.seq >= limit;
            if is_unsynced {
                self.expiry.note_deadline(it.message.expires());
            }
            !is_unsynced && wanted(it, &mut self.expiry)
        };
        let mut removed: Vec<_> =
            ready.out_of_order.extract_if(.., |_, it| wanted(it)).map(|(_, it)| it).collect();
        for deque in
            iter::once(&mut ready.head).chain(ready.paged_ranges.iter_mut().map(|it| &mut it.after))
        {
            let (taken, kept): (VecDeque<_>, _) = deque.drain(..).partition(&mut wanted);
            removed.extend(taken);
            *deque = kept;
        }
        removed.sort_by_key(|it| it.seq);
        for delivery in &removed {
            self.note_removal(delivery);
        }
        removed
    }

    pub(crate) fn out_of_order(&self, seqs: Range<u64>) -> impl Iterator<Item = &Delivery> {
        self.ready.out_of_order.range(seqs).map(|(_, delivery)| delivery)
    }

    pub(crate) fn out_of_order_len(&self) -> usize {
        self.ready.out_of_order.len()
    }

    /// Tells the log that a delivery has left the lane for good, acknowledged or not.
    #[inline]
    pub(crate) fn remove_from_log(&mut self, delivery: &Delivery, effects: &mut Effects) {
        if delivery.logged {
            self.remove_range_from_log(delivery.seq..delivery.seq + 1, effects);
            if !self.ready.extracted.is_empty() && self.ready.extracted.contains(&delivery.seq) {
                self.ready.removed.push(delivery.seq);
            }
        }
    }

    /// Drops all that is ready. `outstanding` is what consumers have, sorted.
    pub(crate) fn purge(&mut self, outstanding: &[u64], effects: &mut Effects) {
        self.clear();
        if self.has_logged {
            let starts = iter::once(0).chain(outstanding.iter().map(|seq| seq + 1));
            let gaps = starts
                .zip(outstanding.iter().copied().chain([self.next_seq]))
                .map(|(start, end)| start..end);
            for gap in gaps.filter(|gap| !gap.is_empty()) {
                self.remove_range_from_log(gap, effects);
            }
        }
    }

    /// What to read so that the head grows, if it is empty or less than `ahead` bytes are in
    /// memory.
    pub(crate) fn head_to_read(&self, ahead: usize) -> Option<Range<u64>> {
        let is_due = self.ready.head.is_empty() || self.ready.weight_in_memory < ahead;
        self.ready.paged_ranges.front().filter(|_| is_due).map(|first| first.seqs.clone())
    }

    /// The first part from `seq` on that only the log holds and that may be delivered.
    pub(crate) fn paged_from(&self, seq: u64) -> Option<Range<u64>> {
        let range =
            self.ready.paged_ranges.iter().find(|it| it.seqs.end > seq && it.messages > 0)?;
        Some(range.seqs.start.max(seq)..range.seqs.end.min(self.unsynced.first_seq()))
            .filter(|it| !it.is_empty())
    }

    /// Whether something on disk waits for its sync.
    pub(crate) fn has_unsynced_pages(&self) -> bool {
        self.ready.paged_ranges.back().is_some_and(|last| last.seqs.end > self.unsynced.first_seq())
    }

    /// A read is about to start, and it will see all removals from the log.
    pub(crate) fn before_read(&mut self) {
        let ReadyMessages { extracted, removed, .. } = &mut self.ready;
        for seq in mem::take(removed) {
            extracted.remove(&seq);
        }
    }

    /// Adds a page, which was read from `start`, to the head.
    pub(crate) fn extend_head(&mut self, start: u64, page: Page) {
        let next = page.next;
        let Some((0, deliveries)) = self.open_page(start, page) else { return };
        for delivery in deliveries {
            self.expiry.note_deadline(delivery.message.expires());
            self.ready.page_in(0, &delivery);
            self.ready.head.push_back(delivery);
        }
        self.ready.paged_ranges[0].seqs.start = next;
        self.ready.drop_empty_ranges();
    }

    /// Brings the messages of a page that `wanted` picks into memory, out of order, and leaves the
    /// rest where they are. Returns their sequence numbers, or `None` if a purge has come between.
    pub(crate) fn extract(
        &mut self,
        start: u64,
        page: Page,
        mut wanted: impl FnMut(&Delivery, &mut Expiry) -> bool,
    ) -> Option<Vec<u64>> {
        let (range, deliveries) = self.open_page(start, page)?;
        let mut seqs = Vec::new();
        for delivery in deliveries.into_iter().filter(|it| wanted(it, &mut self.expiry)) {
            seqs.push(delivery.seq);
            self.ready.page_in(range, &delivery);
            self.ready.extracted.insert(delivery.seq);
            self.ready.out_of_order.insert(delivery.seq, delivery);
        }
        self.ready.drop_empty_ranges();
        Some(seqs)
    }

    /// The ready messages of a page, for a peek.
    pub(crate) fn peek_page(&self, page: Page) -> Vec<Delivery> {
        let ReadyMessages { extracted, out_of_order, .. } = &self.ready;
        let messages = page
            .messages
            .into_iter()
            .filter(|(seq, _)| !extracted.contains(seq) || out_of_order.contains_key(seq));
        messages.map(|(seq, bytes)| self.restore(seq, bytes)).collect()
    }

    #[inline]
    fn restore(&self, seq: u64, bytes: Arc<[u8]>) -> Delivery {
        let delivery = Delivery::from_log(bytes, self.priority(), seq);
        Delivery {
            attempts: self.attempts.of(seq),
            redelivered: seq < self.redelivered_below,
            ..delivery
        }
    }

    /// The index of the paged range that a page is from, and the messages that it still has there.
    fn open_page(&mut self, start: u64, page: Page) -> Option<(usize, Vec<Delivery>)> {
        let range = self.ready.paged_ranges.iter().position(|it| it.seqs.contains(&start))?;
        let messages =
            page.messages.into_iter().filter(|(seq, _)| !self.ready.extracted.contains(seq));
        let deliveries: Vec<_> = messages.map(|(seq, bytes)| self.restore(seq, bytes)).collect();
        if start <= self.ready.unmeasured.start {
            self.ready.measure_up_to(page.next, &deliveries);
        }
        Some((range, deliveries))
    }

    #[inline]
    fn remove_range_from_log(&mut self, seqs: Range<u64>, effects: &mut Effects) {
        if !self.attempts.is_empty() {
            self.attempts.forget(self.id, seqs.clone(), &mut effects.records);
        }
        effects.remove_from_log(self.id, seqs);
    }

    #[inline]
    fn clear(&mut self) {
        self.ready = ReadyMessages::default();
        self.expiry = Expiry::default();
    }

    #[inline]
    fn note_removal(&mut self, delivery: &Delivery) {
        let ready = &mut self.ready;
        ready.len -= 1;
        ready.weight_in_memory -= delivery.message.weight();
        ready.bytes -= ready.measured_bytes(delivery);
        if ready.len == 0 {
            // An idle queue owns no buffer.
            self.clear();
        }
    }
}

impl ReadyMessages {
    fn deques(&self) -> impl Iterator<Item = &VecDeque<Delivery>> {
        iter::once(&self.head).chain(self.paged_ranges.iter().map(|range| &range.after))
    }

    #[inline]
    fn measured_bytes(&self, delivery: &Delivery) -> u64 {
        if self.unmeasured.contains(&delivery.seq) {
            0
        } else {
            delivery.message.body().len() as u64
        }
    }

    /// `page` is all that is on disk between what has been measured and `end`.
    fn measure_up_to(&mut self, end: u64, page: &[Delivery]) {
        let measured = self.unmeasured.start..end.clamp(self.unmeasured.start, self.unmeasured.end);
        let out_of_order = self.out_of_order.range(measured.clone()).map(|(_, delivery)| delivery);
        let found = page.iter().filter(|it| measured.contains(&it.seq)).chain(out_of_order);
        self.bytes += found.map(|it| it.message.body().len() as u64).sum::<u64>();
        self.unmeasured.start = measured.end;
    }

    fn page_in(&mut self, range: usize, delivery: &Delivery) {
        self.paged_ranges[range].messages -= 1;
        self.weight_in_memory += delivery.message.weight();
        // A recovered range's weight is an estimate.
        self.paged_weight = self.paged_weight.saturating_sub(delivery.message.weight() as u64);
    }

    fn drop_empty_ranges(&mut self) {
        while let Some(mut empty) = self.paged_ranges.pop_front_if(|it| it.messages == 0) {
            self.measure_up_to(empty.seqs.end, &[]);
            self.head.append(&mut empty.after);
        }
        match self.paged_ranges.front() {
            Some(first) => self.extracted = self.extracted.split_off(&first.seqs.start),
            None => {
                self.extracted = BTreeSet::new();
                self.removed = Vec::new();
                self.paged_weight = 0;
            }
        }
    }
}
