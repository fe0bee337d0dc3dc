//! FerryMQ's core: connections, batches, edits of the catalogue and MQTT sessions. It has no socket.
//!
//! A protocol [logs in](ferrymq_login::Logins::login), [connects](Gateway::connect) for a [`Gateway`], and does
//! everything else through that. No call holds up its thread: what may have to wait is `async`, or
//! is covered by a [`Ticket`]. `docs/architecture.md` has a map of the modules.
//!
//! Locks are taken in this order: one session, the catalogue, queues by ascending id, the delayed
//! messages, the retained messages, the connections, a tap, the bounded log and the other records of
//! recent events, the pool of messages
//! in flight; and last of all the timers, an inbox or the log. Nothing waits or does I/O under any of them.

mod admin;
mod alarms;
mod apply;
mod audit;
mod backlogs;
mod batch;
mod broker;
mod claim;
mod connections;
mod core;
mod dead_letter;
mod delayed;
mod edit;
mod events;
mod gateway;
mod link_parameters;
mod message_cache;
mod observer;
mod prepared;
mod queue_host;
mod realms;
mod repair_plan;
mod replication;
mod retained;
mod session;
mod settings;
mod sharded;
mod standalone;
mod start;
mod system_topics;
mod tap_reader;
mod trace;
mod unroutable;
mod unroutable_report;

pub use self::admin::Administration;
pub use self::alarms::{Alarm, Alarms, ResourceMonitor};
pub use self::audit::AUDIT;
pub use self::batch::{Applied, ApplyResult, Batch, Condition, RoomCheck};
pub use self::broker::{Broker, BrokerSetup};
pub use self::claim::Claim;
pub use self::connections::Connections;
pub use self::connections::channel::{ChannelInfo, Subject, SubjectCounts};
pub use self::connections::counts::ConnectionCounts;
pub use self::connections::info::{ClientInfo, ConnectionInfo, Protocol};
pub use self::connections::protocol_meter::{ProtocolStats, SIZE_BOUNDS};
pub use self::core::Core;
pub use self::delayed::message::DelayedMessage;
pub use self::delayed::{DelayedMessages, is_delayed_bucket};
pub use self::edit::Edit;
pub use self::edit::decode::{decode_binding, decode_definition, decode_queue_identity};
pub use self::gateway::Gateway;
pub use self::gateway::explain::Explanation;
pub use self::gateway::outcome::PublishOutcome;
pub use self::gateway::ticket_tracker::Ticket;
pub use self::gateway::topology::Topology;
pub use self::gateway::topology_view::{BindingSpec, TopologyView};
pub use self::gateway::transaction::Transaction;
pub use self::gateway::two_phase::{Decision, ROLLED_BACK, rolled_back};
pub use self::observer::{CatalogChange, CatalogObserver};
pub use self::prepared::MAX_PREPARED_BYTES;
pub use self::repair_plan::{is_stored_message, plan_repair};
pub use self::replication::{
    KeyAndValue, MAX_WAIT, Replication, ShardedChange, SharedPrepared, SharedRetained, StorageKind,
    StorageLayout, WriteLease, wait_for_cluster,
};
pub use self::retained::RetainedMessages;
pub use self::retained::change::{ChangeInFlight, RetainedChange};
pub use self::retained::key::RetainedKey;
pub use self::retained::query::{RetainedPage, RetainedQuery, RetainedRead, RetainedTopic};
pub use self::retained::scan::{CatalogRevision, RetainedScan};
pub use self::retained::shard::ShardRetained;
pub use self::session::attachment::{Attachment, OpenedSession, SessionRequest};
pub use self::session::delivery::{FinalAck, QueueDeleted};
pub use self::session::entry_needs::SessionEntryNeeds;
pub use self::session::in_flight::OutgoingPublish;
pub use self::session::info::{SessionHandle, SessionInfo};
pub use self::session::key::SessionKey;
pub use self::session::locked::LockedSession;
pub use self::session::offline_report::has_large_backlog;
pub use self::session::ownership::{SessionGuard, SessionOwnership};
pub use self::session::pool::PoolingLog;
pub use self::session::registry::Sessions;
pub use self::session::sink::{PacketSink, SendOptions};
pub use self::session::subscriptions::{SendRetained, SubscriptionOptions, TopicFilter};
pub use self::settings::Settings;
pub use self::tap_reader::{TapReader, TapSpec};
pub use self::trace::{
    BindingMatch, Hop, Trace, TraceScope, TriedBinding, dead_letters_find_queue,
};
pub use self::unroutable::{UnroutableAddress, UnroutableSample};
pub use self::unroutable_report::Unroutable;

/// The release of RabbitMQ that FerryMQ stands in for. Clients choose their behaviour by it.
pub const RABBITMQ_VERSION: &str = "4.2.5";
