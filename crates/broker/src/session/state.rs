//! What a session holds, and its entries in the log.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_store::{Position, Records};

use super::flights::{Flight, Flights};
use super::order::Precedence;
use super::owed::Owed;
use super::subscriptions::{Options, Subscriptions};
use super::will::Will;
use crate::codec::{Cursor, Malformed};
use crate::entry::{Entry, Kind};
use crate::few::Few;
use crate::timers::Timer;
use crate::{ConsumerId, Link, Timestamp};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Client {
    pub vhost: Arc<str>,
    pub id: Arc<str>,
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MQTT session '{}' in vhost '{}'", self.id, self.vhost)
    }
}

impl Client {
    pub(super) fn key(&self, kind: Kind) -> Vec<u8> {
        kind.key(&[self.vhost.as_bytes(), self.id.as_bytes()])
    }

    pub(super) fn key_of(&self, kind: Kind, part: &[u8]) -> Vec<u8> {
        kind.key(&[self.vhost.as_bytes(), self.id.as_bytes(), part])
    }
}

pub(super) struct State {
    pub client: Client,
    /// Whether it and its queues survive a restart. Fixed when it starts.
    pub is_stored: bool,
    /// In seconds.
    pub expiry: u32,
    /// When it ends. `None` while a client is connected.
    pub ends: Option<Timestamp>,
    pub subscriptions: Subscriptions,
    /// The ids of QoS 2 publications that the client has not yet released.
    pub received: BTreeSet<u16>,
    pub flights: Flights,
    /// Retained messages that new subscriptions are still owed.
    pub owed: Option<Box<Owed>>,
    pub will: Option<Box<Will>>,
    /// For the will or the end, whichever is next.
    pub timer: Option<Box<Timer>>,
    /// All that earlier connections did is safe once this commits.
    pub logged: Position,
}

/// The part of a session that lasts only as long as a connection.
pub(super) struct Connection {
    pub link: Link,
    pub window: u16,
    pub shed_above: u32,
    /// The consumers of the session's own queues, for QoS 0 and for the rest.
    pub own: [Option<ConsumerId>; 2],
    /// The consumers of shared subscriptions with their filters, and the other way round.
    pub shared: Few<ConsumerId, Arc<str>>,
    pub memberships: Few<Arc<str>, ConsumerId>,
    /// Whether its consumers have been kept waiting for resent or retained messages.
    pub is_catching_up: bool,
    pub precedence: Option<Box<Precedence>>,
}

impl State {
    pub(super) fn new(client: Client, is_stored: bool) -> Self {
        Self {
            client,
            is_stored,
            expiry: 0,
            ends: None,
            subscriptions: Subscriptions::default(),
            received: BTreeSet::new(),
            flights: Flights::default(),
            owed: None,
            will: None,
            timer: None,
            logged: Position::default(),
        }
    }

    /// The key of one of its entries, if it has entries.
    pub(super) fn stored_key(&self, kind: Kind, part: &[u8]) -> Option<Vec<u8>> {
        self.is_stored.then(|| self.client.key_of(kind, part))
    }

    /// Logs its lifetime and its will. A will is stored even if its session is not, so that it is
    /// published after a crash.
    pub(super) fn save(&self, records: &mut Records) {
        if self.is_stored {
            let mut value = Vec::new();
            value.put_u32(self.expiry);
            value.put_u64(self.ends.unwrap_or_default().0);
            records.put(&self.client.key(Kind::Session), &value);
        }
        if let Some(will) = &self.will {
            records.put(&self.client.key(Kind::Will), &will.encode());
        }
    }

    pub(super) fn erase(&self, records: &mut Records) {
        records.delete(&self.client.key(Kind::Session));
        let mut delete = |kind, part: &[u8]| records.delete(&self.client.key_of(kind, part));
        self.subscriptions
            .iter()
            .for_each(|(filter, _)| delete(Kind::Subscription, filter.as_bytes()));
        self.owed
            .iter()
            .flat_map(|it| it.filters())
            .for_each(|filter| delete(Kind::Owed, filter.as_bytes()));
        self.received.iter().for_each(|id| delete(Kind::Received, &id.to_be_bytes()));
        self.flights.ids().for_each(|id| delete(Kind::Flight, &id.to_be_bytes()));
    }

    /// Takes one of its entries, whose key has been read as far as the client id.
    pub(super) fn recover(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        let packet_id = |entry: &mut Entry| Cursor::new(entry.key.bytes()?).u16();
        match entry.kind {
            Kind::Session => {
                self.is_stored = true;
                self.expiry = entry.value.u32()?;
                self.ends = Some(Timestamp(entry.value.u64()?)).filter(|ends| ends.0 > 0);
            }
            Kind::Subscription => {
                self.subscriptions.insert(entry.name()?.into(), Options::decode(&mut entry.value)?);
            }
            Kind::Received => _ = self.received.insert(packet_id(&mut entry)?),
            Kind::Flight => {
                self.flights.recover(packet_id(&mut entry)?, Flight::decode(entry.value)?)
            }
            Kind::Owed => self.owed.get_or_insert_default().add(entry.name()?.into(), None),
            Kind::Will => self.will = Some(Box::new(Will::decode(entry)?)),
            _ => return Err(Malformed),
        }
        Ok(())
    }
}
