//! A connection's deadlines: to log in, to be heard from, and to be sent a heartbeat.

use std::time::Duration;

use ferrymq_task::Uptime;

use crate::Heartbeat;

pub(crate) const NEVER: Uptime = Uptime(u64::MAX);
/// The clock leaves out parts of a millisecond, and no deadline may come early.
const ROUNDING: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Close,
    SendHeartbeat,
    SendPing,
}

/// Traffic only notes the time. The wake-up is set again when it is due, not at every read.
pub(crate) struct Deadlines {
    /// Until the login, this holds the login deadline.
    last_received: Uptime,
    last_sent: Uptime,
    has_logged_in: bool,
    has_pinged: bool,
}

impl Deadlines {
    pub(crate) fn new(login_deadline: Uptime) -> Self {
        Self {
            last_received: login_deadline,
            last_sent: Uptime::default(),
            has_logged_in: false,
            has_pinged: false,
        }
    }

    /// Returns whether that is news.
    pub(crate) fn note_login(&mut self, now: Uptime) -> bool {
        let is_news = !self.has_logged_in;
        if is_news {
            *self = Self { last_sent: now, has_logged_in: true, ..Self::new(now) };
        }
        is_news
    }

    pub(crate) fn note_received(&mut self, now: Uptime) {
        if self.has_logged_in {
            self.last_received = now;
            self.has_pinged = false;
        }
    }

    pub(crate) fn note_sent(&mut self, now: Uptime) {
        self.last_sent = now;
    }

    pub(crate) fn note_ping(&mut self) {
        self.has_pinged = true;
    }

    /// For how long nothing has been received. It is zero until the login.
    pub(crate) fn silence(&self, now: Uptime) -> Duration {
        now.since(self.last_received)
    }

    pub(crate) fn next(&self, heartbeat: Heartbeat) -> (Uptime, Action) {
        if !self.has_logged_in {
            return (self.last_received + ROUNDING, Action::Close);
        }
        let Heartbeat { send_every, silence_limit } = heartbeat;
        let deadlines = [
            silence_limit.map(|limit| (self.last_received + limit + ROUNDING, Action::Close)),
            silence_limit
                .filter(|_| !self.has_pinged)
                .map(|limit| (self.last_received + limit / 2, Action::SendPing)),
            send_every.map(|every| (self.last_sent + every.max(ROUNDING), Action::SendHeartbeat)),
        ];
        deadlines.into_iter().flatten().min().unwrap_or((NEVER, Action::Close))
    }
}
