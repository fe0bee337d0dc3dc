//! Messages that the broker has lately dropped.

use ferrymq_api::{FindingKind, FindingSubject};
use ferrymq_catalog::Catalog;
use ferrymq_queue::{Discard, RecentDiscards, Subject};

use super::report::{Diagnosis, Report};
use super::words::{counted, time_span};

pub(super) fn examine(report: &mut Report) {
    for discards in report.broker.context.discards.recent() {
        if !report.covers(discards.vhost.as_deref()) || is_gone(&report.broker.catalog, &discards) {
            continue;
        }
        let Some(advice) = advice(&discards) else { continue };
        let RecentDiscards { reason, place, vhost, subject, count, last } = discards;
        let problem = format!(
            "Messages are being discarded at {place}: {}. That has cost {}, the last {} ago.",
            reason.cause(),
            counted(count, "message"),
            time_span(report.broker.uptime().since(last))
        );
        let (queue, exchange) = match subject {
            Some(Subject::Queue { name, .. }) => (Some(name), None),
            Some(Subject::Exchange(name)) => (None, Some(name)),
            None => (None, None),
        };
        let vhost = vhost.map(Into::into);
        let subject = FindingSubject { vhost, queue, exchange, ..FindingSubject::default() };
        report.warn(FindingKind::Discards, subject, Diagnosis::new(problem, advice));
    }
}

/// Whether the place has been deleted since. A deletion that dropped the messages does not count.
fn is_gone(catalog: &Catalog, discards: &RecentDiscards) -> bool {
    let Some(vhost) = discards.vhost.as_deref() else { return false };
    match &discards.subject {
        Some(Subject::Queue { id, name }) if discards.reason != Discard::QueueExpired => {
            catalog.queue_handle(vhost, name).is_none_or(|it| it.id != *id)
        }
        Some(Subject::Exchange(name)) => !catalog.has_exchange(vhost, name),
        _ => !catalog.has_vhost(vhost),
    }
}

/// `None` for what a sound broker drops in the usual course, or what another finding tells better.
fn advice(discards: &RecentDiscards) -> Option<&'static str> {
    Some(match discards.reason {
        Discard::Retention
        | Discard::QueueAbandoned
        | Discard::SessionExpired
        | Discard::CutTail
        | Discard::Unroutable => return None,
        Discard::Rejected | Discard::DeliveryLimit => {
            "Find out why the consumer fails on them. A dead-letter exchange would keep them."
        }
        // Only a retained message expires outside a queue, and it is meant to.
        Discard::Expired if discards.subject.is_none() => return None,
        Discard::Expired => {
            "Consume them sooner, or let them live longer. A dead-letter exchange would keep them."
        }
        Discard::MaxLength | Discard::Refused | Discard::DeadLetterRefused => {
            "Add consumers, or raise the queue's limit."
        }
        Discard::SlowSubscriber => "Have the subscriber read faster, or subscribe at QoS 1.",
        Discard::TooLarge => "Raise the subscriber's Maximum Packet Size, or publish less at once.",
        Discard::QueueExpired => "Raise the queue's x-expires, if its consumer comes back later.",
        Discard::DelayedUnroutable => "Bind a queue to the exchange before the delay ends.",
        Discard::DeadLetterExchangeMissing | Discard::DeadLetterUnroutable => {
            "Declare the dead-letter exchange, and bind a queue to it by the keys of these messages."
        }
        Discard::DeadLetterCycle => "Give the queue a dead-letter key that leads to another queue.",
        Discard::Forbidden => "Correct the publisher, or widen its user's permissions.",
        Discard::DroppedAtHangUp => {
            "Clear the alarm. A publisher that waits for confirms knows what to send again."
        }
        Discard::Damaged => "Check the disk, and run `ferrymq store check` on a stopped broker.",
    })
}
