//! To the log each lane of a queue is a queue of its own, with an id that follows from the queue's.

use ferrymq_store::Id;

/// A lane's id is its queue's, with the priority in the top byte of the serial.
const PRIORITY_SHIFT: u32 = 56;

#[inline]
pub fn lane_id(queue: Id, priority: u8) -> Id {
    Id { serial: queue.serial | u64::from(priority) << PRIORITY_SHIFT, ..queue }
}

/// The id of a lane's queue, and the lane's priority.
pub fn split_lane_id(lane: Id) -> (Id, u8) {
    (
        Id { serial: lane.serial & ((1 << PRIORITY_SHIFT) - 1), ..lane },
        (lane.serial >> PRIORITY_SHIFT) as u8,
    )
}
