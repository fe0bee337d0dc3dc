//! The queues of this broker, which the messages move into.

use ferrymq_api::{QueueSettings, QueueState, QueueSummary};
use serde_json::Value;

use crate::http::path;
use crate::{Control, Error};

/// Fails for a queue that is down, whose counts are zero whatever it holds.
pub(super) fn queue_with_counts(
    broker: &Control,
    vhost: &str,
    name: &str,
) -> Result<QueueSummary, Error> {
    let queue: QueueSummary = broker.read(path!("/api/queues/{}/{}", vhost, name))?;
    if queue.state == QueueState::Down {
        return Err(Error::Refused { status: 503, reason: "the queue here is down".to_owned() });
    }
    Ok(queue)
}

pub(super) fn is_stream(queue: &QueueSummary) -> bool {
    queue.kind == "stream"
}

/// What a queue's arguments and then its policies say for a policy's key.
pub(super) fn setting<'a>(queue: &'a QueueSettings, key: &str) -> impl Iterator<Item = &'a Value> {
    let argument = queue.definition.arguments.get(&format!("x-{key}"));
    argument.into_iter().chain(queue.effective_policy_definition.get(key))
}

/// For a key such as `max-length`, the lowest [`setting`] holds.
pub(super) fn limit(queue: &QueueSettings, key: &str) -> Option<u64> {
    setting(queue, key).filter_map(Value::as_u64).min()
}

pub(super) fn vhost(queue: &QueueSettings) -> &str {
    queue.definition.vhost.as_deref().unwrap_or_default()
}
