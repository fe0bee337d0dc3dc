//! What a queue tells operators of itself and its consumers.

use std::sync::Arc;

use ferrymq_message::TableBuf;
use ferrymq_store::Id;

use crate::consumer_options::ConsumerSpec;
use crate::policy::AppliedPolicies;
use crate::rules::QueueRules;
use crate::spec::{QueueIdentity, QueueSpec};
use crate::stats::Stats;

pub struct QueueInfo {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub spec: QueueSpec,
    pub policies: AppliedPolicies,
    pub stats: Stats,
    /// The size of the ready bodies. Unless the queue `is_measured`, it is the larger size of the
    /// stored messages.
    pub ready_bytes: u64,
    pub is_measured: bool,
    /// Dead letters that wait for a route. They are not among its other messages.
    pub waiting_dead_letters: u64,
    /// The size of those letters, with their properties.
    pub waiting_bytes: u64,
    pub unacked_bytes: u64,
    pub memory: u64,
    pub consumers: u32,
    /// How many consumers could take another message now.
    pub consumers_with_capacity: u32,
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
            ready_bytes: 0,
            is_measured: true,
            waiting_dead_letters: 0,
            waiting_bytes: 0,
            unacked_bytes: 0,
            memory: 0,
            consumers: 0,
            consumers_with_capacity: 0,
            node: None,
            shard: None,
            is_here: false,
            owner: queue.owner,
        }
    }
}
