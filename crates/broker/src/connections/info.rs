//! One open connection, as the core and its operators see it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_access::Principal;
use ferrymq_message::{TableBuf, Timestamp};
use ferrymq_queue::{ByteCounts, CloseReason, Reading};
use ferrymq_store::Id;
use ferrymq_task::{Timer, Timers};
use parking_lot::Mutex;

use crate::connections::name::Name;
use crate::peer::Peer;

/// A client's properties are kept for operators to see, unless they are longer than this.
const MAX_PROPERTIES_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Protocol {
    /// The name that operators see, such as `MQTT 5-0`.
    pub name: &'static str,
    /// What its messages are counted under, such as `mqtt50`.
    pub label: &'static str,
}

/// What a protocol has settled with its client.
#[derive(Debug)]
pub struct ClientInfo {
    pub protocol: &'static Protocol,
    /// How the client logged in, by its name in SASL.
    pub mechanism: &'static str,
    pub client_id: Option<Arc<str>>,
    /// What the client says of itself.
    pub properties: TableBuf,
    /// The heartbeat in seconds. Like the next two, it is zero where there is none.
    pub heartbeat: u32,
    pub frame_max: u32,
    pub channel_max: u16,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ChannelMode {
    pub confirms: bool,
    pub is_transactional: bool,
    /// The prefetch count of each consumer, and then of all together.
    pub prefetch: u16,
    pub shared_prefetch: u16,
}

pub struct ConnectionInfo {
    pub peer: Peer,
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub client: ClientInfo,
    pub connected: Timestamp,
    /// See [`Name::number`].
    pub(super) number: Option<NonZeroU64>,
    /// The id of the connection's gateway.
    pub(crate) id: Id,
    pub(crate) has_published: AtomicBool,
    pub(super) state: Mutex<ConnectionState>,
}

/// What changes while a connection is open.
pub(super) struct ConnectionState {
    pub principal: Principal,
    pub channels: BTreeMap<u16, ChannelMode>,
    /// The timer that closes the connection when its token ends.
    pub _expiry: Option<Box<Timer>>,
}

impl ConnectionInfo {
    /// `id` is that of the connection's gateway.
    pub(crate) fn new(
        id: Id,
        principal: &Principal,
        vhost: Arc<str>,
        peer: Peer,
        mut client: ClientInfo,
        timers: &Timers,
    ) -> Self {
        if client.properties.as_table().as_bytes().len() > MAX_PROPERTIES_BYTES {
            client.properties = TableBuf::default();
        }
        let state = ConnectionState {
            principal: principal.clone(),
            channels: BTreeMap::new(),
            _expiry: None,
        };
        let connection = Self {
            peer,
            user: principal.name.clone(),
            vhost,
            client,
            connected: timers.now(),
            number: None,
            id,
            has_published: false.into(),
            state: Mutex::new(state),
        };
        connection.set_principal(principal.clone(), timers);
        connection
    }

    /// The connection's name, which no other open connection of this node has.
    pub fn name(&self) -> String {
        self.key().to_string()
    }

    pub(super) fn key(&self) -> Name {
        Name { client: self.peer.address, listener: self.peer.local, number: self.number }
    }

    /// A number that tells the connection from all others since the start, and says nothing of its
    /// client.
    pub fn serial(&self) -> u64 {
        self.id.serial
    }

    /// The name that the client gave its connection.
    pub fn client_provided_name(&self) -> Option<&str> {
        self.client.properties.as_table().get("connection_name")?.as_str()
    }

    pub fn protocol_name(&self) -> String {
        [if self.peer.is_websocket { "Web " } else { "" }, self.client.protocol.name].concat()
    }

    pub fn channels(&self) -> BTreeMap<u16, ChannelMode> {
        self.state.lock().channels.clone()
    }

    pub fn bytes(&self, now: Timestamp) -> ByteCounts<Reading> {
        self.peer.inbox.bytes.read(now)
    }

    pub fn total_bytes(&self) -> ByteCounts<u64> {
        self.peer.inbox.bytes.totals()
    }

    pub fn has_published(&self) -> bool {
        self.has_published.load(Ordering::Relaxed)
    }

    /// Whether `principal` is who logged in here. A token and an account may share a name.
    pub fn belongs_to(&self, principal: &Principal) -> bool {
        self.user == principal.name && self.principal().has_token() == principal.has_token()
    }

    pub fn close(&self, reason: &str) {
        self.peer.inbox.close(CloseReason::Forced(reason.into()));
    }

    /// From now on the connection goes by `principal`, and is closed when its token ends.
    pub(crate) fn set_principal(&self, principal: Principal, timers: &Timers) {
        let expiry = principal.expires().map(|due| {
            let inbox = self.peer.inbox.clone();
            Box::new(timers.set(due, move || inbox.close(CloseReason::Expired)))
        });
        let mut state = self.state.lock();
        state.principal = principal;
        state._expiry = expiry;
    }

    pub(crate) fn change_channel(&self, number: u16, change: impl FnOnce(&mut ChannelMode)) {
        if let Some(mode) = self.state.lock().channels.get_mut(&number) {
            change(mode);
        }
    }

    pub(crate) fn principal(&self) -> Principal {
        self.state.lock().principal.clone()
    }
}
