//! The provider's keys as last seen, and when to ask for them again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::key::Key;

/// Anyone can send a token with a new key id, so fetches are at least this far apart.
const PAUSE: Duration = Duration::from_secs(5);
/// A key that the provider has withdrawn counts for this long at most, if the provider answers.
const MAX_AGE: Duration = Duration::from_secs(300);
/// While the provider does not answer, the keys count for this long after it last did. Whoever
/// holds a withdrawn key must not keep it good by keeping the provider out of reach.
const MAX_AGE_IN_OUTAGE: Duration = Duration::from_hours(12);
/// A client reads this, and need not learn about the operator's network.
const UNREACHABLE: &str = "the provider's keys cannot be fetched; the broker's log says why";

/// By key id, which a lone key may lack.
pub(crate) type Keys = HashMap<Option<String>, Arc<Key>>;

pub(crate) trait Source: Send + Sync + 'static {
    /// It must end within a time limit of its own.
    fn fetch(&self) -> impl Future<Output = Result<Keys, String>> + Send;
}

#[derive(Debug)]
pub(crate) struct KeySet<S> {
    source: S,
    cache: Mutex<Cache>,
}

#[derive(Debug, Default)]
struct Cache {
    keys: Keys,
    fetched: Option<Instant>,
    /// When the last fetch ended, and whether it failed. A failure leaves the keys as they were.
    tried: Option<Instant>,
    has_failed: bool,
    /// This channel carries nothing, and closes when the latest fetch ends.
    latest_fetch: Option<watch::Receiver<()>>,
}

impl Cache {
    fn is_fetch_due(&self, id: &Option<String>, now: Instant) -> bool {
        let is_known = self.keys.contains_key(id) && !self.has_failed;
        self.tried.is_none_or(|tried| now >= tried + if is_known { MAX_AGE } else { PAUSE })
    }

    fn running_fetch(&self) -> Option<watch::Receiver<()>> {
        self.latest_fetch.clone().filter(|fetch| fetch.has_changed().is_ok())
    }

    fn key(&self, id: &Option<String>, now: Instant) -> Option<&Arc<Key>> {
        let is_trusted = self.fetched.is_some_and(|fetched| now < fetched + MAX_AGE_IN_OUTAGE);
        self.keys.get(id).filter(|_| is_trusted)
    }

    fn answer(&self, id: &Option<String>, now: Instant) -> Result<Option<Arc<Key>>, String> {
        match self.key(id, now) {
            None if self.has_failed => Err(UNREACHABLE.into()),
            key => Ok(key.cloned()),
        }
    }
}

impl<S: Source> KeySet<S> {
    pub(crate) fn new(source: S) -> Arc<Self> {
        Arc::new(Self { source, cache: Mutex::default() })
    }

    /// Waits for one fetch at most.
    pub(crate) async fn find(
        self: &Arc<Self>,
        id: Option<&str>,
        now: Instant,
    ) -> Result<Option<Arc<Key>>, String> {
        let id = id.map(String::from);
        if let Some(mut fetch) = self.fetch_to_wait_for(&id, now) {
            _ = fetch.changed().await;
        }
        self.cache.lock().answer(&id, now)
    }

    /// Starts a fetch if one is due and none runs. The fetch is a task of its own, so it goes on if
    /// the client that caused it hangs up.
    fn fetch_to_wait_for(
        self: &Arc<Self>,
        id: &Option<String>,
        now: Instant,
    ) -> Option<watch::Receiver<()>> {
        let mut cache = self.cache.lock();
        if !cache.is_fetch_due(id, now) {
            return None;
        }
        if let Some(running) = cache.running_fetch() {
            // Only a login that is likely to gain by it waits for another's fetch. So a provider
            // that stays silent delays one login at a time.
            return (cache.key(id, now).is_none() && !cache.has_failed).then_some(running);
        }
        let (is_running, fetch) = watch::channel(());
        cache.latest_fetch = Some(fetch.clone());
        let set = self.clone();
        tokio::spawn(async move {
            set.refresh(now).await;
            drop(is_running);
        });
        Some(fetch)
    }

    async fn refresh(&self, now: Instant) {
        let fetched = self.source.fetch().await.inspect_err(|failure| tracing::warn!("{failure}"));
        let mut cache = self.cache.lock();
        cache.tried = Some(now.max(Instant::now()));
        cache.has_failed = fetched.is_err();
        if let Ok(keys) = fetched {
            cache.keys = keys;
            cache.fetched = cache.tried;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::{Context, Waker};

    use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
    use tokio::time::timeout;

    use super::*;

    type Answer = Result<&'static str, &'static str>;

    /// Counts the fetches, and answers each with the id of its one key, or with a failure.
    struct Scripted {
        fetches: AtomicUsize,
        answers: tokio::sync::Mutex<UnboundedReceiver<Answer>>,
    }

    impl Source for Scripted {
        async fn fetch(&self) -> Result<Keys, String> {
            self.fetches.fetch_add(1, Ordering::Relaxed);
            let mut answers = self.answers.lock().await;
            let id = timeout(Duration::from_secs(20), answers.recv()).await.unwrap().unwrap()?;
            let jwk = serde_json::json!({"kty": "oct", "k": "A".repeat(43)});
            let key = Key::from_jwk(&serde_json::from_value(jwk).unwrap())?;
            Ok(Keys::from([(Some(id.into()), Arc::new(key))]))
        }
    }

    fn scripted(script: &[Answer]) -> (Arc<KeySet<Scripted>>, UnboundedSender<Answer>) {
        let (answer, answers) = unbounded_channel();
        script.iter().for_each(|step| answer.send(*step).unwrap());
        (KeySet::new(Scripted { fetches: AtomicUsize::new(0), answers: answers.into() }), answer)
    }

    /// How many there have been since the last call.
    fn fetches(set: &KeySet<Scripted>) -> usize {
        set.source.fetches.swap(0, Ordering::Relaxed)
    }

    /// Starts a login, and checks that it waits.
    fn waiting<F: Future>(login: F) -> Pin<Box<F>> {
        let mut login = Box::pin(login);
        assert!(login.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        login
    }

    /// Ahead of the real clock, so that only the test moves time.
    fn start() -> Instant {
        Instant::now() + Duration::from_secs(3600)
    }

    #[tokio::test]
    async fn keys_are_fetched_when_unknown_or_old_but_never_in_a_hurry() {
        let (set, _) = scripted(&[Ok("a"), Ok("b"), Ok("c"), Err("down"), Ok("d")]);
        let start = start();
        for (second, id, expected, fetched) in [
            (0, "a", Ok(true), 1),
            (4, "b", Ok(false), 0),
            (5, "b", Ok(true), 1),
            (5, "a", Ok(false), 0),
            (304, "b", Ok(true), 0),
            (305, "b", Ok(false), 1),
            (605, "c", Ok(true), 1),
            (609, "d", Err(UNREACHABLE.to_owned()), 0),
            (610, "c", Ok(false), 1),
        ] {
            let found = set.find(Some(id), start + Duration::from_secs(second)).await;
            let outcome = (found.map(|key| key.is_some()), fetches(&set));
            assert_eq!(outcome, (expected, fetched), "{id} at {second} s");
        }
    }

    #[tokio::test]
    async fn keys_outlast_an_outage_only_for_a_time() {
        let (set, _) = scripted(&[Ok("a"), Err("down"), Err("down"), Ok("a")]);
        let start = start();
        let is_known = async |time| set.find(Some("a"), time).await.map(|key| key.is_some());
        let end = start + MAX_AGE_IN_OUTAGE;
        assert_eq!(is_known(start).await, Ok(true));
        assert_eq!(is_known(end - PAUSE).await, Ok(true));
        assert_eq!(is_known(end).await, Err(UNREACHABLE.to_owned()));
        assert_eq!(is_known(end + PAUSE).await, Ok(true));
    }

    #[tokio::test]
    async fn logins_that_come_together_share_a_fetch() {
        let (set, answer) = scripted(&[]);
        let now = start();
        let mut logins: Vec<_> = (0..4).map(|_| waiting(set.find(Some("a"), now))).collect();
        // The client that caused the fetch hangs up.
        drop(logins.remove(0));
        answer.send(Ok("a")).unwrap();
        for login in logins {
            assert!(login.await.unwrap().is_some());
        }
        assert_eq!(fetches(&set), 1);
    }

    #[tokio::test]
    async fn a_silent_provider_holds_up_one_login() {
        let (set, answer) = scripted(&[Ok("a"), Err("down")]);
        let start = start();
        set.find(Some("a"), start).await.unwrap();
        set.find(Some("b"), start + PAUSE).await.unwrap_err();
        let later = start + PAUSE * 2;
        let first = waiting(set.find(Some("b"), later));
        assert!(set.find(Some("a"), later).await.unwrap().is_some());
        assert_eq!(set.find(Some("b"), later).await.unwrap_err(), UNREACHABLE);
        answer.send(Ok("b")).unwrap();
        assert!(first.await.unwrap().is_some());
        assert_eq!(fetches(&set), 3);
    }
}
