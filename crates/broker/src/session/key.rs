//! What a session is known by.

use std::fmt;
use std::sync::Arc;

use ferrymq_message::codec::Malformed;
use ferrymq_queue::Place;
use ferrymq_store::{Entry, EntryKind};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    pub vhost: Arc<str>,
    pub client_id: Arc<str>,
}

impl fmt::Display for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MQTT session '{}' in vhost '{}'", self.client_id, self.vhost)
    }
}

impl Place for SessionKey {
    fn vhost(&self) -> Option<&str> {
        Some(&self.vhost)
    }
}

impl SessionKey {
    /// Reads the first two parts of the key of a session's entry.
    pub fn of_entry(entry: &mut Entry) -> Result<Self, Malformed> {
        Ok(Self { vhost: entry.name()?.into(), client_id: entry.name()?.into() })
    }

    pub fn entry_key(&self, kind: EntryKind) -> Vec<u8> {
        kind.key(&[self.vhost.as_bytes(), self.client_id.as_bytes()])
    }

    pub(super) fn entry_key_of(&self, kind: EntryKind, part: &[u8]) -> Vec<u8> {
        kind.key(&[self.vhost.as_bytes(), self.client_id.as_bytes(), part])
    }
}
