//! Reading entries back while the store runs, for those who do not keep their values in memory.

use crate::checkpoint::Checkpoint;
use crate::store::Store;
use crate::{EntryValues, Result};

/// The values of `keys`, from the newest place that knows of each: the journal's changes, those
/// that a checkpoint is writing, or the last checkpoint.
pub(crate) fn read_values(
    store: &Store,
    checkpoint: &Checkpoint,
    keys: &[Vec<u8>],
) -> Result<EntryValues> {
    let index = store.index.lock();
    let change_of = |key| index.entries.get(key).or_else(|| index.planned_entries.get(key));
    let changes: Vec<_> = keys.iter().map(|key| change_of(key).cloned()).collect();
    drop(index);

    let unchanged = keys.iter().zip(&changes).filter(|(_, change)| change.is_none());
    let unchanged: Vec<_> = unchanged.map(|(key, _)| &key[..]).collect();
    let mut stored = checkpoint.get_entries(&unchanged)?.into_iter();
    Ok(changes.into_iter().map(|change| change.or_else(|| stored.next()).flatten()).collect())
}
