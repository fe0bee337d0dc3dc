//! Finding all that is intact in a data folder, and making a store of it again.
//!
//! Where recovery stops at the first damage, a [`Survey`] notes it and reads on.

mod fault;
mod pages;
mod rebuild;
mod replay;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::fault::catch_damage;
pub use self::fault::{Fault, Loss};
pub use self::rebuild::finish_repair;
use crate::checkpoint::{Checkpoint, Contents};
use crate::disk::Disk;
use crate::extent::{BlockReader, Extent, ExtentKey};
use crate::files::{FileId, Folder, HEADER_LEN};
use crate::index::Index;
use crate::{Backlog, Error, Id, Result};
use ferrymq_message::codec::Cursor;

/// What is intact in a folder. Only [`Survey::rebuild`] changes the folder.
pub struct Survey {
    folder: Folder,
    files: Vec<FileId>,
    index: Index,
    /// Packs to be set aside, once their intact extents are copied.
    files_to_replace: BTreeSet<FileId>,
    /// The entries, as a rebuild will store them.
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub faults: Vec<Fault>,
}

impl Survey {
    /// Reads every entry and every unsettled message. `is_message` judges one of a queue's.
    pub fn take(disk: Arc<dyn Disk>, is_message: impl Fn(Id, &[u8]) -> bool) -> Result<Self> {
        let folder = Folder::new(disk);
        let files = folder.list_existing()?;
        let mut survey = Self {
            folder,
            files,
            index: Index::default(),
            files_to_replace: BTreeSet::new(),
            entries: BTreeMap::new(),
            faults: Vec::new(),
        };

        let contents = survey.read_checkpoint()?;
        let has_lost_rows = survey.faults.iter().any(|fault| !fault.losses.is_empty());
        for (key, extent) in contents.extents {
            survey.index.insert(key, extent);
        }
        if has_lost_rows {
            survey.replace_partly_known_packs()?;
        }
        survey.replay(contents.first_segment)?;
        survey.entries = contents.entries;
        survey.index.update_entries(&mut survey.entries);

        let mut by_file = BTreeMap::<FileId, Vec<ExtentKey>>::new();
        for (key, extent) in survey.index.extents() {
            by_file.entry(extent.block.file).or_default().push(*key);
        }
        for file in survey.index.files() {
            survey.verify(file, by_file.remove(&file).unwrap_or_default(), &is_message)?;
        }
        Ok(survey)
    }

    pub fn backlogs(&self) -> BTreeMap<Id, Backlog> {
        self.index.backlogs()
    }

    /// Moves a queue's older messages up to its newer ones, for a queue that counts on being
    /// settled only from its start.
    /// Returns how many have a new sequence number.
    pub fn close_gaps(&mut self, queue: Id) -> u64 {
        let firsts: Vec<_> =
            self.index.overlapping(queue, &(0..u64::MAX)).map(|(first, _)| first).collect();
        let mut next = None;
        let mut moved = 0;
        let mut is_trimmed = false;
        for first in firsts.into_iter().rev() {
            // What lies before a settled message was settled too, in a batch that is lost.
            let removed = self.index.remove((queue, first));
            let Some(mut extent) = removed.filter(|_| !is_trimmed) else { continue };
            let slots = u64::from(extent.slots);
            if let Some(last) = (0..slots).rfind(|slot| extent.settled.contains(*slot as usize)) {
                extent.settle(0, &(0..last));
                is_trimmed = true;
            }
            let start = next.map_or(first, |next: u64| next.saturating_sub(slots));
            moved += if start == first { 0 } else { u64::from(extent.live) };
            next = Some(start);
            if extent.live > 0 {
                self.index.insert((queue, start), extent);
            }
        }
        moved
    }

    fn read_checkpoint(&mut self) -> Result<Contents> {
        let file = match catch_damage(self.folder.open_unchecked(FileId::Checkpoint))? {
            Ok(file) => file,
            Err(error) => {
                self.faults.push(Fault::total(error));
                return Ok(Contents::default());
            }
        };
        self.faults.extend(catch_damage(file.check_header())?.err().map(Fault::new));
        catch_damage(Checkpoint::peek(&file))?.or_else(|error| {
            let mut fault = Fault::new(error);
            let contents = pages::salvage(&file, &mut fault)?;
            self.faults.push(fault);
            Ok(contents)
        })
    }

    /// A pack may hold messages that only lost rows led to. Compaction would delete those.
    fn replace_partly_known_packs(&mut self) -> Result<()> {
        let blocks: BTreeSet<_> = self.index.extents().values().map(|it| it.block).collect();
        let mut known = BTreeMap::new();
        for block in blocks {
            *known.entry(block.file).or_insert(HEADER_LEN) += u64::from(block.len);
        }
        for (pack, bytes) in known {
            if self.files.contains(&pack) && bytes < self.folder.open_unchecked(pack)?.size()? {
                self.files_to_replace.insert(pack);
            }
        }
        Ok(())
    }

    /// Drops those of a file's extents that are damaged. They make one fault, at the first of them.
    fn verify(
        &mut self,
        file: FileId,
        mut keys: Vec<ExtentKey>,
        is_message: impl Fn(Id, &[u8]) -> bool,
    ) -> Result<()> {
        let mut fault = match file {
            // On a full disk a pack goes as soon as all in it is settled.
            FileId::Pack(_) if keys.is_empty() && !self.files.contains(&file) => None,
            FileId::Pack(_) => catch_damage(self.folder.open(file))?.err().map(Fault::new),
            _ => None,
        };
        let mut blocks = BlockReader::new(&self.folder);
        keys.sort_by_key(|key| self.index.extents()[key].block);
        for key in keys {
            let extent = &self.index.extents()[&key];
            let error = match catch_damage(blocks.read(extent.block))? {
                Err(error) => error,
                Ok(bytes) if holds_messages(extent, &bytes, |it| is_message(key.0, it)) => continue,
                Ok(_) => Error::Damaged {
                    file: self.folder.path_of(file),
                    offset: extent.block.offset,
                    fault: "a stored message is malformed",
                },
            };
            fault.get_or_insert(Fault::new(error)).lose(Loss::Messages(key.0), extent.live.into());
            self.index.remove(key);
        }
        if let Some(fault) = fault {
            self.files_to_replace.insert(file);
            self.faults.push(fault);
        }
        Ok(())
    }
}

fn holds_messages(extent: &Extent, block: &[u8], is_message: impl Fn(&[u8]) -> bool) -> bool {
    let mut slots = Cursor::new(block);
    (0..extent.slots).all(|_| slots.bytes().is_ok())
        && slots.is_empty()
        && extent.messages(block).all(|(_, message)| is_message(message))
}
