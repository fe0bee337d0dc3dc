//! A backup on its way to the command, piece by piece.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Result, anyhow};
use ferrymq_store::Snapshot;
use tokio::sync::mpsc;

const PIECE_BYTES: u64 = 512 << 10;
/// A backup keeps old files and records from being removed, so a command that stalls is given up.
pub(super) const MAX_STALL: Duration = Duration::from_secs(300);

pub(super) struct Output(pub mpsc::Sender<Vec<u8>>);

impl Output {
    pub(super) async fn send(&self, piece: Vec<u8>) -> Result<()> {
        let sent = self.0.send_timeout(piece, MAX_STALL).await;
        sent.map_err(|_| anyhow!("the command has stopped reading"))
    }
}

/// The piece is empty at the snapshot's end.
pub(super) fn next_piece(snapshot: &mut Snapshot) -> io::Result<Vec<u8>> {
    let mut piece = Vec::new();
    snapshot.take(PIECE_BYTES).read_to_end(&mut piece).map(|_| piece)
}
