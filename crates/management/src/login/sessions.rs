//! The console's sessions. Those of accounts are also in a file, so that an open console finds its
//! way back after a restart. The file has only digests, with which nobody can log in.
//! In a cluster each login and logout is passed on, since a balancer may pick any node next.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_access::Principal;
use ferrymq_broker::Broker;
use ferrymq_message::Timestamp;
use ferrymq_replication::{Cluster, Rpc};
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use crate::answer::Error;

/// The sessions that have ended, and the one that has begun.
const CHANGE: Rpc<(Vec<Digest>, Option<Stored>), ()> = Rpc::new("console-session");
const FILE: &str = "console-sessions.json";
/// One user may have this many. A further login ends the oldest.
const MAX_SESSIONS: usize = 100;

/// A request needs both halves.
pub(super) struct Secret {
    pub cookie: String,
    pub token: String,
}

type Digest = [u8; 32];

pub(crate) struct ConsoleSession {
    pub principal: Principal,
    /// The digest of the password that the account logged in with.
    fingerprint: Option<Digest>,
    ends: Timestamp,
    /// This tells a stream that is under way, and still holds the session.
    is_closed: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    secret: Digest,
    user: String,
    /// The file has had this name for it since its first format.
    #[serde(rename = "seal")]
    fingerprint: Digest,
    ends: u64,
}

impl Stored {
    /// A login by a token or a back end is not stored.
    fn of(secret: Digest, session: &ConsoleSession) -> Option<Self> {
        let user = Some(&session.principal).filter(|it| it.is_plain_account())?.name().to_owned();
        Some(Self { secret, user, fingerprint: session.fingerprint?, ends: session.ends.0 })
    }

    fn resume(self, broker: &Broker) -> Option<(Digest, ConsoleSession)> {
        let Self { secret, user, fingerprint, ends } = self;
        Some((
            secret,
            ConsoleSession::new(
                broker.logins.restore_login(&user, &fingerprint)?,
                Some(fingerprint),
                Timestamp(ends),
            ),
        ))
    }
}

impl ConsoleSession {
    pub(super) fn new(principal: Principal, fingerprint: Option<Digest>, ends: Timestamp) -> Self {
        let ends = principal.expires().map_or(ends, |expires| expires.min(ends));
        let fingerprint = fingerprint.filter(|_| principal.has_account());
        Self { principal, fingerprint, ends, is_closed: AtomicBool::new(false) }
    }

    /// A session ends with its time, a logout, a new password, or its account.
    pub(crate) fn check(&self, broker: &Broker) -> Result<(), Error> {
        let is_open = !self.is_closed.load(Ordering::Relaxed) && broker.now() < self.ends;
        let user = &self.principal;
        // An account whose login a back end has checked need have no password here.
        let has_same_password = || {
            (self.fingerprint.is_some() || !user.is_plain_account())
                && self.fingerprint == broker.logins.password_fingerprint(user.name())
                && broker.catalog.user(user.name()).is_some()
        };
        if is_open && (!user.has_account() || has_same_password()) {
            return Ok(());
        }
        Err(no_session())
    }

    fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }
}

/// The console tells this from a want of permissions by its name.
pub(super) fn no_session() -> Error {
    Error::new(StatusCode::UNAUTHORIZED, "no_session", "the session has ended; log in again")
}

pub(crate) struct ConsoleSessions {
    broker: Arc<Broker>,
    open: Mutex<HashMap<Digest, Arc<ConsoleSession>>>,
    /// Locked around each change, so that the file is written in their order. No request that only
    /// looks a session up waits for that.
    folder: Mutex<PathBuf>,
}

impl ConsoleSessions {
    /// Without a readable file, everybody logs in again. So they do at a node of a cluster, which
    /// may have missed a logout.
    pub(crate) fn load(broker: Arc<Broker>, folder: &Path) -> Arc<Self> {
        let text = fs::read(folder.join(FILE)).ok().filter(|_| Cluster::of(&broker).is_none());
        let stored: Vec<Stored> =
            serde_json::from_slice(&text.unwrap_or_default()).unwrap_or_default();
        let open = stored.into_iter().filter_map(|it| it.resume(&broker));
        let open = open.map(|(secret, session)| (secret, Arc::new(session)));
        let open = Mutex::new(open.collect());
        Arc::new(Self { broker, open, folder: Mutex::new(folder.to_owned()) })
    }

    /// Takes in the logins and logouts of other nodes.
    pub(crate) fn register_rpcs(self: &Arc<Self>) {
        CHANGE.register_blocking(&self.broker, self, |sessions, (ended, new)| {
            _ = sessions.apply(&ended, new.and_then(|it| it.resume(&sessions.broker)));
        });
    }

    pub(super) fn get(&self, secret: &Secret) -> Option<Arc<ConsoleSession>> {
        self.open.lock().get(&digest(secret)).cloned()
    }

    /// Ends the sessions of a back end's user or a token's bearer, which no change of an account would end.
    /// They are in no file, and only this node has them.
    pub(crate) fn close_external_of(&self, user: &str) {
        let open = self.open.lock();
        let own = open.values().filter(|it| it.principal.name() == user);
        own.filter(|it| !it.principal.is_plain_account()).for_each(|it| it.close());
    }

    /// Ends some sessions and opens another, whose secret it returns once that is synced.
    pub(super) async fn replace(
        self: &Arc<Self>,
        ended: &[Secret],
        new: Option<ConsoleSession>,
    ) -> Result<Option<Secret>, Error> {
        let broker = &self.broker;
        let ended: Vec<_> = ended.iter().map(digest).collect();
        let new_secret =
            || Secret { cookie: broker.ids.unique_name(), token: broker.ids.unique_name() };
        let secret = new.is_some().then(new_secret);
        let new = secret.as_ref().map(digest).zip(new);
        let stored = new.as_ref().and_then(|(secret, session)| Stored::of(*secret, session));
        let mut others = CHANGE.call_others(broker, &(ended.clone(), stored));
        let sessions = self.clone();
        spawn_blocking(move || sessions.apply(&ended, new)).await??;
        others.all().await;
        Ok(secret)
    }

    /// This writes and syncs the file, so it runs on the blocking pool.
    fn apply(&self, ended: &[Digest], new: Option<(Digest, ConsoleSession)>) -> Result<(), Error> {
        let broker = &self.broker;
        let ended: Vec<_> =
            ended.iter().filter_map(|it| self.open.lock().get(it).cloned()).collect();
        let is_logout = new.is_none();
        if ended.is_empty() && is_logout {
            return Ok(());
        }
        ended.iter().for_each(|session| session.close());
        let folder = self.folder.lock();
        let mut open = self.open.lock().clone();
        if let Some((secret, new)) = new {
            let own = open.values().filter(|it| it.principal.name() == new.principal.name());
            let mut own: Vec<_> = own.filter(|it| it.check(broker).is_ok()).collect();
            own.sort_by_key(|it| it.ends);
            own.iter().rev().skip(MAX_SESSIONS - 1).for_each(|it| it.close());
            open.insert(secret, Arc::new(new));
        }
        open.retain(|_, session| session.check(broker).is_ok());
        // A full disk must not keep an operator out of the console. Nor may it let a session that
        // has ended come back.
        let saved = save(&folder, &open).or_else(|error| {
            tracing::warn!(
                "a restart will end the console's sessions: cannot write {FILE}: {error}"
            );
            fs::remove_file(folder.join(FILE))
        });
        *self.open.lock() = open;
        match saved {
            Err(error) if is_logout && error.kind() != io::ErrorKind::NotFound => {
                Err(Error::unavailable(format_args!("cannot change {FILE}: {error}")))
            }
            _ => Ok(()),
        }
    }
}

fn digest(Secret { cookie, token }: &Secret) -> Digest {
    Sha256::new().chain_update(cookie).chain_update(";").chain_update(token).finalize().into()
}

fn save(folder: &Path, open: &HashMap<Digest, Arc<ConsoleSession>>) -> io::Result<()> {
    let stored = open.iter().filter_map(|(secret, it)| Stored::of(*secret, it));
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(&stored.collect::<Vec<_>>())?)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    File::open(folder)?.sync_all()
}
