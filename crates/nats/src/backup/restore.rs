//! Making a cluster's streams from an archive.
//!
//! The catalogue's stream comes first, and is marked until all is there. So no node founds a cluster
//! on a part of the logs, and a restore that was interrupted knows what it may delete.

use std::io;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::archive::Reader;
use crate::checks::Checks;
use crate::connection::{Nats, RequestError};
use crate::metadata::{BACKUP_KEY, FORMAT_KEY, RESTORING, new_cluster_id};
use crate::random::random;
use crate::stream::JetStream;
use crate::{Error, Settings};

/// So many records, or about so many bytes, are on their way at once.
const WINDOW_RECORDS: usize = 256;
const WINDOW_BYTES: usize = 2 << 20;
/// No step takes longer, though an election may fall within it.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Nothing changes unless `file` is sound, and the account has no cluster.
pub async fn restore(settings: &Settings, file: &Path) -> Result<(), Error> {
    let unreadable = |error: io::Error| Error::Restore(format!("{}: {error}", file.display()));
    Reader::check(file).map_err(unreadable)?;
    let (mut archive, mut metadata) = Reader::open(file).map_err(unreadable)?;
    let connecting = timeout(MAX_WAIT, Nats::connect(settings, "ferrymq restore")).await;
    let nats = connecting.map_err(|_| Error::Refused("no server answers".to_owned()))??;
    in_time(&nats, Checks::new(&nats, settings)?.check_servers()).await?;
    let size = file.metadata().map_err(unreadable)?.len();
    if let Some(limit) = nats.storage.least_limit().filter(|it| *it < size) {
        let [size, limit] = [size, limit].map(|it| it >> 20);
        return Err(Error::Restore(format!(
            "the logs take {size} MiB, and a server's max_file_store allows {limit} MiB"
        )));
    }

    let catalog = JetStream::catalog(&nats);
    let shards: Vec<_> = (0..metadata.shards).map(|it| JetStream::shard(&nats, it)).collect();
    in_time(&nats, make_room(&catalog, &shards)).await?;
    for log in [&catalog].into_iter().chain(&shards) {
        let seqs = archive.log_header().map_err(unreadable)?;
        let mut config = json!({"first_seq": seqs.start()});
        if !log.is_shard {
            config["metadata"] = json!({FORMAT_KEY: RESTORING});
        }
        log.create(config).await.map_err(refused)?;
        let (mut window, mut bytes) = (Vec::new(), 0);
        for seq in seqs.clone() {
            let record = archive.record(seq).map_err(unreadable)?;
            bytes += record.len();
            window.push((seq, record));
            if window.len() == WINDOW_RECORDS || bytes >= WINDOW_BYTES || seq == *seqs.end() {
                in_time(&nats, store(log, &std::mem::take(&mut window))).await?;
                bytes = 0;
            }
        }
    }
    JetStream::create_quorum_probes(&nats).await.map_err(refused)?;

    let backup_id = std::mem::replace(&mut metadata.id, new_cluster_id());
    let mut metadata = metadata.to_json();
    metadata[BACKUP_KEY] = backup_id.into();
    in_time(&nats, set_metadata(&catalog, metadata)).await
}

async fn in_time(nats: &Nats, step: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    timeout(MAX_WAIT, step).await.map_err(|_| {
        let cause = nats.storage.headroom().err();
        let cause = cause.as_deref().unwrap_or("it may have no quorum, or no room");
        Error::Restore(format!("NATS has not answered for {} s; {cause}", MAX_WAIT.as_secs()))
    })?
}

/// Deletes what an interrupted restore has left. Its catalogue goes last, since that has the mark.
async fn make_room(catalog: &JetStream, shards: &[JetStream]) -> Result<(), Error> {
    let is_marked = |config: Value| config["metadata"][FORMAT_KEY] == RESTORING;
    let was_interrupted = catalog.config().await.is_some_and(is_marked);
    for log in shards.iter().chain([catalog]) {
        match log.config().await {
            None => {}
            Some(_) if was_interrupted => log.delete().await.map_err(refused)?,
            Some(_) => {
                return Err(Error::Restore(format!(
                    "NATS has the stream {} already; use servers or an account with no FMQ_ streams",
                    log.name
                )));
            }
        }
    }
    Ok(())
}

/// A record that has overtaken another is refused, and is then sent again in its turn.
async fn store(log: &JetStream, records: &[(u64, Bytes)]) -> Result<(), Error> {
    let append = async |(seq, record): &(u64, Bytes)| {
        log.append(*seq, &format!("{:x}", random()), record.clone()).await
    };
    let outcomes = join_all(records.iter().map(append)).await;
    for (record, is_stored) in records.iter().zip(outcomes) {
        if !is_stored && !append(record).await {
            return Err(Error::Restore(format!("another program writes to {}", log.name)));
        }
    }
    Ok(())
}

async fn set_metadata(log: &JetStream, metadata: Value) -> Result<(), Error> {
    let gone = || Error::Restore(format!("another program has deleted {}", log.name));
    let mut config = log.config().await.ok_or_else(gone)?;
    config["metadata"] = metadata;
    log.try_update(&config).await.map_err(refused)
}

fn refused(error: RequestError) -> Error {
    Error::Restore(format!("NATS answers {:?}; run the command again", error.description))
}
