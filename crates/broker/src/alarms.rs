//! Holding publishers back while memory or disk is short.
//!
//! The monitor is read only while somebody publishes or an alarm lasts.
//! A reading wakes another thread, so it is taken no more often than the limits need.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrymq_task::{Timer, Timers};
use parking_lot::Mutex;

use crate::connections::Connections;

/// What is published in this time is how far a limit can be overshot.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
/// This also bounds how often an alarm can come and go.
const LONGEST_INTERVAL: Duration = Duration::from_millis(500);
/// This rate is more than any network brings.
const FASTEST_BYTES_PER_MS: u64 = 16 << 20;

/// How much one alarm lets through, in all, of what clients had sent before they hung up.
const HANG_UP_ALLOWANCE: u64 = 16 << 20;

/// What is short. Its text is that of RabbitMQ's `connection.blocked`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Alarm {
    #[error("low on memory")]
    Memory = 2,
    #[error("low on disk")]
    Disk,
    /// This holds back only those publishers who wait for the cluster.
    #[error("no quorum")]
    NoQuorum,
}

/// What tells how much memory and disk is left. It may block, as on a disk that hangs.
pub trait ResourceMonitor: Send + Sync {
    /// How many bytes are left before the nearest limit.
    fn headroom(&self) -> Result<u64, Alarm>;

    /// Why that alarm is up, for the log. It is asked once as the alarm comes, and may take longer.
    fn cause(&self, _alarm: Alarm) -> Option<String> {
        None
    }

    /// How many bytes of memory the process has.
    fn memory_used(&self) -> Option<u64> {
        None
    }
}

/// The states besides the alarms: no reading is due, or one is.
const IDLE: u8 = 0;
const READING_DUE: u8 = 1;

#[derive(Default)]
struct Causes {
    own: Option<Alarm>,
    /// An alarm of another node, whose queues this one's publishers would fill further.
    elsewhere: Option<Alarm>,
    /// It is told of each change of `own`, in their order.
    listener: Option<Box<dyn Fn(Option<Alarm>) + Send>>,
}

pub struct Alarms {
    monitor: OnceLock<Arc<dyn ResourceMonitor>>,
    state: AtomicU8,
    has_quorum: AtomicBool,
    causes: Mutex<Causes>,
    /// The bytes that were left before the nearest limit, at the last reading.
    headroom: AtomicU64,
    /// How much of [`HANG_UP_ALLOWANCE`] this alarm has used.
    let_through: AtomicU64,
    /// The next reading. Every change of `state` is made under this lock.
    timer: Mutex<Option<Timer>>,
    /// A reading in the background holds this, so that one that hangs takes only one thread.
    reading: Mutex<()>,
    connections: Arc<Connections>,
    timers: Timers,
}

impl Alarms {
    pub(crate) fn new(connections: Arc<Connections>, timers: Timers) -> Self {
        Self {
            monitor: OnceLock::new(),
            state: AtomicU8::new(IDLE),
            has_quorum: AtomicBool::new(true),
            causes: Mutex::default(),
            headroom: AtomicU64::new(0),
            let_through: AtomicU64::new(0),
            timer: Mutex::default(),
            reading: Mutex::default(),
            connections,
            timers,
        }
    }

    /// Starts watching `monitor`. Only the first one counts.
    pub fn watch(self: &Arc<Self>, monitor: Arc<dyn ResourceMonitor>) {
        _ = self.monitor.set(monitor);
        self.read_monitor();
    }

    /// The alarm that was up at the last reading, here or on another node.
    #[inline]
    pub fn current(&self) -> Option<Alarm> {
        let state = self.state.load(Ordering::Relaxed);
        [Alarm::Memory, Alarm::Disk].into_iter().find(|alarm| *alarm as u8 == state)
    }

    #[inline]
    pub(crate) fn has_quorum(&self) -> bool {
        self.has_quorum.load(Ordering::Relaxed)
    }

    pub fn set_quorum(&self, has_quorum: bool) {
        if self.has_quorum.swap(has_quorum, Ordering::Relaxed) != has_quorum {
            self.wake_connections();
        }
    }

    fn wake_connections(&self) {
        for connection in self.connections.iter() {
            connection.inbox.request_turn();
        }
    }

    /// Has the blocking pool [read the monitor](Self::read_monitor), unless it is doing so.
    pub fn start_reading(self: &Arc<Self>) {
        let alarms = self.clone();
        self.timers.spawn_blocking(move || {
            if let Some(_reading) = alarms.reading.try_lock() {
                alarms.read_monitor();
            }
        });
    }

    /// This may block.
    pub(crate) fn memory_used(&self) -> Option<u64> {
        self.monitor.get()?.memory_used()
    }

    /// Raises or clears the alarm by what the monitor says now. This may block.
    pub fn read_monitor(self: &Arc<Self>) {
        let Some(monitor) = self.monitor.get() else { return };
        let reading = monitor.headroom();
        let alarm = reading.err();
        self.headroom.store(reading.unwrap_or(0), Ordering::Relaxed);
        let mut before = None;
        self.change_causes(|causes| {
            before = mem::replace(&mut causes.own, alarm);
            if let Some(listener) = causes.listener.as_ref().filter(|_| before != alarm) {
                listener(alarm);
            }
        });
        match (before, alarm) {
            (before, Some(alarm)) if before != Some(alarm) => {
                let cause = monitor.cause(alarm).map(|it| format!("; {it}")).unwrap_or_default();
                tracing::warn!("{alarm}: publishers are held back{cause}")
            }
            (Some(alarm), None) => tracing::info!("no longer {alarm}: publishers go on"),
            _ => {}
        }
    }

    /// The alarm that this node's own memory or disk has raised.
    pub fn own(&self) -> Option<Alarm> {
        self.causes.lock().own
    }

    /// Tells `listener` of [that](Self::own) now, and of each change. It takes the place of any other.
    pub fn listen(&self, listener: impl Fn(Option<Alarm>) + Send + 'static) {
        let mut causes = self.causes.lock();
        listener(causes.own);
        causes.listener = Some(Box::new(listener));
    }

    pub fn set_elsewhere(self: &Arc<Self>, alarm: Option<Alarm>) {
        if self.causes.lock().elsewhere != alarm {
            self.change_causes(|causes| causes.elsewhere = alarm);
        }
    }

    fn change_causes(self: &Arc<Self>, change: impl FnOnce(&mut Causes)) {
        let (mut timer, mut causes) = (self.timer.lock(), self.causes.lock());
        change(&mut causes);
        let (before, alarm) = (self.current(), causes.own.or(causes.elsewhere));
        self.state.store(alarm.map_or(IDLE, |it| it as u8), Ordering::Relaxed);
        *timer = alarm.map(|_| self.read_after(LONGEST_INTERVAL));
        drop((timer, causes));
        if before.is_some() && alarm.is_none() {
            self.let_through.store(0, Ordering::Relaxed);
            self.wake_connections();
        }
    }

    /// A protocol asks this before each message is taken from a client.
    #[inline]
    pub fn admit_message(self: &Arc<Self>) -> Result<(), Alarm> {
        if self.state.load(Ordering::Relaxed) == READING_DUE {
            Ok(())
        } else {
            self.schedule_reading()
        }
    }

    /// Whether the last `bytes` of a client that has hung up may pass the alarm. Its connection
    /// has to end either way, since what it holds may be what keeps the alarm up.
    pub(crate) fn admit_last_input(&self, bytes: u64) -> bool {
        let take = |used: u64| Some(used + bytes).filter(|sum| *sum <= HANG_UP_ALLOWANCE);
        self.let_through.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    #[cold]
    fn schedule_reading(self: &Arc<Self>) -> Result<(), Alarm> {
        let mut timer = self.timer.lock();
        if self.state.load(Ordering::Relaxed) == IDLE {
            self.state.store(READING_DUE, Ordering::Relaxed);
            let interval = time_to_fill(self.headroom.load(Ordering::Relaxed));
            *timer = self.monitor.get().map(|_| self.read_after(interval));
        }
        self.current().map_or(Ok(()), Err)
    }

    fn read_after(self: &Arc<Self>, interval: Duration) -> Timer {
        let alarms = self.clone();
        self.timers.after(interval, move || {
            // A reading replaces this timer, unless it panics or hangs.
            *alarms.timer.lock() = Some(alarms.read_after(LONGEST_INTERVAL));
            alarms.start_reading();
        })
    }
}

fn time_to_fill(headroom: u64) -> Duration {
    Duration::from_millis(headroom / FASTEST_BYTES_PER_MS)
        .clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}
