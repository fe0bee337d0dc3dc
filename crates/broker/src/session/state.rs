//! What a session holds, and its entries in the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{SmallMap, Timestamp};
use ferrymq_queue::ConsumerId;
use ferrymq_store::{Entry, EntryKind, Position, Records};
use ferrymq_task::{Promise, Timer};
use parking_lot::Mutex;

use crate::gateway::Gateway;
use crate::mqtt_queues::SessionQueue;
use crate::session::in_flight::{InFlight, InFlightMessages};
use crate::session::key::SessionKey;
use crate::session::pending_retained::PendingRetained;
use crate::session::qos0_drain::Qos0Drain;
use crate::session::subscriptions::{SubscriptionOptions, Subscriptions};
use crate::session::will::Will;

pub(super) struct SessionState {
    pub key: SessionKey,
    /// Whether the session and its queues survive a restart. This is fixed when it starts.
    pub is_stored: bool,
    /// For how many seconds the session outlives a connection.
    pub expiry: u32,
    /// When the session ends. `None` while a client is connected.
    pub expires_at: Option<Timestamp>,
    pub subscriptions: Subscriptions,
    /// The ids of QoS 2 publications that the client has not yet released. One whose outcome was
    /// pending has that with it, and does not count if it fails.
    pub awaiting_pubrel: BTreeMap<u16, Option<Promise>>,
    pub in_flight: InFlightMessages,
    /// Retained messages that new subscriptions are still to be sent.
    pub pending_retained: Option<Box<PendingRetained>>,
    pub will: Option<Box<Will>>,
    /// The timer for the will or the end, whichever is next.
    pub timer: Option<Box<Timer>>,
    /// All that earlier connections did is safe once this commits.
    pub logged: Position,
}

/// The part of a session that lasts only as long as a connection.
pub(super) struct SessionConnection {
    pub gateway: Gateway,
    pub receive_maximum: u16,
    pub drop_when_stalled_above: u32,
    /// The consumers of the session's own queues, for QoS 0 and for the rest.
    pub own_consumers: [Option<ConsumerId>; SessionQueue::BOTH.len()],
    /// The consumers of shared subscriptions with their filters, and the other way round.
    pub shared: SmallMap<ConsumerId, Arc<str>>,
    pub memberships: SmallMap<Arc<str>, ConsumerId>,
    /// Whether its consumers have been kept waiting for resent or retained messages.
    pub is_catching_up: bool,
    pub qos0_drain: Option<Box<Qos0Drain>>,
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
            shared: SmallMap::None,
            memberships: SmallMap::None,
            is_catching_up: false,
            qos0_drain: None,
        }
    }

    #[inline]
    pub(super) fn own_consumer(&self, queue: SessionQueue) -> Option<ConsumerId> {
        self.own_consumers[queue as usize]
    }
}

/// What the registry has for one client id. A clean start puts a new state in it.
pub(super) struct SessionEntry {
    /// This rises with each connection.
    pub connection_epoch: u64,
    pub state: SessionState,
    pub connection: Option<SessionConnection>,
}

impl SessionEntry {
    pub(super) fn new(key: &SessionKey) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            connection_epoch: 0,
            state: SessionState::new(key.clone()),
            connection: None,
        }))
    }
}

impl SessionState {
    pub(super) fn new(key: SessionKey) -> Self {
        Self {
            key,
            is_stored: false,
            expiry: 0,
            expires_at: None,
            subscriptions: Subscriptions::default(),
            awaiting_pubrel: BTreeMap::new(),
            in_flight: InFlightMessages::default(),
            pending_retained: None,
            will: None,
            timer: None,
            logged: Position::default(),
        }
    }

    /// The client has gone, so the time to the session's end and to its will starts to run.
    pub(super) fn start_waiting(&mut self, now: Timestamp) {
        let after = |seconds: u32| Some(now + Duration::from_secs(seconds.into()));
        self.expires_at = after(self.expiry);
        if let Some(will) = &mut self.will {
            will.due = after(will.delay);
        }
    }

    /// Whether the session has queues, entries or memberships that outlast its connection.
    pub(super) fn is_in_catalog(&self) -> bool {
        self.is_stored || self.subscriptions.shared().next().is_some()
    }

    /// The key of one of the session's entries, if it has entries.
    pub(super) fn stored_key(&self, kind: EntryKind, part: &[u8]) -> Option<Vec<u8>> {
        self.is_stored.then(|| self.key.entry_key_of(kind, part))
    }

    /// Logs the session's lifetime and its will. A will is stored even if its session is not, so
    /// that it is published after a crash.
    pub(super) fn save(&self, records: &mut Records) {
        if self.is_stored {
            let mut value = Vec::new();
            value.put_u32(self.expiry);
            value.put_u64(self.expires_at.unwrap_or_default().0);
            records.put(&self.key.entry_key(EntryKind::Session), &value);
        }
        if let Some(will) = &self.will {
            records.put(&self.key.entry_key(EntryKind::Will), &will.encode());
        }
    }

    pub(super) fn erase(&self, records: &mut Records) {
        records.delete(&self.key.entry_key(EntryKind::Session));
        let mut delete = |kind, part: &[u8]| records.delete(&self.key.entry_key_of(kind, part));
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
            }
            EntryKind::Subscription => {
                self.subscriptions
                    .insert(entry.name()?.into(), SubscriptionOptions::decode(&mut entry.value)?);
            }
            EntryKind::Received => _ = self.awaiting_pubrel.insert(packet_id(&mut entry)?, None),
            EntryKind::InFlight => {
                self.in_flight.recover(packet_id(&mut entry)?, InFlight::decode(entry.value)?)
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
