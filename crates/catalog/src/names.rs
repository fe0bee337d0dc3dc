//! Names that have a meaning to the broker.

/// The pseudo-queue of RabbitMQ's direct reply-to. Reply addresses start with it.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// The exchange that is told of connections and queues that come and go.
pub const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";

/// A JMS topic is its name as a key on this exchange.
pub const TOPIC_EXCHANGE: &str = "amq.topic";

/// The argument that marks the binding of a shared JMS subscription.
pub const JMS_SHARED: &str = "x-jms-shared";

/// How the names start that the broker gives to queues which are declared with none.
pub const GENERATED_QUEUE: &str = "amq.gen-";

/// How the names start of the queues that stand for subscriptions to topics.
pub const MQTT_SUBSCRIPTION: &str = "mqtt-subscription-";
pub const STOMP_SUBSCRIPTION: &str = "stomp-subscription-";
pub const JMS_SUBSCRIPTION: &str = "jms-subscription-";
pub const JMS_DURABLE_SUBSCRIPTION: &str = "jms-durable-";
pub const JMS_SHARED_SUBSCRIPTION: &str = "jms-shared-";

pub(crate) fn is_subscription_queue(name: &str) -> bool {
    let starts = [
        MQTT_SUBSCRIPTION,
        STOMP_SUBSCRIPTION,
        JMS_SUBSCRIPTION,
        JMS_DURABLE_SUBSCRIPTION,
        JMS_SHARED_SUBSCRIPTION,
    ];
    starts.iter().any(|it| name.starts_with(it))
}
