//! Reading a page of a queue, from its own extents and through its references.

use std::ops::Range;
use std::sync::Arc;

use crate::extent::{BlockReader, Extent};
use crate::index::Index;
use crate::shared::SHARED_LANE;
use crate::shared::reference::Reference;
use crate::store::Store;
use crate::{Page, Read, Result};

type Messages = Vec<(u64, Arc<[u8]>)>;

/// Where the messages `seqs` of a queue lie. Each extent is given with its first sequence number.
struct Location {
    seqs: Range<u64>,
    extents: Vec<(u64, Extent)>,
    /// Each reference lies within its extent of the shared lane.
    references: Vec<(Reference, u64, Extent)>,
}

pub(crate) fn read_page(store: &Store, read: &Read) -> Result<Page> {
    let _reading = store.reading.read();
    let Location { seqs, extents, references } = locate(&store.index.lock(), read);
    let mut blocks = BlockReader::new(&store.folder);
    let mut messages = Messages::new();
    for (first, extent) in &extents {
        let all = extent.messages(blocks.read(extent.block)?);
        let numbered = all.map(|(slot, message)| (first + slot as u64, message));
        let wanted = numbered.filter(|(seq, _)| seqs.contains(seq));
        messages.extend(wanted.map(|(seq, message)| (seq, Arc::from(message))));
    }
    for (reference, first, extent) in &references {
        let shared = read_shared(store, &mut blocks, reference.shared_seqs(), *first, extent)?;
        messages.extend(reference.seqs().zip(shared));
    }
    if !extents.is_empty() && !references.is_empty() {
        messages.sort_by_key(|(seq, _)| *seq);
    }

    let mut bytes = 0;
    let last = messages.iter().position(|(_, message)| {
        bytes += message.len();
        bytes >= read.max_bytes
    });
    let Some(last) = last else { return Ok(Page { messages, next: seqs.end }) };
    messages.truncate(last + 1);
    Ok(Page { next: messages[last].0 + 1, messages })
}

fn locate(index: &Index, read: &Read) -> Location {
    let mut seqs = read.seqs.clone();
    let extents = index.overlapping(read.queue, &read.seqs);
    let extents =
        fill_page(extents, read.max_bytes, &mut seqs, |(first, it)| (*first, it.live_bytes()));
    let references = index.references.within(read.queue, seqs.clone());
    let references = fill_page(references, read.max_bytes, &mut seqs, |it| (it.seq, it.bytes));

    let extents = extents.into_iter().filter(|(first, _)| *first < seqs.end);
    let extents = extents.map(|(first, extent)| (first, extent.clone())).collect();
    let mut located = Vec::new();
    for reference in references {
        for (first, extent) in index.overlapping(SHARED_LANE, &reference.shared_seqs()) {
            let part = reference.within_shared(&(first..first + u64::from(extent.slots)));
            located.extend(part.map(|part| (part, first, extent.clone())));
        }
    }
    Location { seqs, extents, references: located }
}

/// Takes about enough of `parts` for a page, and ends `seqs` where the rest begins.
fn fill_page<T>(
    parts: impl Iterator<Item = T>,
    max_bytes: usize,
    seqs: &mut Range<u64>,
    start_and_bytes: impl Fn(&T) -> (u64, u64),
) -> Vec<T> {
    let mut taken = Vec::new();
    let mut total = 0;
    for part in parts {
        let (start, bytes) = start_and_bytes(&part);
        if !taken.is_empty() && total >= max_bytes as u64 {
            seqs.end = start;
            break;
        }
        total += bytes;
        taken.push(part);
    }
    taken
}

/// The messages `seqs` of the shared lane, which lie in the extent that starts at `first`.
fn read_shared(
    store: &Store,
    blocks: &mut BlockReader,
    seqs: Range<u64>,
    first: u64,
    extent: &Extent,
) -> Result<Vec<Arc<[u8]>>> {
    if let Some(cached) = store.cache.lock().get_all(seqs.clone()) {
        return Ok(cached);
    }
    let all = extent.messages(blocks.read(extent.block)?);
    let numbered = all.map(|(slot, message)| (first + slot as u64, message));
    let mut cache = store.cache.lock();
    let wanted = numbered.filter(|(seq, _)| seqs.contains(seq));
    Ok(wanted.map(|(seq, message)| cache.get_or_insert(seq, message)).collect())
}
