//! Waiting without holding a thread: the clocks, timers, background tasks and pending results.
//!
//! Whatever may have to wait is a future. On one machine nearly all are ready at their first poll.
//! A connection polls its own with its inbox's waker, and [`Timers`] runs those that belong to no
//! connection. Nothing here starts a thread or needs a runtime, so a simulation can drive it all.

mod bounded_log;
mod clock;
mod keyed_lock;
mod pending;
mod promise;
mod spawn;
mod timers;

pub use self::bounded_log::BoundedLog;
pub use self::clock::{Clock, SystemClock, Uptime};
pub use self::keyed_lock::{KeyGuard, KeyedLock};
pub use self::pending::{Pending, poll_once, ready};
pub use self::promise::{Promise, Resolver};
pub use self::timers::{Due, Timer, Timers};
