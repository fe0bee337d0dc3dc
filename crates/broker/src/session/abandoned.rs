//! Telling the operator of sessions that have long been offline and hold a large backlog.
//!
//! A session may last for ever, so nothing else would show that its client is not coming back.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_store::Id;

use super::state::Client;
use super::subscribe::session_of_queue;
use crate::queue::QueueHandle;
use crate::{Broker, Figure, QueueFacts, Uptime};

const FIRST_LOOK: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(3600);
/// A session is named once it has been offline this long, and again each time that this passes.
const LONG: Duration = Duration::from_secs(86_400);
const MANY_MESSAGES: u64 = 10_000;
const MANY_BYTES: u64 = 10 << 20;
/// In one look. The others have their turn in a later one.
const MAX_NAMED: usize = 10;

/// A session's queue that has had a large backlog and no consumer at each look since `first_seen`.
#[derive(Clone, Copy)]
struct Suspect {
    first_seen: Uptime,
    last_named: Option<Uptime>,
}

/// At a start, and whenever a client subscribes with a queue that is stored.
pub(super) fn start_watching(broker: &Broker) {
    if !broker.sessions.is_watched.swap(true, Ordering::SeqCst) {
        look_after(FIRST_LOOK, broker, HashMap::new());
    }
}

fn look_after(delay: Duration, broker: &Broker, known: HashMap<Id, Suspect>) {
    let task = move |broker: &Arc<Broker>| {
        // First, so that a queue which is made from now on is either seen or starts a new watch.
        broker.sessions.is_watched.store(false, Ordering::SeqCst);
        let queues = session_queues(broker);
        // A node of a cluster may come to run the queues of sessions that begin elsewhere.
        let goes_on = !queues.is_empty() || broker.cluster().is_some();
        if goes_on && !broker.sessions.is_watched.swap(true, Ordering::SeqCst) {
            look_after(LOOK_EVERY, broker, look(broker, queues, &known));
        }
    };
    broker.shard.timers.after(delay, task).detach();
}

/// Returns the suspects of now.
fn look(
    broker: &Broker,
    queues: Vec<QueueHandle>,
    known: &HashMap<Id, Suspect>,
) -> HashMap<Id, Suspect> {
    let now = broker.shard.clock.uptime();
    let (mut suspects, mut due) = (HashMap::new(), Vec::new());
    for (queue, facts) in queues.into_iter().filter_map(unattended_backlog) {
        let new = Suspect { first_seen: now, last_named: None };
        let suspect = known.get(&queue.id).copied().unwrap_or(new);
        suspects.insert(queue.id, suspect);
        let offline = time_offline(broker, &queue).unwrap_or(now.since(suspect.first_seen));
        if offline >= LONG && suspect.last_named.is_none_or(|it| now.since(it) >= LONG) {
            due.push((queue, facts, offline));
        }
    }
    due.sort_by_key(|(_, facts, _)| Reverse(facts.ready_bytes));
    for (queue, facts, offline) in due.iter().take(MAX_NAMED) {
        tracing::warn!(
            vhost = ?queue.vhost,
            session = ?session_of_queue(&queue.name).unwrap_or_default(),
            offline_hours = offline.as_secs() / 3600,
            messages = ready(facts),
            bytes = facts.ready_bytes,
            "an MQTT session has long been offline, and holds a large backlog; delete it, or set \
             mqtt.max_session_expiry_interval_seconds"
        );
        suspects.entry(queue.id).and_modify(|it| it.last_named = Some(now));
    }
    if due.len() > MAX_NAMED {
        let count = due.len() - MAX_NAMED;
        tracing::warn!(count, "more MQTT sessions have long been offline with large backlogs");
    }
    suspects
}

fn session_queues(broker: &Broker) -> Vec<QueueHandle> {
    let definitions = broker.catalog.read();
    let queues = definitions.vhosts.values().flat_map(|vhost| vhost.queues.values());
    queues.filter(|it| it.is_stored() && session_of_queue(&it.name).is_some()).cloned().collect()
}

/// A queue that runs on another node has no figures here, so only its own node names it.
fn unattended_backlog(queue: QueueHandle) -> Option<(QueueHandle, QueueFacts)> {
    let facts = queue.facts();
    let is_large = ready(&facts) >= MANY_MESSAGES || facts.ready_bytes >= MANY_BYTES;
    (is_large && facts.consumers == 0).then_some((queue, facts))
}

fn ready(facts: &QueueFacts) -> u64 {
    facts.figures[Figure::Ready].value
}

/// `None` for a group's queue, and where the session is on another node or still to be adopted.
fn time_offline(broker: &Broker, queue: &QueueHandle) -> Option<Duration> {
    let client = Client { vhost: queue.vhost.clone(), id: session_of_queue(&queue.name)?.into() };
    broker.patiently(|| {
        let slot = broker.sessions.slots.lock().get(&client).cloned()?;
        let state = &slot.lock().state;
        let left = state.ends.map(|ends| ends - Duration::from_secs(state.expiry.into()));
        Some(left.map_or(Duration::ZERO, |left| broker.now().since(left)))
    })
}
