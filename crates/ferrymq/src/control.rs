//! The socket in the data folder, by which the command line reaches the broker with no password.

use std::fs;
use std::future::{pending, ready};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use ferrymq_ctl::SocketPath;
use ferrymq_management::{Management, Port};
use ferrymq_net::http::{self, Request, Response};
use ferrymq_supervisor::keep_running;
use rustix::fs::Mode;
use rustix::process::umask;
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

/// Some commands, such as `tail`, never end by themselves.
const LINGER: Duration = Duration::from_secs(1);
/// This is less than a health check waits.
const JOINING_TIME: Duration = Duration::from_secs(4);
const WAITING: &str = r#"{"reason":"this node has not joined yet, and waits for NATS or for an upgrade; see its log"}"#;

/// Removes its file when it is dropped.
pub(crate) struct ControlSocket {
    listener: std::os::unix::net::UnixListener,
    path: PathBuf,
}

impl ControlSocket {
    /// The folder must be locked, so that a socket found there is a dead broker's. No other thread
    /// may be making files, since all share the mask.
    pub(crate) fn bind(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(SocketPath::NAME);
        _ = fs::remove_file(&path);
        let mask = umask(Mode::from_raw_mode(0o177));
        let listener = SocketPath::new(data_dir).and_then(std::os::unix::net::UnixListener::bind);
        umask(mask);
        let listener = listener.with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok(Self { listener, path })
    }

    /// A command that came during recovery has waited for this.
    /// Returns what waits for the commands that are under way, such as the one that asked to stop.
    pub(crate) fn serve(
        &self,
        management: Arc<Management>,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let listener = self.listener()?;
        let (in_use, mut all_ended) = mpsc::channel::<()>(1);
        let acceptor = tokio::spawn(async move {
            keep_running("control socket", || accept_commands(&listener, &management, &in_use))
                .await;
        });
        Ok(async move {
            acceptor.abort();
            _ = timeout(LINGER, all_ended.recv()).await;
        })
    }

    /// Once joining takes long, this tells commands why, rather than have them time out. It ends
    /// when one of them has asked to stop.
    pub(crate) async fn answer_while_joining(&self) -> Result<()> {
        sleep(JOINING_TIME).await;
        let listener = self.listener()?;
        let is_stopping = AtomicBool::new(false);
        let respond = |request: Request| {
            let is_stop = request.uri().path() == "/control/stop";
            is_stopping.store(is_stop, Ordering::Relaxed);
            let (status, body) = if is_stop { (204, "") } else { (425, WAITING) };
            let mut response = Response::new(body.into());
            *response.status_mut() = status.try_into().unwrap_or_default();
            ready(response)
        };
        while !is_stopping.load(Ordering::Relaxed) {
            let (stream, _) = ferrymq_net::accept(|| listener.accept()).await;
            _ = timeout(LINGER, http::serve(stream, None, pending::<()>(), respond)).await;
        }
        Ok(())
    }

    fn listener(&self) -> Result<UnixListener> {
        self.listener.set_nonblocking(true)?;
        Ok(UnixListener::from_std(self.listener.try_clone()?)?)
    }
}

/// Each command holds a clone of `in_use` until it has ended.
async fn accept_commands(
    listener: &UnixListener,
    management: &Arc<Management>,
    in_use: &mpsc::Sender<()>,
) {
    loop {
        let (stream, _) = ferrymq_net::accept(|| listener.accept()).await;
        let serving = management.clone().serve(stream, Port::Control);
        let in_use = in_use.clone();
        tokio::spawn(async move {
            serving.await;
            drop(in_use);
        });
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
