//! Messages that a consumer has given back, and that a quorum queue holds for a while before it
//! delivers them again. Their bodies wait in the log. After a restart they are ready at once.

use std::collections::BTreeMap;

use ferrymq_message::Timestamp;
use ferrymq_task::Uptime;

use crate::delivery::Delivery;
use crate::tally::Tally;

/// What a lane needs to take back a message that is in the log, without reading it.
pub(crate) struct LoggedMessage {
    pub priority: u8,
    pub seq: u64,
    pub tally: Tally,
    pub expires: Option<Timestamp>,
    /// Its property of that name.
    pub timestamp: Option<u64>,
}

#[derive(Default)]
pub(super) struct DelayedRetries {
    /// The key is when a message is due, and then its position.
    by_due: BTreeMap<(Uptime, u8, u64), LoggedMessage>,
    bytes: u64,
}

impl DelayedRetries {
    pub(super) fn len(&self) -> u64 {
        self.by_due.len() as u64
    }

    /// The size of the bodies.
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn add(&mut self, due: Uptime, Delivery { message, priority, seq, .. }: Delivery) {
        let tally = Tally::of(&message);
        self.bytes += tally.bytes;
        let timestamp = message.properties().timestamp;
        let logged = LoggedMessage { priority, seq, tally, expires: message.expires(), timestamp };
        self.by_due.insert((due, priority, seq), logged);
    }

    pub(super) fn next_due(&self) -> Option<Uptime> {
        self.by_due.first_key_value().map(|((due, ..), _)| *due)
    }

    pub(super) fn pop_due(&mut self, now: Uptime) -> Option<LoggedMessage> {
        let message = self.by_due.first_entry().filter(|it| it.key().0 <= now)?.remove();
        self.bytes -= message.tally.bytes;
        Some(message)
    }
}
