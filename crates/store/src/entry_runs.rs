//! Writing a checkpoint's entries. Keys that share a prefix come and go in runs, and the
//! database takes a whole run several times faster than its rows one by one.

use std::collections::btree_map;
use std::iter::Peekable;
use std::ops::Bound::{Excluded, Included, Unbounded};

use redb::{Error, ReadableTable, TableHandle};

use crate::index::EntryChanges;
use crate::tables::{ENTRIES, OpenTable, row, set};

/// Looking for a run costs a search, so scattered changes pay for only one in so many.
const LOOK_EVERY: usize = 16;

type Changes<'a> = Peekable<btree_map::Iter<'a, Vec<u8>, Option<Vec<u8>>>>;

/// Applies `changes` to `table`, which must be the table of entries.
pub(crate) fn set_all(table: &mut OpenTable, changes: &EntryChanges) -> Result<(), Error> {
    let mut changes = changes.iter().peekable();
    let mut count = 0;
    while let Some((key, value)) = changes.next() {
        set(table, key, value.as_deref())?;
        count += 1;
        match value {
            _ if count % LOOK_EVERY > 0 => {}
            Some(_) => insert_after(table, key, &mut changes)?,
            None => delete_after(table, key, &mut changes)?,
        }
    }
    Ok(())
}

/// Takes the changes that lie between `start` and the next row.
fn insert_after(table: &mut OpenTable, start: &[u8], changes: &mut Changes) -> Result<(), Error> {
    let mut gap = table.lower_bound_mut(Excluded(start))?;
    let end = gap.peek_next()?.map(|(key, _)| key.value().to_vec());
    let is_within = |key| end.as_ref().is_none_or(|end| key < end);
    while let Some((key, value)) = changes.next_if(|(key, _)| is_within(*key)) {
        if let Some(value) = value {
            gap.insert_before(&key[..], &row(ENTRIES.name(), key, value)[..])?;
        }
    }
    Ok(gap.close()?)
}

/// Takes the changes that delete the rows after `start`, up to the first row that stays.
fn delete_after(table: &mut OpenTable, start: &[u8], changes: &mut Changes) -> Result<(), Error> {
    let mut last = None;
    for row in table.range((Excluded(start), Unbounded))? {
        let (stored, _) = row?;
        match changes.next_if(|(key, value)| value.is_none() && *key == stored.value()) {
            Some((key, _)) => last = Some(&key[..]),
            None => break,
        }
    }
    if let Some(last) = last {
        table.retain_in((Excluded(start), Included(last)), |_, _| false)?;
    }
    Ok(())
}
