//! Finding all that is intact in a data folder, and making a store of it again.
//!
//! Where recovery stops at the first damage, a [`Survey`] notes it and reads on.

mod fault;
mod gaps;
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
use crate::shared::SHARED_LANE;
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
        survey.index = Index::load(contents.extents, contents.references);
        if has_lost_rows {
            survey.replace_partly_known_packs()?;
        }
        survey.replay(contents.first_segment)?;
        survey.drop_dangling_references(0);
        survey.entries = contents.entries;
        survey.index.update_entries(&mut survey.entries);

        let mut by_file = BTreeMap::<FileId, Vec<ExtentKey>>::new();
        for (key, extent) in &survey.index.extents {
            by_file.entry(extent.block.file).or_default().push(*key);
        }
        for file in survey.index.files() {
            survey.verify(file, by_file.remove(&file).unwrap_or_default(), &is_message)?;
        }
        if !survey.faults.is_empty() {
            survey.split_around_references()?;
        }
        Ok(survey)
    }

    pub fn backlogs(&self) -> BTreeMap<Id, Backlog> {
        self.index.backlogs()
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
        let blocks: BTreeSet<_> = self.index.extents.values().map(|it| it.block).collect();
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
        keys.sort_by_key(|key| self.index.extents[key].block);
        for key in keys {
            let extent = &self.index.extents[&key];
            let error = match catch_damage(blocks.read(extent.block))? {
                Err(error) => error,
                Ok(bytes) if holds_messages(extent, bytes, |it| is_message(key.0, it)) => continue,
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
            self.drop_dangling_references(self.faults.len() - 1);
        }
        Ok(())
    }

    /// Drops the references to shared messages that are lost, and notes them as their queues' losses
    /// in the fault with that number.
    fn drop_dangling_references(&mut self, fault: usize) {
        let Some(fault) = self.faults.get_mut(fault) else { return };
        fault.losses.remove(&Loss::Messages(SHARED_LANE));
        let mut lost = Vec::new();
        let mut end = 0;
        for (first, extent) in self.index.overlapping(SHARED_LANE, &(0..u64::MAX)) {
            for slots in extent.live_runs() {
                lost.push(end..first + slots.start as u64);
                end = first + slots.end as u64;
            }
        }
        lost.push(end..u64::MAX);
        lost.retain(|seqs| !seqs.is_empty());

        let mut dangling = Vec::new();
        for (queue, reference) in self.index.references.iter() {
            let from = lost.partition_point(|seqs| seqs.end <= reference.shared_seq);
            let parts = lost[from..].iter().map_while(|seqs| reference.within_shared(seqs));
            dangling.extend(parts.map(|part| (queue, part)));
        }
        for (queue, reference) in dangling {
            fault.lose(Loss::Messages(queue), reference.messages);
            self.index.remove_references(queue, &reference.seqs());
        }
    }
}

fn holds_messages(extent: &Extent, block: &[u8], is_message: impl Fn(&[u8]) -> bool) -> bool {
    let mut slots = Cursor::new(block);
    (0..extent.slots).all(|_| slots.bytes().is_ok())
        && slots.is_empty()
        && extent.messages(block).all(|(_, message)| is_message(message))
}
