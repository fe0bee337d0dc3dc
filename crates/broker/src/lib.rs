//! FerryMQ's core: messages, routing, queues and access. It knows no wire format and no socket.
//!
//! A protocol [logs in](Broker::login), [connects](Broker::connect) for a [`Link`], and does everything else through that.
//! Whatever has to wait is announced in the connection's [`Inbox`].
//!
//! Lock order: the session registry, one session, prepared transactions, the catalogue, queues by
//! ascending id, the schedule, the retained messages, the roster, a tap, the bounded log; last of all the
//! timers, an inbox or the log.
//! Nothing does I/O under any of them. In a [cluster] a thread may wait under the first three, and under no other.

mod access;
mod admin;
mod alarm;
mod bounded_log;
mod broker;
mod catalog;
pub mod cluster;
mod dead_letter;
mod discards;
mod entry;
mod events;
mod few;
mod figures;
mod inbox;
mod limits;
mod link;
mod locality;
mod message;
mod meter;
mod peer;
mod properties;
mod queue;
mod refusal;
mod roster;
mod routing;
mod schedule;
mod selector;
pub mod session;
mod settings;
mod survey;
mod table;
mod tap;
mod time;
mod timers;
pub mod topic;
mod unsettled;

pub use access::{
    Credentials, Glob, GlobPart, HashAlgorithm, Login, LoginError, PasswordHash, Permissions,
    Principal, Right, Role, Scope, Token, TokenVerifier, TopicKey, TopicPermissions, is_token,
};
pub use admin::Administration;
pub use alarm::{Alarm, Gauge};
pub use broker::Broker;
pub use catalog::{
    ApplyTo, Change, Claim, Destination, ExchangeKind, ExchangeSpec, Policy, PolicyKind, Scan,
    Tenure, User, VhostSpec, audit,
};
pub use dead_letter::DEAD_MESSAGE_QUEUE;
pub use discards::Discard;
pub use entry::UnreadableEntry;
pub use ferrymq_store::codec;
pub use figures::{Churn, Figure, Figures};
pub use inbox::{Closure, Inbox};
pub use limits::{Limits, Nesting};
pub use link::{
    BindingSpec, ConsumerId, DIRECT_REPLY_TO, Explanation, Hop, JMS_SHARED, Link, ROLLED_BACK,
    Replies, Routing, TOPIC_EXCHANGE, Ticket, Topology, Transaction, Verdict,
};
pub use locality::Foreign;
pub use message::{Address, Draft, MAX_NAME_LEN, Message, MqttPublish, Qos};
pub use meter::Reading;
pub use peer::{AlternativeName, Certificate, CertificateName, Peer, Site, Tls, WebRequest};
pub use properties::Properties;
pub use queue::{
    Collected, ConsumerFacts, ConsumerSpec, Delivery, JMS_PRIORITIES, Outcome, Peek, Place,
    QueueCounts, QueueFacts, QueueSpec, QueueType, Supply,
};
pub use refusal::{Refusal, RefusalKind};
pub use roster::{ChannelMode, Introduction, Member, Protocol, VhostError};
pub use selector::{SELECTOR, check_selector};
pub use settings::Settings;
pub use survey::{BindingFacts, ExchangeFacts, Grant, TopicGrant, VhostFacts};
pub use table::{Array, ArrayBuf, Table, TableBuf, Value};
pub use tap::{Pace, Sighting, Sightings, Watch, Watcher};
pub use time::{Clock, SystemClock, Timestamp, Uptime};
pub use unsettled::Unsettled;

/// The release of RabbitMQ that FerryMQ stands in for. Clients choose their behaviour by it.
pub const RABBITMQ_VERSION: &str = "4.2.5";
