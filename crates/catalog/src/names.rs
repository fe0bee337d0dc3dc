//! Names that have a meaning to the broker.

/// The pseudo-queue of RabbitMQ's direct reply-to. Reply addresses start with it.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// The exchange that is told of connections and queues that come and go.
pub const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";

/// A JMS topic is its name as a key on this exchange.
pub const TOPIC_EXCHANGE: &str = "amq.topic";

/// The argument that marks the binding of a shared JMS subscription.
pub const JMS_SHARED: &str = "x-jms-shared";
