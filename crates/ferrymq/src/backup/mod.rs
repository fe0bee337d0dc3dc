//! `ferrymq backup` and `ferrymq restore`, and what a running broker sends for the first.

mod cluster;
pub(crate) mod command;
mod for_cluster;
mod participant;
pub(crate) mod restore;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ferrymq_broker::Broker;
use ferrymq_nats::Logs;
use ferrymq_store::{Snapshot, Store};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use self::participant::Participant;

const PIECE_BYTES: u64 = 512 << 10;
/// A backup keeps old files and records from being removed, so a command that stalls is given up.
const MAX_STALL: Duration = Duration::from_secs(300);

pub(crate) enum Backups {
    OfBroker(Arc<Store>),
    OfCluster(Arc<Participant>),
}

/// The way to the command.
struct Output(mpsc::Sender<Vec<u8>>);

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

impl Output {
    async fn send(&self, piece: Vec<u8>) -> Result<()> {
        let sent = self.0.send_timeout(piece, MAX_STALL).await;
        sent.map_err(|_| anyhow!("the command has stopped reading"))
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

/// The piece is empty at the snapshot's end.
fn next_piece(snapshot: &mut Snapshot) -> std::io::Result<Vec<u8>> {
    let mut piece = Vec::new();
    snapshot.take(PIECE_BYTES).read_to_end(&mut piece).map(|_| piece)
}
