//! Metrics for Prometheus, under RabbitMQ's names. They are gathered when they are asked for.

mod exposition;
mod objects;

use ferrymq_broker::Figure::{self, *};
use ferrymq_broker::{Broker, Churn, Figures};
use hyper::StatusCode;

use self::exposition::Exposition;
use self::objects::Objects;
use crate::answer::{Answer, Error, respond};
use crate::call::Call;
use crate::machine::Resources;
use crate::{RABBITMQ_VERSION, VERSION};

/// The name between `global_messages_` and `_total`, and what it counts.
const TRAFFIC: [(&str, Figure, &str); 12] = [
    ("received", Published, "Messages from publishers"),
    ("received_confirm", Confirmed, "Messages whose publishers ask to be told that they are safe"),
    ("confirmed", Confirmed, "Messages whose publishers are told that they are safe"),
    ("unroutable_dropped", Unroutable, "Messages that found no queue and were dropped"),
    ("unroutable_returned", Returned, "Messages that found no queue and were returned"),
    ("delivered_consume_manual_ack", Delivered, "Deliveries that need an acknowledgement"),
    ("delivered_consume_auto_ack", DeliveredAutoAck, "Deliveries that need none"),
    ("delivered_get_manual_ack", Fetched, "Gets that need an acknowledgement"),
    ("delivered_get_auto_ack", FetchedAutoAck, "Gets that need none"),
    ("get_empty", FetchedNothing, "Gets that found the queue empty"),
    ("redelivered", Redelivered, "Deliveries that were not the first"),
    ("acknowledged", Acknowledged, "Messages that consumers have acknowledged"),
];
const LOSSES: [(&str, Figure, &str); 5] = [
    ("dead_lettered_rejected", Rejected, "Messages that consumers have rejected"),
    ("dead_lettered_expired", Expired, "Messages that have expired"),
    ("dead_lettered_maxlen", Overflowed, "Messages pushed out of full queues"),
    ("dead_lettered_delivery_limit", Exhausted, "Messages delivered too often"),
    ("dropped_qos0", Shed, "QoS 0 messages dropped for subscribers that were not reading"),
];

pub(crate) fn scrape(call: &Call) -> Answer {
    let mut out = Exposition::new("rabbitmq_");
    identity(call, &mut out);
    match call.part("view").trim_end_matches('/') {
        view @ ("" | "/per-object") => {
            let objects = Objects::of(call, |_| true);
            node(call, &call.management.resources(), &mut out);
            traffic(call.broker(), &mut out);
            objects.totals(&mut out);
            objects.expose(
                !view.is_empty() || call.management.settings.metrics_per_object,
                |_| true,
                &mut out,
            );
        }
        "/detailed" => {
            let asked = |option: &'static str| {
                call.query.iter().filter(move |(it, _)| it == option).map(|(_, it)| it)
            };
            let objects = Objects::of(call, |vhost| {
                asked("vhost").next().is_none() || asked("vhost").any(|it| it == vhost)
            });
            out.prefix = "rabbitmq_detailed_";
            objects.expose(true, |family| asked("family").any(|it| it == family), &mut out);
        }
        _ => return Err(Error::not_found()),
    }
    Ok(respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", out.text))
}

fn identity(call: &Call, out: &mut Exposition) {
    let labels = [
        ("rabbitmq_node", &*call.management.machine.node_name),
        ("rabbitmq_cluster", &call.broker().cluster_name()),
        // RabbitMQ's dashboards choose among a node's endpoints by this.
        (
            "rabbitmq_endpoint",
            match call.part("view").trim_matches('/') {
                "" => "aggregated",
                view => view,
            },
        ),
    ];
    out.family("identity_info", "The node and its cluster").sample(&labels, 1);
    let versions = [("rabbitmq_version", RABBITMQ_VERSION), ("ferrymq_version", VERSION)];
    out.family("build_info", "The version, and the RabbitMQ that it follows").sample(&versions, 1);
}

fn node(call: &Call, resources: &Resources, out: &mut Exposition) {
    let churn = |it| call.broker().churn(it).value;
    for (name, value, help) in [
        (
            "erlang_uptime_seconds",
            call.management.machine.started.elapsed().as_secs(),
            "Time since the start",
        ),
        ("process_resident_memory_bytes", resources.memory, "Memory in use"),
        ("resident_memory_limit_bytes", resources.memory_limit, "Where the memory alarm is raised"),
        (
            "disk_space_available_limit_bytes",
            resources.disk_free_limit,
            "Where the disk alarm is raised",
        ),
        ("process_open_fds", resources.files, "Open file descriptors"),
        ("process_max_fds", resources.files_limit, "How many there may be"),
        ("alarms_memory_used_watermark", resources.has_memory_alarm().into(), "The memory alarm"),
        ("alarms_free_disk_space_watermark", resources.has_disk_alarm().into(), "The disk alarm"),
        ("connections_opened_total", churn(Churn::ConnectionOpened), "Connections opened"),
        ("connections_closed_total", churn(Churn::ConnectionClosed), "Connections closed"),
        ("channels_opened_total", churn(Churn::ChannelOpened), "Channels opened"),
        ("channels_closed_total", churn(Churn::ChannelClosed), "Channels closed"),
        ("queues_declared_total", churn(Churn::QueueDeclared), "Declarations of queues"),
        ("queues_created_total", churn(Churn::QueueCreated), "Queues created"),
        ("queues_deleted_total", churn(Churn::QueueDeleted), "Queues deleted"),
    ] {
        out.family(name, help).sample(&[], value);
    }
    if let Ok(free) = resources.disk_free {
        let help = "Free space for the data folder";
        out.family("disk_space_available_bytes", help).sample(&[], free);
    }
}

fn traffic(broker: &Broker, out: &mut Exposition) {
    let protocols = broker.traffic();
    let mut expose = |name: &str, help, value: &dyn Fn(&Figures) -> u64| {
        let mut family = out.family(&format!("global_messages_{name}_total"), help);
        protocols.iter().for_each(|(label, it)| family.sample(&[("protocol", label)], value(it)));
    };
    TRAFFIC.into_iter().for_each(|(name, figure, help)| expose(name, help, &|it| it[figure].value));
    expose("delivered", "Deliveries and gets", &|it| it.handed_out().value);
    expose("routed", "Messages that found a queue", &|it| {
        it[Published].value.saturating_sub(it[Unroutable].value + it[Returned].value)
    });
    let losses = broker.losses();
    for (name, figure, help) in LOSSES {
        out.family(&format!("global_messages_{name}_total"), help)
            .sample(&[], losses[figure].value);
    }
}
