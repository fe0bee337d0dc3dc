//! A broker as a member of a cluster: joining, and taking nodes out.

use std::num::NonZeroUsize;
use std::sync::Arc;

use ferrymq_broker::{Administration, Broker, BrokerSetup, Edit, Replication};
use ferrymq_catalog::{ClaimKind, Definition, NodeId, TopicLifetime};
use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{DeleteConditions, QueueHandle};
use ferrymq_store::{Entry, EntryKind, Error, Records, Replay, UnreadableEntry};
use ferrymq_task::Timers;

use crate::cluster::{Cluster, JoinParams};
use crate::connection_counts;
use crate::dispatch_queues::DispatchQueues;
use crate::dispatcher::Dispatcher;
use crate::open_log::OpenLog;
use crate::owner::LocationOwner;
use crate::placement::Placement;
use crate::retained_barrier;
use crate::sharded::all_edits;

#[derive(Clone)]
pub struct ClusterNode {
    pub broker: Arc<Broker>,
    pub cluster: Arc<Cluster>,
}

impl ClusterNode {
    /// Rebuilds the broker from `replay`, which has both its own store and the catalogue's entries,
    /// and makes it a member in the place of any earlier incarnation. The transport must keep the
    /// lease from the catalogue's revision until this returns. Nothing works until the dispatchers
    /// run. There are as many as `threads`, unless there are fewer shards.
    pub async fn join(
        setup: BrokerSetup,
        mut replay: Replay,
        params: JoinParams,
        threads: NonZeroUsize,
    ) -> Result<(Self, Vec<Dispatcher>), Error> {
        let timers = Timers::new(setup.clock.clone());
        // Each start makes an edit, so the revision is an epoch of the node's own store.
        let epoch = params.revision;
        let shards = NonZeroUsize::new(params.shards.into()).unwrap_or(NonZeroUsize::MIN);
        let (queues, receivers) = DispatchQueues::new(threads.min(shards));
        let cluster = Cluster::new(params, timers.clone(), queues);
        let broker = Arc::new(Broker::new(setup, timers, cluster.clone(), cluster.clone()));
        cluster
            .broker
            .get_or_init(|| (Arc::downgrade(&broker.shared()), Arc::downgrade(&broker.sessions)));

        connection_counts::register(&broker.shared());
        retained_barrier::register(&broker, &cluster);
        all_edits::register(&broker, &cluster);
        cluster.unmoved_retained.take_from(&mut replay.entries, &cluster.members)?;
        let nodes = EntryKind::Node.key(&[]);
        for (key, value) in replay.entries.iter().filter(|(key, _)| key.starts_with(&nodes)) {
            let read = Entry::new(key, value).and_then(|entry| cluster.members.read_entry(entry));
            read.map_err(|Malformed| UnreadableEntry { key: key.clone() })?;
        }
        let is_new = !replay.entries.contains_key(&EntryKind::Seeded.key(&[]));
        let own_log = cluster.own_log.get_or_init(|| {
            OpenLog::new(&broker.shared(), &cluster.calls, broker.context.clone(), epoch)
        });
        let mut own_store =
            LocationOwner::of_own_store(broker.shared(), cluster.clone(), own_log.clone());
        for (key, value) in &replay.entries {
            let read = |entry: Entry| {
                if entry.kind == EntryKind::Prepared {
                    cluster.move_prepared_to_shard(own_log, key, value);
                }
                own_store.recover_shared_entry(entry)
            };
            Entry::new(key, value)
                .and_then(read)
                .map_err(|Malformed| UnreadableEntry { key: key.clone() })?;
        }
        // A queue can be deleted while its node is down.
        let mut deleted = Records::default();
        broker.recover(replay.into())?.remove_from_log(&mut deleted);
        broker.context.log.append(&deleted);

        let lease = cluster.write_lease().await;
        if is_new {
            broker.seed(&lease);
        }
        broker.finish_start(&lease);
        let node = Self { broker, cluster };
        node.broker.edit_with(&lease, |edit| {
            drop_session_claims(edit);
            node.replace_incarnation(edit, node.cluster.name().clone(), Some(node.cluster.id()))
        });
        let mut own_store = Some(own_store);
        let new_dispatcher =
            |events| Dispatcher::new(own_store.take(), &node.broker, node.cluster.clone(), events);
        let dispatchers = receivers.into_iter().map(new_dispatcher).collect();
        Ok((node, dispatchers))
    }

    /// Takes a node that has stopped or gone silent out of the cluster. That may be this one.
    pub async fn expel(&self, node: NodeId) {
        let expel = |edit: &mut Edit| {
            if let Some(name) = self.cluster.name_of(node) {
                tracing::info!(node = %name, "a node leaves the cluster");
                self.replace_incarnation(edit, name, None);
            }
        };
        self.broker.edit(expel).await;
    }

    /// Removes what cannot outlast an incarnation of that node, and notes its new one, if it has
    /// one.
    fn replace_incarnation(&self, edit: &mut Edit, name: Arc<str>, id: Option<NodeId>) {
        let placement = Placement::Node(name.clone());
        // A shard removes the queues that it keeps by itself.
        let is_transient = |queue: &&QueueHandle| {
            !queue.survives_restart()
                && !queue.is_sharded
                && self.cluster.placement_of(queue) == placement
        };
        let mut transient: Vec<_> =
            edit.definitions.queues.values().filter(is_transient).cloned().collect();
        transient.sort_unstable();
        for queue in &transient {
            _ = edit.delete_queue(queue, DeleteConditions::default());
        }
        if let Some(last_incarnation) = self.cluster.members.get(&name).flatten() {
            end_claims(edit, last_incarnation);
            edit.clean_up_groups();
        }
        self.cluster.members.set(edit, name, id);
    }
}

/// Format 1 kept these in the catalogue. A shard needs none to find the sessions that it stores.
fn drop_session_claims(edit: &mut Edit) {
    let claims = edit.definitions.claims_under(ClaimKind::Session.key(&[]));
    for key in claims.map(|(key, _)| key.to_vec()).collect::<Vec<_>>() {
        edit.release_claim(key);
    }
}

fn end_claims(edit: &mut Edit, node: NodeId) {
    let held = edit.definitions.claims.iter().filter(|(_, holder)| **holder == Some(node));
    for key in held.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
        if let Some([vhost, name]) = ClaimKind::Topic.names(&key) {
            edit.undefine(&Definition::Topic {
                vhost: vhost.into(),
                name: name.into(),
                lifetime: TopicLifetime::Temporary,
            });
        }
        edit.release_claim(key);
    }
}

impl Cluster {
    /// Takes a stopped node off the list, and returns whether it was there. One that has queues
    /// stays, since they hold messages.
    pub async fn forget_node(&self, _: &Administration<'_>, name: &str) -> Result<bool, Refusal> {
        let refuse = |why| {
            Err(RefusalKind::PreconditionFailed.because(format_args!("the node {name} {why}")))
        };
        let forget = |edit: &mut Edit| {
            let Some(id) = self.members.get(name) else { return Ok(false) };
            if id.is_some() {
                return refuse("is running; stop it first".to_owned());
            }
            if let Some(queue) = self.oldest_queue_on(name, edit.definitions.queues.values()) {
                return refuse(format!("has {}; delete its queues first", queue.resource()));
            }
            self.members.remove(edit, name);
            Ok(true)
        };
        self.core().edit(forget).await.0
    }

    pub fn has_queues_on(&self, node: &str) -> bool {
        self.oldest_queue_on(node, self.core().catalog.read().queues.values()).is_some()
    }

    fn oldest_queue_on<'a>(
        &self,
        node: &str,
        queues: impl Iterator<Item = &'a QueueHandle>,
    ) -> Option<&'a QueueHandle> {
        let placement = Placement::Node(node.into());
        queues.filter(|it| self.placement_of(it) == placement).min_by_key(|it| it.id)
    }
}
