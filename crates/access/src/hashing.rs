//! The threads on which slow password hashes are checked, so that they hold up no other connection.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};
use std::{iter, thread};

use futures_channel::oneshot;
use parking_lot::Mutex;

use crate::password::PasswordHash;

/// Each thread takes 19 MiB while it checks an Argon2id hash.
const THREADS: usize = 2;
const MAX_WAITING: usize = 4096;

struct Check {
    hash: PasswordHash,
    password: Box<[u8]>,
    answer: oneshot::Sender<bool>,
}

/// The threads start with the first check, and end when this is dropped.
#[derive(Default)]
pub struct HashingThreads(OnceLock<SyncSender<Check>>);

impl HashingThreads {
    /// Whether `password` is right, or `None` if too many checks are waiting.
    pub async fn verify(&self, hash: PasswordHash, password: &[u8]) -> Option<bool> {
        let (answer, is_right) = oneshot::channel();
        self.0
            .get_or_init(start)
            .try_send(Check { hash, password: password.into(), answer })
            .ok()?;
        is_right.await.ok()
    }
}

fn start() -> SyncSender<Check> {
    let (sender, checks) = mpsc::sync_channel(MAX_WAITING);
    for checks in iter::repeat_n(Arc::new(Mutex::new(checks)), THREADS) {
        if let Err(error) =
            thread::Builder::new().name("hasher".into()).spawn(move || serve(&checks))
        {
            tracing::error!("cannot start a thread to check logins: {error}");
        }
    }
    sender
}

/// A check that panics fails its own login, and the thread goes on.
fn serve(checks: &Mutex<Receiver<Check>>) {
    for Check { hash, password, answer } in iter::from_fn(|| checks.lock().recv().ok()) {
        // A client that has given up meanwhile costs nothing more.
        if !answer.is_canceled()
            && let Ok(is_right) = catch_unwind(AssertUnwindSafe(|| hash.verify(&password)))
        {
            _ = answer.send(is_right);
        }
    }
}
