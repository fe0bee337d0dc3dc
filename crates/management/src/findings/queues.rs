//! Queues whose messages do not get through.

use std::time::Duration;

use ferrymq_api::{FindingKind, FindingSubject};
use ferrymq_broker::has_large_backlog;
use ferrymq_catalog::{owns_queue, session_of_queue};
use ferrymq_message::Resource;
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, QueueHandle, QueueInfo, Stat};

use super::report::{Diagnosis, Report};
use super::routes::DeadLetterRoutes;
use super::stalls::Stall;
use super::words::{counted, in_vhost, megabytes, named, time_span};

/// A consumer that restarts is back within this time.
const UNREAD: Duration = Duration::from_secs(15);
/// A queue counts as growing for this long after its last message.
const GROWING: Duration = Duration::from_secs(600);
/// Consumers are stuck if they settle nothing for this long while messages wait for them.
const UNACKNOWLEDGED: Duration = Duration::from_secs(30);
/// If none waits, the work may just be slow. So they get longer, and longer still if the queue has
/// seen that they do acknowledge.
const NEVER_ACKNOWLEDGED: Duration = Duration::from_secs(60);
const LONG_JOB: Duration = Duration::from_secs(300);
const MANY_REQUEUES: u32 = 10;

pub(super) fn examine(report: &mut Report) {
    let catalog = &report.broker.catalog;
    for vhost in report.vhosts.clone() {
        let mut routes = DeadLetterRoutes::new(&vhost);
        let only_queue = report.only_queue;
        let examine = |queue| examine_one(report, &queue, &mut routes);
        match only_queue {
            Some(name) => catalog.queue_handle(&vhost, name).into_iter().for_each(examine),
            None => catalog.listed_queues(&vhost).for_each(examine),
        }
    }
}

fn examine_one(report: &mut Report, handle: &QueueHandle, routes: &mut DeadLetterRoutes) {
    let queue = handle.operations().info_without_reading();
    if !queue.is_here {
        return;
    }
    let stall = report.call.state.stalls.of(handle, &queue.summary(), report.broker.uptime());
    let findings = [
        (FindingKind::NoConsumer, stall.and_then(|it| no_consumer(&queue, it))),
        (FindingKind::ConsumersStuck, stall.and_then(|it| consumers_stuck(&queue, it))),
        (FindingKind::RedeliveryLoop, redelivery_loop(&queue)),
        (FindingKind::OfflineBacklog, offline_backlog(&queue)),
        (FindingKind::DeadLetterRoute, routes.diagnose(report, &queue)),
    ];
    for (kind, diagnosis) in findings {
        let Some(diagnosis) = diagnosis else { continue };
        let subject = FindingSubject {
            vhost: Some(queue.vhost.clone()),
            queue: Some(queue.name.clone()),
            client_id: session_of(&queue).map(Into::into),
            ..FindingSubject::default()
        };
        report.warn(kind, subject, diagnosis);
    }
}

fn no_consumer(queue: &QueueInfo, stall: Stall) -> Option<Diagnosis> {
    // Messages wait in such a queue on purpose, until they go on as dead letters.
    let is_for_delaying = queue.rules.dead_letter_route.is_some()
        && (queue.rules.message_ttl.is_some()
            || queue.figures.has_ttls
            || queue.stats[Stat::Expired].value > 0);
    let is_growing = stall.since_publish.is_some_and(|it| it < GROWING);
    let is_unread = queue.figures.consumers == 0 && queue.stats[Stat::Ready].value > 0;
    if !is_unread || stall.still_for < UNREAD || !is_growing || is_for_delaying {
        return None;
    }
    let problem = format!(
        "The {} grows with no consumer. It holds {}, and none has been read for at least {}.",
        name(queue),
        counted(queue.stats[Stat::Ready].value, "message"),
        time_span(stall.still_for)
    );
    let advice = if *queue.name == *DEAD_MESSAGE_QUEUE {
        "These have expired or failed in other queues. See why each died, and send it back or purge it."
    } else {
        "Start its consumer, or check which queue that reads. If nobody needs the queue, delete it."
    };
    Some(Diagnosis::new(problem, advice))
}

fn consumers_stuck(queue: &QueueInfo, stall: Stall) -> Option<Diagnosis> {
    let (figures, stats) = (&queue.figures, &queue.stats);
    let [ready, held] = [Stat::Ready, Stat::Unacked].map(|it| stats[it].value);
    if figures.consumers == 0 || held == 0 {
        return None;
    }
    let is_backed_up = ready > 0 && figures.consumers_with_capacity == 0;
    let patience = if is_backed_up {
        UNACKNOWLEDGED
    } else if held <= figures.consumers.into() {
        // Each may have one job, which holds up no other.
        return None;
    } else if (stats[Stat::Acknowledged] + stats[Stat::Rejected]).value == 0 {
        NEVER_ACKNOWLEDGED
    } else {
        LONG_JOB
    };
    (stall.unsettled_for >= patience).then(|| {
        let problem = format!(
            "The consumers of the {}{} have acknowledged nothing for at least {}. They hold {}{}.",
            name(queue),
            if is_backed_up { " are at their prefetch, and" } else { "" },
            time_span(stall.unsettled_for),
            counted(held, "message"),
            if ready > 0 { format!(", with {ready} more waiting") } else { String::new() }
        );
        let advice = "See whether they hang, or forget to acknowledge. Closing a consumer's \
                      connection puts back what it holds. If the work takes this long, add consumers.";
        Diagnosis::new(problem, advice)
    })
}

fn redelivery_loop(queue: &QueueInfo) -> Option<Diagnosis> {
    let requeues = queue.figures.most_requeues;
    (requeues >= MANY_REQUEUES).then(|| {
        let problem = format!(
            "One message keeps coming back in the {}: it has been requeued {requeues} times.",
            name(queue)
        );
        let advice = "Its consumer fails on it. Have it reject that message without requeueing, \
                      and give the queue a dead-letter exchange to keep it. A quorum queue can \
                      also have a delivery-limit.";
        Diagnosis::new(problem, advice)
    })
}

fn offline_backlog(queue: &QueueInfo) -> Option<Diagnosis> {
    let is_offline = queue.figures.consumers == 0 && has_large_backlog(queue);
    let client_id = session_of(queue).filter(|_| is_offline)?;
    let problem = format!(
        "The MQTT session “{client_id}”{} is offline, and holds {} ({}).",
        in_vhost(&queue.vhost),
        counted(queue.stats[Stat::Ready].value, "message"),
        megabytes(queue.figures.ready_bytes)
    );
    let advice = "Connect its client, or end the session if that is not coming back. \
                  mqtt.max_session_expiry_interval_seconds ends such sessions of itself.";
    Some(Diagnosis::new(problem, advice))
}

fn session_of(queue: &QueueInfo) -> Option<&str> {
    session_of_queue(&queue.name).filter(|it| owns_queue(it, &queue.name))
}

fn name(queue: &QueueInfo) -> String {
    named(Resource::queue(&queue.vhost, &queue.name))
}
