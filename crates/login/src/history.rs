//! What has lately happened to each client: the connections that have ended, and its refusals.
//!
//! An open connection is not in it, so one that simply stays costs nothing here.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Principal;
use ferrymq_message::Timestamp;
use ferrymq_queue::EndReason;
use ferrymq_task::Timers;
use lru::LruCache;
use parking_lot::Mutex;

use crate::peer::Peer;

/// Past this, the client that has been longest without an event is forgotten.
const MAX_CLIENTS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const MAX_EVENTS: usize = 20;
/// A client chooses its names, and with them much of a cause. So many bytes of each are kept.
const MAX_TEXT: usize = 300;
/// A refusal after a longer pause is an event of its own, so that old ones do not pass for recent.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// A client, as far as it has said who it is.
#[derive(Clone, Default)]
pub struct ClientName {
    pub user: Option<Arc<str>>,
    /// Whether the client has logged in to the account of that user.
    pub is_account: bool,
    pub vhost: Option<Arc<str>>,
    pub client_id: Option<Arc<str>>,
}

#[derive(Clone)]
pub struct ClientEvent {
    pub client: ClientName,
    pub address: SocketAddr,
    pub protocol: &'static str,
    pub time: Timestamp,
    pub kind: ClientEventKind,
}

#[derive(Clone)]
pub enum ClientEventKind {
    Ended {
        connected: Timestamp,
        reason: EndReason,
    },
    /// A connection or a request was refused, so many `times` in a row for the same cause.
    Refused {
        cause: Box<str>,
        times: u32,
    },
}

/// A client with no id is known by its user and its address.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Id { vhost: Option<Arc<str>>, client_id: Arc<str> },
    Address { user: Option<Arc<str>>, address: IpAddr },
}

pub struct ClientHistory {
    /// A reader shares each list, so that it holds the lock only briefly.
    clients: Mutex<LruCache<Key, Arc<Vec<ClientEvent>>>>,
    /// When each account was added. What is older under its name was a deleted namesake's.
    accounts: Mutex<HashMap<Arc<str>, Timestamp>>,
    timers: Timers,
}

impl ClientHistory {
    pub fn new(timers: Timers) -> Self {
        Self {
            clients: Mutex::new(LruCache::sparse(MAX_CLIENTS)),
            accounts: Mutex::default(),
            timers,
        }
    }

    pub fn note_new_account(&self, name: &Arc<str>) {
        let now = self.timers.now();
        self.accounts.lock().insert(name.clone(), now);
    }

    pub fn forget_account(&self, name: &str) {
        self.accounts.lock().remove(name);
    }

    /// Nothing that began before this time was done by the principal's account.
    pub fn account_since(&self, principal: &Principal) -> Timestamp {
        let since = self.accounts.lock().get(principal.name()).copied();
        since.filter(|_| principal.has_account()).unwrap_or_default()
    }

    /// For each client its events, the oldest first.
    pub fn clients(&self) -> Vec<Arc<Vec<ClientEvent>>> {
        self.clients.lock().iter().map(|(_, events)| events.clone()).collect()
    }

    /// Notes why a client that has said who it is, is not let in.
    pub fn note_refused_login(
        &self,
        client: ClientName,
        peer: &Peer,
        protocol: &'static str,
        cause: &str,
    ) {
        peer.inbox.note_refused();
        self.note(client, peer.address, protocol, ClientEventKind::refused(cause));
    }

    /// Notes why a connection is refused, unless its login has been, which says more of the client.
    pub fn note_refused_connection(&self, peer: &Peer, protocol: &'static str, cause: &str) {
        if !peer.inbox.note_refused() {
            self.note(
                ClientName::default(),
                peer.address,
                protocol,
                ClientEventKind::refused(cause),
            );
        }
    }

    pub fn note(
        &self,
        client: ClientName,
        address: SocketAddr,
        protocol: &'static str,
        mut kind: ClientEventKind,
    ) {
        let client = client.shortened();
        let key = match client.client_id.clone() {
            Some(client_id) => Key::Id { vhost: client.vhost.clone(), client_id },
            None => Key::Address { user: client.user.clone(), address: address.ip() },
        };
        if let ClientEventKind::Ended { reason: EndReason::ClientError(cause), .. } = &mut kind {
            *cause = start_of(cause).into();
        }
        let mut event = ClientEvent { client, address, protocol, time: self.timers.now(), kind };
        let mut clients = self.clients.lock();
        let events = Arc::make_mut(clients.get_or_insert_mut(key, Arc::default));
        events.pop_if(|last| event.take_in_repeat(last));
        if events.len() == MAX_EVENTS {
            events.remove(0);
        }
        events.reserve_exact(1);
        events.push(event);
    }
}

impl ClientName {
    fn shortened(self) -> Self {
        let [user, vhost, client_id] = [self.user, self.vhost, self.client_id].map(|name| {
            let name = name.filter(|it| !it.is_empty())?;
            Some(if name.len() > MAX_TEXT { start_of(&name).into() } else { name })
        });
        Self { user, vhost, client_id, is_account: self.is_account }
    }
}

impl ClientEvent {
    pub fn began(&self) -> Timestamp {
        match self.kind {
            ClientEventKind::Ended { connected, .. } => connected,
            ClientEventKind::Refused { .. } => self.time,
        }
    }

    /// Counts `earlier` as part of this event, if it is the same refusal and was shortly before.
    fn take_in_repeat(&mut self, earlier: &Self) -> bool {
        match (&mut self.kind, &earlier.kind) {
            (
                ClientEventKind::Refused { cause, times },
                ClientEventKind::Refused { cause: earlier_cause, times: before },
            ) if cause == earlier_cause
                && self.time.since(earlier.time) <= MAX_PAUSE
                && self.client.user == earlier.client.user
                && self.address.ip() == earlier.address.ip() =>
            {
                *times = before.saturating_add(1);
                true
            }
            _ => false,
        }
    }
}

impl ClientEventKind {
    pub fn refused(cause: &str) -> Self {
        Self::Refused { cause: start_of(cause).into(), times: 1 }
    }
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT)]
}

#[cfg(test)]
mod tests {
    use ferrymq_task::SystemClock;

    use super::*;

    #[test]
    fn a_refusal_after_a_pause_is_no_repeat() {
        let at = |time| ClientEvent {
            client: ClientName::default(),
            address: ([127, 0, 0, 1], 1).into(),
            protocol: "mqtt",
            time: Timestamp(time),
            kind: ClientEventKind::refused("no"),
        };
        assert!(at(60_000).take_in_repeat(&at(0)));
        assert!(!at(60_001).take_in_repeat(&at(0)));
    }

    #[test]
    fn it_is_bounded_in_clients_events_and_text() {
        let history = ClientHistory::new(Timers::new(Arc::new(SystemClock)));
        let refuse = |client_id: String, cause: &str| {
            let client = ClientName { client_id: Some(client_id.into()), ..ClientName::default() };
            history.note(
                client,
                ([127, 0, 0, 1], 1).into(),
                "mqtt",
                ClientEventKind::refused(cause),
            );
        };
        (0..MAX_CLIENTS.get() + 5).for_each(|it| refuse(it.to_string(), "no"));
        for number in 0..100 {
            refuse("é".repeat(30_000), &format!("{} {}", number / 2, "é".repeat(1000)));
        }
        let clients = history.clients();
        assert_eq!((clients.len(), clients[0].len()), (MAX_CLIENTS.get(), MAX_EVENTS));
        let ClientEvent { client, kind, .. } = &clients[0][MAX_EVENTS - 1];
        assert_eq!(client.client_id.as_ref().map(|it| it.len()), Some(MAX_TEXT));
        assert!(matches!(kind, ClientEventKind::Refused { cause, times: 2 }
            if cause.starts_with("49 ") && cause.len() <= MAX_TEXT));
    }
}
