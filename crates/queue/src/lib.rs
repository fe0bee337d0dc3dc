//! The one queue implementation, behind every protocol's queues, subscriptions and sessions.
//!
//! A queue's state is plain data: a command and the time go in, and effects come out. A
//! [`LocalQueue`] locks it, runs a command, and executes the effects. A [`QueueHandle`] stands
//! for a queue here or on another node. What needs routing or the catalogue goes to the
//! [`QueueHost`].
//!
//! Messages are enqueued in [runs](MessageRun). The ready ones lie in a *lane* for each priority,
//! in memory or paged out to the log. The queue *dispatches* them into its consumers' buffers, from
//! which each connection *collects* them, to *settle* them later. A *weight* is a size in memory,
//! in bytes.

mod apply;
pub mod arguments;
mod backlog;
mod batch;
mod budget;
mod collected;
mod consumer;
mod consumer_options;
mod consumer_ref;
mod consumers;
mod consumption_rate;
mod context;
mod counting;
mod dead_letter;
mod dead_letter_strategy;
mod deferred;
mod delivery;
mod delivery_list;
mod discards;
mod effects;
mod enqueues;
mod expiry;
mod federation;
mod handle;
mod inbox;
mod info;
mod lane;
mod lane_id;
mod local;
mod local_operations;
mod locked;
mod log_callbacks;
mod measure;
mod meter;
mod operations;
mod page;
mod page_request;
mod peek;
mod policy;
mod queue_meter;
mod queue_type;
mod requeue_counts;
mod retry_delay;
mod round_robin;
mod rules;
mod run;
mod selection;
mod spec;
mod state;
mod stats;
mod stored;
mod stream;
mod tally;
mod topic_acl;
mod unacked;
mod unsynced;
pub mod x_death;

pub use self::apply::AppliedLocally;
pub use self::batch::{QueueBatch, RoutedRun, Settlement};
pub use self::budget::MemoryBudget;
pub use self::collected::{Collected, ConsumerStatus};
pub use self::consumer::{BOOKKEEPING_WEIGHT, MAX_BUFFER_WEIGHT};
pub use self::consumer_options::{ConsumerMetadata, ConsumerOptions, ConsumerSpec};
pub use self::consumer_ref::{ConsumerSlot, ConsumerWaker};
pub use self::dead_letter::{
    DEAD_MESSAGE_QUEUE, DeadLetter, DeadLetterReason, DeadLetterRoute, DeadLetters,
};
pub use self::dead_letter_strategy::DeadLetterStrategy;
pub use self::delivery::{Delivery, Outcome, QueueCounts, QueuePosition};
pub use self::delivery_list::DeliveryList;
pub use self::discards::{Discard, Discards, Place, RecentDiscards, Subject};
pub use self::federation::Upstreams;
pub use self::handle::{QueueHandle, Queues};
pub use self::inbox::{CloseReason, ConsumerId, EndReason, Inbox};
pub use self::info::{ConsumerInfo, QueueFigures, QueueInfo, QueueSummary, Setting};
pub use self::lane_id::{lane_id, split_lane_id};
pub use self::local::{DeadLetterMove, DeferredEffects, LocalQueue, QueueContext, QueueHost};
pub use self::measure::SizeScan;
pub use self::meter::{Reading, SharedMeter};
pub use self::operations::{AddedConsumer, Cancelled, PeekScope, PeekedPage, QueueOperations};
pub use self::peek::Peek;
pub use self::policy::{
    ALTERNATE_EXCHANGE, AppliedPolicies, ApplyTo, Policies, Policy, PolicyKind,
};
pub use self::queue_meter::ClientMeter;
pub use self::queue_type::{ByQueueType, QueueType};
pub use self::rules::QueueRules;
pub use self::run::{EnqueueOptions, MessageRun};
pub use self::spec::{Declaration, DeleteConditions, QueueIdentity, QueueSpec};
pub use self::stats::{
    ByteCounts, ByteMeter, CHURNS, Churn, ExchangeMeter, NodeTotals, Stat, Stats, Traffic,
};
pub use self::stored::{StoredQueue, StoredQueues};
pub use self::stream::reader::OFFSET;
pub use self::tally::Volume;
pub use self::unacked::Unacked;
