//! What a session holds, and its entries in the log.

use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use ferrymq_catalog::SessionQueue;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{SmallMap, Timestamp};
use ferrymq_queue::ConsumerId;
use ferrymq_store::{Entry, EntryKind, Position, Records};
use ferrymq_task::{Promise, Timer};
use parking_lot::{Mutex, MutexGuard};

use crate::gateway::Gateway;
use crate::session::in_flight::InFlightMessages;
use crate::session::in_flight_entry::InFlightEntry;
use crate::session::key::SessionKey;
use crate::session::pending_retained::PendingRetained;
use crate::session::qos0_drain::Qos0Drain;
use crate::session::resend_page::ResendPage;
use crate::session::subscriptions::{SubscriptionOptions, Subscriptions};
use crate::session::system_reader::SystemReader;
use crate::session::will::Will;

/// The expiry of a session that never ends.
pub(super) const FOREVER: u32 = u32::MAX;

/// What the registry has for one client id. A clean start puts a new state in it.
pub(super) struct Session {
    pub key: SessionKey,
    inner: Mutex<SessionInner>,
}

pub(super) struct SessionInner {
    pub state: SessionState,
    pub connection: Option<Box<SessionConnection>>,
}

#[derive(Default)]
pub(super) struct SessionState {
    /// Whether the session and its queues survive a restart. This is fixed when it starts.
    pub is_stored: bool,
    /// For how many seconds the session outlives a connection.
    pub expiry: u32,
    /// When the session ends. `None` while a client is connected.
    pub expires_at: Option<Timestamp>,
    pub logged_lifetime: LoggedLifetime,
    pub subscriptions: Subscriptions,
    /// The ids of QoS 2 publications that the client has not yet released. One whose outcome was
    /// pending has that with it, and does not count if it fails.
    pub awaiting_pubrel: SmallMap<u16, Option<Promise>>,
    pub in_flight: InFlightMessages,
    pub last_packet_id: u16,
    /// Retained messages that new subscriptions are still to be sent.
    pub pending_retained: Option<Box<PendingRetained>>,
    pub will: Option<Box<Will>>,
    /// The timer for the will or the end, whichever is next.
    pub timer: Option<Box<Timer>>,
    /// All that earlier connections did is safe once this commits.
    pub logged: Position,
}

/// What a session's entry says of how long the session lasts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum LoggedLifetime {
    /// It gives a time or an interval, or there is no entry.
    #[default]
    Timed,
    /// It says "for ever" and gives no time, so coming and going need not be logged.
    Endless,
    /// It was logged as endless by a connection that ended before it knew of the commit.
    EndlessUnconfirmed,
}

/// The part of a session that lasts only as long as a connection.
pub(super) struct SessionConnection {
    pub gateway: Gateway,
    pub receive_maximum: u16,
    pub drop_when_stalled_above: u32,
    /// The consumers of the session's own queues, for QoS 0 and for the rest.
    pub own_consumers: [Option<ConsumerId>; SessionQueue::BOTH.len()],
    pub groups: Option<Box<GroupConsumers>>,
    /// Whether its consumers have been kept waiting for resent or retained messages.
    pub is_catching_up: bool,
    pub qos0_drain: Option<Box<Qos0Drain>>,
    pub resend_page: Option<Box<ResendPage>>,
    pub system: Option<Box<SystemReader>>,
}

/// The consumers of shared subscriptions with their filters, and the other way round.
#[derive(Default)]
pub(super) struct GroupConsumers {
    pub filters: SmallMap<ConsumerId, Arc<str>>,
    pub by_filter: SmallMap<Arc<str>, ConsumerId>,
}

impl SessionConnection {
    pub(super) fn new(
        gateway: Gateway,
        receive_maximum: u16,
        drop_when_stalled_above: u32,
    ) -> Self {
        Self {
            gateway,
            receive_maximum,
            drop_when_stalled_above,
            own_consumers: [None; _],
            groups: None,
            is_catching_up: false,
            qos0_drain: None,
            resend_page: None,
            system: None,
        }
    }

    /// No other connection of this run of the broker has the same serial.
    #[inline]
    pub(super) fn serial(&self) -> u64 {
        self.gateway.requester.id.serial
    }

    #[inline]
    pub(super) fn own_consumer(&self, queue: SessionQueue) -> Option<ConsumerId> {
        self.own_consumers[queue as usize]
    }
}

impl Session {
    pub(super) fn new(key: SessionKey) -> Arc<Self> {
        let inner = SessionInner { state: SessionState::default(), connection: None };
        Arc::new(Self { key, inner: Mutex::new(inner) })
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, SessionInner> {
        self.inner.lock()
    }
}

impl SessionState {
    /// The client has gone, so the times to the session's end and to its will start to run, unless
    /// they are running. A time is logged only if a restart would not come to the same.
    pub(super) fn start_waiting(
        &mut self,
        key: &SessionKey,
        now: Timestamp,
        records: &mut Records,
    ) {
        let after = |seconds: u32| Some(now + Duration::from_secs(seconds.into()));
        if self.expires_at.is_none() {
            self.expires_at = after(self.expiry);
            if self.expiry > 0 {
                self.save_lifetime(key, records);
            }
        }
        if let Some(will) = self.will.as_mut().filter(|will| will.due.is_none()) {
            will.due = after(will.delay);
            if will.delay > 0 && self.expiry > 0 {
                will.save(key, records);
            }
        }
    }

    #[inline]
    pub(super) fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.in_flight.free_id_after(self.last_packet_id);
        self.last_packet_id
    }

    /// Lets go of what only a connection needs.
    pub(super) fn shrink(&mut self) {
        self.in_flight.mark_for_resend();
        self.subscriptions.drop_index();
        if let Some(pending) = &mut self.pending_retained {
            pending.pause();
        }
    }

    /// When the will is due or the session ends, whichever is first.
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let end = self.expires_at.filter(|_| self.expiry != FOREVER);
        let will = self.will.as_ref().and_then(|will| will.due);
        end.into_iter().chain(will).min()
    }

    /// Whether the session has queues, entries or memberships that outlast its connection.
    pub(super) fn is_in_catalog(&self) -> bool {
        self.is_stored || self.has_groups()
    }

    pub(super) fn has_groups(&self) -> bool {
        self.subscriptions.shared().next().is_some()
    }

    /// Logs how long the session lasts, unless its entry says all that a restart needs.
    pub(super) fn save_lifetime(&mut self, key: &SessionKey, records: &mut Records) {
        let is_logged = self.expiry == FOREVER && self.logged_lifetime == LoggedLifetime::Endless;
        if !self.is_stored || is_logged {
            return;
        }
        let mut value = Vec::new();
        value.put_u32(self.expiry);
        value.put_u64(self.expires_at.unwrap_or_default().0);
        records.put(&key.entry_key(EntryKind::Session), &value);
        records.allow_waiting();
        self.note_logged_lifetime();
    }

    /// Logs that the session has ended, before it is erased.
    pub(super) fn save_end(&mut self, key: &SessionKey, records: &mut Records) {
        self.expiry = 0;
        self.expires_at = Some(Timestamp::default());
        self.save_lifetime(key, records);
    }

    fn note_logged_lifetime(&mut self) {
        let is_endless = self.expiry == FOREVER && self.expires_at.is_none();
        self.logged_lifetime =
            if is_endless { LoggedLifetime::Endless } else { LoggedLifetime::Timed };
    }

    pub(super) fn erase(&self, key: &SessionKey, records: &mut Records) {
        records.delete(&key.entry_key(EntryKind::Session));
        let mut delete = |kind, part: &[u8]| records.delete(&key.entry_key_of(kind, part));
        for (filter, _) in self.subscriptions.iter() {
            delete(EntryKind::Subscription, filter.as_bytes());
        }
        for filter in self.pending_retained.iter().flat_map(|it| it.filters()) {
            delete(EntryKind::PendingRetained, filter.as_bytes());
        }
        for id in self.awaiting_pubrel.keys() {
            delete(EntryKind::Received, &id.to_be_bytes());
        }
        for id in self.in_flight.ids() {
            delete(EntryKind::InFlight, &id.to_be_bytes());
        }
    }

    /// Takes one of the session's entries, whose key has been read as far as the client id.
    pub(super) fn recover(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        let packet_id = |entry: &mut Entry| Cursor::new(entry.key.bytes()?).u16();
        match entry.kind {
            EntryKind::Session => {
                self.is_stored = true;
                self.expiry = entry.value.u32()?;
                self.expires_at =
                    Some(Timestamp(entry.value.u64()?)).filter(|expires_at| expires_at.0 > 0);
                self.note_logged_lifetime();
            }
            EntryKind::Subscription => {
                self.subscriptions
                    .insert(entry.name()?.into(), SubscriptionOptions::decode(&mut entry.value)?);
            }
            EntryKind::Received => self.awaiting_pubrel.insert(packet_id(&mut entry)?, None),
            EntryKind::InFlight => {
                let id = packet_id(&mut entry)?;
                self.in_flight.recover(id, &InFlightEntry::decode(entry.value.rest())?);
            }
            EntryKind::PendingRetained => {
                self.pending_retained.get_or_insert_default().add(entry.name()?.into(), None)
            }
            EntryKind::Will => self.will = Some(Box::new(Will::decode(entry)?)),
            _ => return Err(Malformed),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// There may be millions of each, and these sizes are the allocator's.
    #[test]
    fn a_session_and_its_connection_are_small() {
        let counts_of_arc = 2 * size_of::<usize>();
        assert!(counts_of_arc + size_of::<Session>() <= 192, "{}", size_of::<Session>());
        assert!(size_of::<SessionConnection>() <= 512, "{}", size_of::<SessionConnection>());
    }
}
