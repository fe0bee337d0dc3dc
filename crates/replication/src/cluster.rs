//! This node's view of its cluster, and the parts that replication is made of.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use ferrymq_broker::{Core, SessionKey, Sessions};
use ferrymq_catalog::NodeId;
use ferrymq_task::{KeyedLock, Promise, Timers};
use parking_lot::{Mutex, RwLock};

use crate::calls::Calls;
use crate::catalog_log::CatalogLog;
use crate::committing::Committing;
use crate::dispatch_queues::{DispatchQueues, DispatcherEvent};
use crate::members::{Members, NodeInfo};
use crate::open_log::OpenLog;
use crate::placement::Placement;
use crate::remote_consumer::RemoteConsumers;
use crate::responder::RpcHandler;
use crate::retained_in_flight::RetainedInFlight;
use crate::sender::FrameSender;
use crate::sharded::watches::{Sweeps, Watches};
use crate::transport::{ShardTakeover, Transport};
use crate::unmoved_retained::UnmovedRetained;

/// Who this node is in its cluster.
pub struct JoinParams {
    pub name: Arc<str>,
    pub id: NodeId,
    pub shards: u16,
    pub transport: Arc<dyn Transport>,
    /// The revision of the catalogue that the node starts from.
    pub revision: u64,
}

pub struct Cluster {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) members: Arc<Members>,
    pub(crate) sender: Arc<FrameSender>,
    pub(crate) calls: Arc<Calls>,
    pub(crate) catalog_log: Arc<CatalogLog>,
    pub(crate) retained_in_flight: Arc<RetainedInFlight>,
    pub(crate) unmoved_retained: Arc<UnmovedRetained>,
    pub(crate) consumers: Arc<RemoteConsumers>,
    pub(crate) watches: Arc<Watches>,
    pub(crate) sweeps: Mutex<Sweeps>,
    /// By number: the shards that run here. They change only while the catalogue is locked.
    pub(crate) open_shards: Box<[Mutex<Option<Arc<OpenLog>>>]>,
    /// It is set as the node joins.
    pub(crate) own_log: OnceLock<Arc<OpenLog>>,
    pub(crate) committing: Arc<Committing>,
    pub(crate) rpc_handlers: RwLock<HashMap<&'static str, RpcHandler>>,
    /// A client that connects here holds this until its session is here.
    pub(crate) acquisitions: KeyedLock<SessionKey>,
    /// The broker owns the cluster, so these are weak. They are set once it is made.
    pub(crate) broker: OnceLock<(Weak<Core>, Weak<Sessions>)>,
    pub(crate) this: Weak<Self>,
}

impl Cluster {
    /// `None` for a broker on one machine.
    pub fn of(core: &Core) -> Option<&Self> {
        (&*core.replication as &dyn Any).downcast_ref()
    }

    pub(crate) fn new(params: JoinParams, timers: Timers, events: DispatchQueues) -> Arc<Self> {
        let JoinParams { name, id, shards, transport, revision } = params;
        let members = Arc::new(Members::new(name, id, shards));
        let sender = Arc::new(FrameSender::new(id, transport.clone(), revision, events));
        let calls = Arc::new(Calls::new(members.clone(), sender.clone(), timers));
        let watches = Watches::new(calls.clone());
        Arc::new_cyclic(|this| Self {
            catalog_log: Arc::new(CatalogLog::new(
                transport.clone(),
                sender.clone(),
                calls.clone(),
                watches.clone(),
            )),
            watches,
            sweeps: Mutex::default(),
            retained_in_flight: Arc::default(),
            unmoved_retained: Arc::default(),
            consumers: Arc::new(RemoteConsumers::new(calls.clone())),
            open_shards: (0..shards).map(|_| Mutex::default()).collect(),
            own_log: OnceLock::new(),
            committing: Arc::default(),
            rpc_handlers: RwLock::default(),
            acquisitions: KeyedLock::default(),

            broker: OnceLock::new(),
            this: this.clone(),
            transport,
            members,
            sender,
            calls,
        })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.members.own_name
    }

    pub fn id(&self) -> NodeId {
        self.members.own_id
    }

    /// Every node that has joined and not been forgotten, sorted by name.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        self.members.list()
    }

    /// `None` for a node that is no member.
    pub fn name_of(&self, node: NodeId) -> Option<Arc<str>> {
        self.members.name_of(node)
    }

    /// The node that runs each replicated shard now.
    pub fn shards(&self) -> Vec<Option<Arc<str>>> {
        (0..self.members.shards)
            .map(|shard| self.calls.owner_name(&Placement::Shard(shard)))
            .collect()
    }

    /// For each shard, whether this node ought to run it.
    pub fn assigned_shards(&self) -> Vec<bool> {
        self.members.assigned_shards()
    }

    pub fn has_quorum(&self) -> bool {
        self.transport.has_quorum()
    }

    /// The transport calls this when [that](Self::has_quorum) may have changed.
    pub fn note_quorum(&self, has_quorum: bool) {
        self.calls.note_quorum(has_quorum);
        self.core().alarms.set_quorum(has_quorum);
    }

    /// The shards that this node ought to run, and does not.
    pub fn shards_down(&self) -> Vec<u16> {
        let shards = (0..).zip(self.assigned_shards()).zip(&self.open_shards);
        shards
            .filter(|((_, is_assigned), open)| *is_assigned && open.lock().is_none())
            .map(|((it, _), _)| it)
            .collect()
    }

    /// See [`Transport::storage_headroom`].
    pub fn storage_headroom(&self) -> Result<u64, String> {
        self.transport.storage_headroom()
    }

    /// Takes a frame that another node has [sent](Transport::send). After one that cannot be read no
    /// other of that node may be taken, since it would be confirmed along with the lost one.
    pub fn receive(&self, from: NodeId, frame: &[u8]) -> postcard::Result<()> {
        self.sender.receive(from, frame)
    }

    pub fn open_shard(&self, takeover: ShardTakeover) {
        self.sender.post(DispatcherEvent::OpenShard(takeover));
    }

    /// The shard's log must take no more appends.
    pub fn close_shard(&self, shard: u16) {
        self.sender.post(DispatcherEvent::CloseShard(shard));
    }

    /// A promise that all batches that this node has forwarded so far are committed.
    pub fn forwarded_committed(&self) -> Promise {
        self.calls.all_committed()
    }

    /// This node has lost its place. All that waits for another node fails, now and from now on.
    pub fn halt(&self) {
        self.calls.halt();
        self.watches.halt();
    }

    pub(crate) fn own_log(&self) -> &Arc<OpenLog> {
        self.own_log.get().expect("a node opens its own log before its broker")
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a cluster is only ever reached through its `Arc`")
    }

    /// For a call that comes from the core.
    pub(crate) fn core(&self) -> Arc<Core> {
        self.broker.get().and_then(|(core, _)| core.upgrade()).expect("the caller has the core")
    }

    /// For a call that comes from the sessions.
    pub(crate) fn sessions(&self) -> Arc<Sessions> {
        self.broker
            .get()
            .and_then(|(_, sessions)| sessions.upgrade())
            .expect("the caller has the sessions")
    }
}
