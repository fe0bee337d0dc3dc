//! A service's connections: counting them, waking each at its deadline, and ending them all.
//!
//! One timer serves them all, since a timer of the runtime's would be a fifth of a connection's task.

use std::collections::BTreeSet;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use ferrymq_queue::{CloseReason, Inbox};
use ferrymq_task::{Clock, SystemClock, Uptime};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use slab::Slab;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::deadlines::NEVER;

/// Clients never get the last so many descriptors, which the store and the commands need.
const RESERVED_DESCRIPTORS: u64 = 32;
/// How many clients past a service's limit are served at a time, only to be told of the limit.
const MAX_OVER_LIMIT: usize = 128;
/// No more connections are woken while the lock is held once.
const WAKES_AT_ONCE: usize = 256;

pub(crate) struct Registry {
    connections: Mutex<Connections>,
    pub max_connections: usize,
    has_earlier_wakeup: Notify,
    is_empty: Notify,
}

struct Connections {
    inboxes: Slab<Arc<Inbox>>,
    /// How many of them came past the limit.
    over_limit: usize,
    /// When to wake the connection with each key.
    wakeups: BTreeSet<(Uptime, u32)>,
    /// When [`Registry::wake_at_deadlines`] next looks at them, unless it is notified.
    next_look: Uptime,
    /// The process's limit, when it was last read.
    max_descriptors: u64,
}

/// Holds a connection's place in the registry, even through a panic.
pub(crate) struct Registration {
    registry: Arc<Registry>,
    wakeup: Uptime,
    key: u32,
    pub is_over_limit: bool,
}

impl Registry {
    pub(crate) fn new(max_connections: usize) -> Self {
        let connections = Connections {
            inboxes: Slab::new(),
            over_limit: 0,
            wakeups: BTreeSet::new(),
            next_look: NEVER,
            max_descriptors: 0,
        };
        Self {
            connections: Mutex::new(connections),
            max_connections,
            has_earlier_wakeup: Notify::new(),
            is_empty: Notify::new(),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        let connections = self.connections.lock();
        connections.inboxes.len() - connections.over_limit >= self.max_connections
    }

    /// The error names the limit.
    pub(crate) fn register(
        self: &Arc<Self>,
        socket: &TcpStream,
        inbox: &Arc<Inbox>,
    ) -> Result<Registration, &'static str> {
        let mut connections = self.connections.lock();
        let is_over_limit =
            connections.inboxes.len() - connections.over_limit >= self.max_connections;
        if !connections.has_descriptors_after(socket) {
            Err("file descriptors")
        } else if is_over_limit && connections.over_limit == MAX_OVER_LIMIT {
            Err("max_connections")
        } else {
            connections.over_limit += usize::from(is_over_limit);
            // There are no more keys than descriptors.
            let key = connections.inboxes.insert(inbox.clone()) as u32;
            Ok(Registration { registry: self.clone(), wakeup: NEVER, key, is_over_limit })
        }
    }

    /// A connection within the process takes no descriptor, and no limit here applies to it.
    pub(crate) fn register_in_process(self: &Arc<Self>, inbox: &Arc<Inbox>) -> Registration {
        let key = self.connections.lock().inboxes.insert(inbox.clone()) as u32;
        Registration { registry: self.clone(), wakeup: NEVER, key, is_over_limit: false }
    }

    /// Gives each connection a turn when its wake-up is due. This never ends.
    pub(crate) async fn wake_at_deadlines(&self) {
        loop {
            let now = SystemClock.uptime();
            let next = self.connections.lock().wake_due(now);
            let notified = self.has_earlier_wakeup.notified();
            if next == NEVER {
                notified.await;
            } else if next > now {
                _ = timeout(next.since(now), notified).await;
            } else {
                yield_now().await;
            }
        }
    }

    /// Tells every client why, and waits until all connections have ended.
    pub(crate) async fn close_all(&self) {
        for (_, inbox) in &self.connections.lock().inboxes {
            inbox.close(CloseReason::Shutdown);
        }
        while !self.connections.lock().inboxes.is_empty() {
            self.is_empty.notified().await;
        }
    }
}

impl Connections {
    /// The limit is read again only when it seems reached, since an operator may have raised it.
    fn has_descriptors_after(&mut self, socket: &TcpStream) -> bool {
        // A new descriptor is the lowest that is free, so all below it are in use.
        let needed = u64::from(socket.as_raw_fd().cast_unsigned()) + RESERVED_DESCRIPTORS;
        if needed >= self.max_descriptors {
            self.max_descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        }
        needed < self.max_descriptors
    }

    /// Returns when the next is due.
    fn wake_due(&mut self, now: Uptime) -> Uptime {
        for _ in 0..WAKES_AT_ONCE {
            let Some(&(_, key)) = self.wakeups.first().filter(|(due, _)| *due <= now) else {
                break;
            };
            self.wakeups.pop_first();
            self.inboxes[key as usize].request_turn();
        }
        self.next_look = self.wakeups.first().map_or(NEVER, |(due, _)| *due);
        self.next_look
    }
}

impl Registration {
    /// The time that was last given to [`wake_at`](Self::wake_at), which may have passed.
    pub(crate) fn wakeup(&self) -> Uptime {
        self.wakeup
    }

    /// Has the connection's inbox ask for a turn at `due`, in place of any earlier request.
    pub(crate) fn wake_at(&mut self, due: Uptime) {
        let mut connections = self.registry.connections.lock();
        connections.wakeups.remove(&(self.wakeup, self.key));
        self.wakeup = due;
        if due != NEVER {
            connections.wakeups.insert((due, self.key));
        }
        if due < connections.next_look {
            connections.next_look = due;
            self.registry.has_earlier_wakeup.notify_one();
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut connections = self.registry.connections.lock();
        connections.wakeups.remove(&(self.wakeup, self.key));
        connections.inboxes.remove(self.key as usize);
        connections.over_limit -= usize::from(self.is_over_limit);
        if connections.inboxes.is_empty() {
            self.registry.is_empty.notify_one();
        }
    }
}
