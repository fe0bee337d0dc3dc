//! The definitions behind their lock.

use std::iter;
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use ferrymq_access::Realms;
use ferrymq_queue::QueueHandle;
use ferrymq_task::Timers;

use crate::binding::Binding;
use crate::definitions::Definitions;
use crate::generations::Generations;
use crate::queue_tables::CHUNK_LEN;
use crate::vhost::Vhost;

pub struct CatalogSettings {
    /// How long a consumer may hold a delivery unsettled, unless its queue says otherwise.
    pub consumer_timeout: Option<Duration>,
    /// The exchange whose keys are MQTT's topics.
    pub mqtt_exchange: Arc<str>,
    /// The cluster's name, until the global parameter of that name is set.
    pub cluster_name: Option<String>,
    pub realms: Option<Arc<Realms>>,
}

pub struct Catalog {
    /// Readers on different threads write to different cache lines. A panic in one connection
    /// must not end the others, so poison is ignored.
    definitions: ShardedLock<Definitions>,
    pub generations: Generations,
    /// This rises with changes of permissions alone.
    permissions_generation: AtomicU64,
    has_sharded_sessions: Arc<AtomicBool>,
    pub(crate) default_cluster_name: Option<String>,
    pub(crate) timers: Timers,
}

impl Catalog {
    pub fn new(settings: CatalogSettings, timers: Timers) -> Self {
        let definitions = Definitions {
            consumer_timeout: settings.consumer_timeout,
            mqtt_exchange: settings.mqtt_exchange,
            realms: settings.realms,
            ..Definitions::default()
        };
        Self {
            has_sharded_sessions: definitions.has_sharded_sessions.clone(),
            definitions: ShardedLock::new(definitions),
            generations: Generations::new(),
            permissions_generation: AtomicU64::new(0),
            default_cluster_name: settings.cluster_name,
            timers,
        }
    }

    pub fn read(&self) -> ShardedLockReadGuard<'_, Definitions> {
        self.definitions.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only edits and recovery call this.
    pub fn write(&self) -> ShardedLockWriteGuard<'_, Definitions> {
        let mut definitions = self.definitions.write().unwrap_or_else(PoisonError::into_inner);
        definitions.write_locks += 1;
        definitions
    }

    /// How often the catalogue has been locked for writing.
    pub fn write_locks(&self) -> u64 {
        self.read().write_locks
    }

    /// Whether any virtual host may have definitions that this node has not [loaded](crate::Partition).
    #[inline]
    pub fn has_sharded_sessions(&self) -> bool {
        self.has_sharded_sessions.load(Ordering::Relaxed)
    }

    pub fn has_vhost(&self, name: &str) -> bool {
        self.read().vhosts.contains_key(name)
    }

    /// The queues of a virtual host, in any order. No lock is held between two of them.
    pub fn queue_handles(&self, vhost: &str) -> impl Iterator<Item = QueueHandle> {
        self.read_queue_chunks(vhost, |_, queues| Vec::from_iter(queues.into_iter().cloned()))
            .flatten()
    }

    /// Gives `visit` each queue of a virtual host, with the catalogue locked for reading.
    pub fn for_each_queue(&self, vhost: &str, mut visit: impl FnMut(&QueueHandle)) {
        self.read_queue_chunks(vhost, |_, queues| queues.into_iter().for_each(&mut visit))
            .for_each(drop);
    }

    /// What `read` makes of each chunk of a virtual host's queues. Each has a lock of its own.
    pub fn read_queue_chunks<T>(
        &self,
        vhost: &str,
        mut read: impl FnMut(&Vhost, Vec<&QueueHandle>) -> T,
    ) -> impl Iterator<Item = T> {
        (0..).map_while(move |number| {
            let definitions = self.read();
            let vhost = definitions.vhosts.get(vhost)?;
            Some(read(vhost, vhost.queues.chunk(number)?))
        })
    }

    /// The bindings of a virtual host, by destination. No lock is held between two of them.
    pub fn binding_handles(&self, vhost: &str) -> impl Iterator<Item = Arc<Binding>> {
        let mut after = Bound::Unbounded;
        let next_chunk = move || {
            let definitions = self.read();
            let rest =
                definitions.vhosts.get(vhost)?.bindings.range((after.clone(), Bound::Unbounded));
            let chunk: Vec<Arc<Binding>> = rest.take(CHUNK_LEN).cloned().collect();
            after = Bound::Excluded(chunk.last()?.clone());
            Some(chunk)
        };
        iter::from_fn(next_chunk).flatten()
    }

    /// A number that rises whenever a route may have changed. Read it before the definitions.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generations.current()
    }

    /// Outdates the cached routes of a virtual host. The catalogue must not be locked.
    pub fn invalidate_routes_in(&self, vhost: &str) {
        let _locked = self.write();
        self.generations.mark_vhost(vhost);
        self.generations.raise();
    }

    pub fn permissions_generation(&self) -> u64 {
        self.permissions_generation.load(Ordering::SeqCst)
    }

    pub fn raise_permissions_generation(&self) {
        self.permissions_generation.fetch_add(1, Ordering::SeqCst);
    }
}
