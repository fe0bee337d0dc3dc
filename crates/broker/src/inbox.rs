//! How the broker gets a connection's attention.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

use crate::meter::SharedMeter;
use crate::{ConsumerId, Timestamp};

/// Why a connection ends, when its client did not ask for that.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Closure {
    #[error("the broker is shutting down")]
    Shutdown,
    /// The log can no longer be written, so nothing more can be acknowledged.
    #[error("the broker cannot write to its storage")]
    Unavailable,
    /// Another connection has claimed its session.
    #[error("another connection has taken over")]
    TakenOver,
    /// The client did not log in in time, or missed its heartbeats.
    #[error("the client has been silent for too long")]
    Silence,
    /// An operator closed it, or deleted its user or virtual host.
    #[error("{0}")]
    Forced(Box<str>),
    /// It has lost a permission that it was using.
    #[error("{0}")]
    Unauthorized(Box<str>),
    /// Its token has ended. The client may come back with another.
    #[error("the token has expired")]
    Expired,
    /// Serving it has panicked.
    #[error("an internal error; see the broker's log")]
    Fault,
}

/// It holds only who has news, never messages, so it stays small however far its reader lags.
#[derive(Debug, Default)]
pub struct Inbox {
    news: Mutex<News>,
    stalled: AtomicBool,
    held_back: AtomicBool,
    /// The weight of what the connection's consumers have not yet settled.
    pub(crate) unsettled: AtomicUsize,
    /// Bytes from the client, and to it.
    pub(crate) octets: SharedMeter<2>,
}

#[derive(Debug, Default)]
struct News {
    ready: VecDeque<ConsumerId>,
    nudged: bool,
    closure: Option<Closure>,
    unread_at_hang_up: Option<u64>,
    waker: Option<Waker>,
}

impl Inbox {
    /// Says that `consumer` has something to collect.
    pub fn ring(&self, consumer: ConsumerId) {
        self.post(|news| news.ready.push_back(consumer));
    }

    /// Asks for another turn: something has been committed, or work was left over.
    pub fn nudge(&self) {
        self.post(|news| news.nudged = true);
    }

    pub fn close(&self, closure: Closure) {
        self.post(|news| _ = news.closure.get_or_insert(closure));
    }

    pub fn next_ready(&self) -> Option<ConsumerId> {
        self.news.lock().ready.pop_front()
    }

    /// Whether the connection should take a turn. If not, `waker` hears when that may have changed.
    pub fn poll(&self, waker: &Waker, can_deliver: bool) -> Result<bool, Closure> {
        let mut news = self.news.lock();
        if let Some(closure) = news.closure.take() {
            return Err(closure);
        }
        let has_news = mem::take(&mut news.nudged) || (can_deliver && !news.ready.is_empty());
        if !has_news && !news.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            news.waker = Some(waker.clone());
        }
        Ok(has_news)
    }

    /// Whether the client has stopped reading, so that its socket takes no more.
    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, Ordering::Relaxed);
    }

    /// Whether an alarm keeps the client's messages from being read.
    pub fn is_held_back(&self) -> bool {
        self.held_back.load(Ordering::Relaxed)
    }

    pub(crate) fn set_held_back(&self, held_back: bool) {
        self.held_back.store(held_back, Ordering::Relaxed);
    }

    /// The client has hung up while it was held back, with so many of its bytes yet to be handled.
    pub fn note_hang_up(&self, unread: u64) {
        self.post(|news| {
            news.unread_at_hang_up = Some(unread);
            news.nudged = true;
        });
    }

    pub(crate) fn unread_at_hang_up(&self) -> Option<u64> {
        self.news.lock().unread_at_hang_up
    }

    pub fn count_octets(&self, received: usize, sent: usize, now: Timestamp) {
        self.octets.add(now, [(0, received as u64), (1, sent as u64)]);
    }

    fn post(&self, change: impl FnOnce(&mut News)) {
        let mut news = self.news.lock();
        change(&mut news);
        let waker = news.waker.take();
        drop(news);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
