//! All that the store asks of a disk: one flat folder of files.

mod memory;
mod platform;
mod real;
mod simulated;

use std::fmt::Debug;
use std::io;
use std::path::Path;

pub(crate) use memory::MemoryFile;
pub use real::RealDisk;
pub use simulated::SimulatedDisk;

/// A name that is created, renamed or removed outlives a power cut only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// Where the folder is, for error messages.
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    /// The space is counted in bytes.
    fn free_space(&self) -> io::Result<u64>;
    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// What is written outlives a power cut only after [`DiskFile::sync`].
pub trait DiskFile: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buffer`, or fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Grows the file with zeros, and sets the space aside where the file system can.
    fn preallocate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}
