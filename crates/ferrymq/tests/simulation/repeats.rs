//! The deliveries that a cluster may repeat, since settling them has done nothing. One machine has none.

use crate::workload::Number;

#[derive(Default)]
pub(crate) struct AllowedRepeats {
    /// The last message that had been written when a queue last lost its owner or a consumer's node.
    last_before_move: Number,
}

impl AllowedRepeats {
    pub(crate) fn note_move(&mut self, last: Number) {
        self.last_before_move = last;
    }

    /// What a consumer held goes back to its queue.
    pub(crate) fn may_be_delivered_again(&self, number: Number) -> bool {
        number <= self.last_before_move
    }
}
