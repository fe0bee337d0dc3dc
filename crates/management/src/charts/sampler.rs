//! Taking samples of every object, and reading those of one.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrymq_api::Samples;
use ferrymq_catalog::session_of_queue;
use ferrymq_message::Timestamp;
use ferrymq_queue::{QueueHandle, Reading, Stat, Stats};
use ferrymq_store::Id;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::table::Series::{Level, Rate};
use super::table::{SLOT_MS, Series, Table, slot_of};
use crate::state::State;

/// The pause after a round is at least so many times as long as the round, so that sampling takes
/// half a percent of a core however many objects there are.
const PAUSE_FACTOR: u32 = 200;

const OF_MESSAGES: [Series; 5] = [
    Level("messages_ready"),
    Level("messages_unacknowledged"),
    Rate("publish"),
    Rate("deliver_get"),
    Rate("ack"),
];

pub(crate) struct Charts {
    vhosts: Mutex<Table<Arc<str>, 5>>,
    protocols: Mutex<Table<&'static str, 2>>,
    queues: Mutex<Table<Id, 5>>,
    /// These stand apart, so that a fleet leaves room for the other queues.
    session_queues: Mutex<Table<Id, 5>>,
    exchanges: Mutex<Table<(Arc<str>, Arc<str>), 2>>,
    connections: Mutex<Table<u64, 2>>,
    node: Mutex<Table<(), 2>>,
}

impl Default for Charts {
    fn default() -> Self {
        Self {
            vhosts: Table::new(OF_MESSAGES).into(),
            protocols: Table::new([Rate("publish"), Rate("deliver_get")]).into(),
            queues: Table::new(OF_MESSAGES).into(),
            session_queues: Table::new(OF_MESSAGES).into(),
            exchanges: Table::new([Rate("publish_in"), Rate("publish_out")]).into(),
            connections: Table::new([Rate("recv_oct"), Rate("send_oct")]).into(),
            node: Table::new([Level("mem_used"), Level("disk_free")]).into(),
        }
    }
}

/// Each of these adds one object's figures up to `now` to `samples`.
impl Charts {
    pub(crate) fn read_vhost(&self, name: &Arc<str>, now: Timestamp, samples: &mut Samples) {
        self.vhosts.lock().read(name, slot_of(now), "", samples);
    }

    /// The name of each figure ends in a dot and its protocol's label.
    pub(crate) fn read_protocols(&self, now: Timestamp, samples: &mut Samples) {
        let protocols = self.protocols.lock();
        for label in protocols.keys() {
            protocols.read(label, slot_of(now), &format!(".{label}"), samples);
        }
    }

    /// Only the node that runs a queue has samples of it.
    pub(crate) fn read_queue(&self, queue: &QueueHandle, now: Timestamp, samples: &mut Samples) {
        if queue.operations().info_without_reading().is_here {
            self.table_of(queue).lock().read(&queue.id, slot_of(now), "", samples);
        }
    }

    pub(crate) fn read_exchange(
        &self,
        vhost: &str,
        name: &str,
        now: Timestamp,
        samples: &mut Samples,
    ) {
        self.exchanges.lock().read(&(vhost.into(), name.into()), slot_of(now), "", samples);
    }

    pub(crate) fn read_connection(&self, serial: u64, now: Timestamp, samples: &mut Samples) {
        self.connections.lock().read(&serial, slot_of(now), "", samples);
    }

    pub(crate) fn read_node(&self, now: Timestamp, samples: &mut Samples) {
        self.node.lock().read(&(), slot_of(now), "", samples);
    }

    fn table_of(&self, queue: &QueueHandle) -> &Mutex<Table<Id, 5>> {
        if session_of_queue(&queue.name).is_some() { &self.session_queues } else { &self.queues }
    }
}

/// Goes on for as long as somebody else keeps the state.
pub(crate) async fn keep_sampling(state: Weak<State>) {
    while let Some(state) = state.upgrade() {
        let (start, timers) = (Instant::now(), state.broker.timers.clone());
        _ = spawn_blocking(move || take_round(&state)).await;
        let least = (start.elapsed() * PAUSE_FACTOR).as_millis() as u64;
        let now = timers.now().0;
        let to_next_slot = SLOT_MS - now % SLOT_MS;
        // A millisecond more keeps the wake-up out of the slot that has been sampled.
        tokio::time::sleep(Duration::from_millis(least / SLOT_MS * SLOT_MS + to_next_slot + 1))
            .await;
    }
}

fn take_round(State { broker, node, charts, stalls, .. }: &State) {
    let (now, started) = (broker.now(), broker.uptime());
    let slot = slot_of(now);
    for vhost in broker.catalog.vhosts() {
        let mut totals = vhost.traffic;
        for handle in broker.catalog.listed_queues(&vhost.name) {
            let queue = handle.operations().info_without_reading();
            if queue.is_here {
                charts.table_of(&handle).lock().add(slot, handle.id, of_messages(&queue.stats));
                stalls.observe(handle.id, &queue, broker.uptime());
                for depth in Stat::DEPTHS {
                    totals.0[depth as usize] = totals[depth] + queue.stats[depth];
                }
            }
        }
        for exchange in broker.catalog.exchanges(&vhost.name) {
            let readings = [exchange.stats[Stat::Published], exchange.stats[Stat::Routed]];
            charts.exchanges.lock().add(slot, (vhost.name.clone(), exchange.name), readings);
        }
        charts.vhosts.lock().add(slot, vhost.name, of_messages(&totals));
    }
    for protocol in broker.connections.traffic() {
        let stats = protocol.total();
        let readings = [stats[Stat::Published], stats.deliver_get()];
        charts.protocols.lock().add(slot, protocol.label, readings);
    }
    for connection in broker.connections.iter() {
        let bytes = connection.bytes(now);
        charts.connections.lock().add(slot, connection.serial(), [bytes.received, bytes.sent]);
    }
    let (memory, disk_free) = node.memory_and_free_disk();
    let levels = [memory, disk_free.unwrap_or(0)].map(|value| Reading { value, rate: 0.0 });
    charts.node.lock().add(slot, (), levels);

    stalls.forget_unseen_since(started);
    let Charts { vhosts, protocols, queues, session_queues, exchanges, connections, node } = charts;
    vhosts.lock().finish_round(slot);
    protocols.lock().finish_round(slot);
    queues.lock().finish_round(slot);
    session_queues.lock().finish_round(slot);
    exchanges.lock().finish_round(slot);
    connections.lock().finish_round(slot);
    node.lock().finish_round(slot);
}

fn of_messages(stats: &Stats) -> [Reading; 5] {
    let [ready, unacked, published, acknowledged] =
        [Stat::Ready, Stat::Unacked, Stat::Published, Stat::Acknowledged].map(|it| stats[it]);
    [ready, unacked, published, stats.deliver_get(), acknowledged]
}
