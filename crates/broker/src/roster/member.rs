//! One open connection, as the core and its operators see it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_store::Id;
use parking_lot::Mutex;

use super::name::Name;
use crate::timers::Timer;
use crate::{Closure, Peer, Principal, Reading, TableBuf, Timestamp};

#[derive(Debug, PartialEq, Eq)]
pub struct Protocol {
    /// Such as `MQTT 5-0`.
    pub name: &'static str,
    /// What its messages are counted under, such as `mqtt50`.
    pub label: &'static str,
}

/// What a protocol has settled with its client.
#[derive(Debug)]
pub struct Introduction {
    pub protocol: &'static Protocol,
    /// How the client logged in, by its name in SASL.
    pub mechanism: &'static str,
    pub client_id: Option<Arc<str>>,
    /// What the client says of itself.
    pub properties: TableBuf,
    /// In seconds. Like the next two, it is zero where there is none.
    pub heartbeat: u32,
    pub frame_max: u32,
    pub channel_max: u16,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ChannelMode {
    pub confirms: bool,
    pub is_transactional: bool,
    /// For each consumer, and for all together.
    pub prefetch: u16,
    pub shared_prefetch: u16,
}

pub struct Member {
    pub peer: Peer,
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    pub introduction: Introduction,
    pub connected: Timestamp,
    /// See [`Name::number`].
    pub(super) number: Option<NonZeroU64>,
    /// Its link's.
    pub(crate) id: Id,
    pub(crate) has_published: AtomicBool,
    pub(super) standing: Mutex<Standing>,
}

/// What changes while it is open.
pub(super) struct Standing {
    pub principal: Principal,
    pub channels: BTreeMap<u16, ChannelMode>,
    /// Closes the connection when its token ends.
    pub _expiry: Option<Box<Timer>>,
}

impl Member {
    /// No other open connection of this node has the same.
    pub fn name(&self) -> String {
        self.key().to_string()
    }

    pub(super) fn key(&self) -> Name {
        Name { client: self.peer.address, listener: self.peer.local, number: self.number }
    }

    /// Tells it from the other connections since the start, and says nothing of its client.
    pub fn serial(&self) -> u64 {
        self.id.serial
    }

    /// The name that the client gave its connection.
    pub fn label(&self) -> Option<&str> {
        self.introduction.properties.as_table().get("connection_name")?.as_str()
    }

    pub fn protocol_name(&self) -> String {
        [if self.peer.is_websocket { "Web " } else { "" }, self.introduction.protocol.name].concat()
    }

    pub fn channels(&self) -> BTreeMap<u16, ChannelMode> {
        self.standing.lock().channels.clone()
    }

    /// The bytes that it has sent to the broker, and been sent.
    pub fn octets(&self, now: Timestamp) -> [Reading; 2] {
        self.peer.inbox.octets.read(now)
    }

    pub fn has_published(&self) -> bool {
        self.has_published.load(Ordering::Relaxed)
    }

    /// Whether `principal` is who logged in here. A token and an account may share a name.
    pub fn belongs_to(&self, principal: &Principal) -> bool {
        self.user == principal.name && self.principal().has_token() == principal.has_token()
    }

    pub fn close(&self, reason: &str) {
        self.peer.inbox.close(Closure::Forced(reason.into()));
    }

    pub(crate) fn principal(&self) -> Principal {
        self.standing.lock().principal.clone()
    }
}
