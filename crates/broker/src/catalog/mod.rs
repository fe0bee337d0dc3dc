//! The catalogue: users, virtual hosts, policies, exchanges, queues and bindings.
//!
//! Definitions change only through an [`Edit`](crate::Edit), which compares and sets under one lock
//! and logs all its changes as one. Whoever keeps a result watches the
//! [generation](Catalog::generation).

pub(crate) mod binding;
pub(crate) mod checks;
pub(crate) mod claims;
pub(crate) mod definitions;
pub(crate) mod exchange;
pub(crate) mod exchange_spec;

pub(crate) mod info;
pub(crate) mod router;
pub(crate) mod topic_acl;
pub(crate) mod user;
pub(crate) mod vhost;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_task::Timers;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::catalog::definitions::Definitions;
use crate::settings::Settings;

pub struct Catalog {
    definitions: RwLock<Definitions>,
    generation: AtomicU64,
    /// This rises with changes of permissions alone.
    permissions_generation: AtomicU64,
    settings: Arc<Settings>,
    timers: Timers,
}

impl Catalog {
    pub(crate) fn new(settings: Arc<Settings>, timers: Timers) -> Self {
        let definitions = Definitions {
            consumer_timeout: settings.consumer_timeout,
            mqtt_exchange: settings.mqtt_exchange.as_str().into(),
            ..Definitions::default()
        };
        Self {
            definitions: RwLock::new(definitions),
            generation: AtomicU64::new(0),
            permissions_generation: AtomicU64::new(0),
            settings,
            timers,
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Definitions> {
        self.definitions.read()
    }

    /// Only edits and recovery call this.
    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Definitions> {
        self.definitions.write()
    }

    /// A number that rises whenever a route may have changed. Read it before the definitions.
    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub(crate) fn raise_generation(&self) {
        self.generation.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn permissions_generation(&self) -> u64 {
        self.permissions_generation.load(Ordering::SeqCst)
    }

    pub(crate) fn raise_permissions_generation(&self) {
        self.permissions_generation.fetch_add(1, Ordering::SeqCst);
    }
}
