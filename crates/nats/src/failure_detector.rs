//! What the nodes hear of each other, and who is gone.
//!
//! Each node sends all others a heartbeat twice a second, and at once when it has news. A node is gone
//! when nothing has listened on its subject for a while, or when it has been silent for long. Only
//! a node whose own appends are being stored can tell. One whose frame cannot be read is gone too.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use async_nats::connection::State;
use bytes::Bytes;
use ferrymq_catalog::NodeId;
use ferrymq_replication::PROTOCOL_VERSION;
use futures_util::StreamExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::connection::{Nats, Reminder, Retry};
use crate::direct::contact::Contact;
use crate::stream::JetStream;
use crate::subjects::{HEARTBEAT_SUBJECT, node_subject};
use crate::timeouts::{MAX_ABSENCE, MAX_APPEND_GAP, NodeTimeout};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(200);
/// A node that has been silent for this long is probed, and is not given the lease.
const QUIET: Duration = Duration::from_millis(800);
/// After an outage the others need this long to be heard again.
const RECOVERY: Duration = Duration::from_secs(2);
/// With no append stored for so long, a node echoes the others' heartbeats.
const ECHO_AFTER: Duration = Duration::from_secs(1);
/// With no append stored for so long, a node tries the next server.
const NEXT_SERVER: Duration = Duration::from_secs(2);
/// An outage that lasts longer is no election. The nodes then have to meet on one server to vouch for
/// each other, and a move past frozen servers takes seconds. So each stays for longer.
const LONG_OUTAGE: Duration = Duration::from_secs(12);
const NEXT_SERVER_IN_LONG_OUTAGE: Duration = Duration::from_secs(6);
/// They may all have met on a server that is cut off.
const NEXT_SERVER_WHILE_VOUCHED_FOR: Duration = Duration::from_secs(20);
/// With no append stored for so long, a node says that it has no quorum.
const NO_QUORUM: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// How far its sender has read the catalogue's log, and the revision that is there.
    pub seq: u64,
    pub revision: u64,
    pub wants_lease: bool,
}

/// A heartbeat as it is sent, behind the version.
#[derive(Serialize, Deserialize)]
struct Announcement {
    from: NodeId,
    heartbeat: Heartbeat,
    /// The milliseconds since its sender started.
    sent: u64,
    contact: Option<Contact>,
    /// Only during an outage: the last `sent` of each node that its sender does not count as gone.
    echoes: Vec<(NodeId, u64)>,
}

struct Peer {
    heartbeat: Heartbeat,
    sent: Option<u64>,
    contact: Option<Contact>,
    /// When this node sent the last heartbeat that the peer has echoed.
    echoed: Option<Instant>,
    heard: Instant,
    /// Since when nothing has listened on its subject.
    absent_since: Option<Instant>,
}

impl Peer {
    fn new(heartbeat: Heartbeat) -> Self {
        Self {
            heartbeat,
            sent: None,
            contact: None,
            echoed: None,
            heard: Instant::now(),
            absent_since: None,
        }
    }
}

pub(crate) struct FailureDetector {
    id: NodeId,
    pub nats: Nats,
    node_timeout: NodeTimeout,
    started: Instant,
    contact: Option<Contact>,
    known: Mutex<Known>,
    /// This wakes the task that follows the catalogue's log.
    pub wakeup: Notify,
    must_send: Notify,
}

#[derive(Default)]
struct Known {
    own: Heartbeat,
    peers: HashMap<NodeId, Peer>,
    members: Vec<NodeId>,
    /// Those that were members. No id comes back.
    departed: HashSet<NodeId>,
    /// Those that have sent a frame which this node cannot read.
    unreadable: HashSet<NodeId>,
    /// Those that this node has set out to expel.
    expelled: HashSet<NodeId>,
    lease_holder: Option<NodeId>,
    head: u64,
}

impl Known {
    /// The members, and the holder of the lease, which may be a node that is joining.
    fn of_interest(&self) -> impl Iterator<Item = NodeId> {
        self.members
            .iter()
            .copied()
            .chain(self.lease_holder.filter(|it| !self.members.contains(it)))
    }
}

impl FailureDetector {
    pub(crate) fn new(
        id: NodeId,
        nats: Nats,
        node_timeout: NodeTimeout,
        contact: Option<Contact>,
    ) -> Self {
        Self {
            id,
            nats,
            node_timeout,
            started: Instant::now(),
            contact,
            known: Mutex::default(),
            wakeup: Notify::new(),
            must_send: Notify::new(),
        }
    }

    pub(crate) fn report(&self, heartbeat: Heartbeat, lease_holder: Option<NodeId>) {
        let mut known = self.known.lock();
        known.lease_holder = lease_holder;
        if std::mem::replace(&mut known.own, heartbeat) != heartbeat {
            self.must_send.notify_one();
        }
    }

    pub(crate) fn note_members(&self, members: Vec<NodeId>) {
        let known = &mut *self.known.lock();
        known.departed.extend(known.members.iter().filter(|it| !members.contains(it)));
        known.members = members;
        self.wakeup.notify_one();
    }

    /// That node counts as gone from now on.
    pub(crate) fn note_unreadable(&self, node: NodeId) {
        self.known.lock().unreadable.insert(node);
    }

    pub(crate) fn has_departed(&self, node: NodeId) -> bool {
        self.known.lock().departed.contains(&node)
    }

    /// The last record of the catalogue's log that anybody has spoken of.
    pub(crate) fn head(&self) -> u64 {
        self.known.lock().head
    }

    pub(crate) fn revision_everywhere(&self) -> u64 {
        let known = self.known.lock();
        let others = known.members.iter().filter(|it| **it != self.id);
        others
            .map(|it| known.peers.get(it).map_or(0, |it| it.heartbeat.revision))
            .fold(known.own.revision, u64::min)
    }

    /// The lease goes round in the order of ids.
    pub(crate) fn next_to_want_lease(&self) -> Option<NodeId> {
        let known = self.known.lock();
        let wanting = known
            .peers
            .iter()
            .filter(|(_, it)| it.heartbeat.wants_lease && it.heard.elapsed() < QUIET);
        let wanting = wanting.map(|(id, _)| *id).filter(|id| !known.departed.contains(id));
        wanting.min_by_key(|id| id.0.wrapping_sub(self.id.0))
    }

    pub(crate) fn is_gone(&self, node: NodeId) -> bool {
        let known = self.known.lock();
        let has_lapsed = |peer: &Peer| {
            peer.heard.elapsed() > self.node_timeout.max_silence()
                || peer.absent_since.is_some_and(|it| it.elapsed() > MAX_ABSENCE)
        };
        known.departed.contains(&node)
            || known.unreadable.contains(&node)
            || (self.nats.healthy_for() >= RECOVERY
                && known.peers.get(&node).is_some_and(has_lapsed))
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.nats.since_stored() < NO_QUORUM
    }

    /// Whether all members are without a quorum together, and have the same catalogue. None then changes
    /// that, and none expels this node before [`MAX_ABSENCE`] after the heartbeat that it has echoed.
    pub(crate) fn is_vouched_for(&self) -> bool {
        let known = self.known.lock();
        let vouches = |peer: &Peer| {
            peer.heartbeat.seq == known.own.seq
                && peer.echoed.is_some_and(|it| it.elapsed() <= MAX_APPEND_GAP)
        };
        let mut others = known.members.iter().filter(|it| **it != self.id).peekable();
        others.peek().is_some()
            && known.head <= known.own.seq
            && others.all(|it| known.peers.get(it).is_some_and(vouches))
    }

    pub(crate) fn contact_of(&self, node: NodeId) -> Option<Contact> {
        self.known.lock().peers.get(&node)?.contact.clone()
    }

    pub(crate) fn node_with_key(&self, key: &[u8]) -> Option<NodeId> {
        let known = self.known.lock();
        let has_key = |peer: &Peer| peer.contact.as_ref().is_some_and(|it| it.key == key);
        known.peers.iter().find(|(_, peer)| has_key(peer)).map(|(id, _)| *id)
    }

    fn announcement(&self) -> Announcement {
        let known = self.known.lock();
        let is_in_outage = self.nats.since_stored() > ECHO_AFTER;
        let echoed = known.members.iter().filter(|it| is_in_outage && !known.expelled.contains(it));
        Announcement {
            from: self.id,
            heartbeat: known.own,
            sent: self.started.elapsed().as_millis() as u64,
            contact: self.contact.clone(),
            echoes: echoed.filter_map(|it| Some((*it, known.peers.get(it)?.sent?))).collect(),
        }
    }

    fn note_announcement(
        &self,
        Announcement { from, heartbeat, sent, contact, echoes }: Announcement,
    ) {
        let own = echoes.into_iter().find(|(node, _)| *node == self.id);
        let echoed =
            own.and_then(|(_, sent)| self.started.checked_add(Duration::from_millis(sent)));
        let mut known = self.known.lock();
        known.head = known.head.max(heartbeat.seq);
        known
            .peers
            .insert(from, Peer { sent: Some(sent), contact, echoed, ..Peer::new(heartbeat) });
    }

    pub(crate) async fn send_heartbeats(&self) {
        loop {
            let heartbeat = postcard::to_stdvec(&(PROTOCOL_VERSION, self.announcement()));
            let heartbeat = heartbeat.expect("a vector takes any heartbeat");
            _ = self.nats.client.publish(HEARTBEAT_SUBJECT, heartbeat.into()).await;
            _ = timeout(HEARTBEAT_INTERVAL, self.must_send.notified()).await;
        }
    }

    /// Fails if it hears a node of another version before this one has joined. So of two versions
    /// the one that comes later stays out, and the running cluster goes on.
    pub(crate) async fn listen(
        &self,
        mut heartbeats: Subscriber,
        after_each: impl Fn(),
    ) -> Result<(), Error> {
        let mut reminder = Reminder::first_after(Duration::ZERO);
        while let Some(message) = heartbeats.next().await {
            match decode_heartbeat(&message.payload) {
                Ok(announcement) if announcement.from != self.id => {
                    self.note_announcement(announcement);
                    self.wakeup.notify_one();
                    after_each();
                }
                Err(BadHeartbeat::Version(version)) if self.known.lock().members.is_empty() => {
                    return Err(Error::OtherProtocol(version));
                }
                // An empty one is the probe of a node that has yet to see the raised format.
                Err(error) if !message.payload.is_empty() && reminder.is_due() => {
                    tracing::error!(
                        "cannot read a heartbeat, so its node counts as silent: {error}"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Stores empty records, so that an idle node too knows whether it reaches a quorum.
    pub(crate) async fn probe_quorum(&self) {
        let probes = JetStream::quorum_probes(&self.nats);
        loop {
            let stored = probes.try_store(None, Bytes::new(), &mut Retry::new()).await;
            if stored.is_ok() {
                self.nats.note_stored();
            }
            sleep(if stored.is_ok() { HEARTBEAT_INTERVAL } else { TICK }).await;
        }
    }

    /// Calls `expel` for each member that is gone, until it says yes. Ends when this node has to give up.
    pub(crate) async fn expel_gone_members(&self, expel: impl Fn(NodeId) -> bool) -> Error {
        let mut last_vouched = Instant::now();
        let mut last_move = Instant::now();
        loop {
            tokio::join!(sleep(TICK), self.probe());
            let members = self.known.lock().members.clone();
            for member in members.into_iter().filter(|it| *it != self.id && self.is_gone(*it)) {
                if self.known.lock().expelled.insert(member) && !expel(member) {
                    self.known.lock().expelled.remove(&member);
                }
            }
            self.wakeup.notify_one();
            let outage = self.nats.since_stored();
            if self.is_vouched_for() {
                last_vouched = Instant::now();
            }
            if self.nats.client.connection_state() != State::Connected {
                last_move = Instant::now();
            }
            let stay = if outage < LONG_OUTAGE {
                NEXT_SERVER
            } else if last_vouched > last_move {
                NEXT_SERVER_WHILE_VOUCHED_FOR
            } else {
                NEXT_SERVER_IN_LONG_OUTAGE
            };
            if let Err(error) = self.nats.check_server() {
                return error;
            } else if outage.min(last_vouched.elapsed()) > self.node_timeout.max_outage() {
                return Error::NoQuorum;
            } else if outage.min(last_move.elapsed()) > stay {
                last_move = Instant::now();
                _ = timeout(TICK, self.nats.client.force_reconnect()).await;
                // The last server may have been cut off, and then it was this node that was absent.
                self.known.lock().peers.values_mut().for_each(|peer| peer.absent_since = None);
            }
        }
    }

    async fn probe(&self) {
        let quiet: Vec<_> = {
            let known = &mut *self.known.lock();
            let wanted: Vec<_> = known.of_interest().filter(|it| *it != self.id).collect();
            known.peers.retain(|id, peer| {
                wanted.contains(id) || peer.heard.elapsed() < self.node_timeout.max_silence()
            });
            let unheard = || Peer::new(Heartbeat::default());
            let is_quiet = |id: &NodeId| {
                known.peers.entry(*id).or_insert_with(unheard).heard.elapsed() > QUIET
            };
            wanted.into_iter().filter(is_quiet).collect()
        };
        let probe = async |id| {
            let is_absent = self.nats.has_no_subscriber(node_subject(id), TICK).await;
            if let Some(peer) = self.known.lock().peers.get_mut(&id) {
                peer.absent_since =
                    peer.absent_since.or(Some(Instant::now())).filter(|_| is_absent);
            }
        };
        join_all(quiet.into_iter().map(probe)).await;
    }
}

#[derive(Debug, thiserror::Error)]
enum BadHeartbeat {
    #[error(
        "it has version {0} of the protocol between nodes, and this node has {PROTOCOL_VERSION}"
    )]
    Version(u32),
    #[error(transparent)]
    Malformed(#[from] postcard::Error),
}

/// Every version starts its heartbeats with its number.
fn decode_heartbeat(bytes: &[u8]) -> Result<Announcement, BadHeartbeat> {
    match postcard::take_from_bytes(bytes)? {
        (PROTOCOL_VERSION, rest) => Ok(postcard::from_bytes(rest)?),
        (other, _) => Err(BadHeartbeat::Version(other)),
    }
}
