//! What the node itself lacks: memory, disk, other nodes, or a certificate that lasts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_api::{FindingKind, FindingSubject, Severity};
use ferrymq_message::Resource;
use ferrymq_replication::Cluster;

use super::report::{Diagnosis, Report};
use super::words::{counted, megabytes, named, time_span};
use crate::handlers::nodes::known_nodes;

/// A certificate is about to expire in its last 30 days, or in its last quarter if that is less.
const RENEWAL_TIME: Duration = Duration::from_hours(30 * 24);
const MAX_NAMED_QUEUES: usize = 3;

pub(super) fn examine(report: &mut Report) {
    alarms(report);
    // Every node knows of the others, so only the one that was asked tells of them.
    if !report.call.is_relayed {
        cluster(report);
    }
    if report.covers(None) {
        certificates(report);
    }
}

fn critical(report: &mut Report, kind: FindingKind, problem: String, advice: &str) {
    let diagnosis = Diagnosis::new(problem, advice);
    report.add(Severity::Critical, kind, FindingSubject::default(), diagnosis);
}

/// Everybody learns that publishers are blocked, but what holds the room names queues of every
/// virtual host.
fn alarms(report: &mut Report) {
    report.broker.alarms.read_monitor();
    if report.broker.alarms.own().is_none() {
        return;
    }
    let resources = report.call.state.node.resources();
    let place =
        Cluster::of(report.broker).map(|it| format!(" on {}", it.name())).unwrap_or_default();
    if resources.memory_alarm.is_some() {
        let mut problem = format!(
            "Publishers are blocked{place}: {} of memory is in use, and vm_memory_high_watermark allows {}.",
            megabytes(resources.memory),
            megabytes(resources.memory_limit)
        );
        if report.is_for_monitor {
            problem += &what_holds_memory(report);
        }
        let advice = "Have consumers acknowledge what they hold, and give them a prefetch. Or raise vm_memory_high_watermark.";
        critical(report, FindingKind::MemoryAlarm, problem, advice);
    }
    if let Some(alarm) = resources.disk_alarm {
        let cause = if report.is_for_monitor { alarm.cause } else { alarm.shortage };
        let advice = "Consume or purge the largest backlogs, or make more room on the disk.";
        critical(
            report,
            FindingKind::DiskAlarm,
            format!("Publishers are blocked{place}: {cause}."),
            advice,
        );
    }
}

fn what_holds_memory(report: &Report) -> String {
    let catalog = &report.broker.catalog;
    let (mut largest, mut total) = (Vec::new(), 0);
    for vhost in catalog.vhosts() {
        for handle in catalog.listed_queues(&vhost.name) {
            let memory = handle.operations().info_without_reading().figures.memory;
            total += memory;
            largest.push((memory, handle));
            largest.sort_by_key(|(memory, _)| Reverse(*memory));
            largest.truncate(MAX_NAMED_QUEUES);
        }
    }
    let largest: Vec<_> = (largest.iter())
        .map(|(memory, it)| {
            format!("{} ({})", named(Resource::queue(&it.vhost, &it.name)), megabytes(*memory))
        })
        .collect();
    let most = if largest.is_empty() {
        String::new()
    } else {
        format!(", most of all {}", largest.join(", "))
    };
    let connections = counted(report.broker.connections.count() as u64, "connection");
    format!(
        " Queues hold {}{most}. The rest is the broker's own, with {connections}.",
        megabytes(total)
    )
}

fn cluster(report: &mut Report) {
    let Some(cluster) = Cluster::of(report.broker) else { return };
    let call = report.call;
    let mut degraded =
        |problem, advice| critical(report, FindingKind::ClusterDegraded, problem, advice);
    if !cluster.has_quorum() {
        let problem = format!(
            "There is no quorum: {} cannot reach most of the NATS servers.",
            cluster.name()
        );
        degraded(problem, "Start the NATS servers, or mend the network to them.");
    }
    for (name, _) in known_nodes(call).into_iter().filter(|(_, is_running)| !is_running) {
        let advice = "Start it. If it has gone for good, run `ferrymq forget_cluster_node`.";
        degraded(format!("The node {name} is down, and its classic queues with it."), advice);
    }
    let ownerless = cluster.shards().iter().filter(|it| it.is_none()).count() as u64;
    if ownerless > 0 {
        let advice =
            "A node takes them over within seconds, if there is a quorum. If not, see its log.";
        degraded(format!("An owner is missing for {}.", counted(ownerless, "shard")), advice);
    }
}

fn certificates(report: &mut Report) {
    let now = report.broker.now();
    let all = report.call.state.node.certificates().into_iter();
    // Several listeners may have the same.
    let all: BTreeMap<_, _> =
        all.map(|it| ((it.file.clone(), it.subject.clone(), it.not_after), it)).collect();
    for certificate in all.into_values() {
        let left = certificate.not_after.since(now);
        if left > RENEWAL_TIME.min(certificate.not_after.since(certificate.not_before) / 4) {
            continue;
        }
        let (severity, end) = if left.is_zero() {
            (
                Severity::Critical,
                format!("expired {} ago", time_span(now.since(certificate.not_after))),
            )
        } else {
            (Severity::Warning, format!("expires in {}", time_span(left)))
        };
        let problem = format!(
            "The certificate of “{}” in {} {end}.",
            certificate.subject,
            certificate.file.display()
        );
        let advice = "Put a renewed one in that file. The broker takes it up with no restart.";
        let diagnosis = Diagnosis::new(problem, advice);
        report.add(severity, FindingKind::CertificateExpiry, FindingSubject::default(), diagnosis);
    }
}
