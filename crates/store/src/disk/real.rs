use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, DiskFile, platform};
use crate::{Error, Result};

/// A folder of the file system, which no other broker can open while this value lives.
pub struct RealDisk {
    path: PathBuf,
    /// Holds the lock. The kernel lets go of it however the process ends.
    folder: File,
    is_writable: bool,
}

#[derive(PartialEq)]
enum Access {
    Read,
    Write,
}

impl RealDisk {
    /// Creates the folder if need be, for its owner alone: it holds password hashes.
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |action, cause| Error::Io { action, file: path.to_owned(), cause };
        let path = std::path::absolute(path).map_err(|cause| failed("find", cause))?;
        create_folder(&path).map_err(|cause| failed("create", cause))?;
        Self::hold(path, Access::Write)
    }

    /// Opens an existing folder, only to be read. Others may read it too, but no broker can start on it.
    pub fn inspect(path: &Path) -> Result<Self> {
        Self::hold(path.to_owned(), Access::Read)
    }

    fn hold(path: PathBuf, access: Access) -> Result<Self> {
        let is_writable = access == Access::Write;
        let failed = |action, cause| Error::Io { action, file: path.clone(), cause };
        let folder = File::open(&path).map_err(|cause| failed("open", cause))?;
        match if is_writable { folder.try_lock() } else { folder.try_lock_shared() } {
            Ok(()) => Ok(Self { path, folder, is_writable }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(path)),
            Err(TryLockError::Error(cause)) => Err(failed("lock", cause)),
        }
    }

    fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.read(true).write(self.is_writable).mode(0o600);
        options
    }
}

/// Each new folder's name is synced in its parent, or a power cut could take all below it.
fn create_folder(path: &Path) -> io::Result<()> {
    let new = path.ancestors().take_while(|path| !path.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mut parents = path.ancestors().skip(1).take(new);
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for RealDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn free_space(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.folder)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let path = self.path.join(name);
        Ok(Box::new(self.options().create(true).truncate(true).open(path)?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.options().open(self.path.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn preallocate(&self, size: u64) -> io::Result<()> {
        platform::preallocate(self, size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data().inspect_err(|_| platform::forget_cached(self))
    }
}
