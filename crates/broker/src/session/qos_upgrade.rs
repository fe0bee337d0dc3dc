//! Keeping messages in order when a subscription goes from QoS 0 to a higher one.
//!
//! Its binding then moves to the session's other queue, and what still waits in the first has to be
//! sent before anything in the second. The other way round nothing moves: see
//! [`SubscriptionOptions::downgraded_at`](crate::SubscriptionOptions::downgraded_at).

use std::time::Duration;

use ferrymq_catalog::SessionQueue;
use ferrymq_task::poll_once;

use crate::session::key::SessionKey;
use crate::session::locked::LockedSession;
use crate::session::qos0_drain::{Qos0Drain, Wait};
use crate::session::state::SessionConnection;

/// What was counted may expire, be purged or be unreadable, so the wait for it has an end.
const MAX_WAIT_FOR_COUNTED: Duration = Duration::from_secs(1);
/// A publisher that has routed a batch by the old binding puts it in the queue at the end of its
/// turn, which is well within this time.
const TIME_TO_ARRIVE: Duration = Duration::from_millis(100);

impl LockedSession<'_> {
    /// A binding has just left the QoS 0 queue. All that it has routed there is sent first.
    pub(super) fn send_routed_qos0_first(&mut self) {
        let wait = Wait::start(TIME_TO_ARRIVE, &self.connection.gateway);
        self.connection.qos0_drain = Some(Box::new(Qos0Drain::Arriving(wait)));
        self.connection.is_catching_up = true;
    }

    /// All that is in the QoS 0 queue now is sent first.
    pub(super) fn send_qos0_first(&mut self) {
        let connection = &mut *self.connection;
        if let Some(consumer) = connection.own_consumer(SessionQueue::Qos0) {
            // What is in the consumer's buffer goes back to the queue, and so is counted.
            connection.gateway.collect(consumer, 0);
            connection.is_catching_up = true;
        }
        let SessionKey { vhost, client_id } = self.key;
        let name = SessionQueue::Qos0.name(client_id);
        let queue = connection
            .gateway
            .core()
            .catalog
            .read()
            .vhost(vhost)
            .and_then(|it| it.queue(&name).cloned());
        connection.qos0_drain =
            queue.ok().map(|it| Box::new(Qos0Drain::Counting(it.operations().count())));
        self.take_qos0_count();
    }

    /// Returns false while the count is awaited. Nothing may be taken from the queue until then.
    #[inline]
    pub(super) fn take_qos0_count(&mut self) -> bool {
        let SessionConnection { gateway, qos0_drain, .. } = &mut *self.connection;
        let Some(Qos0Drain::Counting(count)) = qos0_drain.as_deref_mut() else { return true };
        let Some(counts) = poll_once(count, &gateway.inbox.clone().into()) else { return false };
        let remaining = counts.map_or(0, |it| it.messages);
        *qos0_drain =
            (remaining > 0).then(|| Box::new(Qos0Drain::Counted { remaining, wait: None }));
        true
    }

    /// The QoS 0 queue was asked for all that it has, and gave `count` messages.
    pub(super) fn note_qos0_progress(&mut self, count: usize) {
        let SessionConnection { gateway, qos0_drain, .. } = &mut *self.connection;
        match qos0_drain.as_deref_mut() {
            Some(Qos0Drain::Arriving(wait)) if wait.is_over(gateway) => {
                // The next turn asks the queue for what is counted.
                gateway.inbox.request_turn();
                self.send_qos0_first();
            }
            Some(Qos0Drain::Counted { remaining, wait }) => {
                *remaining = remaining.saturating_sub(count as u64);
                wait.take_if(|_| count > 0);
                let wait = wait.get_or_insert_with(|| Wait::start(MAX_WAIT_FOR_COUNTED, gateway));
                if *remaining == 0 || wait.is_over(gateway) {
                    *qos0_drain = None;
                }
            }
            Some(Qos0Drain::Arriving(_) | Qos0Drain::Counting(_)) | None => {}
        }
    }
}
