//! A broker as a node of a cluster: its name, and joining.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferrymq_ctl::{NODE_FILE, write_node_file};
use ferrymq_nats::{Error, NatsNode, Settings};
use ferrymq_replication::JoinParams;
use ferrymq_store::{Replay, StoredEntries};

use crate::text;

/// The node has lost its place before it had joined.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct StartOver(pub Error);

/// Gives `None` for a single broker. A folder never changes from one kind to the other, since a node
/// keeps its definitions in the cluster and a single broker keeps them beside its messages.
/// For a node, `replay` gains the cluster's catalogue.
pub(crate) async fn connect(
    settings: &Settings,
    data_dir: &Path,
    replay: &mut Replay<StoredEntries>,
) -> Result<Option<(NatsNode, JoinParams, Replay)>> {
    let file = data_dir.join(NODE_FILE);
    let folder = data_dir.display();
    let known = read(&file)?;
    if settings.servers.is_empty() {
        ensure!(
            known.is_none(),
            "{folder} belongs to a node of a cluster; set cluster.nats.servers, or choose another folder with --data-dir"
        );
        return Ok(None);
    }
    ensure!(
        known.is_some() || replay.entries.is_empty(),
        "{folder} holds a single broker's data; start the node in an empty folder, and bring the data over with `ferrymq backup --for-cluster` or `ferrymq migrate`"
    );
    let (name, cluster) = known.unzip();
    let name = name.map_or_else(new_name, Ok)?;
    let connecting = NatsNode::connect(settings.clone(), name.clone(), cluster.clone());
    let (node, params, mut catalog) =
        match connecting.context("cannot start the cluster's threads")?.await {
            Ok(connected) => connected,
            Err(error @ (Error::Fenced | Error::Behind | Error::NoQuorum)) => {
                return Err(StartOver(error).into());
            }
            Err(error) => bail!(error),
        };
    if cluster.as_deref() != Some(node.cluster_id()) {
        write_node_file(data_dir, &name, node.cluster_id())
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    tracing::info!(node = name, shards = params.shards, "joining the cluster");
    let mut replay = std::mem::take(replay).load()?;
    replay.entries.append(&mut catalog);
    Ok(Some((node, params, replay)))
}

fn read(file: &Path) -> Result<Option<(String, String)>> {
    if fs::metadata(file).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    match String::from_utf8_lossy(&text::read_bytes(file, 1024)?)
        .split_whitespace()
        .collect::<Vec<_>>()[..]
    {
        [name, cluster] => Ok(Some((name.to_owned(), cluster.to_owned()))),
        _ => bail!("{} must hold the node's name and its cluster's id", file.display()),
    }
}

pub(crate) fn new_name() -> Result<String> {
    let number = getrandom::u32().map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let host: String =
        host.chars().filter(|it| it.is_ascii_alphanumeric() || ".-".contains(*it)).collect();
    Ok(format!("ferrymq-{number:08x}@{host}"))
}
