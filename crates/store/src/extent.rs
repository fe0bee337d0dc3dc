//! Extents: consecutive messages of one queue that lie together in one file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use bytes::BufMut;

use crate::bitmap::Bitmap;
use crate::files::{File, FileId, Folder};
use crate::{Id, Result};
use ferrymq_message::codec::{Cursor, Malformed, Put};

/// A reader keeps no more files open, however scattered its blocks are.
const MAX_OPEN_FILES: usize = 16;

/// A queue and the sequence number of an extent's first slot. A queue's extents never overlap.
pub(crate) type ExtentKey = (Id, u64);

/// Slots on disk, each a length and a message; an empty slot stands for a gap in the numbering.
/// Until a checkpoint copies it, a small block may be in the extents of several queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Block {
    pub file: FileId,
    pub offset: u64,
    pub len: u32,
    pub checksum: u32,
}

#[derive(Debug, Clone)]
pub(crate) struct Extent {
    pub block: Block,
    pub slots: u16,
    /// How many slots hold a message.
    pub filled: u16,
    /// How many slots are not in `settled`.
    pub live: u16,
    /// Slots that are empty, or whose message has left this queue.
    pub settled: Bitmap,
    /// Slots whose message a restart drops.
    pub transient: Bitmap,
}

impl Extent {
    pub(crate) fn new(block: Block, messages: u16, durable: bool) -> Self {
        let mut transient = Bitmap::default();
        if !durable {
            transient.insert(0..messages.into());
        }
        let settled = Bitmap::default();
        Self { block, slots: messages, filled: messages, live: messages, settled, transient }
    }

    /// An estimate of the bytes still needed, which takes the messages to be of one size.
    pub(crate) fn live_bytes(&self) -> u64 {
        u64::from(self.block.len) * u64::from(self.live) / u64::from(self.filled)
    }

    /// The same estimate without the empty slots, which take a byte each.
    pub(crate) fn message_bytes(&self) -> u64 {
        let filled_bytes =
            self.block.len.saturating_sub(self.slots.saturating_sub(self.filled).into());
        u64::from(filled_bytes) * u64::from(self.live) / u64::from(self.filled)
    }

    /// The runs of slots that are not settled.
    pub(crate) fn live_runs(&self) -> Vec<Range<usize>> {
        self.settled.gaps(self.slots.into())
    }

    pub(crate) fn settle(&mut self, first: u64, seqs: &Range<u64>) {
        let slot = |seq: u64| seq.saturating_sub(first).min(self.slots.into()) as usize;
        let slots = slot(seqs.start)..slot(seqs.end);
        self.live -= self.settled.insert(slots) as u16;
    }

    /// The unsettled messages of `bytes`, which is this extent's block, each with its slot.
    pub(crate) fn messages<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let mut input = Cursor::new(bytes);
        std::iter::from_fn(move || input.bytes().ok())
            .enumerate()
            .filter(|(slot, _)| !self.settled.contains(*slot))
    }

    /// The extent as a restart should find it, unless nothing in it would be left.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        let FileId::Pack(pack) = self.block.file else {
            unreachable!("a checkpoint packs all that the journal holds");
        };
        let mut gone = self.settled.clone();
        gone.insert_all(&self.transient);
        (gone.count() < self.slots.into()).then(|| {
            let mut out = Vec::new();
            out.put_u64(pack);
            out.put_u64(self.block.offset);
            out.put_u32(self.block.len);
            out.put_u32(self.block.checksum);
            out.put_u16(self.slots);
            out.put_u16(self.filled);
            out.put_varbytes(gone.as_bytes());
            out
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Cursor::new(bytes);
        let block = Block {
            file: FileId::Pack(fields.u64()?),
            offset: fields.u64()?,
            len: fields.u32()?,
            checksum: fields.u32()?,
        };
        let slots = fields.u16()?;
        let filled = fields.u16()?;
        let settled = Bitmap::from_bytes(fields.bytes()?);
        let live = usize::from(slots).saturating_sub(settled.count()) as u16;
        if !(1..=filled).contains(&live) {
            return Err(Malformed);
        }
        Ok(Self { block, slots, filled, live, settled, transient: Bitmap::default() })
    }
}

/// Reads and verifies blocks. Files stay open only for one job, so a long backlog ties up no
/// descriptors. A block has its own checksum, so it is good even if its file's header is not.
pub(crate) struct BlockReader<'a> {
    folder: &'a Folder,
    open: BTreeMap<FileId, File>,
    /// The block that was read last.
    block: Option<Block>,
    bytes: Vec<u8>,
}

impl<'a> BlockReader<'a> {
    pub(crate) fn new(folder: &'a Folder) -> Self {
        Self { folder, open: BTreeMap::new(), block: None, bytes: Vec::new() }
    }

    pub(crate) fn read(&mut self, block: Block) -> Result<&[u8]> {
        if self.block != Some(block) {
            self.bytes = self.read_from_file(block)?;
            self.block = Some(block);
        }
        Ok(&self.bytes)
    }

    fn read_from_file(&mut self, block: Block) -> Result<Vec<u8>> {
        if self.open.len() == MAX_OPEN_FILES && !self.open.contains_key(&block.file) {
            self.open.pop_first();
        }
        let file = match self.open.entry(block.file) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.folder.open_unchecked(block.file)?),
        };
        let bytes = file.read(block.offset, block.len as usize)?;
        if crc32fast::hash(&bytes) != block.checksum {
            return Err(file.damaged(block.offset, "stored messages fail their checksum"));
        }
        Ok(bytes)
    }
}
