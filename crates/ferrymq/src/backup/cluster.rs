//! A backup of a whole cluster, which is what a crash of all its machines at one moment would leave.
//!
//! Every node pauses before it starts another write, to its store or to a shard. Only when all have
//! paused are the ends of the logs noted, so no record within them follows from one beyond. The
//! catalogue needs no pause for that, since its end is noted first.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferrymq_broker::MAX_WAIT;
use ferrymq_ctl::backup::Manifest;
use ferrymq_nats::Archive;
use ferrymq_replication::Cluster;
use futures_util::future::try_join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::output::{MAX_STALL, Output};
use super::participant::{
    END, KEEP, MAX_PAUSE, MAX_SILENCE, NEXT_PIECE, PAUSE, Participant, RESUME, SNAPSHOT, Step,
    WRITTEN,
};

/// The nodes are told of its end when it is dropped.
struct Backup<'a> {
    id: String,
    cluster: &'a Cluster,
    nodes: Vec<Arc<str>>,
}

/// Sends the [`Manifest`], the archive of the logs, and the snapshot of each node.
pub(super) async fn send(here: &Participant, output: &Output) -> Result<()> {
    let cluster = Cluster::of(&here.broker).context("this broker is in no cluster")?;
    ensure!(cluster.has_quorum(), "the cluster has no quorum");
    let id = here.broker.ids.unique_name();
    let backup = Backup { id, cluster, nodes: running_nodes(cluster) };
    let archive = timeout(MAX_PAUSE, backup.note_ends(here)).await.map_err(|_| {
        anyhow!("a node or NATS has not answered within {} s; try again", MAX_PAUSE.as_secs())
    })??;
    // An edit brings this node up to date. A node that has joined meanwhile had not paused.
    let has_caught_up = timeout(MAX_WAIT, here.broker.edit(|_| ())).await.is_ok();
    ensure!(
        has_caught_up && running_nodes(cluster) == backup.nodes,
        "a node has joined or left just now; try again"
    );
    tokio::select! {
        outcome = backup.copy(archive, output) => outcome,
        Err(error) = backup.keep() => Err(error),
    }
}

fn running_nodes(cluster: &Cluster) -> Vec<Arc<str>> {
    cluster.nodes().into_iter().filter(|it| it.is_running).map(|it| it.name).collect()
}

impl Backup<'_> {
    async fn note_ends(&self, here: &Participant) -> Result<Archive> {
        self.ask_all(&PAUSE).await?;
        let end_of_catalog = here.logs.end_of_catalog(&self.ask_all(&WRITTEN).await?).await;
        let archive = here.logs.archive(end_of_catalog, &self.ask_all(&SNAPSHOT).await?).await;
        self.ask_all(&RESUME).await?;
        Ok(archive)
    }

    async fn copy(&self, mut archive: Archive, output: &Output) -> Result<()> {
        let stopped = self.cluster.nodes().into_iter().filter(|it| !self.nodes.contains(&it.name));
        let left_out = stopped.filter(|it| self.cluster.has_queues_on(&it.name));
        let manifest = Manifest {
            cluster_id: archive.cluster_id.clone(),
            nodes: self.nodes.iter().map(|it| it.to_string()).collect(),
            left_out: left_out.map(|it| it.name.to_string()).collect(),
        };
        output.send(serde_json::to_vec(&manifest)?).await?;
        loop {
            let piece = timeout(MAX_STALL, archive.next_piece()).await;
            let piece = piece.context("NATS does not answer")??.unwrap_or_default();
            let len = u32::try_from(piece.len())?;
            output.send(len.to_be_bytes().into()).await?;
            if piece.is_empty() {
                break;
            }
            output.send(piece).await?;
        }
        for node in &self.nodes {
            while let piece = self.ask(node, &NEXT_PIECE).await?
                && !piece.is_empty()
            {
                output.send(piece).await?;
            }
        }
        Ok(())
    }

    async fn keep(&self) -> Result<Infallible> {
        loop {
            sleep(MAX_SILENCE / 6).await;
            self.ask_all(&KEEP).await?;
        }
    }

    async fn ask_all<T>(&self, step: &Step<T>) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        try_join_all(self.nodes.iter().map(|node| self.ask(node, step))).await
    }

    async fn ask<T>(&self, node: &str, step: &Step<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        match timeout(MAX_WAIT, step.call(self.cluster, node, &self.id)).await {
            Ok(Some(Ok(answer))) => Ok(answer),
            Ok(Some(Err(cause))) => bail!("the backup has failed on the node {node}: {cause}"),
            _ => bail!("the node {node} does not answer; try again"),
        }
    }
}

impl Drop for Backup<'_> {
    fn drop(&mut self) {
        for node in &self.nodes {
            drop(END.call(self.cluster, node, &self.id));
        }
    }
}
