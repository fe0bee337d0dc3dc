//! Taking samples of every object.

use std::sync::Weak;
use std::time::{Duration, Instant};

use ferrymq_queue::{Reading, Stat, Stats};
use tokio::task::spawn_blocking;

use super::samples::Charts;
use super::table::{SLOT_MS, slot_of};
use crate::state::State;

/// The pause after a round is at least so many times as long as the round, so that sampling takes
/// half a percent of a core however many objects there are.
const PAUSE_FACTOR: u32 = 200;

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
            if let Some(queue) = handle.operations().summary() {
                charts.table_of(&handle).lock().add(slot, handle.id, of_messages(&queue.stats));
                stalls.observe(&handle, &queue, broker.uptime());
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
