//! The tickets that a protocol puts its replies behind.

use std::future::poll_fn;
use std::task::Poll;

use ferrymq_queue::Stat;
use ferrymq_task::Promise;

use crate::gateway::Gateway;
use crate::gateway::outcome::PublishOutcome;
use crate::gateway::ticket_tracker::Ticket;

impl Gateway {
    /// A ticket for every publication and definition so far. It can become safe after the next
    /// [flush](Self::flush), and the inbox is woken if that takes a sync.
    #[inline]
    pub fn ticket(&mut self) -> Ticket {
        self.tickets.issue()
    }

    /// A [ticket](Self::ticket) behind which a publisher is told the outcome of its message.
    #[inline]
    pub fn confirm_ticket(&mut self, outcome: &PublishOutcome) -> Ticket {
        match outcome {
            PublishOutcome::Routed | PublishOutcome::Unroutable => self.stats.count_confirmed(),
            PublishOutcome::Refused => self.stats.count_unconfirmed(),
            PublishOutcome::Pending(accepted) => self.count_if_accepted(accepted),
        }
        self.ticket()
    }

    #[cold]
    fn count_if_accepted(&mut self, accepted: &Promise) {
        self.stats.count_unconfirmed();
        let Some(source) = self.stats.source().cloned() else { return };
        let meters = self.stats.meters.clone();
        let core = self.requester.core.clone();
        accepted.then(move |is_accepted| {
            meters.count_published(core.now(), &source, &[(Stat::Confirmed, is_accepted.into())]);
        });
    }

    /// A ticket that also covers settlements, which are otherwise not synced for their own sake.
    /// It fails only for a [strict](Self::make_settlements_strict) one, such as a transaction's.
    pub fn barrier(&mut self) -> Ticket {
        self.tickets.issue_barrier()
    }

    /// Flushes, and waits until a [barrier](Self::barrier) is safe. Returns false if it never will
    /// be. This takes the inbox's wake-ups, so it is for the gateway of a request, not a
    /// connection's.
    pub async fn sync(&mut self) -> bool {
        let ticket = self.barrier();
        self.flush();
        poll_fn(move |cx| {
            loop {
                match self.inbox.poll_without_deliveries(cx.waker()) {
                    Ok(true) => {}
                    Ok(false) if self.last_safe() < ticket => return Poll::Pending,
                    news => return Poll::Ready(news.is_ok()),
                }
            }
        })
        .await
    }

    /// The last ticket whose work would survive a power cut, as far as it is durable at all.
    pub fn last_safe(&self) -> Ticket {
        self.tickets.last_safe(self.core().log().committed())
    }
}
