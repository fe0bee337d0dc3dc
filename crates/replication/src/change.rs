//! A change to one entry.

use serde::{Deserialize, Serialize};

/// An entry that another node has put or deleted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub key: Vec<u8>,
    /// For a deletion, the value that it had.
    pub value: Vec<u8>,
    pub is_deletion: bool,
}

impl Change {
    pub fn put(key: &[u8], value: &[u8]) -> Self {
        Self { key: key.into(), value: value.into(), is_deletion: false }
    }

    pub fn deletion(key: &[u8], last_value: &[u8]) -> Self {
        Self { key: key.into(), value: last_value.into(), is_deletion: true }
    }
}
