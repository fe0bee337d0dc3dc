//! The checkpoint file: a redb database behind FerryMQ's own header.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, TableHandle};

use crate::extent::{Extent, ExtentKey};
use crate::files::{File, FileId, Folder};
use crate::plan::Plan;
use crate::shared::reference;
use crate::shared::references::EncodedList;
use crate::tables::{ENTRIES, EXTENTS, JOURNAL, OpenTable, TABLES, Table, row_checksum, set};
use crate::{EntryValues, Error, Id, Result, entry_runs};
use ferrymq_message::codec::{Cursor, Malformed};

/// The database starts one page in, so that its pages stay aligned.
pub(crate) const DATABASE_OFFSET: u64 = 4096;
/// This holds the branches of its trees. The kernel caches the rest.
const CACHE_BYTES: usize = 1 << 20;

const FIRST_SEGMENT: &[u8] = b"first segment";
/// In the table of extents, this ends the key of a list of references.
pub(crate) const REFERENCES_SUFFIX: &[u8] = b"r";
const BAD_PAGE: &str = "a page of its database is cut short or fails its checksum";

pub(crate) struct Checkpoint {
    file: File,
    state: Arc<BackendState>,
    /// This is `None` after a failed commit, since redb then does nothing more until it is opened again.
    database: RwLock<Option<Database>>,
    /// Whoever holds this may reopen the database, and take the backend's failure.
    in_charge: Mutex<()>,
}

/// What the backend has seen. redb's own errors give neither the offset nor the disk's error.
#[derive(Debug, Default)]
struct BackendState {
    /// redb stops at the first page that fails its checksum.
    last_read: AtomicU64,
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
pub(crate) struct Contents {
    /// Where replay starts, unless no checkpoint has been committed yet.
    pub first_segment: Option<u64>,
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub extents: Vec<(ExtentKey, Extent)>,
    pub references: Vec<(ExtentKey, EncodedList)>,
}

impl Contents {
    /// Takes a row as it is stored, with its checksum.
    pub(crate) fn add(&mut self, table: Table, key: &[u8], row: &[u8]) -> Result<(), Malformed> {
        let value = checked_value(table, key, row)?;
        if table.name() == ENTRIES.name() {
            self.entries.insert(key.to_vec(), value.to_vec());
        } else if table.name() == EXTENTS.name() {
            let mut input = Cursor::new(key);
            let key = (Id::decode(&mut input)?, input.u64()?);
            if input.rest() == REFERENCES_SUFFIX {
                reference::decode(key.1, value)?;
                self.references.push((key, value.into()));
            } else {
                self.extents.push((key, Extent::decode(value)?));
            }
        } else if key == FIRST_SEGMENT {
            self.first_segment = Some(Cursor::new(value).u64()?);
        }
        Ok(())
    }
}

impl Checkpoint {
    pub(crate) fn create(folder: &Folder) -> Result<Self> {
        let checkpoint = Self::draft(folder, FileId::Checkpoint)?.1;
        checkpoint.transact(|_| Ok(()))?;
        folder.publish(&checkpoint.file)?;
        Ok(checkpoint)
    }

    pub(crate) fn draft(folder: &Folder, id: FileId) -> Result<(File, Self)> {
        let file = folder.draft(id)?;
        file.preallocate(DATABASE_OFFSET)?;
        let checkpoint = Self::in_file(&file)?;
        Ok((file, checkpoint))
    }

    pub(crate) fn open(folder: &Folder) -> Result<Self> {
        Self::in_existing_file(&folder.open(FileId::Checkpoint)?)
    }

    /// Loads a copy, because redb writes to whatever it opens.
    pub(crate) fn peek(file: &File) -> Result<Contents> {
        Self::in_existing_file(&file.in_memory()?)?.load(&TABLES)
    }

    fn in_existing_file(file: &File) -> Result<Self> {
        if file.size()? <= DATABASE_OFFSET {
            return Err(file.damaged(DATABASE_OFFSET, "the file ends early"));
        }
        // What a killed process left in the page cache is about to be relied on.
        file.sync()?;
        Self::in_file(file)
    }

    fn in_file(file: &File) -> Result<Self> {
        let checkpoint = Self {
            file: file.clone(),
            state: Arc::default(),
            database: RwLock::default(),
            in_charge: Mutex::default(),
        };
        *checkpoint.database.write() = Some(checkpoint.open_database()?);
        Ok(checkpoint)
    }

    fn open_database(&self) -> Result<Database> {
        let opened = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(Backend { file: self.file.clone(), state: self.state.clone() });
        opened.map_err(|_| self.damage())
    }

    /// Lends the database to `work`, and closes it if that fails.
    fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let _in_charge = self.in_charge.lock();
        if self.database.read().is_none() {
            *self.database.write() = Some(self.open_database()?);
        }
        let outcome = work(self.database.read().as_ref().expect("nobody else closes it"));
        outcome.inspect_err(|_| *self.database.write() = None)
    }

    /// A read goes on beside a commit. If it fails, that may be the commit's fault, so it waits for
    /// the commit to end and is tried again.
    fn read<T>(&self, work: impl Fn(&Database) -> Result<T, redb::Error>) -> Result<T> {
        let outcome = self.database.read().as_ref().map(&work);
        match outcome {
            Some(Ok(found)) => Ok(found),
            _ => self.with_database(|database| work(database).map_err(|_| self.damage())),
        }
    }

    /// While the database is opened and read, all is damage that is not a failure of the disk.
    fn damage(&self) -> Error {
        let offset = DATABASE_OFFSET + self.state.last_read.load(Ordering::Relaxed);
        let failure = self.state.failure.lock().take();
        failure.unwrap_or_else(|| self.file.damaged(offset, BAD_PAGE))
    }

    pub(crate) fn load(&self, tables: &[Table]) -> Result<Contents> {
        self.read(|database| {
            let mut contents = Contents::default();
            for table in tables {
                scan(database, *table, &mut contents)?;
            }
            Ok(contents)
        })
    }

    pub(crate) fn get_entries(&self, keys: &[&[u8]]) -> Result<EntryValues> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.read(|database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let get = |key: &&[u8]| {
                let Some(row) = table.get(*key)? else { return Ok(None) };
                Ok(Some(checked_value(ENTRIES, key, row.value()).map_err(corrupted)?.to_vec()))
            };
            keys.iter().map(get).collect()
        })
    }

    /// The first entries from `start` on, up to the one that reaches `max_bytes`.
    pub(crate) fn entries_from(
        &self,
        start: Bound<&[u8]>,
        max_bytes: usize,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        self.read(|database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let mut entries = Vec::new();
            let mut bytes = 0;
            for row in table.range((start, Bound::Unbounded))? {
                let (key, row) = row?;
                let value = checked_value(ENTRIES, key.value(), row.value()).map_err(corrupted)?;
                entries.push((key.value().to_vec(), value.to_vec()));
                bytes += key.value().len() + value.len();
                if bytes >= max_bytes {
                    break;
                }
            }
            Ok(entries.into_iter().collect())
        })
    }

    /// Commits `plan`, whose moves have become `copies`. After a shortage it may or may not have
    /// happened, and can be repeated.
    pub(crate) fn commit(&self, plan: &Plan, copies: &[(ExtentKey, Extent)]) -> Result<()> {
        self.transact(|[journal, entries, extents]| {
            set(journal, FIRST_SEGMENT, Some(&plan.segment.to_be_bytes()))?;
            entry_runs::set_all(entries, &plan.entries)?;
            // A copy may take the key of an extent that it replaces, so it goes in last.
            let copies = copies.iter().map(|(key, extent)| (*key, extent.encode()));
            for (key, value) in plan.descriptors.iter().cloned().chain(copies) {
                set(extents, &row_key(key, b""), value.as_deref())?;
            }
            for (key, list) in plan.references.rows() {
                set(extents, &row_key(key, REFERENCES_SUFFIX), list.as_deref())?;
            }
            Ok(())
        })
    }

    fn transact(
        &self,
        change: impl FnOnce(&mut [OpenTable; 3]) -> Result<(), redb::Error>,
    ) -> Result<()> {
        let commit = |database: &Database| -> Result<(), redb::Error> {
            let mut transaction = database.begin_write()?;
            // With two phases, damage to the newest commit is an error. With one, it looks like a
            // torn commit, and redb would fall back on a checkpoint whose files are gone.
            transaction.set_two_phase_commit(true);
            let open = |table| transaction.open_table(table);
            change(&mut [open(JOURNAL)?, open(ENTRIES)?, open(EXTENTS)?])?;
            Ok(transaction.commit()?)
        };
        self.with_database(|database| {
            commit(database).map_err(|cause| {
                let failure = self.state.failure.lock().take();
                let file = self.file.path.clone();
                failure.unwrap_or(Error::Checkpoint { file, cause: cause.into() })
            })
        })
    }
}

fn row_key((queue, first): ExtentKey, suffix: &[u8]) -> Vec<u8> {
    [&queue.to_bytes()[..], &first.to_be_bytes(), suffix].concat()
}

fn scan(database: &Database, table: Table, contents: &mut Contents) -> Result<(), redb::Error> {
    for row in database.begin_read()?.open_table(table)?.iter()? {
        let (key, value) = row?;
        let added = contents.add(table, key.value(), value.value());
        added.map_err(corrupted)?;
    }
    Ok(())
}

/// A row without the checksum at its end.
fn checked_value<'a>(table: Table, key: &[u8], row: &'a [u8]) -> Result<&'a [u8], Malformed> {
    let (value, checksum) = row.split_last_chunk().ok_or(Malformed)?;
    (*checksum == row_checksum(table.name(), key, value)).then_some(value).ok_or(Malformed)
}

fn corrupted(cause: Malformed) -> redb::Error {
    redb::Error::Corrupted(cause.to_string())
}

#[derive(Debug)]
struct Backend {
    file: File,
    state: Arc<BackendState>,
}

impl Backend {
    /// Keeps the first failure, unless that is a shortage: a failed sync must never pass for one.
    fn record_failure<T>(&self, outcome: Result<T>) -> Result<T, BackendError> {
        outcome.map_err(|error| {
            let summary = io::Error::other(error.to_string());
            let mut failure = self.state.failure.lock();
            if failure.as_ref().is_none_or(Error::is_shortage) {
                *failure = Some(error);
            }
            summary.into()
        })
    }
}

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.record_failure(self.file.size())?.saturating_sub(DATABASE_OFFSET))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.state.last_read.store(offset, Ordering::Relaxed);
        self.record_failure(self.file.read_into(DATABASE_OFFSET + offset, out))
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.record_failure(self.file.resize(DATABASE_OFFSET + len))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.record_failure(self.file.sync())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.record_failure(self.file.write_at(DATABASE_OFFSET + offset, data))
    }
}
