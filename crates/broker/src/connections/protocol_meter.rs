//! The messages of one protocol since the start.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_message::Timestamp;
use ferrymq_queue::{ByQueueType, Stats, Traffic};

/// The largest body of each class of sizes, as RabbitMQ has them. One more class takes the rest.
pub const SIZE_BOUNDS: [u64; 8] =
    [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
const SIZE_CLASSES: usize = SIZE_BOUNDS.len() + 1;

/// The bodies of some published messages.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sizes<T> {
    /// How many there are of each class.
    pub classes: [T; SIZE_CLASSES],
    pub bytes: u64,
}

impl Sizes<u32> {
    #[inline]
    pub(crate) fn add(&mut self, bytes: usize) {
        *self.class_of(bytes) += 1;
        self.bytes += bytes as u64;
    }

    pub(crate) fn take_back(&mut self, bytes: usize) {
        *self.class_of(bytes) -= 1;
        self.bytes -= bytes as u64;
    }

    #[inline]
    fn class_of(&mut self, bytes: usize) -> &mut u32 {
        let class = SIZE_BOUNDS.iter().take_while(|bound| bytes as u64 > **bound).count();
        &mut self.classes[class]
    }
}

#[derive(Default)]
pub(crate) struct ProtocolMeter {
    pub of_publishers: Traffic,
    pub of_consumers: ByQueueType<Traffic>,
    size_classes: [AtomicU64; SIZE_CLASSES],
    bytes: AtomicU64,
}

pub struct ProtocolStats {
    pub label: &'static str,
    pub of_publishers: Stats,
    pub of_consumers: ByQueueType<Stats>,
    pub sizes: Sizes<u64>,
}

impl ProtocolStats {
    pub fn total(&self) -> Stats {
        self.of_consumers.iter().fold(self.of_publishers, |sum, it| sum + *it)
    }
}

impl ProtocolMeter {
    #[inline]
    pub(crate) fn add_sizes(&self, sizes: Sizes<u32>) {
        for (total, count) in self.size_classes.iter().zip(sizes.classes).filter(|it| it.1 > 0) {
            total.fetch_add(count.into(), Ordering::Relaxed);
        }
        self.bytes.fetch_add(sizes.bytes, Ordering::Relaxed);
    }

    pub(super) fn read(&self, label: &'static str, now: Timestamp) -> ProtocolStats {
        ProtocolStats {
            label,
            of_publishers: Stats(self.of_publishers.read(now)),
            of_consumers: self.of_consumers.each_ref().map(|it| Stats(it.read(now))),
            sizes: Sizes {
                classes: self.size_classes.each_ref().map(|it| it.load(Ordering::Relaxed)),
                bytes: self.bytes.load(Ordering::Relaxed),
            },
        }
    }
}
