//! Messages that many queues hold.
//!
//! Such a message is stored once, in the shared lane, which is packed and compacted like any queue.
//! Each of its queues has a reference to it, and it is settled there when the last of them goes.
//! References to neighbouring messages merge, so a queue pays by the run and not by the message.

pub(crate) mod cache;
mod lists;
pub(crate) mod range_counts;
pub(crate) mod reference;
pub(crate) mod references;

use crate::Id;

/// No queue has this id.
pub(crate) const SHARED_LANE: Id = Id { boot: u64::MAX, serial: u64::MAX };

/// Below this saving each queue gets a copy, which it can read back together with its neighbours.
const MIN_SAVED_BYTES: usize = 4096;

/// Whether a block of that length is worth sharing among that many queues.
pub(crate) fn is_worth_sharing(block_len: usize, queues: usize) -> bool {
    block_len * queues.saturating_sub(1) >= MIN_SAVED_BYTES
}
