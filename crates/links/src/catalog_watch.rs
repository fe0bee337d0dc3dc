//! Hearing of the changes of the catalogue that matter to links. Where a virtual host has no
//! parameter of a link, its queues and bindings cost one look-up.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use ferrymq_broker::{CatalogChange, CatalogObserver};
use ferrymq_catalog::{Binding, Catalog, ClaimKind, Definition, Definitions, Vhost};
use ferrymq_message::Refusal;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::binding_watch::BindingWatch;

type ExchangeName = (Arc<str>, Arc<str>);

pub(crate) struct CatalogWatch {
    /// How many changes there have been that may start or stop a link.
    pub changes: watch::Sender<u64>,
    /// How many of them the links have been brought in line with.
    pub handled: watch::Sender<u64>,
    pub claim_released: Notify,
    bindings: Mutex<HashMap<ExchangeName, Vec<Weak<BindingWatch>>>>,
}

impl CatalogWatch {
    /// What is there at the start counts as one change.
    pub(crate) fn new() -> Self {
        Self {
            changes: watch::Sender::new(1),
            handled: watch::Sender::new(0),
            claim_released: Notify::new(),
            bindings: Mutex::default(),
        }
    }

    pub(crate) fn note_change(&self) {
        self.changes.send_modify(|count| *count += 1);
    }

    /// Waits until the links are those that the catalogue asks for now.
    pub(crate) async fn caught_up(&self) {
        let changes = *self.changes.borrow();
        _ = self.handled.subscribe().wait_for(|handled| *handled >= changes).await;
    }

    /// The watch starts with all the bindings that the exchange has.
    pub(crate) fn watch_bindings(
        &self,
        catalog: &Catalog,
        vhost: &str,
        exchange: &str,
    ) -> Result<Arc<BindingWatch>, Refusal> {
        // The catalogue stays locked, so that no edit comes between the two steps.
        let definitions = catalog.read();
        let vhost = definitions.vhost(vhost)?;
        let exchange = vhost.exchange(exchange)?;
        let watch = Arc::<BindingWatch>::default();
        exchange.all_bindings().iter().for_each(|it| watch.add(it));
        let mut all = self.bindings.lock();
        let watches = all.entry((vhost.name.clone(), exchange.name.clone())).or_default();
        watches.retain(|it| it.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        Ok(watch)
    }

    pub(crate) fn forget_ended_watches(&self) {
        self.bindings.lock().retain(|_, watches| watches.iter().any(|it| it.strong_count() > 0));
    }

    fn note_binding(&self, change: CatalogChange, vhost: &Vhost, binding: &Binding) {
        let all = self.bindings.lock();
        let watches = all.get(&(vhost.name.clone(), binding.source.clone()));
        for watch in watches.into_iter().flatten().filter_map(Weak::upgrade) {
            match change {
                // The binding only gets other creators.
                CatalogChange::Addition if vhost.bindings.contains(binding) => {}
                CatalogChange::Addition => watch.add(binding),
                CatalogChange::Removal => watch.remove(binding),
            }
        }
    }
}

impl CatalogObserver for CatalogWatch {
    fn observe(&self, change: CatalogChange, definition: &Definition, all: &Definitions) {
        let with_links =
            |name| all.vhosts.get(name).filter(|it: &&Vhost| it.link_parameters.iter().len() > 0);
        let federates = |name| {
            with_links(name).is_some_and(|it| it.policies.iter().any(|it| it.upstreams.is_some()))
        };
        match definition {
            Definition::LinkParameter { .. } => self.note_change(),
            Definition::User { .. } | Definition::Permissions { .. }
                if all.vhosts.keys().any(|it| with_links(it).is_some()) =>
            {
                self.note_change()
            }
            Definition::Policy { vhost, .. } if with_links(vhost).is_some() => self.note_change(),
            Definition::Exchange { vhost, .. } if federates(vhost) => self.note_change(),
            Definition::Queue(queue) if !queue.spec.exclusive && federates(&queue.vhost) => {
                self.note_change();
            }
            Definition::Binding { vhost, binding } => {
                if let Some(vhost) = with_links(vhost) {
                    self.note_binding(change, vhost, binding);
                }
            }
            Definition::Claim { key, .. }
                if change == CatalogChange::Removal
                    && key.starts_with(&ClaimKind::Link.key(&[])) =>
            {
                self.claim_released.notify_waiters();
            }
            _ => {}
        }
    }
}
