use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::entry::UnreadableEntry;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data folder {} is in use by another process", .0.display())]
    Locked(PathBuf),
    #[error("{} has format version {found}, and this FerryMQ reads only up to {known}", .file.display())]
    NewerFormat { file: PathBuf, found: u32, known: u32 },
    #[error("{} is damaged at offset {offset}: {fault}", .file.display())]
    Damaged { file: PathBuf, offset: u64, fault: &'static str },
    #[error("{} is missing", .0.display())]
    Missing(PathBuf),
    #[error("the repair of {} was interrupted", .0.display())]
    HalfRepaired(PathBuf),
    #[error("{} holds no data of FerryMQ's", .0.display())]
    NoStore(PathBuf),
    #[error("cannot {action} {}: {cause}", .file.display())]
    Io { action: &'static str, file: PathBuf, cause: io::Error },
    /// Never retried: the kernel may have dropped the pages that it failed to write.
    #[error("cannot sync {}: {cause}", .file.display())]
    Sync { file: PathBuf, cause: io::Error },
    #[error("cannot use {}: {cause}", .file.display())]
    Checkpoint { file: PathBuf, cause: Box<redb::Error> },
    #[error(transparent)]
    UnreadableEntry(#[from] UnreadableEntry),
}

impl Error {
    /// Whether the fault is in what the folder holds, so that a repair would help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing(_) | Self::HalfRepaired(_))
    }

    pub(crate) fn unless_damage(self) -> Result<()> {
        if self.is_damage() { Ok(()) } else { Err(self) }
    }

    /// Whether the same step may succeed later, once there is space or a free descriptor.
    pub fn is_shortage(&self) -> bool {
        self.is_lack_of_space() || matches!(self.errno(), Some(Errno::MFILE | Errno::NFILE))
    }

    pub(crate) fn is_lack_of_space(&self) -> bool {
        matches!(self.errno(), Some(Errno::NOSPC | Errno::DQUOT))
    }

    fn errno(&self) -> Option<Errno> {
        let Self::Io { cause, .. } = self else { return None };
        Errno::from_io_error(cause)
    }
}
