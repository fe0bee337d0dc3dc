//! The broker as a whole.

use ferrymq_access::Role;
use ferrymq_api::{
    BrokerSummary, ExchangeType, ListenerInfo, MonitoringTotals, ObjectTotals, Overview,
};
use ferrymq_broker::{Broker, RABBITMQ_VERSION};
use ferrymq_catalog::{Catalog, ExchangeKind};
use ferrymq_queue::Stats;

use super::{connections, stats};
use crate::VERSION;
use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;
use crate::listing::narrowed;

/// What each node has a part of.
pub(crate) const SUMMED: &[&str] = &[
    "message_stats",
    "message_stats_by_protocol",
    "queue_totals",
    "object_totals.connections",
    "object_totals.channels",
    "object_totals.consumers",
    "object_totals.queues",
    "listeners",
    "messages_delayed",
    "churn_rates",
];

pub(crate) async fn overview(call: &ApiCall) -> Answer<Overview> {
    call.on_blocking_pool(|call| narrowed(call, describe(call)?)).await
}

pub(crate) async fn version(_: &ApiCall) -> Answer<&'static str> {
    document(RABBITMQ_VERSION)
}

fn describe(call: &ApiCall) -> Result<Overview, Error> {
    let broker = call.broker();
    let vhosts = call.across(Catalog::vhost)?;
    let queues: Vec<_> = vhosts.iter().map(|(name, _)| broker.catalog.queue_totals(name)).collect();
    let mut connections = 0;
    let mut channels = 0;
    for connection in connections::visible(call)? {
        connections += 1;
        channels += connection.channel_count();
    }
    let traffic = vhosts.iter().fold(Stats::default(), |sum, (_, vhost)| sum + vhost.traffic);
    let sees_all = call.has_role(Role::Monitoring);
    Ok(Overview {
        summary: BrokerSummary {
            product_name: "FerryMQ".to_owned(),
            product_version: VERSION.to_owned(),
            rabbitmq_version: RABBITMQ_VERSION.to_owned(),
            node: call.node_name().clone(),
            object_totals: ObjectTotals {
                connections,
                channels,
                consumers: queues.iter().map(|it| it.consumers).sum(),
                exchanges: vhosts.iter().map(|(_, vhost)| vhost.exchanges).sum(),
                queues: queues
                    .iter()
                    .map(|it| it.sharded_here + if call.is_relayed { 0 } else { it.queues })
                    .sum(),
            },
            listeners: sees_all.then(|| listeners(call)),
        },
        management_version: RABBITMQ_VERSION,
        erlang_version: "",
        erlang_full_version: "",
        statistics_db_event_queue: 0,
        rates_mode: "basic",
        cluster_name: broker.catalog.cluster_name(),
        default_queue_type: broker.settings.default_queue_type.name(),
        exchange_types: exchange_types(),
        message_stats: stats::of_traffic(&traffic),
        queue_totals: stats::depths(
            &queues.iter().fold(Stats::default(), |sum, it| sum + it.depths),
        ),
        monitoring: sees_all.then(|| monitoring_totals(broker)),
    })
}

fn monitoring_totals(broker: &Broker) -> MonitoringTotals {
    let by_protocol = broker
        .connections
        .traffic()
        .into_iter()
        .map(|it| (it.label, stats::of_traffic(&it.total())));
    MonitoringTotals {
        messages_delayed: broker.delayed.count(),
        message_stats_by_protocol: by_protocol.collect(),
        churn_rates: stats::churn(broker),
    }
}

pub(super) fn exchange_types() -> Vec<ExchangeType> {
    let kinds = ExchangeKind::ALL.iter().filter(|it| **it != ExchangeKind::FederationUpstream);
    kinds
        .map(|kind| ExchangeType {
            name: kind.name().to_owned(),
            description: kind.description().to_owned(),
            enabled: true,
        })
        .collect()
}

pub(super) fn listeners(call: &ApiCall) -> Vec<ListenerInfo> {
    let listeners = call.state.node.listeners().into_iter().map(|it| ListenerInfo {
        node: call.node_name().clone(),
        protocol: it.protocol.to_owned(),
        service: it.service.to_owned(),
        ip_address: it.address.ip(),
        port: it.address.port(),
        tls: it.is_tls,
        path: it.path,
        in_realm: it.is_in_realm,
    });
    listeners.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_summed_is_in_the_answer() {
        for field in SUMMED {
            assert!(ferrymq_api::has_field::<Overview>(field), "{field}");
        }
    }
}
