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
const UNACKNOWLEDGED: Duration = Duration::from_secs(30);
const MANY_REQUEUES: u32 = 10;

pub(super) fn examine(report: &mut Report) {
    let catalog = &report.broker.catalog;
    for vhost in report.vhosts.clone() {
        let mut routes = DeadLetterRoutes::new(catalog, &vhost);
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
    let stall = report.call.state.stalls.of(handle.id, &queue, report.broker.uptime());
    let findings = [
        (FindingKind::NoConsumer, stall.and_then(|it| no_consumer(&queue, it))),
        (FindingKind::ConsumersStuck, stall.and_then(|it| consumers_stuck(&queue, it))),
        (FindingKind::RedeliveryLoop, redelivery_loop(&queue)),
        (FindingKind::OfflineBacklog, offline_backlog(&queue)),
        (FindingKind::DeadLetterRoute, routes.diagnose(&queue)),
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
        && (queue.rules.message_ttl.is_some() || queue.stats[Stat::Expired].value > 0);
    let is_growing = stall.since_publish.is_some_and(|it| it < GROWING);
    if queue.figures.consumers > 0 || stall.still_for < UNREAD || !is_growing || is_for_delaying {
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
    let (figures, held) = (&queue.figures, queue.stats[Stat::Unacked].value);
    let is_stuck = figures.consumers > 0 && figures.consumers_with_capacity == 0 && held > 0;
    (is_stuck && stall.still_for >= UNACKNOWLEDGED).then(|| {
        let problem = format!(
            "The consumers of the {} are at their prefetch, and have acknowledged nothing for at \
             least {}. They hold {}, with {} more waiting.",
            name(queue),
            time_span(stall.still_for),
            counted(held, "message"),
            queue.stats[Stat::Ready].value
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
