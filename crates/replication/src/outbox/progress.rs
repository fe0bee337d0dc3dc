//! How far a log has come in the outbox of each other log.

use std::collections::BTreeMap;

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_store::{Entry, EntryKind, Records};

use crate::placement::Placement;
use crate::wire::OutboxSeq;

#[derive(Default)]
pub(crate) struct OutboxProgress(BTreeMap<Placement, OutboxSeq>);

impl OutboxProgress {
    pub(crate) fn recover(&mut self, mut entry: Entry) -> Result<(), Malformed> {
        let source = Placement::decode(&mut Cursor::new(entry.key.bytes()?))?;
        self.0.insert(source, OutboxSeq::decode(entry.value)?);
        Ok(())
    }

    /// Returns whether the part is new. If so it is noted, also in `records`.
    pub(crate) fn advance(
        &mut self,
        source: &Placement,
        seq: OutboxSeq,
        records: &mut Records,
    ) -> bool {
        let last = self.0.entry(source.clone()).or_default();
        if seq <= *last {
            return false;
        }
        *last = seq;
        let mut name = Vec::new();
        source.encode(&mut name);
        records.put(&EntryKind::OutboxProgress.key(&[&name]), &seq.to_bytes());
        true
    }
}
