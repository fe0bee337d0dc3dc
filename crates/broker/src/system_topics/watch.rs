//! Renewing a virtual host's figures for as long as somebody watches them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrymq_queue::Inbox;
use ferrymq_task::Timers;
use parking_lot::Mutex;

use crate::system_topics::figures::{Figures, History, Measurement};

type Measure = dyn Fn(&str) -> Option<Measurement> + Send + Sync;

pub(crate) struct SystemTopics {
    interval: Option<Duration>,
    /// This needs the sessions, which are made after the core.
    measure: OnceLock<Arc<Measure>>,
    by_vhost: Mutex<HashMap<Arc<str>, Arc<Sampler>>>,
    timers: Timers,
}

struct Sampler {
    vhost: Arc<str>,
    interval: Duration,
    measure: Arc<Measure>,
    timers: Timers,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The inboxes to wake, by the serials of their connections.
    watchers: BTreeMap<u64, Arc<Inbox>>,
    /// Whether a measurement is due or under way. That goes on for one interval after the last
    /// watcher has left, so those that come and go cause no more than those that stay.
    is_running: bool,
    latest: Option<Arc<Figures>>,
    history: History,
}

/// A connection's interest in the figures, which ends when this is dropped.
pub(crate) struct Watch {
    sampler: Arc<Sampler>,
    serial: u64,
}

impl SystemTopics {
    pub(crate) fn new(interval: Option<Duration>, timers: Timers) -> Self {
        Self { interval, measure: OnceLock::new(), by_vhost: Mutex::default(), timers }
    }

    pub(crate) fn measure_with(&self, measure: Arc<Measure>) {
        _ = self.measure.set(measure);
    }

    /// Has `inbox` woken whenever there are new figures. `None` if there never are.
    pub(crate) fn watch(&self, vhost: &Arc<str>, serial: u64, inbox: Arc<Inbox>) -> Option<Watch> {
        let (interval, measure) = (self.interval?, self.measure.get()?.clone());
        let new = || {
            let (vhost, timers) = (vhost.clone(), self.timers.clone());
            Arc::new(Sampler { vhost, interval, measure, timers, state: Mutex::default() })
        };
        let sampler = self.by_vhost.lock().entry(vhost.clone()).or_insert_with(new).clone();
        let mut state = sampler.state.lock();
        state.watchers.insert(serial, inbox);
        if !std::mem::replace(&mut state.is_running, true) {
            sampler.sample_after(Duration::ZERO);
        }
        drop(state);
        Some(Watch { sampler, serial })
    }

    pub(crate) fn forget(&self, vhost: &str) {
        self.by_vhost.lock().remove(vhost);
    }
}

impl Sampler {
    fn sample_after(self: &Arc<Self>, delay: Duration) {
        let this = self.clone();
        let on_due = move || this.timers.clone().spawn_blocking(move || this.sample());
        self.timers.after(delay, on_due).detach();
    }

    fn sample(self: Arc<Self>) {
        let mut state = self.state.lock();
        if state.watchers.is_empty() {
            (state.is_running, state.latest) = (false, None);
            return;
        }
        drop(state);
        // Measuring locks each session, and a session may be waiting for `state`.
        let measurement = (self.measure)(&self.vhost);
        let mut state = self.state.lock();
        state.latest = measurement.map(|it| state.history.add(it, self.timers.now()).into());
        state.watchers.values().for_each(|inbox| inbox.request_turn());
        self.sample_after(self.interval);
    }
}

impl Watch {
    pub(crate) fn latest(&self) -> Option<Arc<Figures>> {
        self.sampler.state.lock().latest.clone()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.sampler.state.lock().watchers.remove(&self.serial);
    }
}
