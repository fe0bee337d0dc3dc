//! Telling the operator of sessions that have long been offline and hold a large backlog.
//!
//! A session may last for ever, so nothing else would show that its client is not coming back.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_catalog::{Catalog, session_of_queue};
use ferrymq_queue::{QueueHandle, QueueInfo, Stat};
use ferrymq_store::Id;
use ferrymq_task::Uptime;

use crate::session::key::SessionKey;
use crate::session::registry::Sessions;

const FIRST_CHECK: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// A session is reported once it has been offline this long, and again each time that this passes.
const LONG_OFFLINE: Duration = Duration::from_secs(86_400);
const MANY_MESSAGES: u64 = 10_000;
const MANY_BYTES: u64 = 10 << 20;
/// So many are reported in one check. The others have their turn in a later one.
const MAX_REPORTED: usize = 10;

/// A session's queue that has had a large backlog and no consumer at each check since `first_seen`.
#[derive(Clone, Copy)]
struct OfflineBacklog {
    first_seen: Uptime,
    last_reported: Option<Uptime>,
}

impl Sessions {
    /// Schedules a check soon, unless one is due. Checks go on for as long as a session's queue is
    /// stored.
    pub fn watch_offline_sessions(self: &Arc<Self>) {
        if !self.is_watched.load(Ordering::SeqCst) && !self.is_watched.swap(true, Ordering::SeqCst)
        {
            self.check_after(FIRST_CHECK, HashMap::new());
        }
    }

    fn check_after(self: &Arc<Self>, delay: Duration, known: HashMap<Id, OfflineBacklog>) {
        let this = self.clone();
        let check_now = move || {
            // This comes first, so that a queue made from now on is either seen or starts a new
            // watch.
            this.is_watched.store(false, Ordering::SeqCst);
            let queues = session_queues(&this.core.catalog);
            if !queues.is_empty() && !this.is_watched.swap(true, Ordering::SeqCst) {
                this.check_after(CHECK_INTERVAL, check(&this, queues, &known));
            }
        };
        let timers = self.core.timers.clone();
        self.core.timers.after(delay, move || timers.spawn_blocking(check_now)).detach();
    }
}

/// Reports the sessions that are due, and returns the queues that are unattended now.
fn check(
    sessions: &Arc<Sessions>,
    queues: Vec<QueueHandle>,
    known: &HashMap<Id, OfflineBacklog>,
) -> HashMap<Id, OfflineBacklog> {
    let now = sessions.core.uptime();
    let mut backlogs = HashMap::new();
    let mut due = Vec::new();
    for (queue, info) in queues.into_iter().filter_map(unattended_backlog) {
        let new = OfflineBacklog { first_seen: now, last_reported: None };
        let seen = known.get(&queue.id).copied().unwrap_or(new);
        backlogs.insert(queue.id, seen);
        let key = session_key(&queue);
        let offline = time_offline(sessions, &key).unwrap_or(now.since(seen.first_seen));
        sessions.core.timers.spawn(sessions.clone().save_disconnect_time(key));
        if offline >= LONG_OFFLINE
            && seen.last_reported.is_none_or(|it| now.since(it) >= LONG_OFFLINE)
        {
            due.push((queue, info, offline));
        }
    }
    due.sort_by_key(|(_, info, _)| Reverse(info.figures.ready_bytes));
    for (queue, info, offline) in due.iter().take(MAX_REPORTED) {
        tracing::warn!(
            vhost = ?queue.vhost,
            session = ?session_of_queue(&queue.name).unwrap_or_default(),
            offline_hours = offline.as_secs() / 3600,
            messages = ready_messages(info),
            bytes = info.figures.ready_bytes,
            "an MQTT session has long been offline, and holds a large backlog; delete it, or set \
             mqtt.max_session_expiry_interval_seconds"
        );
        backlogs.entry(queue.id).and_modify(|it| it.last_reported = Some(now));
    }
    if due.len() > MAX_REPORTED {
        let count = due.len() - MAX_REPORTED;
        tracing::warn!(count, "more MQTT sessions have long been offline with large backlogs");
    }
    backlogs
}

fn session_queues(catalog: &Catalog) -> Vec<QueueHandle> {
    let definitions = catalog.read();
    let queues = definitions.queues.values();
    queues
        .filter(|it| it.survives_restart() && session_of_queue(&it.name).is_some())
        .cloned()
        .collect()
}

/// A queue that runs on another node has no stats here, so only its own node reports it.
fn unattended_backlog(queue: QueueHandle) -> Option<(QueueHandle, QueueInfo)> {
    let info = queue.operations().info_without_reading();
    (has_large_backlog(&info) && info.figures.consumers == 0).then_some((queue, info))
}

/// Whether a session's queue holds so much that an operator should hear of it.
pub fn has_large_backlog(queue: &QueueInfo) -> bool {
    ready_messages(queue) >= MANY_MESSAGES || queue.figures.ready_bytes >= MANY_BYTES
}

fn ready_messages(info: &QueueInfo) -> u64 {
    info.stats[Stat::Ready].value
}

fn session_key(queue: &QueueHandle) -> SessionKey {
    let client_id = session_of_queue(&queue.name).unwrap_or_default().into();
    SessionKey { vhost: queue.vhost.clone(), client_id }
}

/// How long a queue's session has been offline. `None` for a group's queue, and where the session
/// is not in this node's memory.
fn time_offline(sessions: &Sessions, key: &SessionKey) -> Option<Duration> {
    let session = sessions.map.get(key)?;
    let state = &session.lock().state;
    let left =
        state.expires_at.map(|expires_at| expires_at - Duration::from_secs(state.expiry.into()));
    Some(left.map_or(Duration::ZERO, |left| sessions.core.now().since(left)))
}
