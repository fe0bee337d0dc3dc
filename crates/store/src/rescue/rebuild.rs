//! Replacing a damaged store by what is intact in it, so that a crash at any point loses nothing.
//!
//! Until [`FileId::Repaired`] has its name, no file of the store has changed. From then on no
//! broker starts, and all that is left to do follows from that file.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::Survey;
use crate::checkpoint::Checkpoint;
use crate::disk::Disk;
use crate::files::{FileId, Folder};
use crate::journal::{Segment, segment_numbers};
use crate::{Result, pack};

impl Survey {
    /// Makes the store hold what the survey does. Every file that it then has no use for is set
    /// aside, with `report` beside them. Returns the report's path.
    pub fn rebuild(mut self, report: &str) -> Result<PathBuf> {
        let folder = &self.folder;
        let numbers = self.files.iter().map(|file| match *file {
            FileId::Journal(number) | FileId::Pack(number) => number,
            FileId::Checkpoint | FileId::Repaired => 0,
        });
        let number = numbers.fold(folder.last_repair()?, u64::max).saturating_add(1);
        folder.write_report(number, report)?;

        self.files_to_replace.extend(segment_numbers(&self.files).map(FileId::Journal));
        self.index.entries = self.entries.into_iter().map(|(key, it)| (key, Some(it))).collect();
        let plan = self.index.plan_from_scratch(number, self.files_to_replace);
        let pack = pack::write(folder, &plan)?;
        let (file, checkpoint) = Checkpoint::draft(folder, FileId::Repaired)?;
        checkpoint.commit(&plan, &pack.extents)?;
        drop(checkpoint);
        file.sync()?;
        folder.publish(&file)?;
        finish(folder)
    }
}

/// Completes a repair that was interrupted, if there is one, and returns the path of its report.
pub fn finish_repair(disk: Arc<dyn Disk>) -> Result<Option<PathBuf>> {
    let folder = Folder::new(disk);
    folder.list_known()?.contains(&FileId::Repaired).then(|| finish(&folder)).transpose()
}

fn finish(folder: &Folder) -> Result<PathBuf> {
    // A killed process may have left names that are visible but not yet synced.
    folder.sync()?;
    let contents = Checkpoint::peek(&folder.open(FileId::Repaired)?)?;
    let number = contents.first_segment.unwrap_or(1);
    let mut kept: BTreeSet<_> = contents.extents.iter().map(|(_, it)| it.block.file).collect();
    kept.extend([FileId::Repaired, FileId::Journal(number)]);
    for file in folder.list()?.into_iter().filter(|file| !kept.contains(file)) {
        folder.set_aside(file, number)?;
    }
    // This syncs the new names too.
    Segment::create(folder, number, 0, 0)?;
    folder.rename(FileId::Repaired, FileId::Checkpoint)?;
    folder.sync()?;
    Ok(folder.report_path(number))
}
