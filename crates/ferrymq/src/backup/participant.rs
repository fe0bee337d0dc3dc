//! One node's part in a [backup of its cluster](super::cluster).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_nats::{Hold, LogEnds, Logs};
use ferrymq_replication::Rpc;
use ferrymq_store::{Snapshot, Store, WritePause};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::output::next_piece;

/// A node goes on writing after so long, whatever has become of the node that leads the backup.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(5);
/// It then forgets a backup of which it has not heard for so long.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(60);

/// A step of the backup with that id. The error says why it has failed.
pub(super) type Step<T> = Rpc<String, Result<T, String>>;

pub(super) const PAUSE: Step<()> = Rpc::new("backup-pause");
pub(super) const WRITTEN: Step<LogEnds> = Rpc::new("backup-written");
/// The node takes a snapshot of its store.
pub(super) const SNAPSHOT: Step<LogEnds> = Rpc::new("backup-snapshot");
/// This fails if the pause had ended by itself.
pub(super) const RESUME: Step<()> = Rpc::new("backup-resume");
pub(super) const KEEP: Step<()> = Rpc::new("backup-keep");
pub(super) const NEXT_PIECE: Step<Vec<u8>> = Rpc::new("backup-piece");
pub(super) const END: Step<()> = Rpc::new("backup-end");

pub(crate) struct Participant {
    pub(super) broker: Arc<Broker>,
    pub(super) logs: Logs,
    store: Arc<Store>,
    runtime: Handle,
    backups: Mutex<HashMap<String, Arc<Backup>>>,
}

struct Backup {
    pause: Mutex<Option<(Hold, WritePause)>>,
    snapshot: Mutex<Option<Snapshot>>,
    heard_at: Mutex<Instant>,
    _purges: Hold,
}

impl Participant {
    pub(super) fn register(
        broker: &Arc<Broker>,
        store: Arc<Store>,
        logs: Logs,
        runtime: &Handle,
    ) -> Arc<Self> {
        let (runtime, backups) = (runtime.clone(), Mutex::default());
        let this = Arc::new(Self { broker: broker.clone(), logs, store, runtime, backups });
        PAUSE.register(broker, &this, |this, id| async move {
            this.pause(id);
            Ok(())
        });
        WRITTEN.register(broker, &this, |this, _| async move { Ok(this.logs.written_here()) });
        SNAPSHOT.register_blocking(broker, &this, |this, id| this.take_snapshot(&id));
        RESUME.register(broker, &this, |this, id| async move { this.resume(&id) });
        KEEP.register(broker, &this, |this, id| async move { this.find(&id).map(drop) });
        NEXT_PIECE.register_blocking(broker, &this, |this, id| this.next_piece(&id));
        END.register(broker, &this, |this, id| async move {
            this.forget(&id);
            Ok(())
        });
        this
    }

    fn pause(self: Arc<Self>, id: String) {
        let backup = Arc::new(Backup {
            pause: Mutex::new(Some((self.logs.hold_appends(), self.store.pause_writing()))),
            snapshot: Mutex::default(),
            heard_at: Mutex::new(Instant::now()),
            _purges: self.logs.hold_purges(),
        });
        let watched = Arc::downgrade(&backup);
        self.backups.lock().insert(id.clone(), backup);
        self.runtime.clone().spawn(async move {
            loop {
                sleep(MAX_PAUSE).await;
                let Some(backup) = watched.upgrade() else { return };
                *backup.pause.lock() = None;
                if backup.heard_at.lock().elapsed() > MAX_SILENCE {
                    return self.forget(&id);
                }
            }
        });
    }

    fn take_snapshot(&self, id: &str) -> Result<LogEnds, String> {
        let snapshot = self.store.snapshot().map_err(|error| error.to_string())?;
        *self.find(id)?.snapshot.lock() = Some(snapshot);
        Ok(self.logs.written_here())
    }

    fn resume(&self, id: &str) -> Result<(), String> {
        let pause = self.find(id)?.pause.lock().take();
        pause.map(drop).ok_or_else(|| "it could not pause for so long".to_owned())
    }

    fn next_piece(&self, id: &str) -> Result<Vec<u8>, String> {
        let backup = self.find(id)?;
        let mut snapshot = backup.snapshot.lock();
        next_piece(snapshot.as_mut().ok_or("it has no snapshot")?).map_err(|it| it.to_string())
    }

    fn forget(&self, id: &str) {
        let _backup = self.backups.lock().remove(id);
    }

    fn find(&self, id: &str) -> Result<Arc<Backup>, String> {
        let backup = self.backups.lock().get(id).cloned().ok_or("it has given the backup up")?;
        *backup.heard_at.lock() = Instant::now();
        Ok(backup)
    }
}
