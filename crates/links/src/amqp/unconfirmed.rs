//! The messages that a link has taken from its source, and not yet acknowledged there.
//!
//! They are kept whole, so that one which the destination refuses is sent again from here. Giving it
//! back to the source would count against a quorum queue's delivery limit, and end with its loss.

use std::collections::VecDeque;

use ferrymq_amqp::client::Delivery;

/// No more messages are taken while those that are held have this much.
const MAX_BYTES: usize = 16 << 20;
/// The buffer shrinks back to this after a burst.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Unconfirmed {
    /// The messages in the order of their source. Each has an index, which counts up from the first
    /// that was ever held.
    held: VecDeque<Held>,
    first_index: usize,
    /// No message before this index is [`Stage::Unsent`], unless one has been refused.
    next_index: usize,
    /// The parts of the messages, of which `dropped` bytes have gone from the front.
    bytes: Vec<u8>,
    dropped: usize,
    /// For each publication on the destination's channel, the index of its message until that is
    /// confirmed. The first has the number after `last_confirmed`.
    in_flight: VecDeque<Option<usize>>,
    last_confirmed: u64,
    has_refused: bool,
}

struct Held {
    tag: u64,
    stage: Stage,
    /// Where its exchange, key, properties and body start, and where the body ends.
    bounds: [usize; 5],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sent,
    Forwarded,
    /// The message is not for the destination.
    Skipped,
}

/// The first messages, which their source can now be told of.
#[derive(Default, Debug, PartialEq)]
pub(super) struct Finished {
    pub last_tag: u64,
    pub count: u64,
    pub forwarded: u64,
}

impl Unconfirmed {
    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.held.front().is_none_or(|first| self.end() - first.bounds[0] < MAX_BYTES)
    }

    pub(super) fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether a message has been refused since the last [rewind](Self::rewind).
    pub(super) fn has_refused(&self) -> bool {
        self.has_refused
    }

    /// Adds the delivery with that `tag`, as the destination is to get it, if it is to get it.
    #[inline]
    pub(super) fn push(&mut self, tag: u64, message: Option<Delivery>) {
        let mut bounds = [self.end(); 5];
        if let Some(Delivery { exchange, key, properties, body, .. }) = message {
            for (part, end) in [exchange, key, properties, body].into_iter().zip(&mut bounds[1..]) {
                self.bytes.extend_from_slice(part);
                *end = self.dropped + self.bytes.len();
            }
        }
        let stage = if message.is_some() { Stage::Unsent } else { Stage::Skipped };
        self.held.push_back(Held { tag, stage, bounds });
    }

    /// The exchange, key, properties and body of the next message, which then counts as sent. Unless
    /// it `is_confirmed` later, it counts as forwarded too.
    #[inline]
    pub(super) fn next_to_send(&mut self, is_confirmed: bool) -> Option<[&[u8]; 4]> {
        loop {
            let index = self.next_index.max(self.first_index);
            let held = self.held.get_mut(index - self.first_index)?;
            self.next_index = index + 1;
            if held.stage == Stage::Unsent {
                held.stage = if is_confirmed { Stage::Sent } else { Stage::Forwarded };
                self.in_flight.extend(is_confirmed.then_some(Some(index)));
                let bounds = held.bounds.map(|it| it - self.dropped);
                return Some(std::array::from_fn(|part| {
                    &self.bytes[bounds[part]..bounds[part + 1]]
                }));
            }
        }
    }

    /// Takes a `basic.ack` or a `basic.nack`. A number that is not in flight changes nothing.
    pub(super) fn confirm(&mut self, number: u64, multiple: bool, is_taken: bool) {
        let len = self.in_flight.len() as u64;
        let end =
            if multiple && number == 0 { len } else { number.saturating_sub(self.last_confirmed) };
        if !(1..=len).contains(&end) {
            return;
        }
        let start = if multiple { 0 } else { end - 1 };
        for index in self.in_flight.range_mut(start as usize..end as usize).filter_map(Option::take)
        {
            self.held[index - self.first_index].stage =
                if is_taken { Stage::Forwarded } else { Stage::Unsent };
            self.has_refused |= !is_taken;
        }
        while self.in_flight.pop_front_if(|it| it.is_none()).is_some() {
            self.last_confirmed += 1;
        }
    }

    /// The messages that were refused are sent again, in their order. So are later ones that the
    /// destination took once it had room again, since it has those too early.
    pub(super) fn rewind(&mut self) {
        let later = self.held.iter_mut().skip_while(|it| it.stage != Stage::Unsent);
        later.filter(|it| it.stage == Stage::Forwarded).for_each(|it| it.stage = Stage::Unsent);
        self.next_index = self.first_index;
        self.has_refused = false;
    }

    /// The destination has a new channel, and gets again whatever it has not confirmed.
    pub(super) fn start_over(&mut self) {
        for index in self.in_flight.drain(..).flatten() {
            self.held[index - self.first_index].stage = Stage::Unsent;
        }
        self.last_confirmed = 0;
        self.rewind();
    }

    pub(super) fn take_finished(&mut self) -> Finished {
        let mut finished = Finished::default();
        let is_finished = |it: &mut Held| matches!(it.stage, Stage::Forwarded | Stage::Skipped);
        while let Some(held) = self.held.pop_front_if(is_finished) {
            self.first_index += 1;
            finished.last_tag = held.tag;
            finished.count += 1;
            finished.forwarded += u64::from(held.stage == Stage::Forwarded);
        }
        let unused = self.held.front().map_or(self.end(), |it| it.bounds[0]) - self.dropped;
        if unused > self.bytes.len() / 2 {
            self.bytes.drain(..unused);
            self.dropped += unused;
        }
        if self.held.is_empty() {
            self.bytes.shrink_to(KEPT_BYTES);
        }
        finished
    }

    fn end(&self) -> usize {
        self.dropped + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    /// The destination confirms and refuses in any order, and at times loses its channel.
    #[test]
    fn no_message_is_acknowledged_before_it_is_confirmed_and_the_last_copies_are_in_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut window = Unconfirmed::default();
            let (mut last_tag, mut last_number, mut acknowledged) = (0u64, 0, 0);
            let (mut open, mut done) = (Vec::<(u64, u64)>::new(), BTreeSet::new());
            let (mut earlier_numbers, mut last_copies) = (0, BTreeMap::new());
            while acknowledged < 100 {
                match random.u8(..20) {
                    0..5 => {
                        last_tag += 1;
                        let body = &last_tag.to_be_bytes();
                        let (exchange, key, properties) = (b"e", b"", b"pp");
                        let message = Delivery {
                            tag: 0,
                            is_redelivered: false,
                            exchange,
                            key,
                            properties,
                            body,
                        };
                        let is_skipped = random.u8(..10) == 0;
                        done.extend(is_skipped.then_some(last_tag));
                        window.push(last_tag, (!is_skipped).then_some(message));
                    }
                    5..11 if !window.has_refused() => {
                        let Some([_, _, properties, body]) = window.next_to_send(true) else {
                            continue;
                        };
                        let tag = u64::from_be_bytes(body.try_into().unwrap());
                        assert_eq!(properties, b"pp");
                        assert!(tag > acknowledged && open.iter().all(|it| it.1 != tag));
                        last_number += 1;
                        open.push((earlier_numbers + last_number, tag));
                    }
                    11..18 if !open.is_empty() => {
                        let at = random.usize(..open.len());
                        let (multiple, is_taken) = (random.bool(), random.u8(..4) > 0);
                        window.confirm(open[at].0 - earlier_numbers, multiple, is_taken);
                        let answered = open.drain(if multiple { 0 } else { at }..=at);
                        for (number, tag) in answered.filter(|_| is_taken) {
                            done.insert(tag);
                            last_copies.insert(tag, number);
                        }
                    }
                    18 if open.is_empty() => window.rewind(),
                    19 => {
                        window.start_over();
                        earlier_numbers += last_number;
                        (open, last_number) = (Vec::new(), 0);
                    }
                    _ => window.confirm(last_number + 1, random.bool(), true),
                }
                let finished = window.take_finished();
                acknowledged += finished.count;
                assert!(finished.count == 0 || finished.last_tag == acknowledged);
                assert!((1..=acknowledged).all(|tag| done.contains(&tag)));
            }
            assert!(last_copies.range(..=acknowledged).map(|(_, number)| number).is_sorted());
        }
    }
}
