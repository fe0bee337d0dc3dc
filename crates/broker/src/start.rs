//! The steps of a start: recovering what the log held, seeding a new broker, and resuming.

use std::sync::Arc;

use ferrymq_access::Permissions;
use ferrymq_catalog::{CLUSTER_ID, Definition, PARAMETER_VALUE, User, VhostSpec};
use ferrymq_message::codec::Malformed;
use ferrymq_message::{TableBuf, Value};
use ferrymq_queue::{QueueHandle, SizeScan, StoredQueues};
use ferrymq_store::{
    Entry, EntryKind, Error, Position, Records, Replay, StoredEntries, UnreadableEntry,
};
use ferrymq_task::Promise;

use crate::broker::Broker;
use crate::edit::decode::decode_definition;
use crate::replication::WriteLease;

/// How much a start reads of the queues that have no limit in bytes, the shortest first.
const MEASURED_AT_START: u64 = 64 << 20;
/// A queue counts as at least this much, since even the shortest takes a read.
const MIN_QUEUE_BYTES: u64 = 16 << 10;
/// The id is part of names that people read. This many characters hold 60 random bits.
const CLUSTER_ID_LEN: usize = 10;

impl Broker {
    /// Takes in what the log held, and returns the stored messages of queues that have no
    /// definition.
    pub fn recover(&self, mut replay: Replay<StoredEntries>) -> Result<StoredQueues, Error> {
        self.delayed.recover(&mut replay.backlogs);
        let mut stored = StoredQueues::new(replay.backlogs);
        for entry in replay.entries {
            let (key, value) = entry?;
            let recovered =
                Entry::new(&key, &value).and_then(|entry| self.recover_entry(entry, &mut stored));
            recovered.map_err(|Malformed| UnreadableEntry { key })?;
        }
        Ok(stored)
    }

    pub(crate) fn recover_entry(
        &self,
        entry: Entry,
        stored: &mut StoredQueues,
    ) -> Result<(), Malformed> {
        match entry.kind {
            // These are read by whoever opens the broker.
            EntryKind::Seeded
            | EntryKind::Progress
            | EntryKind::Node
            | EntryKind::Outbox
            | EntryKind::OutboxProgress
            | EntryKind::InDoubt
            | EntryKind::Taken
            | EntryKind::SessionDefinition
            | EntryKind::Route => Ok(()),
            EntryKind::Delivered => stored.read_delivered_marks(entry.value),
            EntryKind::Lifetimes | EntryKind::RequeueCounts => stored.read_queue_state(entry),
            EntryKind::Claim
            | EntryKind::Parameter
            | EntryKind::User
            | EntryKind::Vhost
            | EntryKind::Permissions
            | EntryKind::TopicPermissions
            | EntryKind::Policy
            | EntryKind::LinkParameter
            | EntryKind::Exchange
            | EntryKind::Topic
            | EntryKind::Queue
            | EntryKind::ExpiryHold
            | EntryKind::Declarer
            | EntryKind::Binding => {
                let mut definitions = self.catalog.write();
                let definition = decode_definition(entry, self, &definitions, stored)?;
                definitions.insert(definition).ok_or(Malformed)
            }
            EntryKind::Prepared if self.replication.shared_prepared().is_some() => Ok(()),
            EntryKind::Prepared => self.prepared.recover(entry),
            EntryKind::Retained => self.retained.own.recover(entry),
            EntryKind::PooledMessage => self.pool.recover(&entry),
            EntryKind::InFlight => {
                self.pool.recover(&entry)?;
                self.sessions.recover(entry)
            }
            EntryKind::Session
            | EntryKind::Subscription
            | EntryKind::Received
            | EntryKind::Will
            | EntryKind::PendingRetained => self.sessions.recover(entry),
        }
    }

    /// Makes the default user and virtual host, and notes that this has been done.
    pub fn seed(&self, lease: &WriteLease) {
        let settings = &self.settings;
        let name: Arc<str> = settings.default_user.as_str().into();
        let vhost: Arc<str> = settings.default_vhost.as_str().into();
        let password = self.logins.hash_password(settings.default_password.as_bytes());
        let user = User { password, tags: settings.default_tags.clone(), ..User::default() };
        let spec =
            VhostSpec { description: "Default virtual host".to_owned(), ..VhostSpec::default() };
        let permissions = Permissions::new(settings.default_permissions.each_ref().map(|it| &**it));
        self.edit_with(lease, |edit| {
            edit.records.put(&EntryKind::Seeded.key(&[]), &[]);
            if !settings.seeds_defaults {
                return;
            }
            edit.define(Definition::User { name: name.clone(), user });
            edit.define(Definition::Vhost { name: vhost.clone(), spec, created: self.now() });
            match permissions {
                Ok(permissions) => {
                    edit.define(Definition::Permissions { vhost, user: name, permissions })
                }
                Err(refusal) => tracing::error!("the default user has no permissions: {refusal}"),
            }
        });
    }

    /// Ends a start. Serve nobody until the returned position commits.
    pub fn finish_start(&self, lease: &WriteLease) -> Position {
        self.ensure_cluster_id(lease);
        // The marks go stale with the first delivery, so a crash must not find them.
        let mut records = Records::default();
        records.delete(&EntryKind::Delivered.key(&[]));
        self.pool.delete_unreferenced(&mut records);
        self.sessions.resume_after_restart(lease, &mut records);
        self.log().append(&records).position
    }

    fn ensure_cluster_id(&self, lease: &WriteLease) {
        if self.catalog.cluster_id().is_empty() {
            let id = self.ids.unique_name();
            let value =
                TableBuf::from_iter([(PARAMETER_VALUE, Value::text(&id[..CLUSTER_ID_LEN]))]);
            self.edit_with(lease, |edit| {
                edit.define(Definition::Parameter { name: CLUSTER_ID.into(), value });
            });
        }
    }

    /// Starts measuring the recovered backlogs that a start waits for: those that a limit depends
    /// on, and the short ones. A longer backlog is read when somebody first asks about its queue.
    pub fn measure_backlogs(&self) -> Promise {
        let mut unmeasured = Vec::new();
        for queue in self.catalog.read().queues.values().filter_map(QueueHandle::as_local) {
            let bytes = queue.unmeasured_bytes();
            if bytes > 0 {
                let cost = if queue.has_byte_limit() { 0 } else { bytes.max(MIN_QUEUE_BYTES) };
                unmeasured.push((cost, queue.clone()));
            }
        }
        unmeasured.sort_by_key(|(cost, queue)| (*cost, queue.id));
        let (size_scan, promise) = SizeScan::new();
        let size_scan = Arc::new(size_scan);
        let mut spent = 0;
        for (cost, queue) in unmeasured {
            spent += cost;
            if spent > MEASURED_AT_START {
                break;
            }
            queue.measure(size_scan.clone());
        }
        promise
    }
}
