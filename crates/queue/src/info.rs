//! What a queue tells operators of itself and its consumers.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_message::TableBuf;
use ferrymq_store::Id;
use serde::{Deserialize, Serialize};

use crate::consumer_options::ConsumerSpec;
use crate::policy::AppliedPolicies;
use crate::rules::QueueRules;
use crate::spec::{QueueIdentity, QueueSpec};
use crate::stats::{Stat, Stats};
use crate::tally::Volume;

pub struct QueueInfo {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub spec: QueueSpec,
    pub policies: AppliedPolicies,
    pub stats: Stats,
    pub figures: QueueFigures,
    /// How often a message may be requeued.
    pub delivery_limit: Option<u64>,
    /// The node that runs the queue now, unless it is in this node's own store.
    pub node: Option<Arc<str>>,
    /// The shard that a replicated queue is in.
    pub shard: Option<u16>,
    /// Whether this node runs the queue. If not, only its node knows the statistics, and they are
    /// zero here.
    pub is_here: bool,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<Id>,
}

/// What only the node that runs a queue knows of it, beside its stats.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct QueueFigures {
    /// The size of the ready bodies. If the queue `is_unmeasured`, it is the larger size of the
    /// stored messages.
    pub ready_bytes: u64,
    pub is_unmeasured: bool,
    pub unacked_bytes: u64,
    pub delayed_bytes: u64,
    /// Dead letters that wait for a route. They are not among its other messages, and their size
    /// includes their properties.
    pub waiting_dead_letters: Volume,
    pub ready_in_memory: Volume,
    /// The messages that a restart would lose.
    pub transient: Volume,
    pub memory: u64,
    pub consumers: u32,
    /// How many consumers could take another message now.
    pub consumers_with_capacity: u32,
    pub exclusive_consumer_tag: Option<Box<[u8]>>,
    pub single_active_consumer_tag: Option<Box<[u8]>>,
    /// The `timestamp` property of the oldest message, ready or unacked.
    pub head_timestamp: Option<u64>,
    /// In milliseconds since 1970.
    pub idle_since: Option<u64>,
}

pub struct ConsumerInfo {
    pub vhost: Arc<str>,
    pub queue: Arc<str>,
    /// The serial number of its connection, unless it serves a request over HTTP.
    pub connection: Option<u64>,
    pub tag: Box<[u8]>,
    pub spec: ConsumerSpec,
    pub arguments: TableBuf,
    /// Whether the consumer is registered. If not, it is a get, or it was cancelled and still
    /// holds messages.
    pub is_active: bool,
    /// Whether the consumer waits to become the single active consumer.
    pub is_standby: bool,
    pub unacked: usize,
    /// How long the consumer may hold a delivery.
    pub timeout: Option<Duration>,
}

impl QueueInfo {
    /// The info of a queue that does not run here.
    pub fn without_stats(queue: &QueueIdentity, rules: &QueueRules) -> Self {
        Self {
            vhost: queue.vhost.clone(),
            name: queue.name.clone(),
            spec: queue.spec.clone(),
            policies: rules.policies.clone(),
            stats: Stats::default(),
            figures: QueueFigures::default(),
            delivery_limit: rules.delivery_limit.filter(|it| it.cast_signed() >= 0),
            node: None,
            shard: None,
            is_here: false,
            owner: queue.owner,
        }
    }

    /// All its messages, but for dead letters that wait. The size is too high while the queue is
    /// unmeasured.
    pub fn volume(&self) -> Volume {
        let QueueFigures { ready_bytes, unacked_bytes, delayed_bytes, .. } = self.figures;
        let bytes = ready_bytes + unacked_bytes + delayed_bytes;
        Volume { messages: self.stats.depth().value, bytes }
    }

    pub fn persistent(&self) -> Volume {
        let mut persistent = self.volume();
        persistent -= self.figures.transient;
        persistent
    }

    /// Consumers hold their messages in memory.
    pub fn in_memory(&self) -> Volume {
        let messages = self.stats[Stat::Unacked].value;
        let mut in_memory = Volume { messages, bytes: self.figures.unacked_bytes };
        in_memory += self.figures.ready_in_memory;
        in_memory
    }

    pub fn paged_out(&self) -> Volume {
        let mut paged_out = self.volume();
        paged_out -= self.in_memory();
        paged_out
    }

    /// Whether a consumer would be given a new message at once.
    pub fn has_consumer_capacity(&self) -> bool {
        let QueueFigures { consumers, consumers_with_capacity, .. } = self.figures;
        consumers_with_capacity > 0 || (consumers > 0 && self.stats[Stat::Ready].value == 0)
    }
}
