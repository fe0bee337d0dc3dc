//! The catalogue's log, which all nodes follow and the one with the lease appends to.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_catalog::NodeId;
use ferrymq_message::codec::Cursor;
use ferrymq_replication::Change;
use ferrymq_store::{Record, Records};

#[derive(Default)]
pub(super) struct CatalogLog {
    pub batches: Vec<CatalogBatch>,
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub lease_holder: Option<NodeId>,
    pub lease_requests: BTreeSet<NodeId>,
    /// The committed revision that each node has said that it has.
    pub revisions: BTreeMap<NodeId, u64>,
}

pub(super) struct CatalogBatch {
    pub changes: Vec<Change>,
    pub revision: u64,
}

impl CatalogLog {
    pub(super) fn revision(&self) -> u64 {
        self.batches.last().map_or(0, |batch| batch.revision)
    }

    pub(super) fn append(&mut self, edits: &Records, revision: u64, next_holder: NodeId) {
        let mut changes = Vec::new();
        let mut input = Cursor::new(edits.as_bytes());
        while !input.is_empty() {
            match Record::decode(&mut input).unwrap() {
                Record::Put { key, value } => {
                    self.entries.insert(key.into(), value.into());
                    changes.push(Change {
                        key: key.into(),
                        value: value.into(),
                        is_deletion: false,
                    });
                }
                Record::Delete { key } => {
                    if let Some(value) = self.entries.remove(key) {
                        changes.push(Change { key: key.into(), value, is_deletion: true });
                    }
                }
                _ => panic!("the catalogue's log is given a record that is no entry"),
            }
        }
        self.batches.push(CatalogBatch { changes, revision });
        self.lease_holder = Some(next_holder);
        self.lease_requests.remove(&next_holder);
    }
}
