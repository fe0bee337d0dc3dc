//! The catalogue: users, virtual hosts, policies, exchanges, queues, bindings and retained messages.
//!
//! Definitions change only through an [`Edit`], which compares and sets under one lock and logs
//! all its changes as one. Whoever keeps a result watches the [generation](Catalog::generation).

pub mod audit;
mod binding;
mod claim;
mod definitions;
mod edit;
mod exchange;
mod grantees;
mod mirror;
mod policy;
mod retained;
mod stored;
mod user;
mod vhost;

use std::sync::atomic::{AtomicU64, Ordering};

pub use binding::Destination;
pub(crate) use binding::{Binding, Target};
pub use claim::Claim;
pub(crate) use claim::Claimed;
pub(crate) use definitions::{Definition, Definitions};
pub(crate) use edit::Edit;
pub(crate) use exchange::Exchange;
pub use exchange::{ExchangeKind, ExchangeSpec};
pub use mirror::Change;
use parking_lot::{RwLock, RwLockReadGuard};
pub use policy::{ApplyTo, Policy, PolicyKind};
pub use retained::Scan;
pub(crate) use retained::Slot;
pub(crate) use stored::Recovery;
pub use user::User;
pub(crate) use vhost::Vhost;
pub use vhost::{Tenure, VhostSpec};

use crate::Settings;

pub(crate) struct Catalog {
    definitions: RwLock<Definitions>,
    generation: AtomicU64,
    /// The same, for changes of permissions alone.
    permissions_generation: AtomicU64,
    pub retained: retained::Retained,
}

impl Catalog {
    pub(crate) fn new(settings: &Settings, is_shared: bool) -> Self {
        let definitions = Definitions {
            consumer_timeout: settings.consumer_timeout,
            mqtt_exchange: settings.mqtt_exchange.as_str().into(),
            is_shared,
            ..Definitions::default()
        };
        Self {
            definitions: RwLock::new(definitions),
            generation: AtomicU64::new(0),
            permissions_generation: AtomicU64::new(0),
            retained: retained::Retained::default(),
        }
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Definitions> {
        self.definitions.read()
    }

    /// Rises with every change of a definition. Read it before the definitions.
    #[inline]
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub(crate) fn permissions_generation(&self) -> u64 {
        self.permissions_generation.load(Ordering::SeqCst)
    }
}
