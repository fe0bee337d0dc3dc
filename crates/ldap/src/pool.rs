//! Connections to the directory's servers.

use std::net::Ipv6Addr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use ferrymq_access::{BackendError, BackendResult};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::settings::{Security, Settings};

pub(crate) struct Pool {
    /// Each connection in use has one.
    permits: Semaphore,
    /// The one that was last used comes last, with when that was.
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// The server that is tried first.
    preferred: AtomicUsize,
}

/// Dropping it closes it.
pub(crate) struct Connection {
    pub ldap: Ldap,
    pub server: usize,
}

impl Pool {
    pub(crate) fn new(size: usize) -> Self {
        Self { permits: Semaphore::new(size), idle: Mutex::default(), preferred: 0.into() }
    }

    pub(crate) async fn permit(&self) -> SemaphorePermit<'_> {
        self.permits.acquire().await.expect("nothing closes the semaphore")
    }

    pub(crate) fn take_idle(&self, settings: &Settings) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < settings.idle_timeout);
        idle.pop().map(|(connection, _)| connection)
    }

    pub(crate) fn put_back(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    /// Later connections go to the next server, since this one has failed or hangs.
    pub(crate) fn avoid(&self, server: usize, settings: &Settings) {
        let next = (server + 1) % settings.servers.len();
        _ = self.preferred.compare_exchange(server, next, Ordering::Relaxed, Ordering::Relaxed);
        self.idle.lock().retain(|(connection, _)| connection.server != server);
    }

    /// Tries each server in turn, with its share of the timeout.
    pub(crate) async fn connect(&self, settings: &Settings) -> BackendResult<Connection> {
        let count = settings.servers.len();
        let first = self.preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for server in (first..first + count).map(|it| it % count) {
            match connect_to(&settings.servers[server], settings).await {
                Ok(ldap) => return Ok(Connection { ldap, server }),
                Err(error) => causes.push(format!("{}: {error}", settings.servers[server])),
            }
            self.avoid(server, settings);
        }
        Err(BackendError(format!("cannot connect to LDAP at {}", causes.join("; "))))
    }
}

async fn connect_to(host: &str, settings: &Settings) -> Result<Ldap, LdapError> {
    let share = settings.timeout / (settings.servers.len() as u32 + 1);
    let options = LdapConnSettings::new().set_conn_timeout(share);
    let (scheme, options) = match &settings.security {
        Security::Plain => ("ldap", options),
        Security::Tls(config) => ("ldaps", options.set_config(config.clone())),
        Security::StartTls(config) => {
            ("ldap", options.set_config(config.clone()).set_starttls(true))
        }
    };
    let host = if host.parse::<Ipv6Addr>().is_ok() { &format!("[{host}]") } else { host };
    let url = format!("{scheme}://{host}:{}", settings.port);
    let (driver, ldap) = LdapConnAsync::with_settings(options, &url).await?;
    // Whoever uses the connection next hears of its failure.
    tokio::spawn(driver.drive());
    Ok(ldap)
}
