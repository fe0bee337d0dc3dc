//! The queues of an enqueue record. Those of a broadcast take about three bytes each.

use ferrymq_message::codec::{Cursor, Malformed, Put};

use crate::id::Id;

/// No queue counts this far, so nothing that is added to a sequence number overflows.
pub(crate) const MAX_SEQ: u64 = 1 << 62;

/// An id, a varint and the flags.
const MAX_TARGET_BYTES: usize = 16 + 10 + 1;

const DURABLE: u8 = 1;
/// The next target's id has the same boot, and is given as the difference of the serials.
const NEXT_IS_RELATIVE: u8 = 2;

/// A queue that takes a run of messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub queue: Id,
    /// The first message's sequence number, which is above all that the queue has stored.
    pub first: u64,
    /// If not, the messages are only kept out of memory, and a restart drops them.
    pub durable: bool,
}

/// Targets on their way into a record.
#[derive(Default)]
pub struct TargetList {
    pub(crate) bytes: Vec<u8>,
    last_queue: Option<Id>,
    pub(crate) has_durable: bool,
}

impl TargetList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn push(&mut self, Target { queue, first, durable }: Target) {
        match self.last_queue.replace(queue).zip(self.bytes.last_mut()) {
            Some((last, flags)) if last.boot == queue.boot => {
                *flags |= NEXT_IS_RELATIVE;
                self.bytes.put_varint(queue.serial.wrapping_sub(last.serial));
            }
            _ => {
                self.bytes.reserve(MAX_TARGET_BYTES);
                self.bytes.extend_from_slice(&queue.to_bytes());
            }
        }
        self.bytes.put_varint(first);
        self.bytes.push(if durable { DURABLE } else { 0 });
        self.has_durable |= durable;
    }
}

/// The targets of a record, decoded as they are asked for. Nothing follows an error.
#[derive(Clone)]
pub struct Targets<'a> {
    input: Cursor<'a>,
    /// The id that the next one is relative to.
    base: Option<Id>,
}

impl<'a> Targets<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { input: Cursor::new(bytes), base: None }
    }

    fn decode_next(&mut self) -> Result<Target, Malformed> {
        let queue = match self.base {
            Some(base) => Id { serial: base.serial.wrapping_add(self.input.varint()?), ..base },
            None => Id::decode(&mut self.input)?,
        };
        let first = self.input.varint()?;
        let flags = self.input.u8()?;
        if first > MAX_SEQ {
            return Err(Malformed);
        }
        self.base = (flags & NEXT_IS_RELATIVE != 0).then_some(queue);
        Ok(Target { queue, first, durable: flags & DURABLE != 0 })
    }
}

impl Iterator for Targets<'_> {
    type Item = Result<Target, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.input.is_empty() && self.base.is_none() {
            return None;
        }
        Some(self.decode_next().inspect_err(|_| *self = Self::new(&[])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(targets: &[Target]) -> Vec<u8> {
        let mut list = TargetList::default();
        for target in targets {
            list.push(*target);
        }
        list.bytes
    }

    #[test]
    fn targets_come_back_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let len = rng.usize(..10);
            let target = |_| Target {
                queue: Id { boot: rng.u64(..2), serial: rng.u64(..) >> rng.u32(..64) },
                first: rng.u64(..=MAX_SEQ) >> rng.u32(..64),
                durable: rng.bool(),
            };
            let targets: Vec<_> = (0..len).map(target).collect();
            assert_eq!(Targets::new(&encode(&targets)).collect::<Result<_, _>>(), Ok(targets));
        }
    }

    #[test]
    fn neighbours_take_three_bytes_and_a_missing_one_is_an_error() {
        let target = |serial| Target { queue: Id { boot: 1, serial }, first: 5, durable: true };
        let bytes = encode(&[target(7), target(9)]);
        assert_eq!(bytes[16..], [5, 3, 2, 5, 1]);
        assert_eq!(Targets::new(&bytes[..18]).collect::<Vec<_>>(), [Ok(target(7)), Err(Malformed)]);
    }
}
