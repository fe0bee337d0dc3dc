//! The provider's keys as last seen, and when to ask for them again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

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

pub(crate) trait Source {
    fn fetch(&self) -> Result<Keys, String>;
}

#[derive(Debug)]
pub(crate) struct KeySet<S> {
    source: S,
    seen: Mutex<Seen>,
    /// Held through a fetch, so that there is one at a time. It guards no data.
    turn: Mutex<()>,
}

#[derive(Debug, Default)]
struct Seen {
    keys: Keys,
    fetched: Option<Instant>,
    /// When the last fetch ended, and whether it failed. A failure leaves the keys as they were.
    tried: Option<Instant>,
    has_failed: bool,
}

impl Seen {
    fn is_due(&self, id: &Option<String>, now: Instant) -> bool {
        let is_content = self.keys.contains_key(id) && !self.has_failed;
        self.tried.is_none_or(|tried| now >= tried + if is_content { MAX_AGE } else { PAUSE })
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
    pub(crate) fn new(source: S) -> Self {
        Self { source, seen: Mutex::default(), turn: Mutex::default() }
    }

    pub(crate) fn find(&self, id: Option<&str>, now: Instant) -> Result<Option<Arc<Key>>, String> {
        let id = id.map(String::from);
        let seen = self.seen.lock();
        if !seen.is_due(&id, now) {
            return seen.answer(&id, now);
        }
        // Only a login that is likely to gain by it waits for another's fetch. So a provider that
        // stays silent holds up one thread, and not all that check logins.
        let waits = seen.key(&id, now).is_none() && !seen.has_failed;
        drop(seen);
        let turn = if waits { Some(self.turn.lock()) } else { self.turn.try_lock() };
        if turn.is_some() && self.seen.lock().is_due(&id, now) {
            self.refresh(now);
        }
        self.seen.lock().answer(&id, now)
    }

    fn refresh(&self, now: Instant) {
        let fetched = self.source.fetch().inspect_err(|failure| tracing::warn!("{failure}"));
        let mut seen = self.seen.lock();
        seen.tried = Some(now.max(Instant::now()));
        seen.has_failed = fetched.is_err();
        if let Ok(keys) = fetched {
            seen.keys = keys;
            seen.fetched = seen.tried;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, Sender, channel};

    use super::*;

    type Answer = Result<&'static str, &'static str>;

    /// Announces each fetch, and answers it with the id of its one key, or with a failure.
    struct Scripted {
        asked: Sender<()>,
        answers: Mutex<Receiver<Answer>>,
    }

    impl Source for Scripted {
        fn fetch(&self) -> Result<Keys, String> {
            self.asked.send(()).unwrap();
            let id = self.answers.lock().recv_timeout(Duration::from_secs(20)).unwrap()?;
            let jwk = serde_json::json!({"kty": "oct", "k": "A".repeat(43)});
            let key = Key::from_jwk(&serde_json::from_value(jwk).unwrap())?;
            Ok(Keys::from([(Some(id.into()), Arc::new(key))]))
        }
    }

    fn scripted(script: &[Answer]) -> (KeySet<Scripted>, Sender<Answer>, Receiver<()>) {
        let ((asked, fetches), (answer, answers)) = (channel(), channel());
        script.iter().for_each(|step| answer.send(*step).unwrap());
        (KeySet::new(Scripted { asked, answers: Mutex::new(answers) }), answer, fetches)
    }

    /// Ahead of the real clock, so that only the test moves time.
    fn start() -> Instant {
        Instant::now() + Duration::from_secs(3600)
    }

    #[test]
    fn keys_are_fetched_when_unknown_or_old_but_never_in_a_hurry() {
        let (set, _, fetches) = scripted(&[Ok("a"), Ok("b"), Ok("c"), Err("down"), Ok("d")]);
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
            let found = set.find(Some(id), start + Duration::from_secs(second));
            let outcome = (found.map(|key| key.is_some()), fetches.try_iter().count());
            assert_eq!(outcome, (expected, fetched), "{id} at {second} s");
        }
    }

    #[test]
    fn keys_outlast_an_outage_only_for_a_time() {
        let (set, _, _fetches) = scripted(&[Ok("a"), Err("down"), Err("down"), Ok("a")]);
        let start = start();
        let is_known = |time| set.find(Some("a"), time).map(|key| key.is_some());
        let end = start + MAX_AGE_IN_OUTAGE;
        assert_eq!(is_known(start), Ok(true));
        assert_eq!(is_known(end - PAUSE), Ok(true));
        assert_eq!(is_known(end), Err(UNREACHABLE.to_owned()));
        assert_eq!(is_known(end + PAUSE), Ok(true));
    }

    #[test]
    fn logins_that_come_together_share_a_fetch() {
        let (set, answer, fetches) = scripted(&[]);
        let now = start();
        std::thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| set.find(Some("a"), now).unwrap().unwrap());
            }
            fetches.recv().unwrap();
            answer.send(Ok("a")).unwrap();
        });
        assert_eq!(fetches.try_iter().count(), 0);
    }

    #[test]
    fn a_silent_provider_holds_up_one_login() {
        let (set, answer, fetches) = scripted(&[Ok("a"), Err("down")]);
        let start = start();
        set.find(Some("a"), start).unwrap();
        set.find(Some("b"), start + PAUSE).unwrap_err();
        let later = start + PAUSE * 2;
        std::thread::scope(|threads| {
            threads.spawn(|| set.find(Some("b"), later).unwrap().unwrap());
            assert_eq!(fetches.iter().take(3).count(), 3);
            assert!(set.find(Some("a"), later).unwrap().is_some());
            assert_eq!(set.find(Some("b"), later).unwrap_err(), UNREACHABLE);
            answer.send(Ok("b")).unwrap();
        });
    }
}
