//! Every node knows every queue, exchange and virtual host, but has only its own part of their
//! statistics. These functions add the other nodes' parts. On a single machine they are ready at once.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Core;
use ferrymq_catalog::{ExchangeInfo, VhostInfo};
use ferrymq_queue::{QueueFigures, QueueHandle, QueueInfo, Reading, Stats};
use serde::{Deserialize, Serialize};

use crate::rpc::{Responses, Rpc, decode, other_nodes};

/// A node may need statistics in order to answer another call, and must still be in time for that.
const TIMEOUT: Duration = Duration::from_secs(2);

// Each response has an item for each name, which is `None` if the node has no part in that.
const QUEUES: Rpc<Vec<Key>, Vec<Option<QueuePart>>> = Rpc::new("queue-stats").with_timeout(TIMEOUT);
const EXCHANGES: Rpc<Vec<Key>, Vec<Option<WireStats>>> =
    Rpc::new("exchange-stats").with_timeout(TIMEOUT);
const VHOSTS: Rpc<Vec<Arc<str>>, Vec<Option<WireStats>>> =
    Rpc::new("vhost-stats").with_timeout(TIMEOUT);

/// A virtual host, and a name in it.
type Key = (Arc<str>, Arc<str>);

#[derive(Clone, Serialize, Deserialize)]
struct WireReading {
    value: u64,
    rate: f64,
}

/// The readings are in the order of [`Stat`](ferrymq_queue::Stat).
#[derive(Clone, Serialize, Deserialize)]
struct WireStats(Vec<WireReading>);

#[derive(Clone, Serialize, Deserialize)]
struct QueuePart {
    stats: WireStats,
    figures: QueueFigures,
}

/// Makes this node answer the others. An answer may go through every queue, and so is made on the
/// blocking pool.
pub fn register_rpcs(core: &Core) {
    let state = &core.catalog;
    QUEUES.register_blocking(core, state, |catalog, keys| {
        let queues = keys.iter().map(|(vhost, name)| catalog.queue(vhost, name));
        queues.map(|queue| queue.filter(|it| it.is_here).map(QueuePart::of)).collect()
    });
    EXCHANGES.register_blocking(core, state, |catalog, keys| {
        let part = |it: ExchangeInfo| it.stats.into();
        keys.iter().map(|(vhost, name)| catalog.exchange(vhost, name).map(part)).collect()
    });
    VHOSTS.register_blocking(core, state, |catalog, names| {
        let part =
            |vhost: VhostInfo| (vhost.traffic + catalog.queue_totals(&vhost.name).depths).into();
        names.iter().map(|name| catalog.vhost(name).map(part)).collect()
    });
}

/// A queue with the statistics of the node that runs it.
pub struct QueueStatus {
    pub info: QueueInfo,
    /// Whether that node has answered. If not, the statistics are zero.
    pub is_up: bool,
}

pub async fn queues(core: &Core, queues: impl IntoIterator<Item = QueueInfo>) -> Vec<QueueStatus> {
    let queues = Vec::from_iter(queues);
    let mut request = QueueStatsRequest::send(core, &queues);
    request.wait().await;
    let remote = request.finish();
    queues.into_iter().map(|it| remote.status_of(it)).collect()
}

/// The steps of [`queues`], for a caller that has so many that it takes the first and the last step
/// on another thread.
pub struct QueueStatsRequest {
    /// For each node, the queues that it was asked about.
    keys: BTreeMap<Arc<str>, Vec<Key>>,
    responses: Responses<Vec<Option<QueuePart>>>,
    received: Vec<(Arc<str>, Vec<u8>)>,
}

/// What other nodes have said of the queues that they run.
#[derive(Default)]
pub struct RemoteQueueStats(HashMap<Key, QueuePart>);

impl QueueStatsRequest {
    pub fn for_handles(core: &Core, queues: impl IntoIterator<Item = QueueHandle>) -> Self {
        let remote = queues.into_iter().filter(|it| it.as_local().is_none());
        Self::send(core, remote.map(|it| it.operations().info()))
    }

    fn send(core: &Core, queues: impl IntoIterator<Item = impl Borrow<QueueInfo>>) -> Self {
        let running = other_nodes(core);
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for queue in queues {
            let QueueInfo { vhost, name, node, .. } = queue.borrow();
            if let Some(node) = node.as_ref().filter(|it| running.contains(it)) {
                keys.entry(node.clone()).or_default().push((vhost.clone(), name.clone()));
            }
        }
        let responses =
            QUEUES.call_each(core, keys.iter().map(|(node, keys)| (node.clone(), keys)));
        Self { keys, responses, received: Vec::new() }
    }

    pub async fn wait(&mut self) {
        while let Some(response) = self.responses.next_encoded().await {
            self.received.push(response);
        }
    }

    pub fn finish(mut self) -> RemoteQueueStats {
        let mut by_key = HashMap::new();
        for (node, bytes) in self.received {
            let parts: Vec<Option<QueuePart>> = decode(&bytes).unwrap_or_default();
            let keys = self.keys.remove(&node).unwrap_or_default();
            by_key.extend(keys.into_iter().zip(parts).filter_map(|(key, part)| Some((key, part?))));
        }
        RemoteQueueStats(by_key)
    }
}

impl RemoteQueueStats {
    pub fn status_of(&self, mut info: QueueInfo) -> QueueStatus {
        let key = (!info.is_here).then(|| (info.vhost.clone(), info.name.clone()));
        let part = key.and_then(|key| self.0.get(&key));
        if let Some(part) = part {
            part.clone().put_into(&mut info);
        }
        QueueStatus { is_up: info.is_here || part.is_some(), info }
    }
}

/// Each exchange is given with its virtual host.
pub async fn exchanges(core: &Core, exchanges: &mut [(Arc<str>, ExchangeInfo)]) {
    let keys = exchanges.iter().map(|(vhost, it)| (vhost.clone(), it.name.clone())).collect();
    for (_, parts) in EXCHANGES.call_others(core, &keys).all().await {
        for ((_, exchange), part) in exchanges.iter_mut().zip(parts) {
            exchange.stats = exchange.stats + part.map(Stats::from).unwrap_or_default();
        }
    }
}

/// The traffic of each also gains how many messages its queues on other nodes hold.
pub async fn vhosts(core: &Core, vhosts: &mut [VhostInfo]) {
    let names = vhosts.iter().map(|it| it.name.clone()).collect();
    for (_, parts) in VHOSTS.call_others(core, &names).all().await {
        for (vhost, part) in vhosts.iter_mut().zip(parts) {
            vhost.traffic = vhost.traffic + part.map(Stats::from).unwrap_or_default();
        }
    }
}

impl QueuePart {
    fn of(queue: QueueInfo) -> Self {
        Self { stats: queue.stats.into(), figures: queue.figures }
    }

    fn put_into(self, queue: &mut QueueInfo) {
        queue.stats = self.stats.into();
        queue.figures = self.figures;
    }
}

impl From<Reading> for WireReading {
    fn from(Reading { value, rate }: Reading) -> Self {
        Self { value, rate }
    }
}

impl From<WireReading> for Reading {
    fn from(WireReading { value, rate }: WireReading) -> Self {
        Self { value, rate }
    }
}

impl From<Stats> for WireStats {
    fn from(stats: Stats) -> Self {
        Self(stats.0.into_iter().map(WireReading::from).collect())
    }
}

impl From<WireStats> for Stats {
    fn from(WireStats(readings): WireStats) -> Self {
        let mut stats = Self::default();
        for (slot, reading) in stats.0.iter_mut().zip(readings) {
            *slot = reading.into();
        }
        stats
    }
}
