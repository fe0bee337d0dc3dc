//! What holds the disk: the largest backlogs, named for an operator who has to free some space.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::Broker;
use crate::cluster::Medium;
use crate::queue::QueueFacts;
use crate::session::{owns_queue, session_of_queue};

/// How many are named.
const LARGEST: usize = 5;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Holder {
    Queue(Arc<str>),
    /// By its client id. Its queues count together.
    OfflineSession(String),
}

struct Backlog {
    vhost: Arc<str>,
    holder: Holder,
    bytes: u64,
}

impl Holder {
    /// A session consumes from its queues for as long as its client is connected. Going by that
    /// takes no session's lock, and holds where the session is on another node.
    fn of(queue: &QueueFacts) -> Self {
        match session_of_queue(&queue.name) {
            Some(client_id) if queue.consumers == 0 && owns_queue(client_id, &queue.name) => {
                Self::OfflineSession(client_id.to_owned())
            }
            _ => Self::Queue(queue.name.clone()),
        }
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.holder {
            Holder::Queue(name) => write!(out, "queue {name:?}")?,
            Holder::OfflineSession(client_id) => write!(out, "offline MQTT session {client_id:?}")?,
        }
        write!(out, " in vhost {:?} ({:.1} MB)", self.vhost, self.bytes as f64 / 1e6)
    }
}

impl Broker {
    /// Describes each, the largest first. This looks at every queue.
    pub fn largest_backlogs(&self, medium: Medium) -> Vec<String> {
        let vhosts: Vec<_> = self.catalog.read().vhosts.keys().cloned().collect();
        let mut sizes = HashMap::<_, u64>::new();
        for queue in vhosts.iter().flat_map(|vhost| self.queues(vhost)) {
            let bytes = queue.ready_bytes + queue.unacknowledged_bytes;
            if bytes > 0 && queue.shard.is_some() == (medium == Medium::ReplicatedLog) {
                *sizes.entry((queue.vhost.clone(), Holder::of(&queue))).or_default() += bytes;
            }
        }
        let mut sizes: Vec<_> =
            sizes.into_iter().map(|(key, bytes)| (Reverse(bytes), key)).collect();
        sizes.sort_unstable();
        let largest = sizes.into_iter().take(LARGEST);
        largest
            .map(|(Reverse(bytes), (vhost, holder))| Backlog { vhost, holder, bytes }.to_string())
            .collect()
    }
}
