//! A connection's deadlines: to log in, to be heard from, and to be sent a heartbeat.

use tokio::time::Instant;

use crate::Heartbeat;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Close,
    SendHeartbeat,
    SendPing,
}

/// Traffic only notes the time. The timer is set again when it fires, not at every read.
pub(crate) struct Deadlines {
    pub heartbeat: Option<Heartbeat>,
    /// Until the login, this holds the login deadline.
    last_received: Instant,
    last_sent: Instant,
    has_pinged: bool,
}

impl Deadlines {
    pub(crate) fn new(login_deadline: Instant) -> Self {
        Self {
            heartbeat: None,
            last_received: login_deadline,
            last_sent: Instant::now(),
            has_pinged: false,
        }
    }

    pub(crate) fn note_received(&mut self, now: Instant) {
        if self.heartbeat.is_some() {
            self.last_received = now;
            self.has_pinged = false;
        }
    }

    pub(crate) fn note_sent(&mut self, now: Instant) {
        self.last_sent = now;
    }

    pub(crate) fn note_ping(&mut self) {
        self.has_pinged = true;
    }

    /// Whether there is a [next](Self::next) deadline, without working out when it is.
    pub(crate) fn has_next(&self) -> bool {
        self.heartbeat.is_none_or(|it| it.send_every.or(it.silence_limit).is_some())
    }

    pub(crate) fn next(&self) -> Option<(Instant, Action)> {
        let Some(Heartbeat { send_every, silence_limit }) = self.heartbeat else {
            return Some((self.last_received, Action::Close));
        };
        let deadlines = [
            silence_limit.map(|limit| (self.last_received + limit, Action::Close)),
            silence_limit
                .filter(|_| !self.has_pinged)
                .map(|limit| (self.last_received + limit / 2, Action::SendPing)),
            send_every.map(|interval| (self.last_sent + interval, Action::SendHeartbeat)),
        ];
        deadlines.into_iter().flatten().min()
    }
}
