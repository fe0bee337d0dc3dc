//! The queues that stand for MQTT subscriptions, under the names that RabbitMQ gives them.

use ferrymq_message::Qos;
use ferrymq_queue::QueueHandle;

use crate::names::MQTT_SUBSCRIPTION as PREFIX;

/// The argument that marks the queue of a shared subscription.
pub const MQTT_SHARED: &str = "x-mqtt-shared";

/// One of the two queues of a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SessionQueue {
    Qos0,
    /// This queue takes QoS 2 as well.
    Qos1,
}

impl SessionQueue {
    pub const BOTH: [Self; 2] = [Self::Qos0, Self::Qos1];

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Qos0 => "qos0",
            Self::Qos1 => "qos1",
        }
    }

    /// The QoS that the queue's messages are sent at, unless a subscription says otherwise.
    #[inline]
    pub fn qos(self) -> Qos {
        match self {
            Self::Qos0 => Qos::AtMostOnce,
            Self::Qos1 => Qos::AtLeastOnce,
        }
    }

    pub fn name(self, client_id: &str) -> String {
        [PREFIX, client_id, self.suffix()].concat()
    }
}

pub fn owns_queue(client_id: &str, queue: &str) -> bool {
    let suffix = queue.strip_prefix(PREFIX).and_then(|rest| rest.strip_prefix(client_id));
    SessionQueue::BOTH.iter().any(|it| suffix == Some(it.suffix()))
}

/// The name of the queue that the members of a shared subscription consume.
pub fn group_queue_name(group: &str, filter: &str) -> String {
    format!("{PREFIX}{group}/{filter}:shared")
}

pub fn is_group_queue(queue: &QueueHandle) -> bool {
    queue.name.starts_with(PREFIX) && queue.spec.arguments.as_table().get(MQTT_SHARED).is_some()
}

/// Whom a queue of that name is for: a client id, or a group with its filter.
pub fn session_of_queue(queue: &str) -> Option<&str> {
    let rest = queue.strip_prefix(PREFIX)?;
    Some(SessionQueue::BOTH.iter().find_map(|it| rest.strip_suffix(it.suffix())).unwrap_or(rest))
}

/// The client id of the session that a queue of that name is one of the two queues of.
pub fn client_of_queue(queue: &str) -> Option<&str> {
    session_of_queue(queue).filter(|it| owns_queue(it, queue))
}
