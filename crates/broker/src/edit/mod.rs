//! Changing the catalogue. An edit has it to itself, and is logged as one.

pub(crate) mod decode;
pub(crate) mod delete;
pub(crate) mod encode;
pub(crate) mod grantees;
mod policies;
pub(crate) mod queues;
mod sharded;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crossbeam_utils::sync::ShardedLockWriteGuard;
use ferrymq_catalog::{
    DIRECT_REPLY_TO, Definition, Definitions, NodeId, Partition, Tap, client_of_queue,
};
use ferrymq_message::codec::Malformed;
use ferrymq_message::{HasPattern, Refusal, RefusalKind};
use ferrymq_queue::{Churn, Policy, QueueHandle};
use ferrymq_store::{Position, Records};

use crate::core::Core;
use crate::edit::encode::{entry_key, entry_value};
use crate::events::{Event, describe_queue};
use crate::observer::CatalogChange;
use crate::replication::{MAX_WAIT, ShardedChange, WriteLease, wait_for_cluster};
use crate::session::key::SessionKey;

pub struct Edit<'a> {
    pub definitions: ShardedLockWriteGuard<'a, Definitions>,
    /// Whatever else is put here takes effect together with the edit.
    pub records: Records,
    pub(crate) core: &'a Core,
    sharded_changes: Vec<ShardedChange>,
    has_changed_routes: bool,
    /// These three wait until the catalogue is unlocked.
    changed_policies: BTreeMap<Arc<str>, Vec<Arc<Policy>>>,
    events: Vec<Event>,
    users_with_new_permissions: BTreeSet<Arc<str>>,
}

impl Core {
    /// Runs `change` alone on the catalogue. All that it did or saw holds once the returned
    /// position has committed, and so have [the edits](crate::Replication::edits_committed).
    pub async fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> T) -> (T, Position) {
        let lease = self.replication.write_lease().await;
        self.edit_with(&lease, change)
    }

    /// The lease for an edit that a client waits for. The broker's own [edits](Self::edit) must
    /// happen, and so wait for as long as it takes.
    pub(crate) async fn lease_for_client(&self) -> Result<WriteLease, Refusal> {
        let (lease, check_quorum) =
            (self.replication.write_lease(), || self.replication.check_quorum());
        wait_for_cluster(&self.timers, check_quorum, lease).await?.ok_or_else(|| {
            RefusalKind::Unavailable.because(format_args!(
                "another node has kept the definitions locked for {} seconds",
                MAX_WAIT.as_secs()
            ))
        })
    }

    /// An [edit](Self::edit) by a caller who has waited for the lease already.
    pub fn edit_with<T>(
        &self,
        lease: &WriteLease,
        change: impl FnOnce(&mut Edit) -> T,
    ) -> (T, Position) {
        self.edit_locally(|edit| {
            let result = change(edit);
            self.replication.log_edit(
                lease,
                &mut edit.records,
                mem::take(&mut edit.sharded_changes),
            );
            result
        })
    }

    /// An [edit](Self::edit) that nobody waits for. It is made at once if the lease is at hand, so
    /// the catalogue must not be locked.
    pub fn spawn_edit(&self, change: impl FnOnce(&mut Edit) + Send + 'static) {
        let core = self.shared();
        self.timers.spawn(async move { _ = core.edit(change).await });
    }

    /// An [edit](Self::edit) that no other node is to hear of, and so needs no lease.
    pub fn edit_locally<T>(&self, change: impl FnOnce(&mut Edit) -> T) -> (T, Position) {
        let mut edit = Edit {
            definitions: self.catalog.write(),
            records: Records::default(),
            core: self,
            sharded_changes: Vec::new(),
            has_changed_routes: false,
            changed_policies: BTreeMap::new(),
            events: Vec::new(),
            users_with_new_permissions: BTreeSet::new(),
        };
        let result = change(&mut edit);
        (result, edit.finish())
    }
}

impl Edit<'_> {
    /// Adds or replaces a definition. The caller has checked that all it refers to is there.
    pub(crate) fn define(&mut self, definition: Definition) {
        let replication = &*self.core.replication;
        let sharded = self.sharded_change(&definition, false);
        let key = entry_key(&definition, replication).filter(|_| sharded.is_none());
        let entry = key.map(|key| (key, entry_value(&definition, replication)));
        self.note_addition(&definition);
        if let Definition::Queue(queue) = &definition {
            self.note_queue(queue, Churn::QueueCreated, "queue.created");
        }
        if self.definitions.insert(definition).is_some() {
            self.sharded_changes.extend(sharded);
            if let Some((key, value)) = entry {
                self.records.put(&key, &value);
            }
        }
    }

    /// Removes a definition, and returns whether it was there.
    pub fn undefine(&mut self, definition: &Definition) -> bool {
        if self.definitions.remove(definition).is_none() {
            return false;
        }
        self.note_removal(definition);
        // An account may have no permissions to lose, if a back end has them.
        if let Definition::User { name, .. } = definition {
            self.users_with_new_permissions.insert(name.clone());
        }
        if let Definition::Queue(queue) = definition {
            self.note_queue(queue, Churn::QueueDeleted, "queue.deleted");
        }
        if let Some(change) = self.sharded_change(definition, true) {
            self.sharded_changes.push(change);
        } else if let Some(key) = entry_key(definition, &*self.core.replication) {
            self.records.delete(&key);
        }
        true
    }

    /// Applies a definition that another node has logged and announced.
    pub fn replay_definition(&mut self, definition: Definition) -> Result<(), Malformed> {
        self.note_addition(&definition);
        self.definitions.insert(definition).ok_or(Malformed)
    }

    /// Applies a deletion that another node has logged and announced.
    pub fn replay_deletion(&mut self, definition: &Definition) -> Result<(), Malformed> {
        self.note_removal(definition);
        self.definitions.remove(definition).ok_or(Malformed)
    }

    /// Invalidates all cached routes, for a cause that lies outside the definitions.
    pub fn invalidate_routes(&mut self) {
        self.core.catalog.generations.mark_everything();
        self.has_changed_routes = true;
    }

    /// Takes a claim, which ends with that incarnation of a node if one is given.
    pub fn claim(&mut self, key: Vec<u8>, node: Option<NodeId>) {
        if self.definitions.claims.get(&key) != Some(&node) {
            self.define(Definition::Claim { key, node });
        }
    }

    pub fn release_claim(&mut self, key: Vec<u8>) -> bool {
        self.undefine(&Definition::Claim { key, node: None })
    }

    /// Taps are not stored, but routes depend on them.
    pub(crate) fn change_taps(&mut self, vhost: &str, change: impl FnOnce(&mut Vec<Arc<Tap>>)) {
        if let Some(vhost) = self.definitions.vhosts.get_mut(vhost) {
            change(&mut vhost.taps);
            self.core.catalog.generations.mark_vhost(&vhost.name);
            self.has_changed_routes = true;
        }
    }

    /// `None` unless a shard keeps the definition.
    fn sharded_change(&self, definition: &Definition, is_deletion: bool) -> Option<ShardedChange> {
        let (queue, replication) = (definition.sharded_queue()?, &*self.core.replication);
        Some(ShardedChange {
            session: SessionKey {
                vhost: queue.vhost.clone(),
                client_id: client_of_queue(&queue.name)?.into(),
            },
            vhost_created: self.definitions.vhosts.get(&queue.vhost)?.created,
            queue: queue.clone(),
            prefix: match definition {
                Definition::Binding { binding, .. } => Partition::prefix_of(binding.pattern()),
                _ => String::new(),
            },
            key: entry_key(definition, replication)?,
            value: entry_value(definition, replication),
            is_deletion,
        })
    }

    /// The definition is about to be added, or to replace one.
    fn note_addition(&mut self, definition: &Definition) {
        self.note_change(CatalogChange::Addition, definition);
        if let Definition::User { name, .. } = definition
            && !self.definitions.users.contains_key(name)
        {
            self.core.client_history.note_new_account(name);
        }
        if let Definition::Vhost { name, spec, .. } = definition
            && spec.has_sharded_sessions
            && self.definitions.vhosts.get(name).is_none_or(|it| it.sharded.is_none())
        {
            *self.core.last_sharding.lock() = Some(self.core.uptime());
        }
    }

    fn note_removal(&mut self, definition: &Definition) {
        self.note_change(CatalogChange::Removal, definition);
        if let Definition::User { name, .. } = definition {
            self.core.client_history.forget_account(name);
        }
    }

    /// Notes all that follows from a definition that is about to be added or replaced, or that is
    /// removed.
    fn note_change(&mut self, change: CatalogChange, definition: &Definition) {
        if let Some(observer) = self.core.observer.get() {
            observer.observe(change, definition, &self.definitions);
        }
        self.core.catalog.generations.mark(definition, &self.definitions);
        self.has_changed_routes |= definition.affects_routes();
        match definition {
            Definition::Permissions { user, .. } | Definition::TopicPermissions { user, .. } => {
                self.users_with_new_permissions.insert(user.clone());
            }
            Definition::Policy { vhost, policy } => {
                let policies = self.definitions.vhosts.get(vhost).map(|it| &it.policies);
                let replaced = policies.and_then(|it| it.get(policy.kind, &policy.name));
                let changed = self.changed_policies.entry(vhost.clone()).or_default();
                changed.extend(replaced.into_iter().chain([policy]).cloned());
            }
            _ => {}
        }
    }

    fn note_queue(&mut self, queue: &QueueHandle, churn: Churn, key: &'static str) {
        self.core.connections.note_churn(churn, 1);
        // The name of a queue for direct replies is its secret.
        if !queue.name.starts_with(DIRECT_REPLY_TO) {
            let describe = || describe_queue(queue);
            self.events.extend(Event::new(
                &self.core.settings,
                &self.definitions,
                &queue.vhost,
                key,
                describe,
            ));
        }
    }

    fn finish(self) -> Position {
        let Self { mut definitions, records, core, .. } = self;
        if !records.is_empty() {
            let position = core.log().append(&records).position;
            if records.is_durable() {
                definitions.logged = position;
            }
        }
        for name in self.changed_policies.keys() {
            let sharded = definitions.vhosts.get(name).and_then(|it| it.sharded.as_ref());
            for route in sharded.into_iter().flat_map(|it| it.routes()) {
                definitions.set_rules_of_route(name, route);
            }
        }
        if self.has_changed_routes {
            core.catalog.generations.raise();
        }
        let position = definitions.logged;
        drop(definitions);
        for (vhost, changed) in &self.changed_policies {
            core.apply_policies(vhost, changed);
        }
        if !self.users_with_new_permissions.is_empty() {
            core.catalog.raise_permissions_generation();
            core.connections.recheck_users(&self.users_with_new_permissions, &core.catalog);
        }
        for event in self.events {
            event.publish(core);
        }
        position
    }
}
