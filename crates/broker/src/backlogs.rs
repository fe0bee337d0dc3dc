//! What holds the disk: the largest backlogs, named for an operator who has to free some space.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ferrymq_catalog::{owns_queue, session_of_queue};
use ferrymq_queue::QueueInfo;

use crate::core::Core;
use crate::replication::StorageKind;

/// So many backlogs are named.
const LARGEST: usize = 5;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum BacklogOwner {
    Queue {
        vhost: Arc<str>,
        name: Arc<str>,
    },
    /// A session's queues count together.
    OfflineSession {
        vhost: Arc<str>,
        client_id: String,
    },
    RetainedMessages {
        vhost: Arc<str>,
    },
    /// The delayed messages of all virtual hosts are stored together.
    DelayedMessages,
}

impl BacklogOwner {
    /// A session consumes from its queues for as long as its client is connected. Going by that
    /// takes no session's lock, and holds where the session is on another node.
    fn of(queue: &QueueInfo) -> Self {
        let vhost = queue.vhost.clone();
        match session_of_queue(&queue.name) {
            Some(client_id)
                if queue.figures.consumers == 0 && owns_queue(client_id, &queue.name) =>
            {
                Self::OfflineSession { vhost, client_id: client_id.to_owned() }
            }
            _ => Self::Queue { vhost, name: queue.name.clone() },
        }
    }
}

impl fmt::Display for BacklogOwner {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Queue { vhost, name } => write!(out, "queue {name:?} in vhost {vhost:?}"),
            Self::OfflineSession { vhost, client_id } => {
                write!(out, "offline MQTT session {client_id:?} in vhost {vhost:?}")
            }
            Self::RetainedMessages { vhost } => write!(out, "retained messages in vhost {vhost:?}"),
            Self::DelayedMessages => write!(out, "delayed messages"),
        }
    }
}

impl Core {
    /// Describes the largest backlogs in that storage, the largest first. This looks at every
    /// queue.
    pub fn largest_backlogs(&self, storage: StorageKind) -> Vec<String> {
        let vhosts: Vec<_> = self.catalog.read().vhosts.keys().cloned().collect();
        let mut sizes = HashMap::<_, u64>::new();
        for queue in vhosts.iter().flat_map(|vhost| self.catalog.listed_queues(vhost)) {
            let queue = queue.operations().info_without_reading();
            let bytes = queue.volume().bytes + queue.figures.waiting_dead_letters.bytes;
            if bytes > 0 && queue.shard.is_some() == (storage == StorageKind::ReplicatedLog) {
                *sizes.entry(BacklogOwner::of(&queue)).or_default() += bytes;
            }
        }
        sizes.insert(BacklogOwner::DelayedMessages, self.delayed.bytes(storage));
        for (vhost, bytes) in self.retained.bytes(storage) {
            *sizes.entry(BacklogOwner::RetainedMessages { vhost }).or_default() += bytes;
        }
        sizes.retain(|_, bytes| *bytes > 0);
        let mut sizes: Vec<_> =
            sizes.into_iter().map(|(owner, bytes)| (Reverse(bytes), owner)).collect();
        sizes.sort_unstable();
        let largest = sizes.into_iter().take(LARGEST);
        largest
            .map(|(Reverse(bytes), owner)| format!("{owner} ({:.1} MB)", bytes as f64 / 1e6))
            .collect()
    }
}
