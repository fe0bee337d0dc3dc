//! Keeping messages in order when a subscription goes from QoS 0 to a higher one.
//!
//! Its binding then moves to the session's other queue, and what still waits in the first has to be
//! sent before anything in the second. The other way round nothing moves: see
//! [`Options::lowered`](super::Options::lowered).

use std::time::Duration;

use super::Session;
use super::subscribe::own_queue;
use crate::Uptime;
use crate::timers::Timer;

/// What was counted may expire, be purged or be unreadable, so the wait for it has an end.
const PATIENCE: Duration = Duration::from_secs(1);

/// The messages of the QoS 0 queue that go before all others.
pub(super) struct Precedence {
    remaining: u64,
    /// While the queue has nothing to give: when the wait ends, and the timer that says so.
    deadline: Option<(Uptime, Timer)>,
}

impl Session<'_> {
    /// Gives precedence to all that is in the QoS 0 queue now.
    pub(super) fn send_qos0_first(&mut self) {
        let connection = &mut *self.connection;
        if let Some(consumer) = connection.own[0] {
            // What it has been dealt goes back to the queue, and so is counted.
            connection.link.collect(consumer, 0);
            connection.is_catching_up = true;
        }
        let counts = connection.link.count_queue(&own_queue(&self.state.client, 0));
        let remaining = counts.map_or(0, |it| it.messages);
        connection.precedence =
            (remaining > 0).then(|| Box::new(Precedence { remaining, deadline: None }));
    }

    /// The QoS 0 queue was asked for all that it has, and gave `count` messages.
    pub(super) fn note_qos0_progress(&mut self, count: usize) {
        let connection = &mut *self.connection;
        let Some(precedence) = &mut connection.precedence else { return };
        let shard = &connection.link.broker().shard;
        let now = shard.clock.uptime();
        precedence.remaining = precedence.remaining.saturating_sub(count as u64);
        precedence.deadline.take_if(|_| count > 0);
        let (deadline, _) = precedence.deadline.get_or_insert_with(|| {
            let inbox = connection.link.inbox.clone();
            (now + PATIENCE, shard.timers.set(now + PATIENCE, move |_| inbox.nudge()))
        });
        if precedence.remaining == 0 || *deadline <= now {
            connection.precedence = None;
        }
    }
}
