//! The control socket: the management API with no login, for whoever may open the data folder.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::bail;
use ferrymq_api::ImportReport;
use http_body_util::Full;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::http::request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::http::{self, Error, typed};
use crate::output::remark;
use crate::wait::within;

pub(crate) const LARGEST_REQUEST: usize = 64 << 20;

/// A path of a data folder's control socket that fits in a socket address, which holds only about
/// 100 bytes.
pub struct SocketPath {
    path: PathBuf,
    /// A long path is spelt through this descriptor.
    _folder: Option<File>,
}

impl SocketPath {
    pub const NAME: &str = "control.sock";

    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let path = data_dir.join(Self::NAME);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(data_dir)?;
        let path = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), Self::NAME).into();
        Ok(Self { path, _folder: Some(folder) })
    }
}

impl AsRef<Path> for SocketPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// A blocking client of the broker that serves a data folder.
pub struct Control {
    pub(crate) data_dir: PathBuf,
    pub(crate) timeout: Duration,
}

impl Control {
    pub fn new(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.to_owned(), timeout: Duration::from_secs(300) }
    }

    /// The answer to a GET, as one of the types of [`ferrymq_api`].
    pub fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        typed(self.get(path)?)
    }

    /// The answer to a GET, for a caller that passes it on whole or picks fields by name.
    pub fn get(&self, path: &str) -> Result<Value, Error> {
        self.call(Request::get(path), Vec::new())
    }

    pub fn post(&self, path: &str, body: &impl Serialize) -> Result<Value, Error> {
        self.call(Request::post(path), serde_json::to_vec(body).map_err(io::Error::from)?)
    }

    pub fn put(&self, path: &str, body: &impl Serialize) -> Result<Value, Error> {
        self.call(Request::put(path), serde_json::to_vec(body).map_err(io::Error::from)?)
    }

    pub fn delete(&self, path: &str) -> Result<Value, Error> {
        self.call(Request::delete(path), Vec::new())
    }

    /// Also tells the user what was left out.
    pub(crate) fn import_definitions(
        &self,
        path: &str,
        json: Vec<u8>,
    ) -> Result<ImportReport, Error> {
        let request = Request::post(format!("{path}?report=true"));
        let report: ImportReport = typed(self.call(request, json)?)?;
        for warning in &report.warnings {
            remark(format_args!("Warning: {warning}"));
        }
        Ok(report)
    }

    /// The broker holds its folder's lock until all is synced.
    pub(crate) fn wait_until_stopped(&self) -> anyhow::Result<()> {
        let folder = File::open(&self.data_dir)?;
        let (done, released) = mpsc::channel();
        thread::spawn(move || done.send(folder.lock_shared()));
        match released.recv_timeout(self.timeout) {
            Ok(outcome) => Ok(outcome?),
            Err(_) => bail!("the broker has not stopped after {} s", self.timeout.as_secs()),
        }
    }

    /// This needs no runtime, so a broker can call it too.
    pub(crate) fn is_listening(&self) -> bool {
        SocketPath::new(&self.data_dir)
            .and_then(|it| std::os::unix::net::UnixStream::connect(&it))
            .is_ok()
    }

    pub(crate) fn call(&self, head: request::Builder, body: Vec<u8>) -> Result<Value, Error> {
        http::read_json(self.open(head, body)?, self.timeout)
    }

    /// Leaves the answer's body to be read.
    pub(crate) fn open(&self, head: request::Builder, body: Vec<u8>) -> Result<Incoming, Error> {
        // The broker would hang up while this is being sent, and its reason would be lost.
        if body.len() > LARGEST_REQUEST {
            let reason = format!("a request may have {} MiB", LARGEST_REQUEST >> 20);
            return Err(Error::Refused { status: 413, reason });
        }
        let head = head.header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
        let request = head.body(Full::from(body)).map_err(io::Error::other)?;
        // The API overlooks a last slash, so an empty name would stand for all of its kind.
        if request.uri().path().ends_with('/') {
            return Err(Error::Refused {
                status: 404,
                reason: "a name cannot be empty".to_owned(),
            });
        }
        http::send(Box::new(self.connect()?), request, self.timeout)
    }

    fn connect(&self) -> Result<UnixStream, Error> {
        let connecting = async { UnixStream::connect(&SocketPath::new(&self.data_dir)?).await };
        within(self.timeout, connecting).map_err(|error| match error.kind() {
            // A broker that was killed leaves its socket behind.
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                Error::NotRunning(self.data_dir.clone())
            }
            ErrorKind::PermissionDenied => Error::Forbidden(self.data_dir.join(SocketPath::NAME)),
            _ => error.into(),
        })
    }
}
