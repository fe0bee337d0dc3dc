//! A server's monitoring port. Only that tells a client how the server syncs, and how full it is.

use std::convert::Infallible;
use std::net::Ipv6Addr;
use std::time::Duration;

use async_nats::ServerAddr;
use bytes::Bytes;
use ferrymq_http_client::{Client, Url};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::greeting::Greeting;
use crate::Error;
use crate::storage::{Limiter, Storage, Usage};
use crate::timeouts::RECHECK_PAUSE;

const USUAL_PORT: u16 = 8222;
const TIMEOUT: Duration = Duration::from_secs(2);
const CLIENT: Client = Client { tls: None, max_redirects: 0, max_body_bytes: 10 << 20 };

/// The page `/jsz`.
#[derive(Deserialize)]
struct Report {
    server_id: String,
    /// JetStream is not running: the server is starting or stopping, or holds no streams.
    #[serde(default)]
    disabled: bool,
    storage: u64,
    config: Config,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    sync_always: bool,
    max_storage: u64,
}

pub(super) struct Monitor {
    url: String,
    /// Where the URL is a guess: the server that it must speak for, since a machine may have several.
    guessed_for: Option<ServerAddr>,
    /// The incarnation of that server which it last spoke for.
    server_id: Option<String>,
    /// Why the last check came to nothing.
    failure: Option<String>,
}

impl Monitor {
    pub(super) fn at(url: String) -> Self {
        Self { url, guessed_for: None, server_id: None, failure: None }
    }

    /// Guesses that it is at the usual port of that server's machine.
    pub(super) fn beside(server: &ServerAddr) -> Self {
        let url = match server.host().parse::<Ipv6Addr>() {
            Ok(address) => format!("http://[{address}]:{USUAL_PORT}"),
            Err(_) => format!("http://{}:{USUAL_PORT}", server.host()),
        };
        Self { guessed_for: Some(server.clone()), ..Self::at(url) }
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.failure.as_ref().map(|cause| format!("{}: {cause}", self.url))
    }

    /// Returns whether the server was seen to sync always, and tells `storage` how full it is.
    pub(super) async fn check(&mut self, storage: &Storage) -> Result<bool, Error> {
        let report = self.read().await;
        self.failure = report.as_ref().err().cloned();
        let report = report.ok();
        let usage =
            report.as_ref().map(|it| Usage { used: it.storage, limit: it.config.max_storage });
        storage.note_reading(Limiter::Server(self.url.clone()), usage);
        match report {
            Some(report) if !report.config.sync_always => Err(Error::LaxSyncing(self.url.clone())),
            report => Ok(report.is_some()),
        }
    }

    pub(super) async fn watch(mut self, storage: &Storage) -> Result<Infallible, Error> {
        let mut was_seen = true;
        loop {
            let is_seen = self.check(storage).await?;
            match &self.failure {
                Some(cause) if was_seen => tracing::warn!(
                    server = self.url,
                    cause,
                    "cannot see how this NATS server syncs or how full it is, until its \
                     monitoring port answers"
                ),
                None if !was_seen => {
                    tracing::info!(server = self.url, "this NATS server answers, and syncs always")
                }
                _ => {}
            }
            was_seen = is_seen;
            if is_seen {
                storage.until_reading_is_due().await;
            } else {
                sleep(RECHECK_PAUSE).await;
            }
        }
    }

    async fn read(&mut self) -> Result<Report, String> {
        let page = self.fetch().await?;
        let report: Report =
            serde_json::from_slice(&page).map_err(|_| "this is no monitoring port of NATS")?;
        if report.disabled {
            return Err("JetStream is not running".into());
        }
        if let Some(server) = &self.guessed_for
            && self.server_id.as_ref() != Some(&report.server_id)
        {
            let greeting = Greeting::read(server).await.map_err(|error| error.to_string())?;
            if greeting.server_id != report.server_id {
                return Err(format!("this is another server than {}", server.as_url_str()));
            }
            self.server_id = Some(greeting.server_id);
        }
        Ok(report)
    }

    async fn fetch(&self) -> Result<Bytes, String> {
        let url = Url::parse(&format!("{}/jsz", self.url)).map_err(|error| error.to_string())?;
        CLIENT.get(&url, Instant::now() + TIMEOUT).await.map_err(|error| error.to_string())
    }
}
