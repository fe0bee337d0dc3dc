//! Metrics for Prometheus, under RabbitMQ's names. They are gathered when they are asked for.

mod exposition;
mod labels;
mod objects;

use ferrymq_access::Role;
use ferrymq_broker::{Broker, RABBITMQ_VERSION};
use ferrymq_queue::Stat::{self, *};
use ferrymq_queue::{Churn, Discard, Stats};
use hyper::StatusCode;

use self::exposition::Exposition;
use self::objects::{Objects, Totals, queue_totals};
use crate::answer::{Answer, Error, Typed, respond};
use crate::call::ApiCall;
use crate::routes::RequiredAccess;
use crate::{Resources, Settings, VERSION};

/// The name between `global_messages_` and `_total`, and what it counts.
const TRAFFIC: [(&str, Stat, &str); 13] = [
    ("received", Published, "Messages from publishers"),
    ("received_confirm", Answered, "Messages whose publishers ask to be told that they are safe"),
    ("confirmed", Confirmed, "Messages whose publishers are told that they are safe"),
    ("routed", Routed, "Messages that found a queue"),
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
const LOSSES: [(&str, Stat, &str); 5] = [
    ("dead_lettered_rejected", Rejected, "Messages that consumers have rejected"),
    ("dead_lettered_expired", Expired, "Messages that have expired"),
    ("dead_lettered_maxlen", Overflowed, "Messages pushed out of full queues"),
    ("dead_lettered_delivery_limit", OverDeliveryLimit, "Messages delivered too often"),
    (
        "dropped_qos0",
        DroppedWhenStalled,
        "QoS 0 messages dropped for subscribers that were not reading",
    ),
];

/// Who may ask for `view`, which is what follows the path of the metrics.
pub(crate) fn required_access(settings: &Settings, view: &str, is_local: bool) -> RequiredAccess {
    let names_objects = settings.metrics_per_object || !view.trim_end_matches('/').is_empty();
    let is_open = !names_objects || is_local || settings.metrics_were_requested;
    if is_open && !settings.metrics_need_login {
        RequiredAccess::Anybody
    } else {
        RequiredAccess::Tagged(Role::Monitoring)
    }
}

pub(crate) async fn scrape(call: &ApiCall) -> Answer {
    let text = call.on_blocking_pool(gather).await?;
    Ok(Typed::new(respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)))
}

fn gather(call: &ApiCall) -> Result<String, Error> {
    let mut out = Exposition::new("rabbitmq_");
    identity(call, &mut out);
    match call.part("view").trim_end_matches('/') {
        view @ ("" | "/per-object") => {
            let totals = Totals::of(call.broker());
            node(call, &call.state.node.resources(), &mut out);
            traffic(call.broker(), &mut out);
            totals.expose_counts(&mut out);
            if view.is_empty() && !call.state.settings.metrics_per_object {
                totals.expose_sums(call.broker(), &mut out);
            } else {
                Objects::of(call, |_| true).expose_each(call, |_| true, &mut out);
            }
            out.prefix = "ferrymq_";
            discards(call.broker(), &mut out);
        }
        "/detailed" => {
            let asked = |option: &'static str| {
                call.query.iter().filter(move |(it, _)| it == option).map(|(_, it)| it)
            };
            let objects = Objects::of(call, |vhost| {
                asked("vhost").next().is_none() || asked("vhost").any(|it| it == vhost)
            });
            out.prefix = "rabbitmq_detailed_";
            objects.expose_each(call, |family| asked("family").any(|it| it == family), &mut out);
        }
        _ => return Err(Error::not_found()),
    }
    Ok(out.text)
}

fn identity(call: &ApiCall, out: &mut Exposition) {
    let labels = [
        ("rabbitmq_node", &**call.node_name()),
        ("rabbitmq_cluster", &call.broker().catalog.cluster_name()),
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

fn node(call: &ApiCall, resources: &Resources, out: &mut Exposition) {
    let churn = |it| call.broker().connections.churn(it).value;
    for (name, value, help) in [
        ("erlang_uptime_seconds", call.state.started.elapsed().as_secs(), "Time since the start"),
        ("process_resident_memory_bytes", resources.memory, "Memory in use"),
        ("resident_memory_limit_bytes", resources.memory_limit, "Where the memory alarm is raised"),
        (
            "disk_space_available_limit_bytes",
            resources.disk_free_limit,
            "Where the disk alarm is raised",
        ),
        ("process_open_fds", resources.files, "Open file descriptors"),
        ("process_max_fds", resources.files_limit, "How many there may be"),
        (
            "alarms_memory_used_watermark",
            resources.memory_alarm.is_some().into(),
            "The memory alarm",
        ),
        (
            "alarms_free_disk_space_watermark",
            resources.disk_alarm.is_some().into(),
            "The disk alarm",
        ),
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

fn discards(broker: &Broker, out: &mut Exposition) {
    let mut family = out.family("messages_discarded_total", "Messages that the broker has dropped");
    for reason in Discard::ALL {
        family.sample(&[("reason", reason.name())], broker.context.discards.total(reason));
    }
}

fn traffic(broker: &Broker, out: &mut Exposition) {
    let protocols = broker.connections.traffic();
    let mut expose = |name: &str, help, value: &dyn Fn(&Stats) -> u64| {
        let mut family = out.family(&format!("global_messages_{name}_total"), help);
        protocols.iter().for_each(|(label, it)| family.sample(&[("protocol", label)], value(it)));
    };
    TRAFFIC.into_iter().for_each(|(name, figure, help)| expose(name, help, &|it| it[figure].value));
    expose("delivered", "Deliveries and gets", &|it| it.deliver_get().value);
    let losses = queue_totals(broker);
    for (name, figure, help) in LOSSES {
        out.family(&format!("global_messages_{name}_total"), help)
            .sample(&[], losses[figure].value);
    }
}
