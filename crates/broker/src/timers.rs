//! Work that the broker has to do at a given time.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Broker, Clock, Timestamp, Uptime};

type Task = Box<dyn FnOnce(&Arc<Broker>) + Send>;
type Key = (Due, u64);

/// A time on one of the two clocks. Only times on the same clock compare meaningfully.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    Wall(Timestamp),
    Steady(Uptime),
}

/// Every key of the wall clock sorts before this one, and no key of the steady clock does.
const FIRST_STEADY: Key = (Due::Steady(Uptime(0)), 0);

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
pub(crate) struct Timers {
    pending: Arc<Mutex<Pending>>,
    clock: Arc<dyn Clock>,
}

#[derive(Default)]
struct Pending {
    tasks: BTreeMap<Key, Task>,
    serial: u64,
    waker: Option<Waker>,
}

/// Dropping this cancels the task. One that is already starting still runs, so a task checks
/// that it is still wanted.
pub(crate) struct Timer {
    pending: Weak<Mutex<Pending>>,
    key: Key,
}

impl Timers {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { pending: Arc::default(), clock }
    }

    pub(crate) fn set(
        &self,
        due: impl Into<Due>,
        task: impl FnOnce(&Arc<Broker>) + Send + 'static,
    ) -> Timer {
        let mut pending = self.pending.lock();
        pending.serial += 1;
        let key = (due.into(), pending.serial);
        pending.tasks.insert(key, Box::new(task));
        let is_first = pending.first_keys().any(|first| first == key);
        if let Some(waker) = pending.waker.take_if(|_| is_first) {
            waker.wake();
        }
        Timer { pending: Arc::downgrade(&self.pending), key }
    }

    pub(crate) fn after(
        &self,
        delay: Duration,
        task: impl FnOnce(&Arc<Broker>) + Send + 'static,
    ) -> Timer {
        self.set(self.clock.uptime() + delay, task)
    }

    /// Takes the task that is most overdue, so that neither clock's tasks starve the other's.
    pub(crate) fn take_due(&self) -> Option<Task> {
        let mut pending = self.pending.lock();
        let (millis, key) = self.next(&pending)?;
        if millis > 0 {
            return None;
        }
        pending.tasks.remove(&key)
    }

    /// How long it is until a task is due. `waker` hears if an earlier one is set.
    pub(crate) fn time_to_next(&self, waker: &Waker) -> Option<Duration> {
        let mut pending = self.pending.lock();
        pending.waker = Some(waker.clone());
        let (millis, _) = self.next(&pending)?;
        Some(Duration::from_millis(millis.try_into().unwrap_or(0)))
    }

    /// The next task, and the milliseconds until it is due, which are negative if it is overdue.
    fn next(&self, pending: &Pending) -> Option<(i128, Key)> {
        let with_millis = |key: Key| {
            let (due, now) = match key.0 {
                Due::Wall(due) => (due.0, self.clock.now().0),
                Due::Steady(due) => (due.0, self.clock.uptime().0),
            };
            (i128::from(due) - i128::from(now), key)
        };
        pending.first_keys().map(with_millis).min()
    }
}

impl Pending {
    /// The first key of each clock.
    fn first_keys(&self) -> impl Iterator<Item = Key> {
        let wall = self.tasks.range(..FIRST_STEADY).next();
        let steady = self.tasks.range(FIRST_STEADY..).next();
        wall.into_iter().chain(steady).map(|(key, _)| *key)
    }
}

impl Timer {
    pub(crate) fn due(&self) -> Due {
        self.key.0
    }

    /// Lets the task run although nobody keeps this.
    pub(crate) fn detach(mut self) {
        self.pending = Weak::new();
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // The task is dropped after the lock, since it may own another timer.
        let _task = self.pending.upgrade().and_then(|it| it.lock().tasks.remove(&self.key));
    }
}
