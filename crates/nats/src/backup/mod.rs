//! Copying a cluster's logs out of NATS, and [back](restore).

mod archive;
mod restore;
mod writer;

use futures_util::future::join_all;

pub use self::restore::restore;
pub use self::writer::{ArchiveWriter, LogWriter};
use crate::Error;
use crate::connection::{LogEnds, Nats};
use crate::hold::Hold;
use crate::metadata::new_cluster_id;
use crate::part::{Part, ReadError};
use crate::stream::JetStream;

/// The logs of the catalogue and of the shards, as one node reaches them.
#[derive(Clone)]
pub struct Logs {
    pub(crate) nats: Nats,
    pub(crate) shards: u16,
}

/// The logs up to given ends, as the pieces of one file.
pub struct Archive {
    /// The nodes' folders in the backup get this id, so that no folder of another time passes for one.
    pub cluster_id: String,
    header: Option<Vec<u8>>,
    /// The logs that are not begun, each with its end.
    waiting: std::vec::IntoIter<(JetStream, u64)>,
    /// The log that is being read, with its next record and its last.
    current: Option<(JetStream, u64, u64)>,
}

impl Logs {
    /// This node starts no append to a shard meanwhile.
    pub fn hold_appends(&self) -> Hold {
        self.nats.shard_appends.add()
    }

    pub fn hold_purges(&self) -> Hold {
        self.nats.purges.add()
    }

    /// How far this node has written each log.
    pub fn written_here(&self) -> LogEnds {
        self.nats.written.lock().clone()
    }

    /// A server may give an end that is out of date, so what the nodes have `written` counts too.
    pub async fn end_of_catalog(&self, written: &[LogEnds]) -> u64 {
        end_of(JetStream::catalog(&self.nats), written).await.1
    }

    /// The archive ends where the shards end now.
    pub async fn archive(&self, end_of_catalog: u64, written: &[LogEnds]) -> Archive {
        let shards = (0..self.shards).map(|it| end_of(JetStream::shard(&self.nats, it), written));
        let mut logs = vec![(JetStream::catalog(&self.nats), end_of_catalog)];
        logs.extend(join_all(shards).await);
        let cluster_id = new_cluster_id();
        let header = Some(archive::header(&cluster_id, self.shards));
        Archive { cluster_id, header, waiting: logs.into_iter(), current: None }
    }
}

async fn end_of(log: JetStream, written: &[LogEnds]) -> (JetStream, u64) {
    let written = written.iter().filter_map(|it| it.get(&log.name).copied());
    let end = written.fold(*log.seqs().await.end(), u64::max);
    (log, end)
}

impl Archive {
    /// No piece is empty. The nodes must [hold their purges](Logs::hold_purges) until the last.
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Error> {
        self.read_piece().await.map_err(|error| Error::Backup(error.to_string()))
    }

    async fn read_piece(&mut self) -> Result<Option<Vec<u8>>, ReadError> {
        if let Some(header) = self.header.take() {
            return Ok(Some(header));
        }
        if let Some((log, next, end)) = &mut self.current
            && next <= end
        {
            let mut piece = Vec::new();
            for part in Part::read_some(log, *next..=*end).await? {
                archive::put_record(&mut piece, &part.encode(*next));
                *next += 1;
            }
            return Ok(Some(piece));
        }
        let Some((log, end)) = self.waiting.next() else { return Ok(None) };
        let first = if end == 0 { 1 } else { Part::read(&log, end).await?.floor.max(1) };
        self.current = Some((log, first, end));
        Ok(Some(archive::log_header(first..=end)))
    }
}
