//! The four things that can happen to a store, and their encoding in the journal.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use bytes::BufMut;

use ferrymq_message::codec::{Cursor, Malformed, Put};

use crate::id::Id;
use crate::targets::{Target, TargetList, Targets};

/// The most messages in one [`Records::enqueue`], and in one extent.
pub const MAX_RUN_MESSAGES: usize = 4096;
/// Messages are read back a run at a time, so only a lone message should be larger than this.
pub const MAX_RUN_BYTES: usize = 256 << 10;

/// A record's tag, with its lengths and counts, takes no more than this.
const OVERHEAD: usize = 16;
/// The length of a message takes no more than this.
const MAX_LENGTH_BYTES: usize = 5;

const PUT: u8 = 1;
const DELETE: u8 = 2;
const ENQUEUE: u8 = 3;
const SETTLE: u8 = 4;

/// Changes that take effect together.
#[derive(Debug, Clone, Default)]
pub struct Records {
    pub(crate) bytes: Vec<u8>,
    durable: bool,
    pub(crate) may_wait: bool,
}

impl Records {
    /// Takes back what [`as_bytes`](Self::as_bytes) gave.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        let mut durable = false;
        while !input.is_empty() {
            match Record::decode(&mut input)? {
                Record::Put { .. } | Record::Delete { .. } => durable = true,
                Record::Enqueue { targets, .. } => {
                    for target in targets {
                        durable |= target?.durable;
                    }
                }
                Record::Settle { .. } => {}
            }
        }
        Ok(Self { bytes: bytes.to_vec(), durable, may_wait: false })
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether there is a definition or a durable message here, which the log syncs unasked.
    /// Losing anything else at a power cut means at worst a redelivery.
    pub fn is_durable(&self) -> bool {
        self.durable
    }

    /// Lets the log put off their sync by a few milliseconds, while it is given very many such.
    pub fn allow_waiting(&mut self) {
        self.may_wait = true;
    }

    /// For [`Record::decode`].
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        let mut input = Cursor::new(&self.bytes);
        iter::from_fn(move || Record::decode(&mut input).ok())
    }

    /// The blocks of messages, in order.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().filter_map(|record| match record {
            Record::Enqueue { block, .. } => Some(block),
            _ => None,
        })
    }

    /// Divides them by what `place` says of each entry's key, and of `None` for all other records.
    pub fn sorted<P: Ord>(&self, place: impl Fn(Option<&[u8]>) -> P) -> BTreeMap<P, Self> {
        let (mut input, mut parts) = (Cursor::new(&self.bytes), BTreeMap::<P, Self>::new());
        while let (rest, Ok(record)) = (input.rest(), Record::decode(&mut input)) {
            let (key, durable) = match record {
                Record::Put { key, .. } | Record::Delete { key } => (Some(key), true),
                Record::Enqueue { .. } => (None, self.durable),
                Record::Settle { .. } => (None, false),
            };
            let part = parts.entry(place(key)).or_default();
            part.bytes.extend_from_slice(&rest[..rest.len() - input.rest().len()]);
            part.durable |= durable;
        }
        parts
    }

    /// Moves `later` behind these.
    pub fn append(&mut self, later: &mut Self) {
        self.bytes.append(&mut later.bytes);
        self.durable |= std::mem::take(&mut later.durable);
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.durable = true;
        self.bytes.reserve(OVERHEAD + key.len() + value.len());
        self.record(PUT, |out| {
            out.put_varbytes(key);
            out.put_slice(value);
        });
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.durable = true;
        self.record(DELETE, |out| out.put_slice(key));
    }

    /// Stores a run of messages once, for all of `targets`. No message may be empty.
    pub fn enqueue<'a>(
        &mut self,
        targets: &[Target],
        messages: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) {
        let mut list = TargetList::default();
        for target in targets {
            list.push(*target);
        }
        self.enqueue_to_list(&list, messages);
    }

    /// As [`enqueue`](Self::enqueue), for a caller that may have very many targets.
    pub fn enqueue_to_list<'a>(
        &mut self,
        targets: &TargetList,
        messages: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) {
        assert!((1..=MAX_RUN_MESSAGES).contains(&messages.len()));
        self.durable |= targets.has_durable;
        let block: usize = messages.clone().map(|it| MAX_LENGTH_BYTES + it.len()).sum();
        self.bytes.reserve(OVERHEAD + targets.bytes.len() + block);
        self.record(ENQUEUE, |out| {
            out.put_sized(|out| out.put_slice(&targets.bytes));
            out.put_u16(messages.len() as u16);
            messages.for_each(|message| out.put_varbytes(message));
        });
    }

    /// Forgets whichever of these messages the queue has.
    pub fn settle(&mut self, queue: Id, seqs: Range<u64>) {
        self.bytes.reserve(OVERHEAD + size_of::<Id>() + size_of_val(&seqs));
        self.record(SETTLE, |out| {
            out.put_slice(&queue.to_bytes());
            out.put_varint(seqs.start);
            out.put_varint(seqs.end.saturating_sub(seqs.start));
        });
    }

    fn record(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.put_u8(tag);
        self.bytes.put_sized(write);
    }
}

pub enum Record<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    /// `block` is the last thing in the record.
    Enqueue {
        targets: Targets<'a>,
        messages: u16,
        block: &'a [u8],
    },
    Settle {
        queue: Id,
        seqs: Range<u64>,
    },
}

impl<'a> Record<'a> {
    pub fn decode(input: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let tag = input.u8()?;
        let mut fields = Cursor::new(input.bytes32()?);
        Ok(match tag {
            PUT => Self::Put { key: fields.bytes()?, value: fields.rest() },
            DELETE => Self::Delete { key: fields.rest() },
            ENQUEUE => Self::Enqueue {
                targets: Targets::new(fields.bytes32()?),
                messages: fields.u16()?,
                block: fields.rest(),
            },
            SETTLE => {
                let queue = Id::decode(&mut fields)?;
                let start = fields.varint()?;
                Self::Settle { queue, seqs: start..start.saturating_add(fields.varint()?) }
            }
            _ => return Err(Malformed),
        })
    }
}

/// Whether `block` is that many messages. A queue would wait for ever for one that is missing.
pub(crate) fn check_block(block: &[u8], messages: u16) -> Result<(), Malformed> {
    let mut input = Cursor::new(block);
    let is_sound = (1..=MAX_RUN_MESSAGES).contains(&messages.into())
        && (0..messages).all(|_| input.bytes().is_ok_and(|it| !it.is_empty()))
        && input.is_empty();
    is_sound.then_some(()).ok_or(Malformed)
}
