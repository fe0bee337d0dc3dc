//! The repeats that `docs/cluster.md` allows. One machine has none of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::workload::{Number, is_session_queue};

#[derive(Default)]
pub(crate) struct AllowedRepeats {
    /// The last message that had been written when a queue last lost its owner or a consumer's node.
    last_before_move: Number,
    /// The last that had been written when a node was last lost.
    last_before_loss: Number,
    /// For each client, what `last_before_move` was when its connection last ended.
    moved_before_cut: BTreeMap<&'static str, Number>,
    /// The messages that are stored in one log, and only then noted as done in another.
    staged: BTreeSet<Number>,
    /// The copies that a prepared transaction has taken out of their queues.
    prepared: BTreeSet<(Number, &'static str)>,
}

impl AllowedRepeats {
    pub(crate) fn note_shard_move(&mut self, last: Number) {
        self.last_before_move = last;
    }

    pub(crate) fn note_node_loss(&mut self, last: Number) {
        self.last_before_move = last;
        self.last_before_loss = last;
    }

    pub(crate) fn note_cut(&mut self, client: &'static str) {
        self.moved_before_cut.insert(client, self.last_before_move);
    }

    /// For a will, a delayed message, one of a prepared transaction, and one sent again at QoS 2.
    pub(crate) fn note_staged(&mut self, number: Number) {
        self.staged.insert(number);
    }

    pub(crate) fn note_prepared(&mut self, queue: &'static str, number: Number) {
        self.prepared.insert((number, queue));
    }

    /// What a consumer held goes back to its queue, and settling it then does nothing. A session's
    /// own queue makes up for that, unless the session's node is lost too.
    pub(crate) fn may_be_delivered_again(&self, queue: &'static str, number: Number) -> bool {
        number
            <= if is_session_queue(queue) { self.last_before_loss } else { self.last_before_move }
    }

    /// Only the connection that has taken a message at QoS 2 knows it again after a move.
    pub(crate) fn may_reach_next_connection(&self, queue: &str, number: Number) -> bool {
        let mut cuts = self.moved_before_cut.iter();
        cuts.any(|(client, last)| {
            number <= *last && queue == format!("mqtt-subscription-{client}qos1")
        })
    }

    pub(crate) fn may_be_stored_twice(&self, queue: &'static str, number: Number) -> bool {
        (number <= self.last_before_loss && self.staged.contains(&number))
            || (number <= self.last_before_move && self.prepared.contains(&(number, queue)))
    }
}
