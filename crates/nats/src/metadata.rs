//! Finding a cluster in NATS or founding one.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::Error;
use crate::connection::{Nats, RequestError, Retry};
use crate::random::random;
use crate::stream::{JetStream, NO_STREAM};

/// The format of the streams' records. The frames between nodes have a version of their own.
pub(crate) const FORMAT: &str = "2";
/// A node [raises](crate::upgrade) this one before it joins.
pub(crate) const OLD_FORMAT: &str = "1";
/// This stands for the format until a restore has finished.
pub(crate) const RESTORING: &str = "restoring";
pub(crate) const FORMAT_KEY: &str = "ferrymq.format";
/// The id that the nodes' folders have in the backup which the cluster was restored from. Each node
/// takes the cluster's own as it joins, and its folder then fits no other restore.
pub(crate) const BACKUP_KEY: &str = "ferrymq.backup";

/// What the metadata of the catalogue's stream says of a cluster.
pub(crate) struct ClusterMetadata {
    pub id: String,
    pub shards: u16,
    pub has_old_format: bool,
}

impl ClusterMetadata {
    /// A node that has a cluster of its `own` never founds another: its streams may only be out of reach.
    pub(crate) async fn find(
        nats: &Nats,
        own: Option<&str>,
        proposed: Self,
    ) -> Result<Self, Error> {
        let mut retry = Retry::with_first_reminder(Duration::from_secs(3));
        loop {
            let error = match JetStream::catalog(nats).try_info().await {
                Ok(info) => return Self::read(&info.config["metadata"], own),
                Err(error) if error.err_code == NO_STREAM && own.is_none() => {
                    proposed.create_cluster(nats).await.err()
                }
                Err(error) => Some(error),
            };
            if let Some(error) = error {
                // Servers that are full elect no leader, and do not say why.
                let cause = match nats.storage.headroom() {
                    Ok(_) => error.to_string(),
                    Err(shortage) => format!("{error}; {shortage}"),
                };
                retry.pause("find the cluster on three servers with JetStream", cause).await;
            }
        }
    }

    fn read(metadata: &Value, own: Option<&str>) -> Result<Self, Error> {
        let field =
            |name: &str| metadata[name].as_str().unwrap_or_default().escape_debug().to_string();
        let (id, format) = (field("ferrymq.cluster"), field(FORMAT_KEY));
        let shards = field("ferrymq.shards").parse().ok().filter(|it| *it > 0);
        let lacks = |key| Error::Damaged(format!("the metadata of its stream has no valid {key}"));
        let has_old_format = format == OLD_FORMAT;
        match own {
            _ if format.is_empty() => Err(lacks(FORMAT_KEY)),
            _ if format == RESTORING => Err(Error::HalfRestored),
            _ if format != FORMAT && !has_old_format => Err(Error::Format(format)),
            _ if id.is_empty() => Err(lacks("ferrymq.cluster")),
            Some(own) if own != id && own != field(BACKUP_KEY) => {
                Err(Error::OtherCluster { own: own.to_owned(), found: id })
            }
            _ => Ok(Self {
                id,
                shards: shards.ok_or_else(|| lacks("ferrymq.shards"))?,
                has_old_format,
            }),
        }
    }

    /// The catalogue comes last, so whoever finds that finds the rest. Of rival founders the first wins.
    async fn create_cluster(&self, nats: &Nats) -> Result<(), RequestError> {
        JetStream::create_quorum_probes(nats).await?;
        let create = async |number| JetStream::shard(nats, number).create(json!({})).await;
        stream::iter(0..self.shards).map(create).buffer_unordered(4).try_collect::<()>().await?;
        JetStream::catalog(nats).create(json!({"metadata": self.to_json()})).await
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "ferrymq.cluster": self.id,
            FORMAT_KEY: FORMAT,
            "ferrymq.shards": self.shards.to_string(),
        })
    }
}

pub(crate) fn new_cluster_id() -> String {
    format!("{:016x}", random())
}
