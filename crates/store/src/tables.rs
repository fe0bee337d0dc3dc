//! The tables of a checkpoint, and the checksum that ends each of their rows.

use redb::{TableDefinition, TableHandle};

// Keys and values are our own bytes: redb's encodings of other types change between versions.
pub(crate) type Table = TableDefinition<'static, &'static [u8], &'static [u8]>;
pub(crate) const ENTRIES: Table = TableDefinition::new("entries");
pub(crate) const EXTENTS: Table = TableDefinition::new("extents");
pub(crate) const JOURNAL: Table = TableDefinition::new("journal");
/// These are in the order of their names, as redb lists them.
pub(crate) const TABLES: [Table; 3] = [ENTRIES, EXTENTS, JOURNAL];

pub(crate) type OpenTable<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

pub(crate) fn row(table: &str, key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &row_checksum(table, key, value)].concat()
}

pub(crate) fn set(
    table: &mut OpenTable,
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<(), redb::Error> {
    match value {
        Some(value) => table.insert(key, &row(table.name(), key, value)[..])?,
        None => table.remove(key)?,
    };
    Ok(())
}

/// redb's own checksums cover whole pages. This one lets a repair keep a damaged page's other rows.
pub(crate) fn row_checksum(table: &str, key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    for part in [table.as_bytes(), &(key.len() as u32).to_be_bytes(), key, value] {
        hasher.update(part);
    }
    hasher.finalize().to_be_bytes()
}
