//! The broker as one node of several. `docs/cluster.md` has the design.
//!
//! Every node has the whole catalogue. A queue runs at one [`Site`], and everywhere else its handle
//! is a proxy that sends [errands](errands) there. Nothing here knows of NATS: the [`Fabric`]
//! carries frames and the catalogue's changes, and brings each shard its log.
//!
//! Publishing, delivering and settling never wait for another node. The rarer operations whose
//! callers need an answer do, on a thread that the fabric sets aside. The [`Dispatcher`] never
//! waits and takes no lock that a waiting thread holds, so the answers always get through.

mod dispatcher;
mod errands;
mod frame;
mod host;
mod placement;
mod promise;
mod sharing;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use ferrymq_store::{Log, OnCommit, Records, Replay};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub use self::dispatcher::Dispatcher;
pub(crate) use self::dispatcher::Event;
pub(crate) use self::errands::Commission;
use self::errands::Errands;
pub(crate) use self::frame::{Answer, Consignment, Frame, Question, Request, Share, Work};
pub use self::placement::Medium;
pub(crate) use self::placement::{Home, Site};
pub(crate) use self::promise::Promise;
pub(crate) use self::sharing::{Keeper, Pen};
use crate::queue::{Proxies, Shard};
use crate::{Broker, UnreadableEntry};

/// How long an operation waits for another node before it fails.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(30);

/// How long it is until what could not reach another node is tried again.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(2);

/// One run of a node, from joining until it stops or is expelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

pub type Job = Box<dyn FnOnce() + Send>;
pub type Reply = Box<dyn FnOnce(Vec<u8>) + Send>;
type Service = Arc<dyn Fn(Vec<u8>, Reply) + Send + Sync>;

/// What joins the nodes. Only [`take_pen`](Self::take_pen) waits.
pub trait Fabric: Send + Sync {
    /// Frames arrive once and in order, for as long as both nodes are members.
    fn send(&self, to: NodeId, frame: Vec<u8>);

    /// Returns once this node has all changes of the catalogue, and no other can make one.
    fn take_pen(&self);
    fn lay_down_pen(&self);

    /// With the pen: has the others [mirror](Broker::mirror) a change. Returns its edition.
    fn share(&self, records: &Records) -> u64;

    /// Calls `done` once that edition is committed and every member has it, or this node has halted.
    fn when_everywhere(&self, edition: u64, done: OnCommit);

    fn note_members(&self, members: Vec<NodeId>);
    fn has_quorum(&self) -> bool;

    /// How many bytes the replicated logs may still grow before the disk alarm, or else its cause.
    /// It answers from memory, and takes each call as a sign that a fresher figure is wanted.
    fn storage_headroom(&self) -> Result<u64, String>;

    /// Whether the others surely still count this node, and so answer no edit that it lacks.
    fn is_in_good_standing(&self) -> bool;

    /// Calls `done` once it is, or has halted.
    fn when_in_good_standing(&self, done: OnCommit);

    /// Runs `work` here, and lets this thread's other tasks go on elsewhere meanwhile.
    fn step_aside(&self, work: &mut dyn FnMut());

    /// Runs `job` on a thread where it may wait.
    fn spawn(&self, job: Job);
}

/// The log of a replicated shard.
pub trait ShardLog: Log {
    /// The committed entries whose keys start so.
    fn entries(&self, prefix: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)>;
}

/// What a node knows of its cluster as it opens.
pub struct Admission {
    pub name: Arc<str>,
    pub id: NodeId,
    pub shards: u16,
    pub fabric: Arc<dyn Fabric>,
    /// The catalogue, as of `edition`.
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub edition: u64,
}

pub struct NodeFacts {
    pub name: Arc<str>,
    pub is_running: bool,
}

/// Every node that has ever joined, with its id while it runs.
pub(crate) type Roll = BTreeMap<Arc<str>, Option<NodeId>>;

pub struct Cluster {
    name: Arc<str>,
    id: NodeId,
    fabric: Arc<dyn Fabric>,
    broker: Weak<Broker>,
    /// How many changes the catalogue has had. It and the copy of the roll change under its lock.
    edition: AtomicU64,
    roll: RwLock<Roll>,
    /// By number: the replicated shards that run here. They too change only under that lock.
    hosted: Box<[Mutex<Option<Arc<Shard>>>]>,
    errands: Mutex<Errands>,
    unshared: sharing::Unshared,
    pub(crate) proxies: Proxies,
    services: RwLock<HashMap<&'static str, Service>>,
    events: mpsc::Sender<Event>,
}

impl Cluster {
    pub(crate) fn new(
        admission: &Admission,
        broker: Weak<Broker>,
        events: mpsc::Sender<Event>,
    ) -> Self {
        Self {
            name: admission.name.clone(),
            id: admission.id,
            fabric: admission.fabric.clone(),
            broker,
            edition: AtomicU64::new(admission.edition),
            roll: RwLock::default(),
            hosted: (0..admission.shards).map(|_| Mutex::default()).collect(),
            errands: Mutex::default(),
            unshared: Default::default(),
            proxies: Proxies::default(),
            services: RwLock::default(),
            events,
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    /// Sorted by name.
    pub fn nodes(&self) -> Vec<NodeFacts> {
        let roll = self.roll.read();
        roll.iter()
            .map(|(name, id)| NodeFacts { name: name.clone(), is_running: id.is_some() })
            .collect()
    }

    /// The node that runs each replicated shard now.
    pub fn shards(&self) -> Vec<Option<Arc<str>>> {
        (0..self.hosted.len() as u16).map(|shard| self.runner(&Home::Shard(shard))).collect()
    }

    pub fn has_quorum(&self) -> bool {
        self.fabric.has_quorum()
    }

    /// See [`Fabric::storage_headroom`].
    pub fn storage_headroom(&self) -> Result<u64, String> {
        self.fabric.storage_headroom()
    }

    /// Puts a question to a service of that node. There is no answer if the node is or goes down.
    /// `done` must not wait.
    pub fn ask(
        &self,
        node: &str,
        service: &str,
        question: &[u8],
        done: impl FnOnce(Option<Vec<u8>>) + Send + 'static,
    ) {
        let Some(site) = self.site(&Home::Node(node.into())) else { return done(None) };
        let request = Request::Ask { service: service.to_owned(), question: question.to_vec() };
        self.call(site, request, |answer| match answer {
            Some(Answer::Bytes(bytes)) => done(Some(bytes)),
            _ => done(None),
        });
    }

    /// Answers what nodes [ask](Self::ask) of `service` here. `handler` must not wait.
    pub fn offer(
        &self,
        service: &'static str,
        handler: impl Fn(Vec<u8>, Reply) + Send + Sync + 'static,
    ) {
        self.services.write().insert(service, Arc::new(handler));
    }

    /// Takes a frame that another node has [sent](Fabric::send). After one that cannot be read no
    /// other of that node may be taken, since it would be confirmed along with the lost one.
    pub fn receive(&self, from: NodeId, frame: &[u8]) -> postcard::Result<()> {
        let (edition, frame) = postcard::from_bytes(frame)?;
        self.post(Event::Frame { from, edition, frame });
        Ok(())
    }

    /// Runs a shard here from now on. `epoch` is above that of each earlier owner, and this node has
    /// every edition that they had. If an entry cannot be read it calls `refuse`, and runs nothing.
    pub fn host(
        &self,
        shard: u16,
        epoch: u64,
        log: Arc<dyn ShardLog>,
        replay: Replay,
        refuse: impl FnOnce(UnreadableEntry) + Send + 'static,
    ) {
        self.post(Event::Host { shard, epoch, log, replay, refuse: Box::new(refuse) });
    }

    /// Its log must take no more appends.
    pub fn unhost(&self, shard: u16) {
        self.post(Event::Unhost(shard));
    }

    /// This node has lost its place. All that waits for another node fails, now and from now on.
    pub fn halt(&self) {
        self.conclude(|errands| errands.halt());
    }

    pub(crate) fn hosted(&self, shard: u16) -> Option<Arc<Shard>> {
        self.hosted.get(usize::from(shard))?.lock().clone()
    }

    pub(crate) fn post(&self, event: Event) {
        _ = self.events.send(event);
    }

    pub(crate) fn send(&self, to: NodeId, frame: Frame) {
        // These may speak of a queue or a node that the receiver has yet to hear of.
        let needs_catalogue =
            matches!(frame, Frame::Shipment(_) | Frame::Request { .. } | Frame::Opened { .. });
        let edition = if needs_catalogue { self.edition.load(Ordering::Acquire) } else { 0 };
        if to == self.id {
            self.post(Event::Frame { from: to, edition, frame });
        } else {
            let bytes = postcard::to_stdvec(&(edition, frame)).expect("a vector takes any frame");
            self.fabric.send(to, bytes);
        }
    }

    pub(crate) fn spawn(&self, job: impl FnOnce(&Arc<Broker>) + Send + 'static) {
        let broker = self.broker.clone();
        self.fabric.spawn(Box::new(move || _ = broker.upgrade().as_ref().map(job)));
    }

    /// For work that may wait, or wait for a lock whose holder does.
    pub(crate) fn step_aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.fabric.step_aside(&mut || result = work.take().map(|work| work()));
        result.expect("the fabric has run the work")
    }

    /// `None` if the sender is dropped, or after [`MAX_WAIT`].
    pub(crate) fn wait<T>(&self, receiver: &mpsc::Receiver<T>) -> Option<T> {
        receiver.try_recv().or_else(|_| self.step_aside(|| receiver.recv_timeout(MAX_WAIT))).ok()
    }

    /// Returns whether it was kept in time.
    pub(crate) fn wait_for(&self, promise: &Promise) -> bool {
        let (sender, receiver) = mpsc::channel();
        promise.then(move |is_kept| _ = sender.send(is_kept));
        self.wait(&receiver) == Some(true)
    }
}
