//! `ferrymq backup`: a copy of the data folder, on which a broker can start. A cluster's backup has
//! one for each node, and its logs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use ferrymq_store::disk::RealDisk;
use ferrymq_store::{Snapshot, save_snapshot};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};

use crate::output::print;
use crate::store::{check, with_advice};
use crate::wait::within;
use crate::{Control, Error, NODE_FILE, write_node_file};

/// The one setting that may be kept in the data folder.
const PLUGIN_FILE: &str = "enabled_plugins";
/// In a cluster's backup: what NATS held.
pub const LOGS_FILE: &str = "logs";

/// A cluster's backup starts with this, as JSON. Then come its logs, in pieces that each start with
/// their length `u32` and of which the last is empty, and then a snapshot of each node.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub cluster_id: String,
    pub nodes: Vec<String>,
    /// The nodes that have queues, and are down.
    pub left_out: Vec<String>,
}

/// The [file of the logs](LOGS_FILE) while it is written. It gets its name last of all, so no part of
/// a backup can be restored.
pub struct LogsFile {
    backup: PathBuf,
}

/// Copies the broker that has the data folder `source`, or its whole cluster.
pub fn save(source: &Path, target: &Path) -> Result<()> {
    let is_node = source.join(NODE_FILE).exists();
    let backup = open_backup(source, is_node)?;
    let disk = lock_empty(target)?;
    if is_node {
        save_cluster(backup, source, target)
    } else {
        save_store(backup, source, target, disk)
    }
}

/// Copies a single broker to the folder `name` within `target`.
pub fn save_single_broker_as(source: &Path, target: &Path, name: &str) -> Result<()> {
    ensure!(!source.join(NODE_FILE).exists(), "{} belongs to a cluster already", source.display());
    let backup = open_backup(source, false)?;
    let (_lock, folder) = (lock_empty(target)?, target.join(name));
    save_store(backup, source, &folder, RealDisk::lock(&folder)?)
}

fn lock_empty(target: &Path) -> Result<RealDisk> {
    let is_empty = match fs::read_dir(target) {
        // A file system of its own has this folder.
        Ok(mut names) => names.all(|it| it.is_ok_and(|it| it.file_name() == "lost+found")),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    ensure!(is_empty, "{} is not a new or empty folder", target.display());
    Ok(RealDisk::lock(target)?)
}

fn open_backup(source: &Path, is_node: bool) -> Result<Box<dyn Read>> {
    let broker = Control::new(source);
    Ok(match broker.open(Request::get("/control/backup"), Vec::new()) {
        Err(Error::NotRunning(_)) if is_node => {
            bail!(
                "a stopped node's folder is only part of its cluster; back up through a node that runs"
            )
        }
        Err(Error::NotRunning(_)) => {
            let disk = Arc::new(RealDisk::inspect(source)?);
            Box::new(Snapshot::of_stopped(disk).map_err(with_advice)?)
        }
        body => Box::new(Download { body: body?, piece: Bytes::new(), timeout: broker.timeout }),
    })
}

fn save_store(snapshot: impl Read, source: &Path, target: &Path, disk: RealDisk) -> Result<()> {
    let disk = Arc::new(disk);
    copy_plugin_file(source, target).with_context(|| format!("cannot copy {PLUGIN_FILE}"))?;
    save_snapshot(snapshot, disk.clone())?;
    check(target, disk).context("the copy is made, but fails its check")
}

fn save_cluster(mut backup: impl Read, source: &Path, target: &Path) -> Result<()> {
    let Manifest { cluster_id, nodes, left_out } =
        Manifest::deserialize(&mut serde_json::Deserializer::from_reader(&mut backup))?;
    let (logs, file) = LogsFile::create(target)?;
    save_logs(&mut backup, file)
        .with_context(|| format!("cannot finish the copy in {}", target.display()))?;
    for name in &nodes {
        let folder = target.join(name);
        ensure!(folder.file_name() == Some(name.as_ref()), "{name:?} cannot name a folder");
        let disk = RealDisk::lock(&folder)?;
        write_node_file(&folder, name, &cluster_id)?;
        save_store(&mut backup, source, &folder, disk)?;
    }
    logs.finish()?;
    ensure!(
        left_out.is_empty(),
        "the backup is made, but lacks the classic queues of the nodes that are down: {}",
        left_out.join(", ")
    );
    Ok(())
}

fn save_logs(backup: &mut impl Read, mut out: File) -> io::Result<()> {
    loop {
        let mut len = [0; 4];
        backup.read_exact(&mut len)?;
        match u32::from_be_bytes(len) {
            0 => return out.sync_all(),
            len => io::copy(&mut backup.take(len.into()), &mut out)?,
        };
    }
}

impl LogsFile {
    const DRAFT: &str = "logs.new";

    /// The caller syncs the file.
    pub fn create(backup: &Path) -> Result<(Self, File)> {
        let draft = backup.join(Self::DRAFT);
        // It has the hashes of passwords.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let file = file.with_context(|| format!("cannot make {}", draft.display()))?;
        Ok((Self { backup: backup.to_owned() }, file))
    }

    pub fn finish(self) -> Result<()> {
        let logs = self.backup.join(LOGS_FILE);
        fs::rename(self.backup.join(Self::DRAFT), &logs)?;
        File::open(&self.backup)?.sync_all()?;
        print(format_args!("{} has the definitions and all that is replicated.", logs.display()))
    }
}

fn copy_plugin_file(source: &Path, target: &Path) -> io::Result<()> {
    let original = source.join(PLUGIN_FILE);
    let copy = target.join(PLUGIN_FILE);
    if original.symlink_metadata().is_ok_and(|it| it.is_file()) {
        fs::copy(original, &copy)?;
        File::open(copy)?.sync_all()?;
    }
    Ok(())
}

/// A backup as the broker sends it. It is read only as far as its own end.
struct Download {
    body: Incoming,
    piece: Bytes,
    timeout: Duration,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let next = async {
                let frame = self.body.frame().await.and_then(Result::ok);
                frame.ok_or_else(|| io::Error::other("the broker broke off; see its log"))
            };
            self.piece = within(self.timeout, next)?.into_data().unwrap_or_default();
        }
        (&mut self.piece).reader().read(buffer)
    }
}
