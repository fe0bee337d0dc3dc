//! The intact rows of a checkpoint that redb refuses to open.
//!
//! redb's own API cannot give them. After a crash it opens no database in which a page fails its
//! checksum, and otherwise it may panic on that page. One flipped bit would then cost every
//! definition, and every message that is in a pack.
//!
//! So this walks redb's trees (file format 3, little-endian) and trusts nothing in them: a row counts
//! only if it passes its own checksum. It does not search loose pages, where deleted rows linger.

use std::collections::BTreeSet;

use redb::TableHandle;

use super::fault::{Fault, Loss, catch_damage};
use crate::checkpoint::{Contents, DATABASE_OFFSET, REFERENCES_SUFFIX};
use crate::extent::Extent;
use crate::files::File;
use crate::shared::reference;
use crate::tables::{ENTRIES, EXTENTS, TABLES, Table};
use crate::{Id, Result};
use ferrymq_message::codec::{Cursor, Malformed};

const PAGE_BYTES: u64 = 4096;
/// In the first page: the byte whose lowest bit says which of two commits is the newer.
const FLAGS: usize = 9;
/// Where each commit has the page of its list of tables.
const COMMIT_ROOTS: [usize; 2] = [72, 200];
/// In a table's item of that list: its number of rows, whether it has a root page, and that page.
const TABLE_ROWS: usize = 1;
const TABLE_HAS_ROOT: usize = 9;
const TABLE_ROOT: usize = 10;
const LEAF: u8 = 1;
const BRANCH: u8 = 2;

type Row = (Vec<u8>, Vec<u8>);

/// Adds to `fault` what is not in the result.
pub(super) fn salvage(file: &File, fault: &mut Fault) -> Result<Contents> {
    let mut contents = Contents::default();
    let header = catch_damage(file.read(DATABASE_OFFSET, PAGE_BYTES as usize))?.unwrap_or_default();
    let newer = usize::from(header.get(FLAGS).unwrap_or(&0) & 1);
    for commit in [newer, 1 - newer] {
        let tables = rows(file, number::<8>(&header, COMMIT_ROOTS[commit]))?;
        if tables.len() == TABLES.len() && tables.iter().any(is_table) {
            for (table, (_, item)) in TABLES.into_iter().zip(tables) {
                salvage_table(file, table, &item, &mut contents, fault)?;
            }
            break;
        }
        fault.lose(Loss::Unknown, 1);
    }
    // The damage is then in what leads to the rows, which may have led past some.
    if fault.losses.is_empty() {
        fault.lose(Loss::Unknown, 1);
    }
    Ok(contents)
}

fn is_table((name, _): &Row) -> bool {
    TABLES.iter().any(|table| table.name().as_bytes() == name)
}

fn salvage_table(
    file: &File,
    table: Table,
    item: &[u8],
    contents: &mut Contents,
    fault: &mut Fault,
) -> Result<()> {
    let root = number::<8>(item, TABLE_ROOT).filter(|_| item.get(TABLE_HAS_ROOT) != Some(&0));
    let rows = rows(file, root)?;
    if number::<8>(item, TABLE_ROWS) != Some(rows.len() as u64) {
        fault.lose(Loss::Unknown, 1);
    }
    for (key, value) in rows {
        if contents.add(table, &key, &value).is_ok() {
            continue;
        }
        fault.is_guess = true;
        if table.name() == ENTRIES.name() {
            fault.lose(Loss::Entry(key), 1);
        } else if table.name() == EXTENTS.name()
            && let Ok((queue, messages)) = messages_of_row(&key, &value)
        {
            fault.lose(Loss::Messages(queue), messages);
        } else {
            fault.lose(Loss::Unknown, 1);
        }
    }
    Ok(())
}

/// The queue and the number of messages that a damaged row of the table of extents seems to be for.
fn messages_of_row(key: &[u8], row: &[u8]) -> Result<(Id, u64), Malformed> {
    let mut key = Cursor::new(key);
    let queue = Id::decode(&mut key)?;
    let first = key.u64()?;
    if key.rest() != REFERENCES_SUFFIX {
        return Ok((queue, Extent::decode(row)?.live.into()));
    }
    let (list, _checksum) = row.split_last_chunk::<4>().ok_or(Malformed)?;
    Ok((queue, reference::decode(first, list)?.iter().map(|it| it.messages).sum()))
}

/// Whatever looks like a row in the tree at `root`.
fn rows(file: &File, root: Option<u64>) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut seen = BTreeSet::new();
    let mut waiting = Vec::from_iter(root);
    let size = file.size()?;
    while let Some(page) = waiting.pop() {
        // The top five bits are its size as a power of two, and the low twenty its place in a
        // region, of which the next twenty are the number.
        let order = page >> 59;
        let region = page >> 20 & 0xf_ffff;
        let index = (region << 20) + ((page & 0xf_ffff >> order) << order);
        let offset = DATABASE_OFFSET + (1 + index) * PAGE_BYTES;
        let len = PAGE_BYTES << order;
        if offset + len > size || !seen.insert(offset) {
            continue;
        }
        let page = catch_damage(file.read(offset, len as usize))?.unwrap_or_default();
        let count = number::<2>(&page, 2).unwrap_or(0) as usize;
        match page.first() {
            Some(&LEAF) => rows.extend((0..count).filter_map(|row| leaf_row(&page, count, row))),
            Some(&BRANCH) => {
                // The page numbers follow a checksum of 16 bytes for each child.
                let child = |child| number::<8>(&page, 8 + 16 * (count + 1) + 8 * child);
                waiting.extend((0..=count).filter_map(child));
            }
            _ => {}
        }
    }
    Ok(rows)
}

/// A leaf has where each key ends, where each value ends, the keys, and the values.
fn leaf_row(page: &[u8], count: usize, row: usize) -> Option<Row> {
    let end = |part: usize| Some(number::<4>(page, 4 + 4 * part)? as usize);
    let part = |part: usize| {
        let start = part.checked_sub(1).map_or(Some(4 + 8 * count), end)?;
        Some(page.get(start..end(part)?)?.to_vec())
    };
    Some((part(row)?, part(count + row)?))
}

fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let bytes = bytes.get(offset..)?.first_chunk::<N>()?;
    Some(bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::checkpoint::Checkpoint;
    use crate::disk::SimulatedDisk;
    use crate::files::{FileId, Folder};
    use crate::index::Index;

    /// This fails if a new version of redb lays its pages out differently.
    #[test]
    fn finds_every_row_that_redb_has_written() {
        let folder = Folder::new(Arc::new(SimulatedDisk::default()));
        let checkpoint = Checkpoint::create(&folder).unwrap();
        let mut index = Index::default();
        for number in 0..3000_usize {
            let len = if number % 500 == 0 { 20_000 } else { number % 300 };
            index.entries.insert(number.to_be_bytes().to_vec(), Some(vec![number as u8; len]));
        }
        checkpoint.commit(&index.plan(7, 1 << 20), &[]).unwrap();

        let file = folder.open(FileId::Checkpoint).unwrap();
        let found = salvage(&file, &mut Fault::new(file.damaged(0, "assumed"))).unwrap();
        assert_eq!((found.first_segment, found.entries.len()), (Some(7), 3000));
        assert!(found.entries == checkpoint.load(&TABLES).unwrap().entries);
    }
}
