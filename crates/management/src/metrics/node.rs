//! The metrics of the node as a whole.

use ferrymq_broker::{Broker, RABBITMQ_VERSION};
use ferrymq_queue::{Churn, Discard};

use super::exposition::{Exposition, Group};
use crate::VERSION;
use crate::call::ApiCall;
use crate::handlers::nodes::{known_nodes, memory_breakdown};

/// `endpoint` is the name of the view, by which RabbitMQ's dashboards choose among a node's.
pub(super) fn expose_identity(call: &ApiCall, endpoint: &str, out: &mut Exposition) {
    let labels = [
        ("rabbitmq_node", &**call.node_name()),
        ("rabbitmq_cluster", &call.broker().catalog.cluster_name()),
        ("rabbitmq_endpoint", endpoint),
    ];
    out.family("identity_info", "The node and its cluster").sample(&labels, 1);
    let versions = [("rabbitmq_version", RABBITMQ_VERSION), ("ferrymq_version", VERSION)];
    out.family("build_info", "The version, and the RabbitMQ that it follows").sample(&versions, 1);
}

pub(super) fn expose(call: &ApiCall, is_wanted: &dyn Fn(Group) -> bool, out: &mut Exposition) {
    const USE: Group = "node_coarse_metrics";
    const LIMITS: Group = "node_metrics";
    const ALARMS: Group = "alarms";
    const CHURN: Group = "connection_churn_metrics";
    let resources = call.state.node.resources();
    let churn = |it| call.broker().connections.churn(it).value;
    let is_memory_alarm = resources.memory_alarm.is_some();
    let is_disk_alarm = resources.disk_alarm.is_some();
    let are_files_used_up = resources.files_limit > 0 && resources.files >= resources.files_limit;
    let unreachable = known_nodes(call).iter().filter(|(_, is_running)| !is_running).count() as u64;
    let uptime = call.state.started.elapsed().as_secs();
    let disk_limit = resources.disk_free_limit;
    for (group, name, value, help) in [
        (USE, "process_resident_memory_bytes", resources.memory, "Memory in use"),
        (USE, "process_open_fds", resources.files, "Open file descriptors"),
        (LIMITS, "process_max_fds", resources.files_limit, "How many there may be"),
        (LIMITS, "erlang_uptime_seconds", uptime, "Time since the start"),
        (LIMITS, "resident_memory_limit_bytes", resources.memory_limit, "The memory alarm's limit"),
        (LIMITS, "disk_space_available_limit_bytes", disk_limit, "The disk alarm's limit"),
        (ALARMS, "alarms_memory_used_watermark", is_memory_alarm.into(), "The memory alarm"),
        (ALARMS, "alarms_free_disk_space_watermark", is_disk_alarm.into(), "The disk alarm"),
        (ALARMS, "alarms_file_descriptor_limit", are_files_used_up.into(), "No descriptor is left"),
        (ALARMS, "unreachable_cluster_peers_count", unreachable, "Nodes that do not run"),
        (CHURN, "connections_opened_total", churn(Churn::ConnectionOpened), "Connections opened"),
        (CHURN, "connections_closed_total", churn(Churn::ConnectionClosed), "Connections closed"),
        (CHURN, "channels_opened_total", churn(Churn::ChannelOpened), "Channels opened"),
        (CHURN, "channels_closed_total", churn(Churn::ChannelClosed), "Channels closed"),
        (CHURN, "queues_declared_total", churn(Churn::QueueDeclared), "Declarations of queues"),
        (CHURN, "queues_created_total", churn(Churn::QueueCreated), "Queues created"),
        (CHURN, "queues_deleted_total", churn(Churn::QueueDeleted), "Queues deleted"),
    ] {
        if is_wanted(group) {
            out.family(name, help).only(value);
        }
    }
    if let Ok(free) = resources.disk_free
        && is_wanted(USE)
    {
        out.family("disk_space_available_bytes", "Free space for the data folder").only(free);
    }
    if is_wanted("auth_attempt_metrics") {
        expose_logins(call.broker(), out);
    }
}

fn expose_logins(broker: &Broker, out: &mut Exposition) {
    let attempts = broker.logins.attempts();
    for (name, help, [successes, failures]) in [
        ("auth_attempts_total", "Attempts to log in", [1, 1]),
        ("auth_attempts_succeeded_total", "Those that were let in", [1, 0]),
        ("auth_attempts_failed_total", "Those that were refused", [0, 1]),
    ] {
        let mut family = out.family(name, help);
        for (protocol, it) in &attempts {
            family
                .sample(&[("protocol", protocol)], it.succeeded * successes + it.failed * failures);
        }
    }
}

pub(super) fn expose_memory(call: &ApiCall, out: &mut Exposition) {
    let memory = memory_breakdown(&call.state);
    for (name, bytes, help) in [
        ("memory_classic_queue_erlang_process_bytes", memory.queue_procs, "Classic queues"),
        ("memory_quorum_queue_erlang_process_bytes", memory.quorum_queue_procs, "Quorum queues"),
        ("memory_stream_erlang_process_bytes", memory.stream_queue_procs, "Streams"),
        ("memory_other_system_bytes", memory.other_system, "All else"),
    ] {
        out.family(name, help).only(bytes);
    }
}

/// These have names of their own, without RabbitMQ's prefix.
pub(super) fn expose_unprefixed(call: &ApiCall, out: &mut Exposition) {
    let broker = call.broker();
    let started = (broker.now().0 / 1000).saturating_sub(call.state.started.elapsed().as_secs());
    out.family("process_start_time_seconds", "When the broker started").only(started);
    let help = "Messages that the broker has dropped";
    let mut family = out.family("ferrymq_messages_discarded_total", help);
    for reason in Discard::ALL {
        family.sample(&[("reason", reason.name())], broker.context.discards.total(reason));
    }
}
