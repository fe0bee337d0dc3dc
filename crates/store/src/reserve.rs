//! Space that is kept back for a full disk, where freeing space begins with writing.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::Result;
use crate::files::Folder;

/// The reserve is given up in this many steps, so that whatever filled the disk cannot take it all at once.
const STEPS: u64 = 16;

pub(crate) struct Reserve {
    folder: Folder,
    segment_bytes: u64,
    /// The size below which this process does not shrink the reserve, so that the next start has
    /// some. It is a quarter of the largest size that the reserve has had.
    floor: Mutex<u64>,
    is_short: AtomicBool,
}

impl Reserve {
    /// Only reads the size of the reserve that `folder` has.
    pub(crate) fn find(folder: Folder, segment_bytes: u64) -> Self {
        let floor = Mutex::new(folder.reserved() / 4);
        Self { folder, segment_bytes, floor, is_short: AtomicBool::new(false) }
    }

    /// This holds from when a write finds no space until the reserve is [whole](Self::refill) again.
    pub(crate) fn is_short(&self) -> bool {
        self.is_short.load(Ordering::Relaxed)
    }

    pub(crate) fn note_shortage(&self) {
        self.is_short.store(true, Ordering::Relaxed);
    }

    /// Tries `work`, and again with more space for as long as it needs that and there is some.
    pub(crate) fn spend_on<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                Err(error) if error.is_lack_of_space() && self.release_step() => {}
                outcome => return outcome,
            }
        }
    }

    /// Makes the reserve whole, if that leaves room for a segment.
    pub(crate) fn refill(&self) {
        let mut floor = self.floor.lock();
        let missing = self.full_size().saturating_sub(self.folder.reserved());
        if (missing > 0 || self.is_short())
            && self.folder.has_room_for(missing + self.segment_bytes)
            && self.folder.reserve(self.full_size()).is_ok()
        {
            *floor = self.full_size() / 4;
            if self.is_short.swap(false, Ordering::Relaxed) {
                tracing::info!("the data folder has space again");
            }
        }
    }

    fn release_step(&self) -> bool {
        self.note_shortage();
        let floor = self.floor.lock();
        let size = self.folder.reserved();
        let left = size.saturating_sub(self.full_size().div_ceil(STEPS)).max(*floor);
        left < size && self.folder.reserve(left).is_ok()
    }

    /// A whole reserve is enough for what publishers had sent before they were held back, and then for settlements.
    fn full_size(&self) -> u64 {
        self.segment_bytes / 2
    }
}
