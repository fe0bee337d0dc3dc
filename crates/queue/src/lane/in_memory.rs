//! The ready messages of a lane that are in memory, in the order of their sequence numbers.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::delivery::Delivery;
use crate::tally::Tally;

/// A removal moves no more than this many messages within a deque.
const MAX_SHIFTED: usize = 64;

/// Nearly all messages join one of two deques at its back, and leave at its front. The map takes
/// the others. Each of the three is sorted, and they may interleave.
#[derive(Default)]
pub(super) struct InMemory {
    /// Messages that have been read from the log.
    read: VecDeque<Delivery>,
    /// Messages that have been in memory since they were enqueued.
    arrived: VecDeque<Delivery>,
    out_of_order: BTreeMap<u64, Delivery>,
    tally: Tally,
}

impl InMemory {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.read.len() + self.arrived.len() + self.out_of_order.len()
    }

    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.tally.weight
    }

    pub(super) fn tally(&self) -> Tally {
        self.tally
    }

    /// Adds the newest messages of the lane, whose sum is `tally`.
    #[inline]
    pub(super) fn add_arrived(&mut self, deliveries: impl Iterator<Item = Delivery>, tally: Tally) {
        self.arrived.extend(deliveries);
        self.tally += tally;
    }

    /// Adds messages from the log, which are sorted and whose sum is `tally`.
    pub(super) fn add_read(&mut self, deliveries: Vec<Delivery>, tally: Tally) {
        self.tally += tally;
        match (self.read.back(), deliveries.first()) {
            (None, _) => self.read = deliveries.into(),
            (Some(last), Some(first)) if last.seq < first.seq => self.read.extend(deliveries),
            _ => self.out_of_order.extend(deliveries.into_iter().map(|it| (it.seq, it))),
        }
    }

    pub(super) fn add_returned(&mut self, delivery: Delivery) {
        self.tally += Tally::of(&delivery.message);
        self.out_of_order.insert(delivery.seq, delivery);
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Delivery> {
        let in_order = earlier(self.read.front(), self.arrived.front());
        earlier(in_order, self.out_of_order.first_key_value().map(|(_, first)| first))
    }

    pub(super) fn first_from(&self, seq: u64) -> Option<&Delivery> {
        let [read, arrived] = self.deques().map(|deque| deque.get(index_of(deque, seq)));
        earlier(earlier(read, arrived), self.out_of_order.range(seq..).next().map(|(_, it)| it))
    }

    /// The messages among `seqs`, in no order.
    pub(super) fn range(&self, seqs: Range<u64>) -> impl Iterator<Item = &Delivery> {
        let Range { start, end } = seqs;
        let end = end.max(start);
        let deques = self.deques().into_iter();
        let in_order = deques.flat_map(move |it| it.range(index_of(it, start)..index_of(it, end)));
        in_order.chain(self.out_of_order.range(start..end).map(|(_, delivery)| delivery))
    }

    /// Takes the first message, if its sequence number is below `limit`.
    #[inline]
    pub(super) fn pop_below(&mut self, limit: u64) -> Option<Delivery> {
        let only_deque = match (self.read.is_empty(), self.arrived.is_empty()) {
            (true, _) if self.out_of_order.is_empty() => &mut self.arrived,
            (_, true) if self.out_of_order.is_empty() => &mut self.read,
            _ => return self.remove(self.first().filter(|it| it.seq < limit)?.seq),
        };
        let first = only_deque.pop_front_if(|it| it.seq < limit)?;
        self.tally -= Tally::of(&first.message);
        Some(first)
    }

    pub(super) fn remove(&mut self, seq: u64) -> Option<Delivery> {
        let is_wanted = |it: &mut Delivery| it.seq == seq;
        let at_a_front =
            self.read.pop_front_if(is_wanted).or_else(|| self.arrived.pop_front_if(is_wanted));
        let delivery = at_a_front
            .or_else(|| self.out_of_order.remove(&seq))
            .or_else(|| self.remove_amid_deque(seq))?;
        self.tally -= Tally::of(&delivery.message);
        Some(delivery)
    }

    /// Takes the messages that `wanted` picks, in order.
    pub(super) fn remove_all(
        &mut self,
        mut wanted: impl FnMut(&Delivery) -> bool,
    ) -> Vec<Delivery> {
        let out_of_order = self.out_of_order.extract_if(.., |_, it| wanted(it));
        let mut removed: Vec<_> = out_of_order.map(|(_, it)| it).collect();
        for deque in [&mut self.read, &mut self.arrived] {
            let (taken, kept): (VecDeque<_>, _) = deque.drain(..).partition(&mut wanted);
            removed.extend(taken);
            *deque = kept;
        }
        removed.sort_by_key(|it| it.seq);
        self.tally -= Tally::of_all(&removed);
        removed
    }

    /// Keeps the fewest first messages that reach the weight `kept`, and takes the rest, in order.
    pub(super) fn split_off(&mut self, kept: usize) -> Vec<Delivery> {
        let mut rest = Vec::new();
        while let Some(last) = self.last().filter(|it| self.weight() - it.message.weight() >= kept)
        {
            let seq = last.seq;
            let tally = Tally::of(&last.message);
            self.tally -= tally;
            let is_last = |it: &mut Delivery| it.seq == seq;
            let last = self.read.pop_back_if(is_last).or_else(|| self.arrived.pop_back_if(is_last));
            rest.extend(last.or_else(|| self.out_of_order.remove(&seq)));
        }
        if !rest.is_empty() {
            self.read.shrink_to_fit();
            self.arrived.shrink_to_fit();
        }
        rest.reverse();
        rest
    }

    fn last(&self) -> Option<&Delivery> {
        let out_of_order = self.out_of_order.last_key_value().map(|(_, last)| last);
        let lasts = [self.read.back(), self.arrived.back(), out_of_order];
        lasts.into_iter().flatten().max_by_key(|it| it.seq)
    }

    /// What a selector has passed over goes to the map, or each of its matches would move all that.
    fn remove_amid_deque(&mut self, seq: u64) -> Option<Delivery> {
        for deque in [&mut self.read, &mut self.arrived] {
            match deque.binary_search_by_key(&seq, |it| it.seq) {
                Ok(index) if index <= MAX_SHIFTED => return deque.remove(index),
                Ok(index) => {
                    self.out_of_order.extend(deque.drain(..index).map(|it| (it.seq, it)));
                    return deque.pop_front();
                }
                Err(_) => {}
            }
        }
        None
    }

    fn deques(&self) -> [&VecDeque<Delivery>; 2] {
        [&self.read, &self.arrived]
    }
}

/// The index of the first message from `seq` on.
fn index_of(deque: &VecDeque<Delivery>, seq: u64) -> usize {
    deque.partition_point(|it| it.seq < seq)
}

#[inline]
fn earlier<'a>(one: Option<&'a Delivery>, other: Option<&'a Delivery>) -> Option<&'a Delivery> {
    match (one, other) {
        (Some(one), Some(other)) => Some(if one.seq < other.seq { one } else { other }),
        _ => one.or(other),
    }
}
