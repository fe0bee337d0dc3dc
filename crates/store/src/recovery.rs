//! Opening a data folder: load the checkpoint, then replay the journal behind it.

use std::fmt;
use std::path::PathBuf;

use crate::checkpoint::Checkpoint;
use crate::files::{FileId, Folder};
use crate::index::{Index, Origin};
use crate::journal::{BAD_BATCH, BAD_RECORD, Segment, segment_numbers};
use crate::tables::{EXTENTS, JOURNAL};
use crate::{Error, Result};

pub(crate) struct Recovered {
    pub checkpoint: Checkpoint,
    pub index: Index,
    /// The segment is positioned behind its last whole batch.
    pub last_segment: Option<Segment>,
    pub torn_tail: Option<TornTail>,
}

/// Bytes at the end of the journal that were no whole batch, and that recovery has left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TornTail {
    pub file: PathBuf,
    pub offset: u64,
    pub len: u64,
}

impl fmt::Display for TornTail {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes of {} at offset {}", self.len, self.file.display(), self.offset)
    }
}

pub(crate) fn recover(folder: &Folder) -> Result<Recovered> {
    let files = folder.list_known()?;
    if files.last() == Some(&FileId::Repaired) {
        return Err(Error::HalfRepaired(folder.path()));
    }
    let missing = |file| Error::Missing(folder.path_of(file));
    let checkpoint = match files.first() {
        None => Checkpoint::create(folder)?,
        Some(FileId::Checkpoint) => Checkpoint::open(folder)?,
        Some(_) => return Err(missing(FileId::Checkpoint)),
    };
    // A killed process may have left names that are visible but not yet synced.
    folder.sync()?;
    // Opening it has checked every page. The entries are read later, by whoever needs them.
    let contents = checkpoint.load(&[EXTENTS, JOURNAL])?;

    let mut index = Index::load(contents.extents, contents.references);
    let packs = index.files();

    let newest = segment_numbers(&files).chain(contents.first_segment).max().unwrap_or(0);
    let mut last_segment: Option<Segment> = None;
    for number in contents.first_segment.unwrap_or(1)..=newest {
        let file = FileId::Journal(number);
        files.binary_search(&file).map_err(|_| missing(file))?;
        let segment = Segment::open(folder, number)?;
        if let Some(previous) = &mut last_segment {
            replay(previous, segment.previous_end, &mut index)?;
            if previous.end != segment.previous_end {
                return Err(previous.file.damaged(previous.end, BAD_BATCH));
            }
        }
        last_segment = Some(segment);
    }
    let mut torn_tail = None;
    if let Some(last) = &mut last_segment {
        replay(last, u64::MAX, &mut index)?;
        torn_tail = find_torn_tail(last, folder)?;
    }

    // On a full disk a pack goes as soon as all in it is settled, before any checkpoint says so.
    index.remove_empty_packs();
    for pack in packs {
        if index.has_file(pack) {
            index.add_file(pack, folder.open(pack)?.size()?);
        }
    }

    // Only now that the folder has proved whole: what checkpoints left unfinished or unremoved.
    for &file in &files {
        if file != FileId::Checkpoint && !index.has_file(file) {
            // The settlements that emptied a pack may be only in the page cache so far.
            last_segment.as_mut().map_or(Ok(()), Segment::sync)?;
            folder.remove(file)?;
        }
    }
    folder.discard_draft(FileId::Pack(0));

    Ok(Recovered { checkpoint, index, last_segment, torn_tail })
}

/// Applies a segment's whole batches, as far as `end`.
fn replay(segment: &mut Segment, end: u64, index: &mut Index) -> Result<()> {
    let file = segment.file.id;
    index.add_file(file, 0);
    let limit = end.min(segment.file.size()?);
    while let Some((offset, records)) = segment.next_batch(limit)? {
        let applied = index.apply(file, offset, &records, Origin::Replay);
        applied.map_err(|_| segment.file.damaged(offset, BAD_RECORD))?;
    }
    Ok(())
}

/// Only the last segment has no known end, and so may be torn.
fn find_torn_tail(last: &Segment, folder: &Folder) -> Result<Option<TornTail>> {
    match last.tail_len()? {
        0 => Ok(None),
        _ if last.was_synced_past_end()? => Err(last.file.damaged(last.end, BAD_BATCH)),
        len => Ok(Some(TornTail { file: folder.path_of(last.file.id), offset: last.end, len })),
    }
}
