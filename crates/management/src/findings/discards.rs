//! Messages that the broker has lately dropped.

use ferrymq_api::{FindingKind, FindingSubject};
use ferrymq_queue::{Discard, RecentDiscards};

use super::report::{Diagnosis, Report};
use super::words::{counted, time_span};

pub(super) fn examine(report: &mut Report) {
    for RecentDiscards { reason, place, vhost, queue, count, last } in
        report.broker.context.discards.recent()
    {
        let Some(advice) = advice(reason).filter(|_| report.covers(vhost.as_deref())) else {
            continue;
        };
        let problem = format!(
            "Messages are being discarded at {place}: {}. That has cost {}, the last {} ago.",
            reason.cause(),
            counted(count, "message"),
            time_span(report.broker.uptime().since(last))
        );
        let [vhost, queue] = [vhost, queue].map(|it| it.map(Into::into));
        let subject = FindingSubject { vhost, queue, ..FindingSubject::default() };
        report.warn(FindingKind::Discards, subject, Diagnosis::new(problem, advice));
    }
}

/// `None` for what a sound broker drops in the usual course, or what another finding tells better.
fn advice(reason: Discard) -> Option<&'static str> {
    Some(match reason {
        Discard::Retention
        | Discard::QueueAbandoned
        | Discard::SessionExpired
        | Discard::CutTail
        | Discard::Unroutable => return None,
        Discard::Rejected | Discard::DeliveryLimit => {
            "Find out why the consumer fails on them. A dead-letter exchange would keep them."
        }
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
