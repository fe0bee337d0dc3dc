//! A connection's deadlines: to log in, to be heard from, and to be sent a heartbeat.

use tokio::time::Instant;

use crate::Pulse;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Duty {
    GiveUp,
    Heartbeat,
    Ping,
}

/// Traffic only notes the time. The timer is set again when it fires, not at every read.
pub(crate) struct Vigil {
    pub pulse: Option<Pulse>,
    /// Until the login, this is the deadline for it.
    heard: Instant,
    spoke: Instant,
    has_pinged: bool,
}

impl Vigil {
    pub(crate) fn new(login_deadline: Instant) -> Self {
        Self { pulse: None, heard: login_deadline, spoke: Instant::now(), has_pinged: false }
    }

    pub(crate) fn heard(&mut self, now: Instant) {
        if self.pulse.is_some() {
            (self.heard, self.has_pinged) = (now, false);
        }
    }

    pub(crate) fn spoke(&mut self, now: Instant) {
        self.spoke = now;
    }

    pub(crate) fn pinged(&mut self) {
        self.has_pinged = true;
    }

    /// Whether there is a [next](Self::next) one, without working out when.
    pub(crate) fn has_duties(&self) -> bool {
        self.pulse.is_none_or(|it| it.send_every.or(it.silence_limit).is_some())
    }

    pub(crate) fn next(&self) -> Option<(Instant, Duty)> {
        let Some(Pulse { send_every, silence_limit }) = self.pulse else {
            return Some((self.heard, Duty::GiveUp));
        };
        let duties = [
            silence_limit.map(|limit| (self.heard + limit, Duty::GiveUp)),
            silence_limit
                .filter(|_| !self.has_pinged)
                .map(|limit| (self.heard + limit / 2, Duty::Ping)),
            send_every.map(|interval| (self.spoke + interval, Duty::Heartbeat)),
        ];
        duties.into_iter().flatten().min()
    }
}
