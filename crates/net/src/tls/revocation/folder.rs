//! The revocation lists in a folder or in one file, which may change at any time.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::list::{MAX_LIST_BYTES, RevocationList, read_lists};

pub(super) struct Folder {
    path: PathBuf,
    files: Mutex<BTreeMap<PathBuf, ListFile>>,
}

#[derive(Clone)]
struct ListFile {
    version: Version,
    lists: Vec<Arc<RevocationList>>,
}

/// A file's inode, its size, and when it last changed.
type Version = (u64, u64, i64, i64);

impl Folder {
    pub(super) fn load(path: PathBuf) -> Result<Self, String> {
        let folder = Self { path, files: Mutex::default() };
        folder.read().map_err(|error| format!("cannot read {}: {error}", folder.path.display()))?;
        Ok(folder)
    }

    pub(super) fn lists(&self) -> Vec<Arc<RevocationList>> {
        self.files.lock().values().flat_map(|it| it.lists.iter().cloned()).collect()
    }

    pub(super) fn renew(&self) {
        if let Err(error) = self.read() {
            tracing::warn!(folder = ?self.path, %error, "keeping the revocation lists of before");
        }
    }

    /// A file that cannot be read, as while it is being written, keeps the lists that it had.
    fn read(&self) -> io::Result<()> {
        let known = self.files.lock().clone();
        let mut files = BTreeMap::new();
        let paths = if self.path.is_file() {
            vec![self.path.clone()]
        } else {
            fs::read_dir(&self.path)?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?
        };
        for path in paths {
            let Some(metadata) = fs::metadata(&path).ok().filter(Metadata::is_file) else {
                continue;
            };
            let version = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
            let lists = match known.get(&path) {
                Some(file) if file.version == version => file.lists.clone(),
                before => read_file(&path, &metadata).unwrap_or_else(|cause| {
                    tracing::warn!(file = ?path, ?cause, "cannot read a revocation list");
                    before.map(|it| it.lists.clone()).unwrap_or_default()
                }),
            };
            files.insert(path, ListFile { version, lists });
        }
        *self.files.lock() = files;
        Ok(())
    }
}

fn read_file(path: &Path, metadata: &Metadata) -> Result<Vec<Arc<RevocationList>>, String> {
    if metadata.len() > MAX_LIST_BYTES as u64 {
        return Err(format!("it has over {MAX_LIST_BYTES} bytes"));
    }
    read_lists(&fs::read(path).map_err(|error| error.to_string())?)
}
