//! Measuring one virtual host. This looks at each of its sessions, queues and connections.

use ferrymq_catalog::VhostTotal;
use ferrymq_queue::{ByteCounts, Stat, Stats};
use ferrymq_task::Uptime;

use crate::core::Core;
use crate::session::registry::Sessions;
use crate::system_topics::figures::Measurement;

pub(crate) fn measure(
    core: &Core,
    sessions: &Sessions,
    vhost: &str,
    started: Uptime,
) -> Option<Measurement> {
    let meter = core.catalog.read().vhost(vhost).ok()?.meter.clone();
    let messages = Stats(meter.messages.read(core.now()));
    let past = ByteCounts {
        received: meter.get(VhostTotal::PastBytesReceived),
        sent: meter.get(VhostTotal::PastBytesSent),
    };
    let connections = core.connections.iter().filter(|it| *it.vhost == *vhost);
    let bytes = connections.fold(past, |sum, it| sum + it.total_bytes());
    let (retained, retained_bytes) = core.retained.volume(vhost);
    let mut measurement = Measurement {
        uptime: core.uptime().since(started),
        memory: core.alarms.memory_used().unwrap_or_default(),
        connected: meter.open_connections(),
        most_connected: meter.get(VhostTotal::MostConnections),
        expired: meter.get(VhostTotal::SessionsExpired),
        retained,
        stored: retained,
        stored_bytes: retained_bytes,
        connections: meter.get(VhostTotal::ConnectionsOpened),
        bytes_received: bytes.received,
        bytes_sent: bytes.sent,
        published: messages[Stat::Published].value,
        published_bytes: meter.get(VhostTotal::BodyBytesPublished),
        delivered: messages.deliver_get().value,
        delivered_bytes: meter.get(VhostTotal::BodyBytesDelivered),
        dropped: core.context.discards.over_limits_in(vhost),
        ..Measurement::default()
    };
    for queue in core.catalog.iter_queues(vhost) {
        measurement.stored += queue.stats.depth().value;
        measurement.stored_bytes += queue.figures.ready_bytes + queue.figures.unacked_bytes;
    }
    for session in sessions.handles(vhost) {
        let counts = session.counts();
        measurement.offline += u64::from(counts.is_offline);
        measurement.subscriptions += counts.own_subscriptions as u64;
        measurement.shared_subscriptions += counts.shared_subscriptions as u64;
    }
    Some(measurement)
}
