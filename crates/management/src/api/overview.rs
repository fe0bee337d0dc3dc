//! The broker as a whole.

use ferrymq_broker::{Churn, ExchangeKind, Figures, RABBITMQ_VERSION, Role};
use serde_json::{Map, Value, json};

use super::{connections, stats};
use crate::answer::{Answer, document};
use crate::call::Call;
use crate::json::readings;
use crate::listing::narrowed;
use crate::{Listener, VERSION};

/// What each node has a part of.
pub(crate) const SUMMED: &[&str] = &[
    "message_stats",
    "message_stats_by_protocol",
    "queue_totals",
    "object_totals.connections",
    "object_totals.channels",
    "object_totals.consumers",
    "listeners",
    "messages_delayed",
    "churn_rates",
];

pub(crate) fn overview(call: &Call) -> Answer {
    let (broker, node) = (call.broker(), &call.management.machine.node_name);
    let (vhosts, queues) =
        (call.across(|it, vhost| it.vhost(vhost))?, call.across(|it, vhost| it.queues(vhost))?);
    let traffic = vhosts.iter().fold(Figures::default(), |sum, (_, vhost)| sum + vhost.traffic);
    let members = connections::visible(call)?;
    let mut overview = json!({
        "product_name": "FerryMQ",
        "product_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        // Strict clients insist on these.
        "erlang_version": "",
        "erlang_full_version": "",
        "statistics_db_event_queue": 0,
        "rates_mode": "basic",
        "cluster_name": broker.cluster_name(),
        "node": node,
        "default_queue_type": broker.settings().default_queue_type.name(),
        "exchange_types": exchange_types(),
        "message_stats": stats::of_traffic(&traffic),
        "queue_totals": stats::depths(&stats::sum(queues.iter().map(|(_, queue)| queue))),
        "object_totals": {
            "connections": members.len(),
            "channels": members.iter().map(|member| member.channels().len()).sum::<usize>(),
            "consumers": queues.iter().map(|(_, queue)| u64::from(queue.consumers)).sum::<u64>(),
            "exchanges": vhosts.iter().map(|(_, vhost)| vhost.exchanges).sum::<usize>(),
            "queues": queues.len(),
        },
    });
    if call.has_role(Role::Monitoring) {
        let listeners = call.management.node.listeners();
        let by_protocol = broker
            .traffic()
            .into_iter()
            .map(|(label, it)| (label.to_owned(), stats::of_traffic(&it)));
        overview["listeners"] = listeners.iter().map(|it| listener(it, node)).collect();
        overview["messages_delayed"] = broker.delayed_messages().into();
        overview["message_stats_by_protocol"] = by_protocol.collect::<Map<_, _>>().into();
        overview["churn_rates"] = readings(
            [
                ("connection_created", Churn::ConnectionOpened),
                ("connection_closed", Churn::ConnectionClosed),
                ("channel_created", Churn::ChannelOpened),
                ("channel_closed", Churn::ChannelClosed),
                ("queue_declared", Churn::QueueDeclared),
                ("queue_created", Churn::QueueCreated),
                ("queue_deleted", Churn::QueueDeleted),
            ]
            .map(|(name, churn)| (name, broker.churn(churn))),
        );
    }
    document(narrowed(call, overview))
}

pub(super) fn exchange_types() -> Value {
    ExchangeKind::ALL.iter().map(|kind| json!({"name": kind.name(), "enabled": true})).collect()
}

fn listener(listener: &Listener, node: &str) -> Value {
    json!({
        "node": node,
        "protocol": listener.protocol,
        "ip_address": listener.address.ip(),
        "port": listener.address.port(),
        "tls": listener.is_tls,
        "path": listener.path,
    })
}
