//! What sessions have in the catalogue: their queues, and their memberships of shared
//! subscriptions.
//!
//! The members of a shared subscription are the consumers of one queue, which goes with the last.

use std::sync::Arc;

use ferrymq_catalog::{ClaimKind, Destination, SessionQueue, is_group_queue};
use ferrymq_queue::{DeleteConditions, Discard};

use crate::edit::Edit;
use crate::session::key::SessionKey;
use crate::session::state::SessionState;
use crate::session::subscriptions::TopicFilter;

impl Edit<'_> {
    /// Takes the members that ended with a crash out of their groups, and deletes the queues of
    /// groups that have none left.
    pub fn clean_up_groups(&mut self) {
        let mut groups: Vec<_> =
            self.definitions.queues.values().filter(|it| is_group_queue(it)).cloned().collect();
        groups.sort_unstable();
        for queue in groups {
            if self.has_members(&queue.vhost, &queue.name) {
                self.forget_former_members(&queue.vhost, &queue.name);
            } else {
                self.delete_abandoned_queue(&queue, DeleteConditions::default());
            }
        }
    }

    pub(super) fn join_group(&mut self, key: &SessionKey, state: &SessionState, queue: &str) {
        // The membership of a session that is not stored ends with its node.
        let node = self.core.replication.node_id().filter(|_| !state.is_stored);
        self.claim(membership(&key.vhost, queue, &key.client_id), node);
    }

    /// Memberships are not stored on one machine, so a start makes them anew.
    pub(super) fn rejoin_groups(&mut self, key: &SessionKey, state: &SessionState) {
        for queue in state.subscriptions.shared().filter_map(TopicFilter::group_queue) {
            self.join_group(key, state, &queue);
        }
    }

    pub(super) fn leave_group(&mut self, key: &SessionKey, queue: &str) {
        self.release_claim(membership(&key.vhost, queue, &key.client_id));
        if self.has_members(&key.vhost, queue) {
            self.forget_former_members(&key.vhost, queue);
        } else {
            self.delete_stored_queue(key, queue);
        }
    }

    /// Removes all that a session has in the catalogue.
    pub(super) fn delete_session(&mut self, key: &SessionKey, state: &SessionState) {
        for queue in state.subscriptions.shared().filter_map(TopicFilter::group_queue) {
            self.leave_group(key, &queue);
        }
        if state.is_stored {
            self.delete_session_queues(key);
            let in_flight = state.in_flight.unacked() as u64;
            self.core.context.discards.note(Discard::SessionExpired, in_flight, key);
        }
    }

    pub(super) fn delete_session_queues(&mut self, key: &SessionKey) {
        for which in SessionQueue::BOTH {
            self.delete_stored_queue(key, &which.name(&key.client_id));
        }
    }

    /// The messages that were waiting in the queue count as lost with that session.
    fn delete_stored_queue(&mut self, key: &SessionKey, name: &str) {
        let queue = self.definitions.vhost(&key.vhost).and_then(|vhost| vhost.queue(name).cloned());
        if let Some(queue) = queue.ok().filter(|queue| queue.survives_restart())
            && let Ok(counts) = self.delete_queue(&queue, DeleteConditions::default())
        {
            self.core.context.discards.note(Discard::SessionExpired, counts.messages, key);
        }
    }

    fn has_members(&self, vhost: &str, queue: &str) -> bool {
        self.definitions.claims_under(ClaimKind::GroupMember.key(&[vhost, queue])).next().is_some()
    }

    /// A group's queue must not fill with what only those who have left may read.
    fn forget_former_members(&mut self, vhost: &Arc<str>, queue: &str) {
        let Ok(in_vhost) = self.definitions.vhost(vhost) else { return };
        let Some(destination) = in_vhost.queues.get(queue).cloned().map(Destination::Queue) else {
            return;
        };
        for binding in in_vhost.bindings_to(destination) {
            let is_member = |client_id: &str| {
                self.definitions.claims.contains_key(&membership(vhost, queue, client_id))
            };
            let mut creators = binding.creators().into_owned();
            creators.retain(|it| it.client_id().is_none_or(is_member));
            self.set_creators(vhost, Arc::unwrap_or_clone(binding), creators);
        }
    }
}

pub(super) fn membership(vhost: &str, queue: &str, client_id: &str) -> Vec<u8> {
    ClaimKind::GroupMember.key(&[vhost, queue, client_id])
}
