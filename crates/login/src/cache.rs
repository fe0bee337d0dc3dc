//! A cache in front of a back end, which all connections share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use ferrymq_access::{AccessRequest, Authorizer, BackendResult, Login, LoginBackend, LoginRequest};
use ferrymq_task::Pending;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// This many logins are kept, and as many other answers.
const MAX_ENTRIES: usize = 100_000;

/// It is the digest of a request, so its size is fixed.
type Key = [u8; 32];

/// The failure of a back end is never kept.
pub struct CachedBackend {
    backend: Arc<dyn LoginBackend>,
    logins: Cache<Option<Login>>,
    access: Arc<Cache<bool>>,
}

struct CachedAuthorizer {
    authorizer: Arc<dyn Authorizer>,
    login: Key,
    access: Arc<Cache<bool>>,
}

struct Cache<T> {
    lifetime: Duration,
    keeps_refusals: bool,
    entries: Mutex<Generations<T>>,
}

/// Entries go in bulk: the newer ones become the older ones once a lifetime has passed, or when
/// they are half of all that may be kept.
struct Generations<T> {
    newer: HashMap<Key, (Instant, T)>,
    older: HashMap<Key, (Instant, T)>,
    newer_since: Instant,
}

impl CachedBackend {
    pub fn new(backend: Arc<dyn LoginBackend>, lifetime: Duration, keeps_refusals: bool) -> Self {
        let logins = Cache::new(lifetime, keeps_refusals);
        Self { backend, logins, access: Arc::new(Cache::new(lifetime, keeps_refusals)) }
    }
}

impl LoginBackend for CachedBackend {
    fn log_in(self: Arc<Self>, request: LoginRequest) -> Pending<BackendResult<Option<Login>>> {
        Box::pin(async move {
            let key = key_of_login(&request);
            if let Some(known) = self.logins.get(&key) {
                return Ok(known);
            }
            let login = self.backend.clone().log_in(request).await?;
            let login = login.map(|Login { tags, authorizer }| {
                let cached =
                    CachedAuthorizer { authorizer, login: key, access: self.access.clone() };
                Login { tags, authorizer: Arc::new(cached) }
            });
            self.logins.put(key, login.clone(), login.is_none());
            Ok(login)
        })
    }

    fn clear_cache(&self) {
        self.logins.clear();
        self.access.clear();
    }
}

impl Authorizer for CachedAuthorizer {
    fn allows(
        self: Arc<Self>,
        request: AccessRequest,
        tags: Arc<[String]>,
    ) -> Pending<BackendResult<bool>> {
        Box::pin(async move {
            let tag_list = tags.join(" ");
            let texts = request.parameters().into_iter().map(|(_, it)| it.as_bytes());
            let key = digest([&self.login, tag_list.as_bytes()].into_iter().chain(texts).map(Some));
            if let Some(known) = self.access.get(&key) {
                return Ok(known);
            }
            let is_allowed = self.authorizer.clone().allows(request, tags).await?;
            self.access.put(key, is_allowed, !is_allowed);
            Ok(is_allowed)
        })
    }
}

impl fmt::Debug for CachedBackend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("CachedBackend").field(&self.backend).finish()
    }
}

impl<T: Clone> Cache<T> {
    fn new(lifetime: Duration, keeps_refusals: bool) -> Self {
        let (newer, older) = Default::default();
        let entries = Generations { newer, older, newer_since: Instant::now() };
        Self { lifetime, keeps_refusals, entries: Mutex::new(entries) }
    }

    fn get(&self, key: &Key) -> Option<T> {
        let entries = self.entries.lock();
        let (since, value) = entries.newer.get(key).or_else(|| entries.older.get(key))?;
        (since.elapsed() < self.lifetime).then(|| value.clone())
    }

    fn put(&self, key: Key, value: T, is_refusal: bool) {
        if is_refusal && !self.keeps_refusals {
            return;
        }
        let now = Instant::now();
        let mut entries = self.entries.lock();
        if entries.newer.len() >= MAX_ENTRIES / 2 || now - entries.newer_since >= self.lifetime {
            entries.older = mem::take(&mut entries.newer);
            entries.newer_since = now;
        }
        entries.newer.insert(key, (now, value));
    }

    fn clear(&self) {
        let mut entries = self.entries.lock();
        (entries.newer, entries.older) = Default::default();
    }
}

fn key_of_login(request: &LoginRequest) -> Key {
    let LoginRequest { user, password, vhost, client_id, address, is_authenticated } = request;
    let (address, stage) = (address.to_string(), [u8::from(*is_authenticated)]);
    let texts = [Some(user), vhost.as_ref(), client_id.as_ref(), Some(&address)];
    let texts = texts.into_iter().map(|it| it.map(String::as_bytes));
    digest(texts.chain([password.as_deref(), Some(&stage[..])]))
}

/// Each field has its length before it, so that no two lists have the same bytes.
fn digest<'a>(fields: impl Iterator<Item = Option<&'a [u8]>>) -> Key {
    let mut hash = Sha256::new();
    for field in fields {
        hash.update(field.map_or(u64::MAX, |it| it.len() as u64).to_le_bytes());
        hash.update(field.unwrap_or_default());
    }
    hash.finalize().into()
}
