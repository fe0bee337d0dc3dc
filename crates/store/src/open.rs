//! Opening a store: recovery, and then the workers.

use std::sync::Arc;

use crate::checkpointer::Checkpointer;
use crate::disk::Disk;
use crate::files::Folder;
use crate::reader::Reader;
use crate::recovery::recover;
use crate::reserve::Reserve;
use crate::writer::Writer;
use crate::{Replay, Result, Settings, Store, Workers};

pub struct Opened {
    pub store: Arc<Store>,
    pub replay: Replay,
    /// Nothing is written or read until these run.
    pub workers: Workers,
}

impl Store {
    /// Recovers what `disk` holds, or starts a new store on it.
    pub fn open(disk: Arc<dyn Disk>, settings: Settings) -> Result<Opened> {
        let folder = Folder::new(disk);
        let reserve = Reserve::find(folder.clone(), settings.segment_bytes);
        let recovered = reserve.spend_on(|| recover(&folder))?;
        let store =
            Arc::new(Self::new(settings, folder, reserve, recovered.index, recovered.torn_tail));
        let workers = Workers {
            writer: Writer::start(store.clone(), recovered.last_segment)?,
            reader: Reader::new(store.clone()),
            checkpointer: Checkpointer::new(store.clone(), recovered.checkpoint),
            store: store.clone(),
        };
        Ok(Opened { store, replay: recovered.replay, workers })
    }
}
