//! The catalogue: users, virtual hosts, policies, exchanges, queues and bindings, the access checks
//! against them, and routing through them. It knows no connection and logs nothing.
//!
//! Definitions change only through an edit of the broker's, which compares and sets under one lock
//! and logs all its changes as one. Whoever keeps a result watches the
//! [generation](Catalog::generation). Whoever goes through all queues or bindings takes them in
//! chunks, since a waiting edit holds up every reader behind it.

mod acl_checks;
mod binding;
mod catalog;
mod checks;
mod claims;
mod creators;
mod definitions;
mod exchange;
mod exchange_spec;
mod generations;
mod ids;
mod info;
mod link_parameter;
mod miss;
mod mqtt_queues;
mod names;
mod queue_tables;
mod router;
mod routing;
mod sharded;
mod tap;
mod topic_acl;
mod user;
mod vhost;
mod vhost_error;
mod vhost_meter;

pub use self::binding::{Binding, Destination, DestinationName};
pub use self::catalog::{Catalog, CatalogSettings};
pub use self::checks::ReadingLimits;
pub use self::claims::ClaimKind;
pub use self::definitions::{Definition, Definitions};
pub use self::exchange::Exchange;
pub use self::exchange_spec::{ExchangeKind, ExchangeSpec};
pub use self::generations::{Dependency, Generations};
pub use self::ids::{IdSource, NodeId};
pub use self::info::{
    BindingInfo, CLUSTER_ID, ExchangeInfo, PARAMETER_VALUE, QueueTotals, UserPermissions,
    UserTopicPermissions, VhostInfo,
};
pub use self::link_parameter::{LinkParameter, LinkParameters};
pub use self::miss::{Unmatched, why_deselected};
pub use self::mqtt_queues::{
    MQTT_SHARED, SessionQueue, client_of_queue, group_queue_name, is_group_queue, owns_queue,
    session_of_queue,
};
pub use self::names::{
    DIRECT_REPLY_TO, EVENT_EXCHANGE, GENERATED_QUEUE, JMS_DURABLE_SUBSCRIPTION, JMS_SHARED,
    JMS_SHARED_SUBSCRIPTION, JMS_SUBSCRIPTION, MQTT_SUBSCRIPTION, STOMP_SUBSCRIPTION,
    TOPIC_EXCHANGE,
};
pub use self::queue_tables::{CHUNK_LEN, QueuesById, VhostQueues};
pub use self::router::SelectorMismatches;
pub use self::routing::{
    FurtherExchanges, Publisher, RouteResult, Step, route_with_steps, route_with_taps,
};
pub use self::sharded::{Partition, ShardedSessions};
pub use self::tap::Tap;
pub use self::tap::buffer::{TapBuffer, TapMode, TappedMessage, TappedMessages};
pub use self::tap::writer::{RoutedMessage, TapWriter};
pub use self::user::User;
pub use self::vhost::{TopicLifetime, Vhost, VhostSpec};
pub use self::vhost_error::VhostError;
pub use self::vhost_meter::{VhostMeter, VhostTotal};
