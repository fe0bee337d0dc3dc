//! Keeping files for the snapshots that still need them.

use std::collections::BTreeMap;

use crate::Result;
use crate::files::{FileId, Folder};

/// The files that snapshots have yet to read. Holding them open would take a descriptor for each.
#[derive(Default)]
pub(crate) struct Pins(BTreeMap<FileId, Pin>);

#[derive(Default)]
struct Pin {
    snapshots: usize,
    is_obsolete: bool,
}

impl Pins {
    pub(crate) fn remove_when_free(&mut self, folder: &Folder, file: FileId) -> Result<()> {
        match self.0.get_mut(&file) {
            Some(pin) => pin.is_obsolete = true,
            None => folder.remove(file)?,
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, file: FileId) {
        self.0.entry(file).or_default().snapshots += 1;
    }

    pub(crate) fn release(&mut self, folder: &Folder, file: FileId) {
        let Some(pin) = self.0.get_mut(&file) else { return };
        pin.snapshots -= 1;
        if pin.snapshots == 0
            && self.0.remove(&file).is_some_and(|pin| pin.is_obsolete)
            && let Err(error) = folder.remove(file)
        {
            tracing::warn!("{error}; the next start will");
        }
    }
}
