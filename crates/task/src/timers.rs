//! Callbacks that are due at a given time. One task of the runtime runs them all, one at a time.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use async_task::Runnable;
use ferrymq_message::Timestamp;
use parking_lot::Mutex;

use crate::clock::{Clock, Uptime};
use crate::promise::Resolver;

type Callback = Box<dyn FnOnce() + Send>;

/// What runs a job on a thread that may be held up.
pub(crate) type BlockingPool = Arc<dyn Fn(Callback) + Send + Sync>;

/// The serial number orders the callbacks that are due together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    due: Due,
    serial: u64,
}

/// A time on one of the two clocks. Only times on the same clock compare meaningfully.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    Wall(Timestamp),
    Steady(Uptime),
}

/// Every key of the wall clock sorts before this one, and no key of the steady clock does.
const FIRST_STEADY: Key = Key { due: Due::Steady(Uptime(0)), serial: 0 };

impl From<Timestamp> for Due {
    fn from(time: Timestamp) -> Self {
        Self::Wall(time)
    }
}

impl From<Uptime> for Due {
    fn from(time: Uptime) -> Self {
        Self::Steady(time)
    }
}

#[derive(Clone)]
pub struct Timers {
    schedule: Arc<Mutex<Schedule>>,
    clock: Arc<dyn Clock>,
    pub(crate) tasks: Arc<Mutex<RunningTasks>>,
}

/// The background tasks that have not ended, and who waits for there to be none.
#[derive(Default)]
pub(crate) struct RunningTasks {
    pub count: usize,
    pub waiters: Vec<Resolver>,
    pub blocking_pool: Option<BlockingPool>,
}

#[derive(Default)]
struct Schedule {
    callbacks: BTreeMap<Key, Callback>,
    serial: u64,
    waker: Option<Waker>,
    is_stopped: bool,
}

/// Dropping this cancels the callback. One that is already starting still runs, so a callback
/// checks that it is still wanted.
pub struct Timer {
    schedule: Weak<Mutex<Schedule>>,
    key: Key,
}

impl Timers {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { schedule: Arc::default(), clock, tasks: Arc::default() }
    }

    pub fn set(&self, due: impl Into<Due>, callback: impl FnOnce() + Send + 'static) -> Timer {
        let mut schedule = self.schedule.lock();
        if schedule.is_stopped {
            drop(schedule);
            return Timer { schedule: Weak::new(), key: Key { due: due.into(), serial: 0 } };
        }
        let key = schedule.insert(due.into(), Box::new(callback));
        Timer { schedule: Arc::downgrade(&self.schedule), key }
    }

    /// Queues a task that has been woken. Even after a stop it is not dropped here, since whoever
    /// wakes it may hold a lock that dropping it takes.
    pub(crate) fn run_soon(&self, task: Runnable) {
        let now = self.uptime();
        self.schedule.lock().insert(now.into(), Box::new(|| _ = task.run()));
    }

    pub fn after(&self, delay: Duration, callback: impl FnOnce() + Send + 'static) -> Timer {
        self.set(self.clock.uptime() + delay, callback)
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    #[inline]
    pub fn uptime(&self) -> Uptime {
        self.clock.uptime()
    }

    /// Runs the callback that is most overdue, so that neither clock starves the other.
    /// Returns whether one was due.
    pub fn run_next(&self) -> bool {
        let mut schedule = self.schedule.lock();
        let due = self.next(&schedule).filter(|(millis, _)| *millis <= 0 && !schedule.is_stopped);
        let callback = due.and_then(|(_, key)| schedule.callbacks.remove(&key));
        drop(schedule);
        callback.map(|callback| callback()).is_some()
    }

    /// Drops every callback, and runs none from now on. Callbacks may own what owns the timers.
    pub fn stop(&self) {
        self.schedule.lock().is_stopped = true;
        // Dropping one task may wake another.
        loop {
            let callbacks = mem::take(&mut self.schedule.lock().callbacks);
            if callbacks.is_empty() {
                return;
            }
        }
    }

    /// How long it is until a callback is due. `waker` hears if an earlier one is set.
    pub fn time_to_next(&self, waker: &Waker) -> Option<Duration> {
        let mut schedule = self.schedule.lock();
        schedule.waker = Some(waker.clone());
        let (millis, _) = self.next(&schedule).filter(|_| !schedule.is_stopped)?;
        Some(Duration::from_millis(millis.try_into().unwrap_or(0)))
    }

    /// The next callback, and the milliseconds until it is due, which are negative if it is
    /// overdue.
    fn next(&self, schedule: &Schedule) -> Option<(i128, Key)> {
        let with_millis = |key: Key| {
            let (due, now) = match key.due {
                Due::Wall(due) => (due.0, self.clock.now().0),
                Due::Steady(due) => (due.0, self.clock.uptime().0),
            };
            (i128::from(due) - i128::from(now), key)
        };
        schedule.first_keys().map(with_millis).min()
    }
}

impl Schedule {
    fn insert(&mut self, due: Due, callback: Callback) -> Key {
        self.serial += 1;
        let key = Key { due, serial: self.serial };
        self.callbacks.insert(key, callback);
        let is_first = self.first_keys().any(|first| first == key);
        if let Some(waker) = self.waker.take_if(|_| is_first) {
            waker.wake();
        }
        key
    }

    /// The first key of each clock.
    fn first_keys(&self) -> impl Iterator<Item = Key> {
        let wall = self.callbacks.range(..FIRST_STEADY).next();
        let steady = self.callbacks.range(FIRST_STEADY..).next();
        wall.into_iter().chain(steady).map(|(key, _)| *key)
    }
}

impl Timer {
    pub fn due(&self) -> Due {
        self.key.due
    }

    /// Lets the callback run although nobody keeps this.
    pub fn detach(mut self) {
        self.schedule = Weak::new();
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // The callback is dropped after the lock, since it may own another timer.
        let _callback =
            self.schedule.upgrade().and_then(|it| it.lock().callbacks.remove(&self.key));
    }
}
