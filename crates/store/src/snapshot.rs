//! Consistent copies of a store, as a stream that another process can save.
//!
//! For each file the stream has the length of its name `u8`, the name, its size `u64` and its
//! bytes. An empty name ends it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::BufMut;

use crate::disk::Disk;
use crate::files::{File, FileId, Folder};
use crate::journal::{BATCH_HEADER_LEN, FIRST_BATCH, Segment, segment_numbers};
use crate::{Error, Result, Store};
use ferrymq_message::codec::Put;

const PIECE_BYTES: u64 = 256 << 10;

/// A store as it was at one moment, to be [read](Read) and [saved](save_snapshot).
pub struct Snapshot {
    folder: Folder,
    /// A stopped store has none, and needs no pins.
    store: Option<Arc<Store>>,
    /// The files that are not begun yet, each with the offset at which it is cut off, if it is.
    waiting: VecDeque<(FileId, Option<u64>)>,
    current: Option<OpenFile>,
    piece: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

struct OpenFile {
    file: File,
    offset: u64,
    end: u64,
}

/// While it lasts the store starts no write, so nothing that is appended from now on commits.
pub struct WritePause(Arc<Store>);

impl Drop for WritePause {
    fn drop(&mut self) {
        self.0.work.lock().pauses -= 1;
        self.0.write_ready.notify_one();
    }
}

impl Store {
    /// This lets the snapshots of several stores be of one moment.
    pub fn pause_writing(self: &Arc<Self>) -> WritePause {
        self.work.lock().pauses += 1;
        WritePause(self.clone())
    }

    /// The snapshot has all that is committed. Checkpoints wait only while their own file is read into memory.
    pub fn snapshot(self: &Arc<Self>) -> Result<Snapshot> {
        let mut pins = self.pins.lock();
        let checkpoint = self.folder.open(FileId::Checkpoint)?.in_memory()?;
        let mut snapshot = Snapshot::new(self.folder.clone(), Some(self.clone()));
        snapshot.begin(checkpoint, None)?;

        let listed = self.folder.list()?;
        let index = self.index.lock();
        let mut files = index.files();
        let (synced_segment, synced_end) = self.work.lock().synced_to;
        drop(index);
        let newest = segment_numbers(&files).max();
        let end = if newest == Some(synced_segment) { synced_end } else { FIRST_BATCH };
        // A commit that failed for want of space may have happened all the same.
        let pending = newest.map(FileId::Pack).filter(|pack| !files.contains(pack));
        files.extend(pending.filter(|pack| listed.contains(pack)));
        for file in files {
            pins.add(file);
            let is_growing = newest.map(FileId::Journal) == Some(file);
            snapshot.waiting.push_back((file, is_growing.then_some(end)));
        }
        Ok(snapshot)
    }
}

impl Snapshot {
    /// Takes the files of a store that is not running as they are, damaged or not.
    pub fn of_stopped(disk: Arc<dyn Disk>) -> Result<Self> {
        let mut snapshot = Self::new(Folder::new(disk), None);
        snapshot.waiting = snapshot.folder.list_existing()?.iter().map(|it| (*it, None)).collect();
        Ok(snapshot)
    }

    fn new(folder: Folder, store: Option<Arc<Store>>) -> Self {
        Self {
            folder,
            store,
            waiting: VecDeque::new(),
            current: None,
            piece: io::Cursor::default(),
            has_ended: false,
        }
    }

    fn begin(&mut self, file: File, end: Option<u64>) -> Result<()> {
        let mut head = Vec::new();
        let size = end.map_or_else(|| file.size(), Ok)?;
        head.put_bytes8(file.id.name().as_bytes());
        head.put_u64(size);
        self.piece = io::Cursor::new(head);
        self.current = Some(OpenFile { file, offset: 0, end: size });
        Ok(())
    }

    fn next_piece(&mut self) -> Result<()> {
        if let Some(OpenFile { file, offset, end }) = &mut self.current
            && offset < end
        {
            let len = PIECE_BYTES.min(*end - *offset);
            self.piece = io::Cursor::new(file.read(*offset, len as usize)?);
            *offset += len;
        } else if let Some((id, end)) = self.waiting.pop_front() {
            // An open file can be read even once it is removed.
            let opened = self.folder.open_unchecked(id);
            self.release(id);
            self.begin(opened?, end)?;
        } else {
            self.piece = io::Cursor::new(vec![0]);
            self.current = None;
            self.has_ended = true;
        }
        Ok(())
    }

    fn release(&self, file: FileId) {
        if let Some(store) = &self.store {
            store.pins.lock().release(&self.folder, file);
        }
    }
}

impl Read for Snapshot {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 && !self.has_ended {
            self.next_piece().map_err(io::Error::other)?;
        }
        self.piece.read(buffer)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        for (file, _) in &self.waiting {
            self.release(*file);
        }
    }
}

/// Writes a [`Snapshot`] to an empty folder, and syncs it. The checkpoint gets its name last, so
/// no broker starts on a part of the copy.
pub fn save_snapshot(mut snapshot: impl Read, disk: Arc<dyn Disk>) -> Result<()> {
    let folder = Folder::new(disk);
    let broken = |cause| Error::Io { action: "finish the copy in", file: folder.path(), cause };
    let mut take = |len: u64| {
        let mut bytes = vec![0; len as usize];
        snapshot.read_exact(&mut bytes).map(|()| bytes).map_err(broken)
    };
    let mut checkpoint = None;
    let mut newest = None;
    // A folder without any file would pass for a new store.
    folder.publish(&folder.draft(FileId::Journal(0))?)?;
    while let [len @ 1..=u8::MAX] = take(1)?[..] {
        let id = str::from_utf8(&take(len.into())?).ok().and_then(FileId::parse);
        let id = id.ok_or_else(|| broken(io::Error::other("a file is of an unknown kind")))?;
        let size = take(8)?.iter().fold(0, |size, byte| size << 8 | u64::from(*byte));
        let file = folder.draft_empty(id)?;
        for offset in (0..size).step_by(PIECE_BYTES as usize) {
            file.write_at(offset, &take(PIECE_BYTES.min(size - offset))?)?;
        }
        file.sync()?;
        match id {
            FileId::Checkpoint => checkpoint = Some(file),
            _ => folder.publish(&file)?,
        }
        newest = newest.max(segment_numbers(&[id]).next());
    }
    if let Some(number) = newest {
        seal(&folder, number).or_else(Error::unless_damage)?;
    }
    checkpoint.map_or(Ok(()), |file| folder.publish(&file))?;
    folder.remove(FileId::Journal(0))
}

/// Ends a segment that was cut off behind a commit as a clean stop would. Damage to its last batch
/// will then not pass for a torn write.
fn seal(folder: &Folder, number: u64) -> Result<()> {
    let mut segment = Segment::open(folder, number)?;
    let size = segment.file.size()?;
    while segment.next_batch(size)?.is_some() {}
    if segment.end == size {
        segment.sync()?;
        segment.append(&mut [0; BATCH_HEADER_LEN])?;
        segment.sync()?;
    }
    Ok(())
}
