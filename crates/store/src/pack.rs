//! Packs: immutable files into which a checkpoint copies the messages that are still queued.

use crate::bitmap::Bitmap;
use crate::extent::{Block, BlockReader, Extent, ExtentKey};
use crate::files::{File, FileId, Folder, HEADER_LEN};
use crate::plan::{Move, Plan};
use crate::shared::SHARED_LANE;
use crate::{MAX_RUN_BYTES, MAX_RUN_MESSAGES, Result};
use ferrymq_message::codec::Put;

/// The shared lane is read a message at a time, so its blocks are merged only up to this size.
const MAX_SHARED_BLOCK_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct Pack {
    pub extents: Vec<(ExtentKey, Extent)>,
    pub size: u64,
}

/// Copies the plan's moves to a new file, unless there are none.
pub(crate) fn write(folder: &Folder, plan: &Plan) -> Result<Pack> {
    if plan.moves.is_empty() {
        return Ok(Pack::default());
    }
    let file = folder.draft(FileId::Pack(plan.segment))?;
    let mut output = Output { file, written: HEADER_LEN, buffer: Vec::new() };
    let mut input = BlockReader::new(folder);

    let mut extents = Vec::new();
    let mut merger: Option<Merger> = None;

    for source in &plan.moves {
        if let Some(full) = merger.take_if(|open| !open.fits(source)) {
            extents.push(full.finish(&mut output)?);
        }
        let bytes = input.read(source.extent.block)?;
        merger.get_or_insert_with(|| Merger::new(source.key)).add(source, bytes);
    }
    if let Some(last) = merger {
        extents.push(last.finish(&mut output)?);
    }
    output.flush()?;
    if extents.iter().any(|(_, extent)| extent.encode().is_some()) {
        output.file.sync()?;
    }
    folder.publish(&output.file)?;
    Ok(Pack { extents, size: output.written })
}

/// Joins the live messages of a queue's neighbouring extents into one.
struct Merger {
    key: ExtentKey,
    bytes: Vec<u8>,
    slots: usize,
    gaps: Bitmap,
    transient: Bitmap,
}

impl Merger {
    fn new(key: ExtentKey) -> Self {
        Self {
            key,
            bytes: Vec::new(),
            slots: 0,
            gaps: Bitmap::default(),
            transient: Bitmap::default(),
        }
    }

    fn fits(&self, source: &Move) -> bool {
        let max_bytes =
            if self.key.0 == SHARED_LANE { MAX_SHARED_BLOCK_BYTES } else { MAX_RUN_BYTES };
        source.adjoins
            && source.key.1 + u64::from(source.extent.slots) - self.key.1 <= MAX_RUN_MESSAGES as u64
            && self.bytes.len() + source.extent.block.len as usize <= max_bytes
    }

    fn add(&mut self, source: &Move, block: &[u8]) {
        for (source_slot, message) in source.extent.messages(block) {
            let seq = source.key.1 + source_slot as u64;
            if self.slots == 0 {
                self.key.1 = seq;
            }
            let slot = (seq - self.key.1) as usize;
            let empty_slots = self.gaps.insert(self.slots..slot);
            self.bytes.resize(self.bytes.len() + empty_slots, 0);
            self.bytes.put_varbytes(message);
            if source.extent.transient.contains(source_slot) {
                self.transient.insert(slot..slot + 1);
            }
            self.slots = slot + 1;
        }
    }

    fn finish(self, output: &mut Output) -> Result<(ExtentKey, Extent)> {
        let filled = (self.slots - self.gaps.count()) as u16;
        let extent = Extent {
            block: output.append(&self.bytes)?,
            slots: self.slots as u16,
            filled,
            live: filled,
            settled: self.gaps,
            transient: self.transient,
        };
        Ok((self.key, extent))
    }
}

struct Output {
    file: File,
    written: u64,
    buffer: Vec<u8>,
}

impl Output {
    fn append(&mut self, bytes: &[u8]) -> Result<Block> {
        let block = Block {
            file: self.file.id,
            offset: self.written + self.buffer.len() as u64,
            len: bytes.len() as u32,
            checksum: crc32fast::hash(bytes),
        };
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= WRITE_BYTES {
            self.flush()?;
        }
        Ok(block)
    }

    fn flush(&mut self) -> Result<()> {
        self.file.write_at(self.written, &self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
