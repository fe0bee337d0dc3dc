//! The revocation lists that certificates name by an `http` address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_http_client::{Client, Url};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::list::{MAX_LIST_BYTES, RevocationList, read_lists};

/// A list is fetched again when a client comes this long after it was.
const REFRESH_AFTER: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A certificate's further addresses are not asked.
const MAX_ADDRESSES: usize = 4;
/// With more addresses than this, all that has been fetched is forgotten.
const MAX_KNOWN: usize = 1024;
const CLIENT: Client = Client { tls: None, max_redirects: 3, max_body_bytes: MAX_LIST_BYTES };

pub(super) struct RemoteLists {
    timeout: Duration,
    /// The clients that need one address wait for one fetch.
    known: Mutex<HashMap<Url, Arc<tokio::sync::Mutex<Fetched>>>>,
}

#[derive(Default)]
struct Fetched {
    /// These stay while the server is down, and count until they are out of date.
    lists: Vec<Arc<RevocationList>>,
    next_fetch: Option<Instant>,
}

impl RemoteLists {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, known: Mutex::default() }
    }

    pub(super) async fn lists_at(&self, addresses: Vec<String>) -> Vec<Arc<RevocationList>> {
        let urls = addresses.iter().filter_map(|it| it.parse::<Url>().ok());
        let urls: Vec<_> = urls.filter(|it| it.scheme() == "http").take(MAX_ADDRESSES).collect();
        let mut all = Vec::new();
        for url in urls {
            let mut fetched = self.entry(&url).lock_owned().await;
            let timeout = self.timeout;
            if fetched.next_fetch.is_some_and(|it| Instant::now() < it) {
                all.extend_from_slice(&fetched.lists);
                continue;
            }
            // The fetch goes on for the others if this client hangs up.
            let renewed = tokio::spawn(async move {
                fetched.renew(&url, timeout).await;
                fetched.lists.clone()
            });
            all.extend(renewed.await.unwrap_or_default());
        }
        all
    }

    fn entry(&self, url: &Url) -> Arc<tokio::sync::Mutex<Fetched>> {
        let mut known = self.known.lock();
        if known.len() > MAX_KNOWN {
            known.clear();
        }
        known.entry(url.clone()).or_default().clone()
    }
}

impl Fetched {
    async fn renew(&mut self, url: &Url, timeout: Duration) {
        let pause = match fetch(url, timeout).await {
            Ok(lists) => {
                self.lists = lists;
                REFRESH_AFTER
            }
            Err(cause) => {
                tracing::warn!(address = url.as_str(), ?cause, "cannot fetch a revocation list");
                RETRY_AFTER
            }
        };
        self.next_fetch = Some(Instant::now() + pause);
    }
}

async fn fetch(url: &Url, timeout: Duration) -> Result<Vec<Arc<RevocationList>>, String> {
    let body = CLIENT.get(url, Instant::now() + timeout).await.map_err(|it| it.to_string())?;
    spawn_blocking(move || read_lists(&body)).await.map_err(|it| it.to_string())?
}
