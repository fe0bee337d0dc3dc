//! The revocation lists that certificates name by an `http` address.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_http_client::{Client, Url};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::issuer::Issuer;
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

    pub(super) async fn lists_at(
        &self,
        addresses: Vec<String>,
        issuer: &Issuer,
    ) -> Vec<Arc<RevocationList>> {
        let urls = addresses.iter().filter_map(|it| it.parse::<Url>().ok());
        let urls: Vec<_> = urls.filter(|it| it.scheme() == "http").take(MAX_ADDRESSES).collect();
        let mut all = Vec::new();
        for url in urls {
            let mut fetched = self.entry(&url).lock_owned().await;
            if fetched.next_fetch.is_some_and(|it| Instant::now() < it) {
                all.extend_from_slice(&fetched.lists);
                continue;
            }
            let (issuer, timeout) = (issuer.clone(), self.timeout);
            // The fetch goes on for the others if this client hangs up.
            let renewed = tokio::spawn(async move {
                fetched.renew(&url, issuer, timeout).await;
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
    /// Anybody on the path can answer, so only a list that is signed and no older takes the place of
    /// the last.
    async fn renew(&mut self, url: &Url, issuer: Issuer, timeout: Duration) {
        let since = self.lists.iter().map(|it| it.this_update).max().unwrap_or(i64::MIN);
        let is_newer =
            move |it: &Arc<RevocationList>| it.this_update >= since && it.is_signed_by(&issuer);
        let pause = match fetch(url, timeout, is_newer).await {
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

async fn fetch(
    url: &Url,
    timeout: Duration,
    is_newer: impl Fn(&Arc<RevocationList>) -> bool + Send + 'static,
) -> Result<Vec<Arc<RevocationList>>, String> {
    let body = CLIENT.get(url, Instant::now() + timeout).await.map_err(|it| it.to_string())?;
    let read = move || {
        let lists = Some(read_lists(&body)?).filter(|it| it.iter().any(is_newer));
        lists.ok_or_else(|| "it is not the issuer's, or is older than the last".to_owned())
    };
    spawn_blocking(read).await.map_err(|it| it.to_string())?
}
