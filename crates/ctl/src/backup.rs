//! `ferrymq backup`: a copy of the data folder, on which a broker can start.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use ferrymq_store::disk::RealDisk;
use ferrymq_store::{Snapshot, save_snapshot};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;

use crate::store::{check, with_advice};
use crate::wait::within;
use crate::{Control, DataDir, Error};

/// The one setting that may be kept in the data folder.
const PLUGIN_FILE: &str = "enabled_plugins";

#[derive(clap::Args)]
pub struct Options {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    target: PathBuf,
}

impl Options {
    pub fn run(&self, data_dir: &DataDir) -> Result<()> {
        let source = data_dir.to_operate()?;
        let target = &self.target;
        let snapshot = take_snapshot(&source)?;
        let is_empty = match fs::read_dir(target) {
            // A file system of its own has this folder.
            Ok(mut names) => names.all(|it| it.is_ok_and(|it| it.file_name() == "lost+found")),
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        ensure!(is_empty, "{} is not a new or empty folder", target.display());
        let disk = Arc::new(RealDisk::lock(target)?);
        copy_plugin_file(&source, target).with_context(|| format!("cannot copy {PLUGIN_FILE}"))?;
        save_snapshot(snapshot, disk.clone())?;
        check(target, disk).context("the copy is made, but fails its check")
    }
}

fn take_snapshot(source: &Path) -> Result<Box<dyn Read>> {
    let broker = Control::new(source);
    Ok(match broker.open(Request::get("/control/backup"), Vec::new()) {
        Err(Error::NotRunning(_)) => {
            let disk = Arc::new(RealDisk::inspect(source)?);
            Box::new(Snapshot::of_stopped(disk).map_err(with_advice)?)
        }
        body => Box::new(Download { body: body?, piece: Bytes::new(), timeout: broker.timeout }),
    })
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

/// A snapshot as the broker sends it. It is read only as far as its own end.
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
