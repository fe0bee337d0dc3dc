//! Opening a store: recovery, and then the workers.

use std::sync::Arc;

use crate::checkpointer::Checkpointer;
use crate::disk::Disk;
use crate::files::Folder;
use crate::reader::Reader;
use crate::recovery::recover;
use crate::reserve::Reserve;
use crate::writer::Writer;
use crate::{Replay, Result, Settings, Store, StoredEntries, Workers};

pub struct Opened {
    pub store: Arc<Store>,
    pub replay: Replay<StoredEntries>,
    /// Nothing is written or read until these run.
    pub workers: Workers,
}

impl Store {
    /// Recovers what `disk` holds, or starts a new store on it.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings) -> Result<Opened> {
        let folder = Folder::new(disk);
        let reserve = Reserve::find(folder.clone(), settings.segment_bytes);
        let recovered = reserve.spend_on(|| recover(&folder))?;
        let backlogs = recovered.index.backlogs();
        let checkpoint = Arc::new(recovered.checkpoint);
        let store =
            Arc::new(Self::new(settings, folder, reserve, recovered.index, recovered.torn_tail));
        let workers = Workers {
            writer: Writer::start(store.clone(), recovered.last_segment)?,
            reader: Reader::new(store.clone(), checkpoint.clone()),
            checkpointer: Checkpointer::new(store.clone(), checkpoint.clone()),
            store: store.clone(),
        };
        // The writer has planned a checkpoint of all that the journal held.
        let changes = store.index.lock().planned_entries.clone();
        let entries = StoredEntries::new(checkpoint, changes)?;
        Ok(Opened { store, replay: Replay { entries, backlogs }, workers })
    }
}
