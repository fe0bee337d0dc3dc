//! Whether NATS is set up to keep what a node confirms, and to keep strangers out, and how full it is.
//!
//! A node checks before it joins, and for as long as it runs. A server or stream that does not
//! answer stops nothing, and is checked when it does.

mod account;
mod greeting;
mod monitoring;
mod streams;

use std::convert::Infallible;
use std::time::Duration;

use async_nats::ServerAddr;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use self::greeting::Greeting;
use self::monitoring::Monitor;
use crate::connection::{Nats, check_version};
use crate::timeouts::RECHECK_PAUSE;
use crate::{Error, Settings};

/// A server may be restarted with other settings between two looks at it.
const GREETING_INTERVAL: Duration = Duration::from_secs(10);
/// How often the monitoring ports are tried while a server is up and none of them answers.
const MONITORING_ATTEMPTS: u32 = 3;

pub(crate) struct Checks {
    nats: Nats,
    servers: Vec<ServerAddr>,
    monitors: Vec<Monitor>,
    assumes_sync_always: bool,
    allows_no_login: bool,
}

impl Checks {
    pub(crate) fn new(nats: &Nats, settings: &Settings) -> Result<Self, Error> {
        let servers: Result<Vec<ServerAddr>, _> =
            settings.servers.iter().map(|url| url.parse()).collect();
        let servers = servers.map_err(|error| Error::Refused(error.to_string()))?;
        let monitors = if settings.monitoring.is_empty() {
            servers.iter().map(Monitor::beside).collect()
        } else {
            settings.monitoring.iter().cloned().map(Monitor::at).collect()
        };
        Ok(Self {
            nats: nats.clone(),
            servers,
            monitors,
            assumes_sync_always: settings.assumes_sync_always,
            allows_no_login: settings.allows_no_login,
        })
    }

    /// Waits while all servers are down.
    pub(crate) async fn check_servers(&mut self) -> Result<(), Error> {
        let mut attempts = 0;
        loop {
            let (servers, storage) = (self.servers.iter(), &self.nats.storage);
            let (are_up, syncing) = tokio::join!(
                try_join_all(servers.map(|it| check_server(it, self.allows_no_login))),
                try_join_all(self.monitors.iter_mut().map(|it| it.check(storage))),
            );
            attempts += u32::from(are_up?.contains(&true));
            if syncing?.contains(&true) || self.assumes_sync_always {
                return Ok(());
            } else if attempts == MONITORING_ATTEMPTS {
                let failures: Vec<_> = self.monitors.iter().filter_map(Monitor::failure).collect();
                return Err(Error::SyncingUnknown(failures.join("; ")));
            }
            sleep(RECHECK_PAUSE).await;
        }
    }

    pub(crate) async fn check_streams(&self, shards: u16) -> Result<(), Error> {
        streams::check_all(&self.nats, shards).await
    }

    /// Ends with the first fault that it finds.
    pub(crate) async fn watch(self, shards: u16) -> Error {
        let Self { nats, servers, monitors, allows_no_login, .. } = self;
        let servers = servers.iter().map(|it| watch_server(it, allows_no_login));
        let monitors = monitors.into_iter().map(|it| it.watch(&nats.storage));
        let Err(error) = tokio::try_join!(
            try_join_all(servers),
            try_join_all(monitors),
            streams::watch(&nats, shards),
            account::watch(&nats).map(Ok),
        );
        error
    }
}

/// Returns whether the server is up.
async fn check_server(server: &ServerAddr, allows_no_login: bool) -> Result<bool, Error> {
    let Ok(greeting) = Greeting::read(server).await else { return Ok(false) };
    check_version(&greeting.version, greeting.max_payload)?;
    if greeting.is_remote && !greeting.asks_for_login() && !allows_no_login {
        return Err(Error::NoLogin(server.as_url_str().to_owned()));
    }
    Ok(true)
}

async fn watch_server(server: &ServerAddr, allows_no_login: bool) -> Result<Infallible, Error> {
    loop {
        let is_up = check_server(server, allows_no_login).await?;
        sleep(if is_up { GREETING_INTERVAL } else { RECHECK_PAUSE }).await;
    }
}
