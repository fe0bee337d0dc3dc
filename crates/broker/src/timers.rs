//! Work that the broker has to do at a given time.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use crate::{Broker, Timestamp};

type Task = Box<dyn FnOnce(&Arc<Broker>) + Send>;
type Key = (Timestamp, u64);

#[derive(Clone, Default)]
pub(crate) struct Timers(Arc<Mutex<Schedule>>);

#[derive(Default)]
struct Schedule {
    tasks: BTreeMap<Key, Task>,
    serial: u64,
    waker: Option<Waker>,
}

/// Dropping this cancels the task. One that is already starting still runs, so a task checks
/// that it is still wanted.
pub(crate) struct Timer {
    schedule: Weak<Mutex<Schedule>>,
    key: Key,
}

impl Timers {
    pub(crate) fn set(
        &self,
        due: Timestamp,
        task: impl FnOnce(&Arc<Broker>) + Send + 'static,
    ) -> Timer {
        let mut schedule = self.0.lock();
        schedule.serial += 1;
        let key = (due, schedule.serial);
        let is_first = schedule.tasks.first_key_value().is_none_or(|(first, _)| key < *first);
        schedule.tasks.insert(key, Box::new(task));
        if let Some(waker) = schedule.waker.take_if(|_| is_first) {
            waker.wake();
        }
        Timer { schedule: Arc::downgrade(&self.0), key }
    }

    pub(crate) fn take_due(&self, now: Timestamp) -> Option<Task> {
        let mut schedule = self.0.lock();
        schedule.tasks.first_entry().filter(|task| task.key().0 <= now).map(|task| task.remove())
    }

    /// When the next task is due. `waker` hears if an earlier one is set.
    pub(crate) fn next_due(&self, waker: &Waker) -> Option<Timestamp> {
        let mut schedule = self.0.lock();
        schedule.waker = Some(waker.clone());
        schedule.tasks.first_key_value().map(|((due, _), _)| *due)
    }
}

impl Timer {
    /// Lets the task run although nobody keeps this.
    pub(crate) fn detach(mut self) {
        self.schedule = Weak::new();
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // The task is dropped after the lock, since it may own another timer.
        let _task = self.schedule.upgrade().and_then(|it| it.lock().tasks.remove(&self.key));
    }
}
