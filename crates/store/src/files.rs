//! The files of a data folder: their names, their common header, and errors that name them.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use crate::disk::{Disk, DiskFile, MemoryFile};
use crate::{Error, Result};

/// Files of every earlier version are read as they are.
const FORMAT_VERSION: u32 = 3;
const MAGIC: &[u8; 7] = b"FerryMQ";
/// The magic number, a letter for the kind of file, and the format version.
pub(crate) const HEADER_LEN: u64 = 12;
/// What a repair sets aside has this before its name, and then the repair's number and a dot.
const ASIDE: &str = "set-aside-";
const RESERVE: &str = "reserve";

/// Refuses a folder in which any file has a newer format. It only reads.
pub fn check_format(disk: Arc<dyn Disk>) -> Result<()> {
    Folder::new(disk).list_known().map(drop)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileId {
    Checkpoint,
    Journal(u64),
    Pack(u64),
    /// The checkpoint that a repair has made, until all that it replaces is set aside.
    Repaired,
}

impl FileId {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Checkpoint => "checkpoint".to_owned(),
            Self::Repaired => "checkpoint.repaired".to_owned(),
            Self::Journal(number) => format!("{number:012}.journal"),
            Self::Pack(number) => format!("{number:012}.pack"),
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let id = match name.split_once('.') {
            Some((number, "journal")) => Self::Journal(number.parse().ok()?),
            Some((number, "pack")) => Self::Pack(number.parse().ok()?),
            Some(_) => Self::Repaired,
            None => Self::Checkpoint,
        };
        (id.name() == name).then_some(id)
    }

    fn header(self) -> Vec<u8> {
        let kind = match self {
            Self::Checkpoint | Self::Repaired => b"C",
            Self::Journal(_) => b"J",
            Self::Pack(_) => b"P",
        };
        [MAGIC, &kind[..], &FORMAT_VERSION.to_be_bytes()].concat()
    }

    /// A file is written under this name until it is whole. A crash may leave one behind.
    fn draft_name(self) -> &'static str {
        match self {
            Self::Checkpoint | Self::Repaired => "checkpoint.new",
            Self::Journal(_) => "journal.new",
            Self::Pack(_) => "pack.new",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Folder(Arc<dyn Disk>);

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    pub(crate) fn path_of(&self, id: FileId) -> PathBuf {
        self.0.path().join(id.name())
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    /// The store's files in order. Whatever else is in the folder is left alone.
    pub(crate) fn list(&self) -> Result<Vec<FileId>> {
        let mut ids: Vec<_> = self.names()?.iter().filter_map(|name| FileId::parse(name)).collect();
        ids.sort();
        Ok(ids)
    }

    /// Lists the files, and fails if one has a newer format. Nothing may be written before this.
    pub(crate) fn list_known(&self) -> Result<Vec<FileId>> {
        let ids = self.list()?;
        for &id in &ids {
            self.open(id).map(drop).or_else(Error::unless_damage)?;
        }
        Ok(ids)
    }

    /// Lists the files of a store that must be there, in a known format, and not half repaired.
    pub(crate) fn list_existing(&self) -> Result<Vec<FileId>> {
        let ids = self.list_known()?;
        match ids.last() {
            None => Err(Error::NoStore(self.path())),
            Some(FileId::Repaired) => Err(Error::HalfRepaired(self.path())),
            Some(_) => Ok(ids),
        }
    }

    fn names(&self) -> Result<Vec<String>> {
        self.0.list().map_err(failure("list", self.0.path()))
    }

    /// Starts a file, which is not part of the store until it is [published](Self::publish).
    pub(crate) fn draft(&self, id: FileId) -> Result<File> {
        let file = self.draft_empty(id)?;
        file.write_at(0, &id.header())?;
        Ok(file)
    }

    /// Starts a file that has no header yet.
    pub(crate) fn draft_empty(&self, id: FileId) -> Result<File> {
        let path = self.path_of(id);
        let handle = self.0.create(id.draft_name()).map_err(failure("create", &path))?;
        Ok(File { id, path, handle: handle.into() })
    }

    /// Frees the space of a draft that is given up. If this fails, the next draft replaces it.
    pub(crate) fn discard_draft(&self, id: FileId) {
        _ = self.0.remove(id.draft_name());
    }

    /// Gives a draft its name, durably. Sync its contents first if a restart will need them.
    pub(crate) fn publish(&self, file: &File) -> Result<()> {
        let renamed = self.0.rename(file.id.draft_name(), &file.id.name());
        renamed.map_err(failure("create", &file.path))?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> Result<()> {
        let synced = self.0.sync();
        synced.map_err(|cause| Error::Sync { file: self.0.path().to_owned(), cause })
    }

    pub(crate) fn open(&self, id: FileId) -> Result<File> {
        let file = self.open_unchecked(id)?;
        file.check_header()?;
        Ok(file)
    }

    /// Opens a file whatever its header says.
    pub(crate) fn open_unchecked(&self, id: FileId) -> Result<File> {
        let path = self.path_of(id);
        match self.0.open(&id.name()) {
            Ok(handle) => Ok(File { id, path, handle: handle.into() }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Error::Missing(path)),
            Err(cause) => Err(failure("open", &path)(cause)),
        }
    }

    pub(crate) fn remove(&self, id: FileId) -> Result<()> {
        self.0.remove(&id.name()).map_err(failure("remove", &self.path_of(id)))
    }

    pub(crate) fn rename(&self, from: FileId, to: FileId) -> Result<()> {
        self.0.rename(&from.name(), &to.name()).map_err(failure("rename", &self.path_of(from)))
    }

    /// A file system that does not tell its free space counts as having room.
    pub(crate) fn has_room_for(&self, bytes: u64) -> bool {
        self.0.free_space().unwrap_or(bytes) >= bytes
    }

    /// The size of the file that only takes up space.
    pub(crate) fn reserved(&self) -> u64 {
        self.0.open(RESERVE).and_then(|file| file.size()).unwrap_or(0)
    }

    pub(crate) fn reserve(&self, size: u64) -> io::Result<()> {
        let file = self.0.open(RESERVE).or_else(|_| self.0.create(RESERVE))?;
        if size <= file.size()? {
            return file.resize(size);
        }
        file.preallocate(size)?;
        file.sync()
    }

    /// Gives a file a name that the store takes no notice of.
    pub(crate) fn set_aside(&self, id: FileId, repair: u64) -> Result<()> {
        let renamed = self.0.rename(&id.name(), &format!("{ASIDE}{repair}.{}", id.name()));
        renamed.map_err(failure("rename", &self.path_of(id)))
    }

    /// The highest number that a repair has used, or 0.
    pub(crate) fn last_repair(&self) -> Result<u64> {
        let number = |name: &str| name.strip_prefix(ASIDE)?.split_once('.')?.0.parse().ok();
        Ok(self.names()?.iter().filter_map(|name| number(name)).max().unwrap_or(0))
    }

    pub(crate) fn report_path(&self, repair: u64) -> PathBuf {
        self.0.path().join(report_name(repair))
    }

    pub(crate) fn write_report(&self, repair: u64, text: &str) -> Result<()> {
        let write = || {
            let file = self.0.create(&report_name(repair))?;
            file.write_at(0, text.as_bytes())?;
            file.sync()
        };
        write().map_err(failure("write", &self.report_path(repair)))?;
        self.sync()
    }
}

fn report_name(repair: u64) -> String {
    format!("{ASIDE}{repair}.report.txt")
}

#[derive(Debug, Clone)]
pub(crate) struct File {
    pub id: FileId,
    pub path: PathBuf,
    pub handle: Arc<dyn DiskFile>,
}

impl File {
    pub(crate) fn check_header(&self) -> Result<()> {
        let header = self.read(0, HEADER_LEN as usize)?;
        let (magic, version) = header.split_last_chunk().expect("the header was read whole");
        let found = u32::from_be_bytes(*version);
        if !self.id.header().starts_with(magic) || found == 0 {
            Err(self.damaged(0, "it does not start with FerryMQ's header"))
        } else if found > FORMAT_VERSION {
            Err(Error::NewerFormat { file: self.path.clone(), found, known: FORMAT_VERSION })
        } else {
            Ok(())
        }
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.handle.size().map_err(failure("measure", &self.path))
    }

    pub(crate) fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn read_into(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        match self.handle.read_at(offset, buffer) {
            Ok(()) => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(offset, "the file ends early"))
            }
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::IO) => {
                Err(self.damaged(offset, "the disk cannot read it"))
            }
            Err(cause) => Err(failure("read", &self.path)(cause)),
        }
    }

    /// A copy, which may be changed and does not change with the file.
    pub(crate) fn in_memory(&self) -> Result<Self> {
        let handle = Arc::new(MemoryFile::from(self.read(0, self.size()? as usize)?));
        Ok(Self { id: self.id, path: self.path.clone(), handle })
    }

    pub(crate) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.handle.write_at(offset, bytes).map_err(failure("write", &self.path))
    }

    pub(crate) fn preallocate(&self, size: u64) -> Result<()> {
        self.handle.preallocate(size).map_err(failure("allocate", &self.path))
    }

    pub(crate) fn resize(&self, size: u64) -> Result<()> {
        self.handle.resize(size).map_err(failure("resize", &self.path))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.handle.sync().map_err(|cause| Error::Sync { file: self.path.clone(), cause })
    }

    pub(crate) fn damaged(&self, offset: u64, fault: &'static str) -> Error {
        Error::Damaged { file: self.path.clone(), offset, fault }
    }
}

fn failure(action: &'static str, file: &std::path::Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, file: file.to_owned(), cause }
}
