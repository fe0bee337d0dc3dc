//! The sessions that outlive a request.
//!
//! Each has a task that leases it to one request at a time. Between requests the task
//! has it, and ends it if it is idle for too long or the broker closes it. The next request
//! is told why the broker did.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};
use tokio::time::timeout;

use super::session::Session;
use crate::error::{OpenMqError, Status};

/// How many requests may wait for their turn at one sid.
const MAX_WAITING: usize = 1000;

/// Dropping the guard gives the session back.
pub(super) type SidGuard = OwnedMutexGuard<Session>;

type LockRequest = oneshot::Sender<Result<SidGuard, OpenMqError>>;

pub(super) struct Sids {
    tasks: parking_lot::Mutex<HashMap<String, mpsc::Sender<LockRequest>>>,
    idle_time: Duration,
    max: usize,
}

/// Holds a sid's place, even through a panic.
struct Entry {
    sids: Weak<Sids>,
    sid: String,
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(sids) = self.sids.upgrade() {
            sids.tasks.lock().remove(&self.sid);
        }
    }
}

impl Sids {
    pub(super) fn new(idle_time: Duration, max: usize) -> Arc<Self> {
        Arc::new(Self { tasks: parking_lot::Mutex::default(), idle_time, max })
    }

    /// Returns the session's sid.
    pub(super) fn keep(self: &Arc<Self>, session: Session) -> Result<String, OpenMqError> {
        let sid = session.new_sid();
        let (sender, requests) = mpsc::channel(MAX_WAITING);
        let mut tasks = self.tasks.lock();
        if tasks.len() == self.max {
            return Err(Status::Full.because(format_args!("{} sids are open already", self.max)));
        }
        tasks.insert(sid.clone(), sender);
        drop(tasks);
        let entry = Entry { sids: Arc::downgrade(self), sid: sid.clone() };
        tokio::spawn(serve_leases(session, requests, self.idle_time, entry));
        Ok(sid)
    }

    /// Waits for the requests that came before.
    pub(super) async fn lock(&self, sid: &str) -> Result<SidGuard, OpenMqError> {
        let unknown = || Status::NotFound.because("the sid is unknown, or has ended; log in again");
        let (request, guard) = oneshot::channel();
        let asked = self.tasks.lock().get(sid).ok_or_else(unknown)?.try_send(request);
        if let Err(TrySendError::Full(_)) = asked {
            return Err(Status::Full
                .because(format_args!("{MAX_WAITING} requests wait for this sid already")));
        }
        guard.await.map_err(|_| unknown())?
    }
}

/// Locks a session that has no sid, and so ends with the guard.
pub(super) fn lock_alone(session: Session) -> SidGuard {
    Arc::new(Mutex::new(session)).try_lock_owned().expect("nobody else has the lock")
}

async fn serve_leases(
    session: Session,
    mut requests: mpsc::Receiver<LockRequest>,
    idle_time: Duration,
    _entry: Entry,
) {
    let shared = Arc::new(Mutex::new(session));
    let close_reason = loop {
        let session = shared.clone().lock_owned().await;
        let request = tokio::select! {
            biased;
            close_reason = session.ended() => break close_reason,
            request = timeout(idle_time, requests.recv()) => request,
        };
        let Ok(Some(request)) = request else { return };
        _ = request.send(Ok(session));
    };
    drop(shared);
    if let Some(close_reason) = close_reason
        && let Ok(Some(request)) = timeout(idle_time, requests.recv()).await
    {
        _ = request
            .send(Err(Status::NotFound.because(format_args!("the sid has ended: {close_reason}"))));
    }
}
