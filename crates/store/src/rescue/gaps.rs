//! Closing the gaps that lost messages leave in a queue's numbering.

use ferrymq_message::codec::Cursor;

use super::Survey;
use crate::extent::{Block, BlockReader, Extent};
use crate::shared::reference::Reference;
use crate::{Id, Result};

enum Part {
    Extent(Extent),
    Reference(Reference),
}

impl Survey {
    /// Moves a queue's older messages up to its newer ones, for a queue that counts on being
    /// settled only from its start. Returns how many have a new sequence number.
    pub fn close_gaps(&mut self, queue: Id) -> u64 {
        if self.faults.is_empty() {
            return 0;
        }
        let mut next = None;
        let mut moved = 0;
        let mut references = Vec::new();
        for (first, part) in self.take_parts(queue).into_iter().rev() {
            let (slots, messages) = match &part {
                Part::Extent(extent) => (extent.slots.into(), extent.live.into()),
                Part::Reference(reference) => (reference.messages, reference.messages),
            };
            let start = next.map_or(first, |next: u64| next.saturating_sub(slots));
            moved += if start == first { 0 } else { messages };
            next = Some(start);
            match part {
                Part::Extent(extent) => self.index.insert((queue, start), extent),
                Part::Reference(reference) => {
                    references.push(Reference { seq: start, ..reference })
                }
            }
        }
        for reference in references.into_iter().rev() {
            self.index.references.add(reference.shared_seqs(), [(queue, reference)]);
        }
        moved
    }

    /// Divides each extent that has references among its slots, so that the parts of a queue can
    /// be numbered anew one by one.
    pub(super) fn split_around_references(&mut self) -> Result<()> {
        let has_references = |(&(queue, first), extent): (_, &Extent)| {
            let seqs = first..first + u64::from(extent.slots);
            self.index.references.within(queue, seqs).next().map(|_| (queue, first))
        };
        let keys: Vec<_> = self.index.extents.iter().filter_map(has_references).collect();
        let mut blocks = BlockReader::new(&self.folder);
        for (queue, first) in keys {
            let Some(extent) = self.index.remove((queue, first)) else { continue };
            let bytes = blocks.read(extent.block)?;
            let mut slots = Cursor::new(bytes);
            let mut offsets = vec![0];
            while slots.bytes().is_ok() {
                offsets.push(bytes.len() - slots.rest().len());
            }
            for run in extent.live_runs() {
                let part = &bytes[offsets[run.start]..offsets[run.end]];
                let block = Block {
                    file: extent.block.file,
                    offset: extent.block.offset + offsets[run.start] as u64,
                    len: part.len() as u32,
                    checksum: crc32fast::hash(part),
                };
                let key = (queue, first + run.start as u64);
                self.index.insert(key, Extent::new(block, run.len() as u16, true));
            }
        }
        Ok(())
    }

    /// Removes all of a queue from the index, and returns in order what is to stay. What lies before
    /// a settled message was settled too, in a batch that is lost.
    fn take_parts(&mut self, queue: Id) -> Vec<(u64, Part)> {
        let all = 0..u64::MAX;
        let references = self.index.references.within(queue, all.clone());
        let mut parts: Vec<_> = references.map(|it| (it.seq, Part::Reference(it))).collect();
        self.index.references.remove(queue, &all);
        let firsts: Vec<_> = self.index.overlapping(queue, &all).map(|(first, _)| first).collect();
        for first in firsts {
            let Some(mut extent) = self.index.remove((queue, first)) else { continue };
            let slots = 0..u64::from(extent.slots);
            if let Some(last) = slots.into_iter().rfind(|it| extent.settled.contains(*it as usize))
            {
                extent.settle(0, &(0..last));
                parts.retain(|(start, _)| *start > first);
            }
            if extent.live > 0 {
                parts.push((first, Part::Extent(extent)));
            }
        }
        parts.sort_by_key(|(first, _)| *first);
        parts
    }
}
