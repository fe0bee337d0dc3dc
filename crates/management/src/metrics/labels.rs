//! Keeps the ids and addresses of clients out of the metrics that anybody may read.

use ferrymq_catalog::{JMS_DURABLE_SUBSCRIPTION, JMS_SHARED_SUBSCRIPTION, MQTT_SUBSCRIPTION};
use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

const TEMPORARY_QUEUE: &str = "temporary_destination://queue/";

/// The key is secret, since ids such as serial numbers could otherwise be found by trying them.
static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The name of a queue, with an opaque word in place of the client id, if it has one.
pub(super) fn without_client_id(queue: &str) -> Cow<'_, str> {
    match split_at_client_id(queue) {
        Some([before, id, after]) if !id.is_empty() => {
            format!("{before}{:016x}{after}", KEY.hash_one(id)).into()
        }
        _ => queue.into(),
    }
}

/// An MQTT session's queues and a named JMS subscription's are called after their client. So is a
/// temporary queue of Open MQ, which has the client's address if it has no id.
fn split_at_client_id(queue: &str) -> Option<[&str; 3]> {
    if let Some(owner) = queue.strip_prefix(TEMPORARY_QUEUE) {
        return Some([TEMPORARY_QUEUE, owner, ""]);
    }
    let prefixes = [MQTT_SUBSCRIPTION, JMS_DURABLE_SUBSCRIPTION, JMS_SHARED_SUBSCRIPTION];
    let (prefix, rest) = prefixes.into_iter().find_map(|it| Some((it, queue.strip_prefix(it)?)))?;
    let id = if prefix.starts_with("mqtt") {
        rest.strip_suffix("qos0").or_else(|| rest.strip_suffix("qos1"))?
    } else {
        rest.split_once(':').map_or(rest, |(id, _)| id)
    };
    Some([prefix, id, &rest[id.len()..]])
}
