//! When nothing more is to be read from a client: while a log is behind, or an alarm is up.

use std::mem;
use std::sync::atomic::Ordering;

use ferrymq_queue::{CloseReason, Discard};

use crate::alarms::Alarm;
use crate::gateway::Gateway;
use crate::gateway::requester::Requester;

impl Gateway {
    /// Whether a log is behind or the gateway is [blocked](Self::blocking_alarm), so that nothing
    /// more should be read from the client. The inbox is woken when that ends.
    pub fn is_congested(&self) -> bool {
        self.tickets.is_congested(self.core().log().committed()) || self.blocking_alarm().is_some()
    }

    /// Whether the client's next message may be taken. If not, it stays unread, so that not even a
    /// client that sends only one gets past an alarm.
    #[inline]
    pub fn may_publish(&mut self) -> bool {
        let is_blocked = self.core().alarms.admit_message().is_err() && !self.passes_alarm();
        if mem::replace(&mut self.alarm_state.has_message_waiting, is_blocked) != is_blocked {
            self.inbox.set_blocked(is_blocked);
        }
        !is_blocked
    }

    /// The alarm that the client's next message waits for.
    pub fn blocking_alarm(&self) -> Option<Alarm> {
        if !self.alarm_state.has_message_waiting {
            return self.waits_for_quorum().then_some(Alarm::NoQuorum);
        }
        let must_decide =
            self.alarm_state.passes_alarm.is_none() && self.inbox.unread_at_hang_up().is_some();
        self.core().alarms.current().filter(|_| !must_decide)
    }

    /// What a publisher has sent to a queue of this node alone may still be confirmed.
    #[inline]
    fn waits_for_quorum(&self) -> bool {
        !self.core().alarms.has_quorum()
            && self.connection().is_some_and(|it| it.has_published.load(Ordering::Relaxed))
            && self.tickets.has_pending_or_failed_promises()
            && self.inbox.unread_at_hang_up().is_none()
    }

    /// Lets every message past an alarm, for a client within the broker that stops by itself. Its
    /// acknowledgements, which may end the alarm, then never wait behind a message.
    pub fn ignore_alarms(&mut self) {
        self.alarm_state.passes_alarm = Some(true);
    }

    /// A client that has hung up has the rest of its input taken, or else its connection closed.
    #[cold]
    fn passes_alarm(&mut self) -> bool {
        let Some(unread) = self.inbox.unread_at_hang_up() else {
            return self.alarm_state.passes_alarm == Some(true);
        };
        *self.alarm_state.passes_alarm.get_or_insert_with(|| {
            let Requester { core, principal, vhost, .. } = &self.requester;
            let is_admitted = core.alarms.admit_last_input(unread);
            if !is_admitted {
                let place =
                    format_args!("a connection of '{}' to vhost '{vhost}'", principal.name());
                core.context.discards.note(Discard::DroppedAtHangUp, 1, &place);
                self.inbox.close(CloseReason::Forced("the client hung up during an alarm".into()));
            }
            is_admitted
        })
    }
}
