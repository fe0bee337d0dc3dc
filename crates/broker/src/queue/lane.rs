//! The ready messages of one priority, in order: a head in memory, then stretches that only the
//! log holds. To the log each lane is a queue of its own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::{iter, mem};

use ferrymq_store::{Backlog, Id, Page};

use super::Delivery;
use super::attempts::Attempts;
use super::effects::Effects;
use super::expiry::Expiry;
use super::holds::Holds;
use crate::Message;

/// A lane's id is its queue's, with the priority in the top byte of the serial.
const PRIORITY_SHIFT: u32 = 56;

pub(super) fn lane_id(queue: Id, priority: u8) -> Id {
    Id { serial: queue.serial | u64::from(priority) << PRIORITY_SHIFT, ..queue }
}

/// The queue and the priority.
pub(crate) fn split_lane_id(lane: Id) -> (Id, u8) {
    (
        Id { serial: lane.serial & ((1 << PRIORITY_SHIFT) - 1), ..lane },
        (lane.serial >> PRIORITY_SHIFT) as u8,
    )
}

pub(super) struct Lane {
    pub id: Id,
    pub next_seq: u64,
    /// Nothing from here on has ever been delivered.
    pub first_undelivered: u64,
    /// The same, as of the restart.
    redelivered_below: u64,
    /// Whether the log has ever been given a message for it.
    pub has_logged: bool,
    pub holds: Holds,
    pub attempts: Attempts,
    pub expiry: Expiry,
    ready: Ready,
}

#[derive(Default)]
struct Ready {
    /// In memory out of turn: requeued, or picked from a stretch.
    loose: BTreeMap<u64, Delivery>,
    head: VecDeque<Delivery>,
    stretches: VecDeque<Stretch>,
    /// Picked from a stretch, so reads must pass over them until the log has forgotten them.
    picked: BTreeSet<u64>,
    /// Those of `picked` that reads from now on will not see.
    forgotten: Vec<u64>,
    len: u64,
    /// The weight of the messages in memory, and of those in stretches.
    resident: usize,
    paged: u64,
    /// The bytes of all bodies, except the recovered ones that have not been read yet.
    bytes: u64,
    unmeasured: Range<u64>,
}

/// Costs the same however many messages it stands for.
struct Stretch {
    seqs: Range<u64>,
    messages: u64,
    /// Newer messages, kept in memory because the lane had grown short again. This is how
    /// consumers that catch up come to be served from memory.
    after: VecDeque<Delivery>,
}

/// What comes next in a lane.
pub(super) enum Next<T> {
    Here(T),
    /// It has to be read first.
    OnDisk,
    Nothing,
}

impl Lane {
    pub(super) fn new(queue: Id, priority: u8) -> Self {
        Self {
            id: lane_id(queue, priority),
            next_seq: 0,
            first_undelivered: 0,
            redelivered_below: 0,
            has_logged: false,
            holds: Holds::default(),
            attempts: Attempts::default(),
            expiry: Expiry::default(),
            ready: Ready::default(),
        }
    }

    pub(super) fn recover(&mut self, stored: &Backlog, first_undelivered: Option<u64>) {
        self.extend_paged(stored.seqs.clone(), stored.messages, stored.bytes, 0);
        self.ready.unmeasured = stored.seqs.clone();
        self.next_seq = stored.seqs.end;
        self.first_undelivered = first_undelivered.unwrap_or(u64::MAX).min(self.next_seq);
        (self.redelivered_below, self.has_logged) = (self.first_undelivered, true);
    }

    #[inline]
    pub(super) fn priority(&self) -> u8 {
        split_lane_id(self.id).1
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.ready.len
    }

    /// Too few, for as long as something is [unmeasured](Self::first_unmeasured).
    pub(super) fn bytes(&self) -> u64 {
        self.ready.bytes
    }

    /// Counts what is unmeasured by its size on disk, which is a little more.
    pub(super) fn estimated_bytes(&self) -> u64 {
        if self.ready.unmeasured.is_empty() { self.ready.bytes } else { self.weight() }
    }

    pub(super) fn first_unmeasured(&self) -> Option<u64> {
        self.ready.unmeasured.clone().next()
    }

    pub(super) fn resident(&self) -> usize {
        self.ready.resident
    }

    pub(super) fn weight(&self) -> u64 {
        self.ready.resident as u64 + self.ready.paged
    }

    pub(super) fn extend(&mut self, deliveries: impl ExactSizeIterator<Item = Delivery>) {
        let Ready { head, stretches, len, resident, bytes, .. } = &mut self.ready;
        *len += deliveries.len() as u64;
        stretches.back_mut().map_or(head, |last| &mut last.after).extend(deliveries.inspect(
            |it| {
                *resident += it.message.weight();
                *bytes += it.message.body().len() as u64;
            },
        ));
    }

    /// Adds messages that are in the log, without keeping them in memory.
    pub(super) fn extend_paged(
        &mut self,
        seqs: Range<u64>,
        messages: u64,
        weight: u64,
        bytes: u64,
    ) {
        let ready = &mut self.ready;
        (ready.len, ready.paged, ready.bytes) =
            (ready.len + messages, ready.paged + weight, ready.bytes + bytes);
        // A stretch never covers a message that was in memory, which a consumer may hold now.
        match ready.stretches.back_mut().filter(|last| last.seqs.end == seqs.start) {
            Some(last) => (last.seqs.end, last.messages) = (seqs.end, last.messages + messages),
            None => ready.stretches.push_back(Stretch { seqs, messages, after: VecDeque::new() }),
        }
    }

    pub(super) fn requeue(&mut self, delivery: Delivery) {
        let ready = &mut self.ready;
        ready.len += 1;
        ready.resident += delivery.message.weight();
        ready.bytes += ready.measured_bytes(&delivery);
        ready.loose.insert(delivery.seq, delivery);
    }

    /// The first message that may be delivered.
    #[inline]
    pub(super) fn front(&self) -> Next<&Delivery> {
        let Ready { loose, head, stretches, .. } = &self.ready;
        let in_turn =
            head.front().map(|first| first.seq).or(stretches.front().map(|first| first.seqs.start));
        match loose.first_key_value() {
            Some((seq, first)) if in_turn.is_none_or(|in_turn| *seq < in_turn) => Next::Here(first),
            _ if in_turn.is_none_or(|seq| seq >= self.holds.limit()) => Next::Nothing,
            _ => head.front().map_or(Next::OnDisk, Next::Here),
        }
    }

    /// Takes the [`front`](Self::front).
    #[inline]
    pub(super) fn pop(&mut self) -> Next<Delivery> {
        let limit = self.holds.limit();
        if self.ready.loose.is_empty()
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
    pub(super) fn first_from(&self, seq: u64) -> Next<&Delivery> {
        let queued = self
            .ready
            .deques()
            .find_map(|deque| deque.get(deque.partition_point(|it| it.seq < seq)));
        let loose = self.ready.loose.range(seq..).next().map(|(_, delivery)| delivery);
        let in_memory = queued.into_iter().chain(loose).min_by_key(|it| it.seq);
        match (in_memory.filter(|it| it.seq < self.holds.limit()), self.paged_from(seq)) {
            (Some(first), paged) if paged.as_ref().is_none_or(|paged| first.seq < paged.start) => {
                Next::Here(first)
            }
            (_, Some(_)) => Next::OnDisk,
            (_, None) => Next::Nothing,
        }
    }

    /// Takes a message that is in memory.
    #[inline]
    pub(super) fn remove(&mut self, seq: u64) -> Option<Delivery> {
        let ready = &mut self.ready;
        let delivery =
            ready.head.pop_front_if(|first| first.seq == seq).or_else(|| ready.loose.remove(&seq));
        let delivery = delivery.or_else(|| {
            let mut deques = iter::once(&mut ready.head)
                .chain(ready.stretches.iter_mut().map(|it| &mut it.after));
            deques
                .find_map(|deque| deque.remove(deque.binary_search_by_key(&seq, |it| it.seq).ok()?))
        })?;
        self.note_removal(&delivery);
        Some(delivery)
    }

    /// Takes those in memory that may be delivered and that `wanted` picks, in order.
    pub(super) fn remove_all(
        &mut self,
        mut wanted: impl FnMut(&Delivery, &mut Expiry) -> bool,
    ) -> Vec<Delivery> {
        let (limit, ready) = (self.holds.limit(), &mut self.ready);
        let mut wanted = |it: &Delivery| {
            let is_held = it.seq >= limit;
            if is_held {
                self.expiry.note_survivor(it.message.expires());
            }
            !is_held && wanted(it, &mut self.expiry)
        };
        let mut removed: Vec<_> =
            ready.loose.extract_if(.., |_, it| wanted(it)).map(|(_, it)| it).collect();
        for deque in
            iter::once(&mut ready.head).chain(ready.stretches.iter_mut().map(|it| &mut it.after))
        {
            let (taken, kept): (VecDeque<_>, _) = deque.drain(..).partition(&mut wanted);
            removed.extend(taken);
            *deque = kept;
        }
        removed.sort_by_key(|it| it.seq);
        removed.iter().for_each(|delivery| self.note_removal(delivery));
        removed
    }

    pub(super) fn loose(&self, seqs: Range<u64>) -> impl Iterator<Item = &Delivery> {
        self.ready.loose.range(seqs).map(|(_, delivery)| delivery)
    }

    pub(super) fn loose_len(&self) -> usize {
        self.ready.loose.len()
    }

    /// A delivery that had been removed has left for good.
    #[inline]
    pub(super) fn discard(&mut self, delivery: &Delivery, effects: &mut Effects) {
        if delivery.logged {
            self.settle(delivery.seq..delivery.seq + 1, effects);
            if !self.ready.picked.is_empty() && self.ready.picked.contains(&delivery.seq) {
                self.ready.forgotten.push(delivery.seq);
            }
        }
    }

    /// Drops all that is ready. `held` is what consumers have, sorted.
    pub(super) fn purge(&mut self, held: &[u64], effects: &mut Effects) {
        (self.ready, self.expiry) = Default::default();
        if self.has_logged {
            let starts = iter::once(0).chain(held.iter().map(|seq| seq + 1));
            let gaps = starts
                .zip(held.iter().copied().chain([self.next_seq]))
                .map(|(start, end)| start..end);
            gaps.filter(|gap| !gap.is_empty()).for_each(|gap| self.settle(gap, effects));
        }
    }

    /// What to read so that the head grows, if it is empty or less than `ahead` bytes are in memory.
    pub(super) fn head_to_read(&self, ahead: usize) -> Option<Range<u64>> {
        let is_due = self.ready.head.is_empty() || self.ready.resident < ahead;
        self.ready.stretches.front().filter(|_| is_due).map(|first| first.seqs.clone())
    }

    /// The first part from `seq` on that only the log holds and that may be delivered.
    pub(super) fn paged_from(&self, seq: u64) -> Option<Range<u64>> {
        let stretch =
            self.ready.stretches.iter().find(|it| it.seqs.end > seq && it.messages > 0)?;
        Some(stretch.seqs.start.max(seq)..stretch.seqs.end.min(self.holds.limit()))
            .filter(|it| !it.is_empty())
    }

    /// Whether something on disk waits for its sync.
    pub(super) fn has_held_pages(&self) -> bool {
        self.ready.stretches.back().is_some_and(|last| last.seqs.end > self.holds.limit())
    }

    /// A read is about to start, and it will see all that has been discarded.
    pub(super) fn before_read(&mut self) {
        let Ready { picked, forgotten, .. } = &mut self.ready;
        mem::take(forgotten).iter().for_each(|seq| _ = picked.remove(seq));
    }

    /// Adds a page, which was read from `start`, to the head.
    pub(super) fn extend_head(&mut self, start: u64, page: Page) {
        let next = page.next;
        let Some((0, deliveries)) = self.open_page(start, page) else { return };
        for delivery in deliveries {
            self.expiry.note_survivor(delivery.message.expires());
            self.ready.page_in(0, &delivery);
            self.ready.head.push_back(delivery);
        }
        self.ready.stretches[0].seqs.start = next;
        self.ready.drop_empty_stretches();
    }

    /// Makes loose those of a page that `wanted` picks, and leaves the rest where they are.
    /// Returns their sequence numbers, or `None` if a purge has come between.
    pub(super) fn pick(
        &mut self,
        start: u64,
        page: Page,
        mut wanted: impl FnMut(&Delivery, &mut Expiry) -> bool,
    ) -> Option<Vec<u64>> {
        let (stretch, deliveries) = self.open_page(start, page)?;
        let mut seqs = Vec::new();
        for delivery in deliveries.into_iter().filter(|it| wanted(it, &mut self.expiry)) {
            seqs.push(delivery.seq);
            self.ready.page_in(stretch, &delivery);
            self.ready.picked.insert(delivery.seq);
            self.ready.loose.insert(delivery.seq, delivery);
        }
        self.ready.drop_empty_stretches();
        Some(seqs)
    }

    /// Those of a page that are ready, for somebody who only looks.
    pub(super) fn view(&self, page: Page) -> Vec<Delivery> {
        let Ready { picked, loose, .. } = &self.ready;
        let messages = page
            .messages
            .into_iter()
            .filter(|(seq, _)| !picked.contains(seq) || loose.contains_key(seq));
        messages.map(|(seq, bytes)| self.recall(seq, bytes)).collect()
    }

    #[inline]
    fn recall(&self, seq: u64, bytes: Arc<[u8]>) -> Delivery {
        let delivery = Delivery::new(Message::from_stored(bytes), self.priority(), seq, true);
        Delivery {
            attempts: self.attempts.of(seq),
            redelivered: seq < self.redelivered_below,
            ..delivery
        }
    }

    /// The stretch that a page is from, and the messages that it still has there.
    fn open_page(&mut self, start: u64, page: Page) -> Option<(usize, Vec<Delivery>)> {
        let stretch = self.ready.stretches.iter().position(|it| it.seqs.contains(&start))?;
        let messages =
            page.messages.into_iter().filter(|(seq, _)| !self.ready.picked.contains(seq));
        let deliveries: Vec<_> = messages.map(|(seq, bytes)| self.recall(seq, bytes)).collect();
        if start <= self.ready.unmeasured.start {
            self.ready.measure_up_to(page.next, &deliveries);
        }
        Some((stretch, deliveries))
    }

    #[inline]
    fn settle(&mut self, seqs: Range<u64>, effects: &mut Effects) {
        if !self.attempts.is_empty() {
            self.attempts.forget(self.id, seqs.clone(), &mut effects.entries);
        }
        effects.settle(self.id, seqs);
    }

    #[inline]
    fn note_removal(&mut self, delivery: &Delivery) {
        let ready = &mut self.ready;
        ready.len -= 1;
        ready.resident -= delivery.message.weight();
        ready.bytes -= ready.measured_bytes(delivery);
        if ready.len == 0 {
            // An idle queue owns no buffer.
            (self.ready, self.expiry) = Default::default();
        }
    }
}

impl Ready {
    fn deques(&self) -> impl Iterator<Item = &VecDeque<Delivery>> {
        iter::once(&self.head).chain(self.stretches.iter().map(|stretch| &stretch.after))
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
        let loose = self.loose.range(measured.clone()).map(|(_, delivery)| delivery);
        let found = page.iter().filter(|it| measured.contains(&it.seq)).chain(loose);
        self.bytes += found.map(|it| it.message.body().len() as u64).sum::<u64>();
        self.unmeasured.start = measured.end;
    }

    fn page_in(&mut self, stretch: usize, delivery: &Delivery) {
        self.stretches[stretch].messages -= 1;
        self.resident += delivery.message.weight();
        // A recovered stretch's weight is an estimate.
        self.paged = self.paged.saturating_sub(delivery.message.weight() as u64);
    }

    fn drop_empty_stretches(&mut self) {
        while let Some(mut empty) = self.stretches.pop_front_if(|it| it.messages == 0) {
            self.measure_up_to(empty.seqs.end, &[]);
            self.head.append(&mut empty.after);
        }
        match self.stretches.front() {
            Some(first) => self.picked = self.picked.split_off(&first.seqs.start),
            None => (self.picked, self.forgotten, self.paged) = Default::default(),
        }
    }
}
