//! How the broker gets a connection's attention.

use std::collections::VecDeque;
use std::mem;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Wake, Waker};

use ferrymq_message::Timestamp;
use parking_lot::Mutex;

use crate::stats::{ByteCounts, ByteMeter};

/// Why a connection ends, when its client did not ask for that.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    #[error("the broker is shutting down")]
    Shutdown,
    /// The log can no longer be written, so nothing more can be acknowledged.
    #[error("the broker cannot write to its storage")]
    Unavailable,
    /// The answer to a request could not be sent before the cluster has a quorum again.
    #[error("no quorum")]
    NoQuorum,
    /// Another connection has claimed its session.
    #[error("another connection has taken over")]
    TakenOver,
    /// The client did not log in in time, or missed its heartbeats.
    #[error("the client has been silent for too long")]
    IdleTimeout,
    /// An operator closed it, or deleted its user or virtual host.
    #[error("{0}")]
    Forced(Box<str>),
    /// The connection has lost a permission that it was using.
    #[error("{0}")]
    Unauthorized(Box<str>),
    /// The connection's token has expired. The client may come back with another.
    #[error("the token has expired")]
    Expired,
    /// Serving the connection has panicked.
    #[error("an internal error; see the broker's log")]
    InternalError,
}

/// Why a connection has ended, for the log.
#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
pub enum EndReason {
    #[default]
    #[error("the connection was lost, or the client left without a word")]
    Lost,
    #[error("the client has closed it")]
    Goodbye,
    /// The client has sent something that is malformed or refused.
    #[error("{0}")]
    ClientError(Box<str>),
    #[error("{0}")]
    Closed(CloseReason),
}

/// A connection's notifications. It names the consumers that are ready and never holds a message,
/// so it stays small however far its reader lags.
#[derive(Debug, Default)]
pub struct Inbox {
    state: Mutex<InboxState>,
    stalled: AtomicBool,
    blocked: AtomicBool,
    was_refused: AtomicBool,
    /// The weight of what the connection's consumers have not yet settled.
    pub unacked: AtomicUsize,
    pub bytes: ByteMeter,
}

#[derive(Debug, Default)]
struct InboxState {
    ready: VecDeque<ConsumerId>,
    wants_turn: bool,
    end_reason: EndReason,
    /// Whether the connection has yet to hear that it is [closed](EndReason::Closed).
    must_close: bool,
    unread_at_hang_up: Option<u64>,
    waker: Option<Waker>,
}

impl Inbox {
    /// Says that `consumer` has something to collect.
    pub fn mark_ready(&self, consumer: ConsumerId) {
        self.notify(|state| state.ready.push_back(consumer));
    }

    /// Asks for another turn: something has been committed, or work was left over.
    pub fn request_turn(&self) {
        self.notify(|state| state.wants_turn = true);
    }

    pub fn close(&self, close_reason: CloseReason) {
        self.notify(|state| {
            if !mem::replace(&mut state.must_close, true) {
                state.end_reason = EndReason::Closed(close_reason);
            }
        });
    }

    /// The connection is ending of its own accord. The first reason stands.
    pub fn note_end(&self, reason: EndReason) {
        let mut state = self.state.lock();
        if state.end_reason == EndReason::Lost {
            state.end_reason = reason;
        }
    }

    /// The client is not let in. Returns whether that has been said before.
    pub fn note_refused(&self) -> bool {
        self.was_refused.swap(true, Ordering::Relaxed)
    }

    pub fn end_reason(&self) -> EndReason {
        self.state.lock().end_reason.clone()
    }

    pub fn next_ready(&self) -> Option<ConsumerId> {
        self.state.lock().ready.pop_front()
    }

    /// Whether the connection should take a turn. If not, `waker` hears when that may have changed.
    pub fn poll(&self, waker: &Waker, can_deliver: bool) -> Result<bool, CloseReason> {
        let mut state = self.state.lock();
        if mem::take(&mut state.must_close)
            && let EndReason::Closed(close_reason) = &state.end_reason
        {
            return Err(close_reason.clone());
        }
        let has_work = mem::take(&mut state.wants_turn) || (can_deliver && !state.ready.is_empty());
        if !has_work && !state.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            state.waker = Some(waker.clone());
        }
        Ok(has_work)
    }

    /// A [`poll`](Self::poll) for which a consumer that is ready counts as work.
    pub fn poll_with_deliveries(&self, waker: &Waker) -> Result<bool, CloseReason> {
        let can_deliver = true;
        self.poll(waker, can_deliver)
    }

    /// A [`poll`](Self::poll) that ignores the consumers.
    pub fn poll_without_deliveries(&self, waker: &Waker) -> Result<bool, CloseReason> {
        let can_deliver = false;
        self.poll(waker, can_deliver)
    }

    /// Whether the client has stopped reading, so that its socket takes no more.
    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, Ordering::Relaxed);
    }

    /// Whether an alarm keeps the client's messages from being read.
    pub fn is_blocked(&self) -> bool {
        self.blocked.load(Ordering::Relaxed)
    }

    pub fn set_blocked(&self, blocked: bool) {
        self.blocked.store(blocked, Ordering::Relaxed);
    }

    /// The client has hung up while it was blocked, with so many of its bytes yet to be handled.
    pub fn note_hang_up(&self, unread: u64) {
        self.notify(|state| {
            state.unread_at_hang_up = Some(unread);
            state.wants_turn = true;
        });
    }

    pub fn unread_at_hang_up(&self) -> Option<u64> {
        self.state.lock().unread_at_hang_up
    }

    pub fn count_bytes(&self, received: usize, sent: usize, now: Timestamp) {
        self.bytes.add(now, ByteCounts { received: received as u64, sent: sent as u64 });
    }

    fn notify(&self, change: impl FnOnce(&mut InboxState)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// A consumer's id, which is unique in its gateway and never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(NonZeroU64);

/// Some protocols' clients know their consumers by number. An id that the gateway never made is
/// harmless, and 0 stands for one of those.
impl From<u64> for ConsumerId {
    fn from(number: u64) -> Self {
        Self(NonZeroU64::new(number).unwrap_or(NonZeroU64::MAX))
    }
}

impl From<ConsumerId> for u64 {
    fn from(consumer: ConsumerId) -> Self {
        consumer.0.get()
    }
}

/// Waking an inbox asks its connection for another turn.
impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.request_turn();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.request_turn();
    }
}
