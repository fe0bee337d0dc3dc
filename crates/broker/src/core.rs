//! The parts of the broker that all gateways share.

use std::iter;
use std::sync::{Arc, OnceLock, Weak};

use ferrymq_catalog::{Catalog, IdSource};
use ferrymq_login::{ClientHistory, Logins};
use ferrymq_message::{Limits, Message, Timestamp};
use ferrymq_queue::QueueContext;
use ferrymq_store::Log;
use ferrymq_task::{Promise, Timers, Uptime};
use parking_lot::Mutex;

use crate::alarms::Alarms;
use crate::connections::Connections;
use crate::dead_letter::held::HeldDeadLetters;
use crate::delayed::DelayedMessages;
use crate::message_cache::MessageCache;
use crate::observer::CatalogObserver;
use crate::prepared::PreparedTransactions;
use crate::replication::{Replication, StorageLayout};
use crate::retained::RetainedMessages;
use crate::settings::Settings;
use crate::system_topics::watch::SystemTopics;
use crate::unroutable::UnroutableSamples;

/// Each part has its own lock and its own methods. What takes several of them at once is a
/// [`Batch`](crate::Batch) or an [`Edit`](crate::Edit).
pub struct Core {
    pub settings: Arc<Settings>,
    pub ids: Arc<IdSource>,
    pub timers: Timers,
    /// This node's own log, and what else its queues share.
    pub context: Arc<QueueContext>,
    pub catalog: Arc<Catalog>,
    pub retained: RetainedMessages,
    pub delayed: DelayedMessages,
    pub connections: Arc<Connections>,
    pub logins: Logins,
    pub client_history: Arc<ClientHistory>,
    pub alarms: Arc<Alarms>,
    pub replication: Arc<dyn Replication>,
    pub observer: OnceLock<Arc<dyn CatalogObserver>>,
    pub(crate) unroutable: UnroutableSamples,
    pub(crate) system_topics: SystemTopics,
    pub(crate) layout: StorageLayout,
    pub(crate) held_dead_letters: HeldDeadLetters,
    pub(crate) prepared: PreparedTransactions,
    /// Messages in flight that MQTT sessions have read in order to resend them, by their digests.
    pub(crate) pooled_messages: Mutex<MessageCache<[u8; 32], Message>>,
    /// When a virtual host's sessions have last become sharded.
    pub(crate) last_sharding: Mutex<Option<Uptime>>,
    pub(crate) this: Weak<Self>,
}

impl Core {
    /// A handle of its own, for work that outlasts the call.
    pub fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a core is only ever reached through its `Arc`")
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.timers.now()
    }

    #[inline]
    pub fn uptime(&self) -> Uptime {
        self.timers.uptime()
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    /// Whether the catalogue, the sessions and the retained messages are in other logs than this node's.
    pub(crate) fn is_in_cluster(&self) -> bool {
        self.replication.node_id().is_some()
    }

    /// A promise that all that has been done so far would survive a power cut.
    pub fn sync(&self) -> Promise {
        let here = self.context.when_committed(self.context.end_of_log());
        Promise::all(iter::once(here).chain(self.replication.edits_committed()).collect())
    }

    #[inline]
    pub(crate) fn log(&self) -> &dyn Log {
        &*self.context.log
    }
}
