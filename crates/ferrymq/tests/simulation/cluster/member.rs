//! One run of a node that has joined, whose background work goes a step at a time.

use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use ferrymq_catalog::NodeId;
use ferrymq_replication::{ClusterNode, Dispatcher, JoinParams};
use ferrymq_store::Workers;
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_task::Promise;

use super::network::Network;
use super::shards::ShardRunner;
use super::transport::SimulatedTransport;
use crate::node::{Down, Node};
use crate::support::at_once;
use crate::world::{Event, World};

const SEGMENT_BYTES: u64 = 32 << 10;

/// Says whether a worker gets a step now.
pub(super) type Pace<'a> = &'a dyn Fn() -> bool;

const MAX_DISPATCHERS: usize = 4;

pub(super) struct Member {
    pub id: NodeId,
    pub transport: Arc<SimulatedTransport>,
    /// The node takes no client until this succeeds.
    pub ready: Promise,
    /// Set at a clean stop. It ends once the others know that the node has left.
    pub leaving: Option<Promise>,
    cluster_node: ClusterNode,
    dispatchers: Vec<Dispatcher>,
    shards: Vec<ShardRunner>,
    /// Which shards are due here takes long to work out, so it is kept for as long as these members are.
    members: Vec<NodeId>,
    assigned_shards: Vec<bool>,
    /// How many of the catalogue's batches it has.
    followed: usize,
    /// Whether the lease has been away since it was last granted.
    is_lease_owed: bool,
    expelling: BTreeSet<NodeId>,
    world: Rc<World>,
    pub node: Node,
}

impl Member {
    /// The node must have the lease.
    pub(super) fn join(
        world: &Rc<World>,
        network: &Network,
        disk: &SimulatedDisk,
        name: &str,
        id: NodeId,
    ) -> Self {
        let revision = network.catalog.revision();
        let transport = Arc::new(SimulatedTransport::new(revision));
        let shards = network.shards.len() as u16;
        let membership =
            JoinParams { name: name.into(), id, shards, transport: transport.clone(), revision };
        // Incarnations differ in their number of cores.
        let threads = NonZeroUsize::MIN.saturating_add(id.0 as usize % MAX_DISPATCHERS);
        let mut joined = None;
        let node = Node::start(world, disk, SEGMENT_BYTES, |setup, replay| {
            let mut replay = replay.load().unwrap();
            replay.entries.extend(network.catalog.entries.clone());
            let outcome = at_once(ClusterNode::join(setup, replay, membership, threads));
            joined.insert(outcome.unwrap()).0.broker.clone()
        });
        let node = on_sound_disk(node);
        let (cluster_node, dispatchers) = joined.unwrap();
        let broker = &cluster_node.broker;
        Self {
            id,
            transport,
            ready: Promise::all(vec![broker.sync(), broker.measure_backlogs()]),
            leaving: None,
            cluster_node,
            dispatchers,
            shards: (0..shards).map(ShardRunner::new).collect(),
            members: Vec::new(),
            assigned_shards: vec![false; shards.into()],
            followed: network.catalog.batches.len(),
            is_lease_owed: false,
            expelling: BTreeSet::new(),
            world: world.clone(),
            node,
        }
    }

    pub(super) fn is_halted(&self) -> bool {
        self.transport.state().is_halted
    }

    /// The node has lost its place, and nothing that it does reaches the others any more.
    pub(super) fn halt(&mut self) {
        let cluster = &self.cluster_node.cluster;
        self.transport.halt();
        cluster.halt();
        for shard in &mut self.shards {
            shard.close(cluster);
        }
    }

    /// Its clients must be gone by now.
    pub(super) fn start_leaving(&mut self) {
        let (left, resolver) = Promise::pending();
        let node = self.cluster_node.clone();
        self.leaving = Some(left);
        self.cluster_node.broker.timers.when_idle().then(move |_| {
            node.broker.timers.clone().spawn_later(async move {
                node.cluster.forwarded_committed().await;
                node.expel(node.cluster.id()).await;
                resolver.resolve(node.broker.sync().await);
            });
        });
    }

    /// The work that needs no other node. Like each of the steps, it returns whether there was any.
    pub(super) fn step_alone(&mut self, pace: Pace) -> bool {
        let node = &mut self.node;
        let dispatchers = self.dispatchers.iter_mut();
        dispatchers.fold(false, |has_worked, it| repeat(pace, || it.step()) | has_worked)
            | repeat(pace, || node.machine.broker.timers.run_next())
            | (pace() && repeat(&|| true, || node.log.forward_one()))
            | (pace() && on_sound_disk(node.step(Workers::step_journal)))
            | repeat(pace, || on_sound_disk(node.step(Workers::step_read)))
            | (pace() && on_sound_disk(node.step(Workers::step_checkpoint)))
    }

    pub(super) fn step_in_network(&mut self, network: &mut Network, pace: Pace) -> bool {
        let has_worked = (pace() && self.send_frames(network))
            | self.receive_frames(network, pace)
            | self.step_shards(network, pace)
            | (pace() && self.expel_gone_members(network))
            | (pace() && self.transport.announce_membership())
            | (pace() && self.announce_revisions(network));
        // This comes last, since it may halt the node.
        has_worked | (pace() && self.step_catalog(network))
    }

    fn send_frames(&self, network: &mut Network) -> bool {
        let unsent = mem::take(&mut self.transport.state().unsent);
        let mut has_sent = !unsent.is_empty();
        for (to, frame) in unsent {
            network.routes.entry((to, self.id)).or_default().frames.push_back(frame);
        }
        for (_, route) in network.routes.iter_mut().filter(|((_, from), _)| *from == self.id) {
            has_sent |= route.resend_at.take_if(|at| *at <= self.world.now()).is_some();
        }
        has_sent
    }

    fn receive_frames(&self, network: &mut Network, pace: Pace) -> bool {
        let cluster = &self.cluster_node.cluster;
        let mut has_received = false;
        let incoming = (self.id, NodeId(0))..=(self.id, NodeId(u64::MAX));
        for ((_, from), route) in network.routes.range_mut(incoming) {
            while route.resend_at.is_none()
                && let Some(frame) = route.frames.pop_front_if(|_| pace())
            {
                self.world.trace(cluster.name(), "gets frame", &frame);
                cluster.receive(*from, &frame).unwrap();
                *network.received_frames.entry(self.id).or_default() += 1;
                has_received = true;
            }
        }
        has_received
    }

    fn step_shards(&mut self, network: &mut Network, pace: Pace) -> bool {
        let cluster = &self.cluster_node.cluster;
        let members = self.transport.state().members.clone();
        if mem::replace(&mut self.members, members.clone()) != members {
            self.assigned_shards = cluster.assigned_shards();
        }
        let mut has_worked = false;
        for (number, runner) in self.shards.iter_mut().enumerate() {
            if network.stalled_shard == Some(number as u16) {
                continue;
            }
            let shard = &mut network.shards[number];
            has_worked |= repeat(pace, || {
                runner.step(self.assigned_shards[number], shard, cluster, &self.world)
            });
        }
        has_worked
    }

    fn expel_gone_members(&mut self, network: &mut Network) -> bool {
        if network.is_gone(self.id) {
            return false;
        }
        network.detect_failures(self.world.now());
        let members = self.transport.state().members.clone();
        let mut gone = members.into_iter().filter(|it| network.is_gone(*it));
        let Some(member) = gone.find(|it| self.expelling.insert(*it)) else { return false };
        let node = self.cluster_node.clone();
        self.cluster_node.broker.timers.spawn(async move { node.expel(member).await });
        true
    }

    /// Tells the others which revision this node has, and hears theirs.
    fn announce_revisions(&self, network: &mut Network) -> bool {
        let log = &mut network.catalog;
        let own = log.batches[self.followed - 1].revision;
        let is_news = log.revisions.insert(self.id, own) != Some(own);
        let members = self.transport.state().members.clone();
        let revisions = members.iter().map(|it| log.revisions.get(it).copied().unwrap_or(0));
        self.transport.announce_everywhere(revisions.fold(own, u64::min)) | is_news
    }

    fn step_catalog(&mut self, network: &mut Network) -> bool {
        if self.followed < network.catalog.batches.len() {
            self.follow_catalog(network);
            true
        } else if network.catalog.lease_holder == Some(self.id) {
            self.write_catalog(network)
        } else {
            let is_wanted = !self.transport.state().lease_waiters.is_empty()
                || self.shards.iter().any(ShardRunner::needs_catch_up);
            is_wanted && network.request_lease(self.id)
        }
    }

    fn follow_catalog(&mut self, network: &Network) {
        let mut state = self.transport.state();
        state.is_lease_open = false;
        let is_fenced = state.lease_holders > 0 || !state.edits.is_empty();
        let before = state.revision;
        drop(state);
        if is_fenced {
            self.world.count(Event::FencedCatalog);
            return self.halt();
        }
        let unread = &network.catalog.batches[self.followed..];
        let batches = &unread[..self.world.number(1..unread.len() as u64 + 1) as usize];
        let revision = batches[batches.len() - 1].revision;
        self.followed += batches.len();
        self.is_lease_owed = true;
        if revision > before {
            self.transport.state().revision = revision;
            let changes = batches.iter().flat_map(|it| it.changes.clone()).collect();
            self.cluster_node.apply_remote_edits(changes, revision).unwrap();
        }
        if self.leaving.is_none() && !self.transport.state().members.contains(&self.id) {
            self.world.count(Event::Expulsion);
            self.halt();
        }
    }

    /// One turn with the lease. Those who asked for it get to use it once, whoever else wants it.
    fn write_catalog(&mut self, network: &mut Network) -> bool {
        let rival = network.next_lease_holder(self.id);
        let is_owed = mem::take(&mut self.is_lease_owed);
        let has_granted = (is_owed || rival.is_none()) && self.transport.grant_lease();
        let has_caught_up = self.shards.iter().any(ShardRunner::needs_catch_up);
        self.shards.iter_mut().for_each(ShardRunner::note_caught_up);

        let mut state = self.transport.state();
        state.is_lease_open = rival.is_none();
        let successor = rival.filter(|_| state.lease_holders == 0);
        if state.edits.is_empty() && successor.is_none() {
            return has_granted || has_caught_up;
        }
        let edits = mem::take(&mut state.edits);
        self.world.trace(self.cluster_node.cluster.name(), "edits", edits.as_bytes());
        network.catalog.append(&edits, state.revision, successor.unwrap_or(self.id));
        self.followed += 1;
        true
    }
}

/// What waits for the transport or a shard refers to the broker, and would keep it for ever.
impl Drop for Member {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.halt();
        }
    }
}

/// The disks of a cluster lose their power, but do not fail otherwise.
pub(super) fn on_sound_disk<T>(outcome: Result<T, Down>) -> T {
    outcome.unwrap_or_else(|Down| panic!("the store has failed on a sound disk"))
}

/// Steps a worker for as long as it has both work and its turn.
fn repeat(pace: Pace, mut step: impl FnMut() -> bool) -> bool {
    let mut has_worked = false;
    while pace() && step() {
        has_worked = true;
    }
    has_worked
}
