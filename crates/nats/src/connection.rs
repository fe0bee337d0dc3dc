//! The connection to NATS, and whether it leads to a quorum.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, HeaderMap, ReconnectToServer, Request,
    RequestErrorKind, Server,
};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::hold::Holds;
use crate::read_budget::ReadBudget;
use crate::storage::Storage;
use crate::timeouts::MAX_APPEND_GAP;
use crate::{Error, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Every request is safe to repeat, so one that may be lost is not waited for long. The limit
/// rises with each failure, for servers that are only slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
const MIN_PAYLOAD: usize = 1 << 20;

/// The sequence of the last record, by the name of the stream.
pub type LogEnds = BTreeMap<String, u64>;

#[derive(Clone)]
pub(crate) struct Nats {
    pub client: Client,
    pub storage: Arc<Storage>,
    /// The first and the last append that was stored since the last outage.
    contact: Arc<Mutex<(Instant, Instant)>>,
    pub reads: Arc<ReadBudget>,
    pub shard_appends: Holds,
    pub purges: Holds,
    /// How far this node has written each log.
    pub written: Arc<Mutex<LogEnds>>,
}

/// Why a request to JetStream has no result.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{description}")]
pub(crate) struct RequestError {
    /// Zero if there was no answer.
    #[serde(default)]
    pub err_code: u32,
    pub description: String,
}

#[derive(Deserialize)]
struct Failure {
    error: RequestError,
}

impl RequestError {
    fn other(cause: impl ToString) -> Self {
        Self { err_code: 0, description: cause.to_string() }
    }
}

/// Lets something that goes on into the log once in each [`REMINDER_INTERVAL`].
pub(crate) struct Reminder(Instant);

impl Reminder {
    pub(crate) fn first_after(delay: Duration) -> Self {
        Self(Instant::now() + delay)
    }

    pub(crate) fn is_due(&mut self) -> bool {
        let is_due = Instant::now() >= self.0;
        if is_due {
            *self = Self::first_after(REMINDER_INTERVAL);
        }
        is_due
    }
}

/// Paces the attempts at one thing, and says in the log when it takes long.
pub(crate) struct Retry {
    timeout: Duration,
    reminder: Reminder,
}

impl Retry {
    pub(crate) fn new() -> Self {
        Self::with_first_reminder(MAX_TIMEOUT * 2)
    }

    pub(crate) fn with_first_reminder(after: Duration) -> Self {
        Self { timeout: FIRST_TIMEOUT, reminder: Reminder::first_after(after) }
    }

    pub(crate) async fn pause(&mut self, what: &str, cause: impl ToString) {
        if self.reminder.is_due() {
            tracing::warn!(cause = ?cause.to_string(), "waiting for NATS, to {what}");
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

impl Nats {
    /// Waits for a server that is not up. Fails where trying again cannot help.
    pub(crate) async fn connect(settings: &Settings, name: &str) -> Result<Self, Error> {
        let mut retry = Retry::with_first_reminder(Duration::ZERO);
        // Nodes start at different servers.
        let turn = Arc::new(AtomicUsize::new(crc32fast::hash(name.as_bytes()) as usize));
        loop {
            match options(settings, name, turn.clone()).await?.connect(&settings.servers[..]).await
            {
                Ok(client) => {
                    let nats = Self {
                        client,
                        storage: Arc::default(),
                        contact: Arc::new(Mutex::new((Instant::now(), Instant::now()))),
                        reads: Arc::new(ReadBudget::new()),
                        shard_appends: Holds::default(),
                        purges: Holds::default(),
                        written: Arc::default(),
                    };
                    return nats.check_server().map(|()| nats);
                }
                Err(error) => match error.kind() {
                    ConnectErrorKind::Io | ConnectErrorKind::TimedOut | ConnectErrorKind::Dns => {
                        retry.pause("connect", error).await;
                    }
                    _ => return Err(Error::Refused(error.to_string())),
                },
            }
        }
    }

    /// Checks the server that it is connected to now.
    pub(crate) fn check_server(&self) -> Result<(), Error> {
        let info = self.client.server_info();
        check_version(&info.version, info.max_payload)
    }

    /// One attempt. The client's own JetStream layer is not used, since it gives some of the
    /// errors that matter here no code.
    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        payload: Bytes,
        retry: &mut Retry,
    ) -> Result<T, RequestError> {
        let request = Request {
            payload: Some(payload),
            headers,
            timeout: Some(Some(retry.timeout)),
            inbox: None,
        };
        let reply =
            self.client.send_request(subject.to_owned(), request).await.map_err(|error| {
                if error.kind() == RequestErrorKind::TimedOut {
                    retry.timeout = MAX_TIMEOUT.min(retry.timeout + FIRST_TIMEOUT / 4);
                }
                RequestError::other(error)
            })?;
        // A failure has some of a result's fields too. It is short, and spares parsing a record twice.
        match (reply.payload.len() < 4096).then(|| serde_json::from_slice(&reply.payload)) {
            Some(Ok(Failure { error })) => Err(error),
            _ => serde_json::from_slice(&reply.payload).map_err(RequestError::other),
        }
    }

    /// One attempt at a reply that may be large. It is `None` if it has a status.
    pub(crate) async fn request_one(&self, subject: String, payload: Bytes) -> Option<Bytes> {
        let request =
            Request { payload: Some(payload), headers: None, timeout: Some(None), inbox: None };
        let reply = self.reads.reply(self.client.send_request(subject, request)).await?.ok()?;
        reply.status.is_none().then_some(reply.payload)
    }

    /// The replies to one request, up to the first that has a status or is late.
    pub(crate) async fn request_many(&self, subject: String, payload: Bytes) -> Option<Vec<Bytes>> {
        let inbox = self.client.new_inbox();
        let mut replies = self.client.subscribe(inbox.clone()).await.ok()?;
        self.client.publish_with_reply(subject, inbox, payload).await.ok()?;
        let mut all = Vec::new();
        while let Some(Some(reply)) = self.reads.reply(replies.next()).await
            && reply.status.is_none()
        {
            all.push(reply.payload);
        }
        Some(all)
    }

    /// Sends an empty probe, which nobody answers. NATS itself says so at once if nobody even listens.
    pub(crate) async fn has_no_subscriber(&self, subject: String, wait: Duration) -> bool {
        let outcome = timeout(wait, self.client.send_request(subject, Request::new())).await;
        matches!(outcome, Ok(Err(it)) if it.kind() == RequestErrorKind::NoResponders)
    }

    pub(crate) fn note_stored(&self) {
        self.storage.note_stored();
        let (first, last) = &mut *self.contact.lock();
        if last.elapsed() > MAX_APPEND_GAP {
            *first = Instant::now();
        }
        *last = Instant::now();
    }

    /// When the present time with no outage began, unless there is one now.
    pub(crate) fn healthy_since(&self) -> Option<Instant> {
        let (first, last) = *self.contact.lock();
        (last.elapsed() <= MAX_APPEND_GAP).then_some(first)
    }

    pub(crate) fn since_stored(&self) -> Duration {
        self.contact.lock().1.elapsed()
    }

    /// For how long appends have been stored with no outage.
    pub(crate) fn healthy_for(&self) -> Duration {
        let (first, last) = *self.contact.lock();
        if last.elapsed() > MAX_APPEND_GAP { Duration::ZERO } else { last - first }
    }
}

/// Older servers let several writers win one race, or confirm a retry that has no quorum.
pub(crate) fn check_version(version: &str, max_payload: usize) -> Result<(), Error> {
    let mut numbers = version.split(['.', '-']).map(|it| it.parse().unwrap_or(0_u32));
    if (numbers.next(), numbers.next()) < (Some(2), Some(15)) {
        Err(Error::TooOld(version.escape_debug().to_string()))
    } else if max_payload < MIN_PAYLOAD {
        Err(Error::SmallPayload(max_payload))
    } else {
        Ok(())
    }
}

async fn options(
    settings: &Settings,
    name: &str,
    turn: Arc<AtomicUsize>,
) -> Result<ConnectOptions, Error> {
    // A server that is cut off still takes connections, so each attempt goes to the next.
    let choose = move |mut servers: Vec<Server>, _| {
        servers.sort_by_key(|it| (it.addr.host().to_owned(), it.addr.port()));
        let next = servers.get(turn.fetch_add(1, Ordering::Relaxed) % servers.len().max(1));
        let next = next
            .map(|it| ReconnectToServer { addr: it.addr.clone(), delay: Some(RETRY_PAUSE / 4) });
        async move { next }
    };
    let mut options = ConnectOptions::new()
        .name(name)
        .connection_timeout(CONNECT_TIMEOUT)
        .ignore_discovered_servers()
        .reconnect_to_server_callback(choose);
    if let (Some(user), Some(password)) = (&settings.username, &settings.password) {
        options = options.user_and_password(user.clone(), password.clone());
    }
    if let Some(token) = &settings.token {
        options = options.token(token.clone());
    }
    if let Some(file) = &settings.credentials_file {
        let unreadable = |error| Error::Refused(format!("cannot read {}: {error}", file.display()));
        options = options.credentials_file(file).await.map_err(unreadable)?;
    }
    if let Some(file) = &settings.cacertfile {
        options = options.add_root_certificates(file.clone()).require_tls(true);
    }
    if let (Some(certificate), Some(key)) = (&settings.certfile, &settings.keyfile) {
        options =
            options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
    }
    Ok(options)
}
