//! What the source holds, as its API tells. AMQP counts only the ready messages of a known queue.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::interrupt;
use super::source::{Source, Unauthorized};
use crate::http::{items, path, text};

const NAMES: &str = "columns=vhost,name";
const DEFINITIONS: &str = "columns=vhost,name,type,exclusive,arguments,effective_policy_definition";
/// With these options RabbitMQ asks its classic queues, and does not answer from its statistics.
const TOTALS: &str = "disable_stats=true&enable_queue_totals=true\
                      &columns=vhost,name,exclusive,messages,messages_unacknowledged,messages_dlx";
/// Totals may count what has been moved: a quorum queue renews them every 5 seconds, and a classic
/// queue gives them before it has worked through its acknowledgements.
const STALE_TOTALS: Duration = Duration::from_secs(12);
/// They may also lack what came since, and this is how long such a renewal takes at most.
const RENEWAL: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Inventory {
    pub queues: Vec<Value>,
    open_vhosts: Vec<String>,
    /// The user may not list their queues.
    closed_vhosts: Vec<String>,
}

impl Inventory {
    pub(super) fn take(source: &Source, vhost: Option<&str>) -> Result<Self> {
        Self::with(DEFINITIONS, source, vhost)
    }

    /// RabbitMQ's totals leave out the queues that take over a second to answer. Those have a name
    /// here, and no figures.
    fn not_known_empty(source: &Source, vhost: Option<&str>) -> Result<Self> {
        let mut inventory = Self::with(NAMES, source, vhost)?;
        let totals = Self::with(TOTALS, source, vhost)?.queues;
        let counted: HashSet<_> = totals.iter().map(identity).collect();
        inventory.queues.retain(|queue| !counted.contains(&identity(queue)));
        inventory.queues.extend(totals.iter().filter(|queue| depth(queue) > 0).cloned());
        Ok(inventory)
    }

    /// The list of all queues silently leaves out the virtual hosts that the user cannot enter, so
    /// each is asked for by name.
    fn with(query: &str, source: &Source, vhost: Option<&str>) -> Result<Self> {
        let mut inventory = Self::default();
        for vhost in source.vhosts(vhost)? {
            match source.get(&format!("{}?{query}", path!("/api/queues/{}", &vhost))) {
                Ok(queues) => {
                    inventory.queues.extend_from_slice(items(&queues));
                    inventory.open_vhosts.push(vhost);
                }
                Err(error) if error.is::<Unauthorized>() => inventory.closed_vhosts.push(vhost),
                Err(error) => return Err(error),
            }
        }
        Ok(inventory)
    }
}

/// Whether dead letters may wait in it for a route. Only the totals show those.
pub(super) fn keeps_dead_letters(queue: &Value) -> bool {
    settings(queue, "dead-letter-strategy").any(|it| it == "at-least-once")
}

/// Returns once the totals tell of what the source holds now.
pub(super) fn await_fresh_totals() {
    let deadline = Instant::now() + RENEWAL;
    while Instant::now() < deadline && !interrupt::is_requested() {
        thread::sleep(POLL);
    }
}

/// A line for each place where the source may still hold messages, apart from the queues that are
/// `accounted_for`, by virtual host and name.
pub(super) fn leftovers(
    source: &Source,
    vhost: Option<&str>,
    accounted_for: &HashSet<(&str, &str)>,
) -> Result<Vec<String>> {
    let deadline = Instant::now() + STALE_TOTALS;
    let inventory = loop {
        let mut inventory = Inventory::not_known_empty(source, vhost)?;
        inventory.queues.retain(|queue| !accounted_for.contains(&identity(queue)));
        let may_be_stale = inventory.queues.iter().any(|queue| queue["exclusive"] != true);
        if !may_be_stale || Instant::now() > deadline || interrupt::is_requested() {
            break inventory;
        }
        thread::sleep(POLL);
    };
    let mut lines: Vec<_> = inventory.queues.iter().map(describe_leftover).collect();
    for vhost in &inventory.open_vhosts {
        lines.extend(delayed_messages(source, vhost)?);
    }
    // FerryMQ keeps the delayed messages of all virtual hosts together.
    if let delayed @ 1.. = count(&source.get("/api/overview")?["messages_delayed"]) {
        lines
            .push(format!("In any virtual host: {delayed} delayed at the source, and not yet due"));
    }
    lines.extend(inventory.closed_vhosts.iter().map(|vhost| {
        format!("The virtual host {vhost}: not read, since the user has no permissions there")
    }));
    Ok(lines)
}

fn identity(queue: &Value) -> (&str, &str) {
    (text(&queue["vhost"]), text(&queue["name"]))
}

fn describe_leftover(queue: &Value) -> String {
    let (vhost, name) = identity(queue);
    if queue["messages"].is_null() {
        return format!("{name} in {vhost}: the source does not say what is left");
    }
    let cause = match (count(&queue["messages_unacknowledged"]), count(&queue["messages_dlx"])) {
        _ if queue["exclusive"] == true => ", in an exclusive queue".to_owned(),
        (0, 0) => String::new(),
        (0, waiting) => format!(", of which {waiting} wait for a route as dead letters"),
        (held, _) => format!(", of which a client holds {held} unacknowledged"),
    };
    format!("{name} in {vhost}: {} still at the source{cause}", depth(queue))
}

/// RabbitMQ's totals have the dead letters that wait within `messages`, and FerryMQ's beside it.
fn depth(queue: &Value) -> u64 {
    count(&queue["messages"]) + count(&queue["messages_dlx"])
}

/// No client can read what waits in an exchange of the delayed message plugin.
fn delayed_messages(source: &Source, vhost: &str) -> Result<Vec<String>> {
    let exchanges = source.get(path!("/api/exchanges/{}?columns=name,messages_delayed", vhost))?;
    let waiting = items(&exchanges).iter().filter(|it| count(&it["messages_delayed"]) > 0);
    let describe = |exchange: &Value| {
        let name = text(&exchange["name"]);
        let count = &exchange["messages_delayed"];
        format!("The exchange {name} in {vhost}: {count} delayed at the source, and not yet due")
    };
    Ok(waiting.map(describe).collect())
}

fn count(figure: &Value) -> u64 {
    figure.as_u64().unwrap_or(0)
}

/// For a key such as `max-length`, where the lowest of the [`settings`] holds.
pub(super) fn limit(queue: &Value, key: &str) -> Option<u64> {
    settings(queue, key).filter_map(Value::as_u64).min()
}

fn settings<'a>(queue: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    let [arguments, policies] = ["arguments", "effective_policy_definition"].map(|it| &queue[it]);
    [&arguments[format!("x-{key}")], &policies[key]].into_iter()
}
