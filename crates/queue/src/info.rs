//! What a queue tells operators of itself and its consumers.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_message::{TableBuf, Value};
use ferrymq_store::Id;
use serde::{Deserialize, Serialize};

use crate::arguments::{KNOWN, QUEUE_TYPE};
use crate::consumer_options::ConsumerSpec;
use crate::policy::Policy;
use crate::queue_type::QueueType;
use crate::rules::{QueueRules, resolve};
use crate::spec::{QueueIdentity, QueueSpec};
use crate::stats::{Stat, Stats};
use crate::tally::Volume;

pub struct QueueInfo {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub spec: QueueSpec,
    pub rules: Arc<QueueRules>,
    pub stats: Stats,
    pub figures: QueueFigures,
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
    /// The most times that a message has been requeued, of those that are out or next in turn. It
    /// is zero unless the last requeue was a client's.
    pub most_requeues: u32,
    /// Whether ready messages may have a time to live of their own.
    pub has_ttls: bool,
}

/// What a queue can tell without looking at a message.
#[derive(Clone, Copy)]
pub struct QueueSummary {
    pub stats: Stats,
    pub consumers: u32,
}

/// The value of an argument that holds for a queue.
pub struct Setting<'a> {
    /// The argument's name as a policy has it.
    pub key: &'static str,
    pub value: Value<'a>,
    /// The policy that has given it, unless the declaration has.
    pub policy: Option<&'a Policy>,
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
    pub fn summary(&self) -> QueueSummary {
        QueueSummary { stats: self.stats, consumers: self.figures.consumers }
    }

    /// The info of a queue that does not run here.
    pub fn without_stats(queue: &QueueIdentity, rules: &Arc<QueueRules>) -> Self {
        Self {
            vhost: queue.vhost.clone(),
            name: queue.name.clone(),
            spec: queue.spec.clone(),
            rules: rules.clone(),
            stats: Stats::default(),
            figures: QueueFigures::default(),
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

    /// Leaves out what is overridden, and what this type of queue ignores.
    pub fn settings(&self) -> impl Iterator<Item = Setting<'_>> {
        let policies = &self.rules.policies;
        KNOWN.iter().filter(|it| it.name != QUEUE_TYPE.name).filter_map(move |argument| {
            let key = argument.policy_key();
            let value = resolve(&self.name, &self.spec, policies, argument)?;
            let mut applied = policies.operator.iter().chain(&policies.ordinary);
            let policy = applied.find(|it| it.definition.as_table().get(key) == Some(value));
            let is_declared = self.spec.get(argument) == Some(value);
            Some(Setting { key, value, policy: policy.filter(|_| !is_declared).map(|it| &**it) })
        })
    }

    /// Whether one more message, with a body of so many bytes, would be over a limit of length. The
    /// queue then [refuses](QueueRules::may_refuse) it, or else drops its oldest.
    pub fn is_full_for(&self, bytes: u64) -> bool {
        let is_over = |it: Volume| self.rules.is_exceeded_by(it.messages + 1, it.bytes + bytes);
        self.counted_for_limits().is_some_and(is_over)
    }

    /// The largest body that stays within the queue's limit of bytes, if such a limit applies.
    pub fn room_in_bytes(&self) -> Option<u64> {
        Some(self.rules.max_bytes?.saturating_sub(self.counted_for_limits()?.bytes))
    }

    /// `None` if no limit of length would apply to a new message.
    fn counted_for_limits(&self) -> Option<Volume> {
        let QueueFigures { ready_bytes, delayed_bytes, waiting_dead_letters, .. } = self.figures;
        let mut waiting = Volume { messages: self.stats[Stat::Ready].value, bytes: ready_bytes };
        if self.rules.may_refuse() {
            waiting += Volume { messages: self.stats[Stat::Delayed].value, bytes: delayed_bytes };
            waiting += waiting_dead_letters;
        }
        let is_taken_at_once = self.figures.consumers_with_capacity > 0 && !self.rules.may_refuse();
        (self.spec.queue_type() != QueueType::Stream && !is_taken_at_once).then_some(waiting)
    }

    /// Whether a consumer would be given a new message at once.
    pub fn has_consumer_capacity(&self) -> bool {
        let QueueFigures { consumers, consumers_with_capacity, .. } = self.figures;
        consumers_with_capacity > 0 || (consumers > 0 && self.stats[Stat::Ready].value == 0)
    }
}
