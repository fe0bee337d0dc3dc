//! `ferrymq backup` and `ferrymq restore`, and what a running broker sends for the first.

mod cluster;
pub(crate) mod command;
mod for_cluster;
mod output;
mod participant;
pub(crate) mod restore;

use std::sync::Arc;

use anyhow::Result;
use ferrymq_broker::Broker;
use ferrymq_nats::Logs;
use ferrymq_store::Store;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use self::output::{Output, next_piece};
use self::participant::Participant;

pub(crate) enum Backups {
    OfBroker(Arc<Store>),
    OfCluster(Arc<Participant>),
}

impl Backups {
    /// A node of a cluster has `logs`, and from now on takes part in the backups of any node.
    pub(crate) fn new(
        broker: &Arc<Broker>,
        store: Arc<Store>,
        logs: Option<Logs>,
        runtime: &Handle,
    ) -> Self {
        match logs {
            Some(logs) => Self::OfCluster(Participant::register(broker, store, logs, runtime)),
            None => Self::OfBroker(store),
        }
    }

    pub(crate) async fn send(&self, pieces: mpsc::Sender<Vec<u8>>) -> Result<()> {
        let output = Output(pieces);
        match self {
            Self::OfBroker(store) => send_store(store.clone(), &output).await,
            Self::OfCluster(node) => cluster::send(node, &output).await,
        }
    }
}

async fn send_store(store: Arc<Store>, output: &Output) -> Result<()> {
    let mut snapshot = spawn_blocking(move || store.snapshot()).await??;
    loop {
        let piece;
        (piece, snapshot) = spawn_blocking(move || (next_piece(&mut snapshot), snapshot)).await?;
        match piece? {
            piece if piece.is_empty() => return Ok(()),
            piece => output.send(piece).await?,
        }
    }
}
