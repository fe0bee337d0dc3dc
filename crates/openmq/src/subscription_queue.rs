//! The names of the queues that stand for subscriptions to a topic.

pub(crate) use ferrymq_catalog::{
    JMS_DURABLE_SUBSCRIPTION as DURABLE, JMS_SHARED_SUBSCRIPTION as SHARED,
    JMS_SUBSCRIPTION as UNNAMED,
};
use ferrymq_message::MAX_NAME_LEN;

use crate::envelope::fingerprint;

/// The queue of a subscription that has a name. One that would be too long ends in a fingerprint.
pub(crate) fn named(start: &str, client_id: &str, name: &str) -> String {
    let client_id = client_id.replace('%', "%25").replace(':', "%3A");
    let queue = format!("{start}{client_id}:{name}");
    if queue.len() <= MAX_NAME_LEN {
        return queue;
    }
    let kept = &queue[..queue.floor_char_boundary(MAX_NAME_LEN - 17)];
    format!("{kept}~{:016x}", fingerprint(&queue))
}

/// A client id and a name from which [`named`] makes this queue.
pub(crate) fn parse_durable(queue: &str) -> Option<(String, &str)> {
    let (client_id, name) = queue.strip_prefix(DURABLE)?.split_once(':')?;
    Some((client_id.replace("%3A", ":").replace("%25", "%"), name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_subscription_leads_back_to_its_queue() {
        for (client_id, name) in [("", "a:b"), ("a:%3A", "b"), ("a", &*"long".repeat(100))] {
            let queue = named(DURABLE, client_id, name);
            let (listed_id, listed_name) = parse_durable(&queue).unwrap();
            assert_eq!(listed_id, client_id);
            assert_eq!(named(DURABLE, &listed_id, listed_name), queue);
        }
    }
}
