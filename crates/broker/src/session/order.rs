//! Keeping messages in order when a subscription goes from QoS 0 to a higher one.
//!
//! Its binding then moves to the session's other queue, and what still waits in the first has to be
//! sent before anything in the second. The other way round nothing moves: see
//! [`Options::lowered`](super::Options::lowered).

use std::time::Duration;

use super::Session;
use super::state::Connection;
use super::subscribe::own_queue;
use crate::timers::Timer;
use crate::{Link, Uptime};

/// What was counted may expire, be purged or be unreadable, so the wait for it has an end.
const PATIENCE: Duration = Duration::from_secs(1);
/// A publisher that has routed a batch by the old binding puts it in the queue at the end of its
/// turn, which is well within this time.
const TIME_TO_ARRIVE: Duration = Duration::from_millis(100);

/// The messages of the QoS 0 queue that go before all others.
pub(super) enum Precedence {
    /// More may be on their way there, so they cannot be counted yet.
    Arriving(Wait),
    /// The wait runs while the queue has nothing to give.
    Counted { remaining: u64, wait: Option<Wait> },
}

/// The connection gets a turn when it ends.
pub(super) struct Wait {
    end: Uptime,
    _timer: Timer,
}

impl Wait {
    fn start(length: Duration, link: &Link) -> Self {
        let (end, inbox) = (link.broker().uptime() + length, link.inbox.clone());
        Self { end, _timer: link.broker().shard.timers.set(end, move |_| inbox.nudge()) }
    }

    fn is_over(&self, link: &Link) -> bool {
        self.end <= link.broker().uptime()
    }
}

impl Session<'_> {
    /// A binding has just left the QoS 0 queue. Gives precedence to all that it has routed there.
    pub(super) fn send_routed_qos0_first(&mut self) {
        let wait = Wait::start(TIME_TO_ARRIVE, &self.connection.link);
        self.connection.precedence = Some(Box::new(Precedence::Arriving(wait)));
        self.connection.is_catching_up = true;
    }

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
            (remaining > 0).then(|| Box::new(Precedence::Counted { remaining, wait: None }));
    }

    /// The QoS 0 queue was asked for all that it has, and gave `count` messages.
    pub(super) fn note_qos0_progress(&mut self, count: usize) {
        let Connection { link, precedence, .. } = &mut *self.connection;
        match precedence.as_deref_mut() {
            Some(Precedence::Arriving(wait)) if wait.is_over(link) => {
                // The next turn asks the queue for what is counted.
                link.inbox.nudge();
                self.send_qos0_first();
            }
            Some(Precedence::Counted { remaining, wait }) => {
                *remaining = remaining.saturating_sub(count as u64);
                wait.take_if(|_| count > 0);
                let wait = wait.get_or_insert_with(|| Wait::start(PATIENCE, link));
                if *remaining == 0 || wait.is_over(link) {
                    *precedence = None;
                }
            }
            Some(Precedence::Arriving(_)) | None => {}
        }
    }
}
