//! In a cluster, which node has a session in its memory.
//!
//! That is the node where its client last connected, which holds a claim on it in the catalogue and
//! runs it as a single machine would. All that it stores goes to the shard of its client id. A node
//! that wants it has the holder hand over the claim, and then reads it from there.

use std::collections::HashSet;
use std::iter;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::registry::{Sessions, new_slot, resume};
use super::state::Client;
use crate::catalog::Claimed;
use crate::cluster::{Answer, Cluster, Home, MAX_WAIT, NodeId, Request, Site};
use crate::entry::{Entry, Kind};
use crate::queue::Batch;
use crate::timers::Timer;
use crate::{Broker, Refusal, RefusalKind};

/// One of these is held while a session comes or goes, and comes first in the order of locks. Its
/// holder waits for the catalogue and for shards, but never for another node's door.
pub(super) struct Doors {
    locks: [Mutex<()>; 1024],
    /// For the next look for strays.
    search: Mutex<Option<Timer>>,
}

impl Default for Doors {
    fn default() -> Self {
        Self { locks: [const { Mutex::new(()) }; _], search: Mutex::default() }
    }
}

impl Doors {
    fn enter(&self, client: &Client) -> MutexGuard<'_, ()> {
        let number = client
            .id
            .bytes()
            .fold(0_usize, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        self.locks[number % self.locks.len()].lock()
    }
}

/// Why a session could not be read from its shard.
enum LoadError {
    NoAnswer,
    /// One of its entries cannot be read. They all stay stored as they are.
    Damaged,
}

fn claim_key(client: &Client) -> Vec<u8> {
    Claimed::Session.key(&[&client.vhost, &client.id])
}

impl Sessions {
    /// Brings the session here, where it stays at least while the guard lasts.
    pub(super) fn fetch(
        &self,
        broker: &Broker,
        cluster: &Cluster,
        client: &Client,
    ) -> Result<MutexGuard<'_, ()>, Refusal> {
        let start = Instant::now();
        while start.elapsed() < MAX_WAIT {
            let door = self.doors.enter(client);
            let Some(holder) = take_claim(broker, cluster, client) else {
                match self.load(broker, cluster, client) {
                    Ok(()) => return Ok(door),
                    Err(LoadError::NoAnswer) => break,
                    Err(LoadError::Damaged) => {
                        return Err(RefusalKind::Unavailable
                            .because("this client id's stored session cannot be read"));
                    }
                }
            };
            drop(door);
            let (sender, receiver) = std::sync::mpsc::channel();
            let request =
                Request::Surrender { vhost: client.vhost.clone(), client_id: client.id.clone() };
            cluster.call(Site::Node(holder), request, move |answer| _ = sender.send(answer));
            if cluster.wait(&receiver).is_none() || !cluster.can_reach(&home(cluster, client)) {
                break;
            }
        }
        self.look_for_strays(broker);
        Err(RefusalKind::Unavailable
            .because("the cluster cannot hand over this client id's session now"))
    }

    /// Ends its connection here, and gives it to `heir` once its shard has all that was done here.
    pub(crate) fn surrender(
        &self,
        broker: &Arc<Broker>,
        vhost: Arc<str>,
        id: Arc<str>,
        heir: NodeId,
    ) {
        let client = Client { vhost, id };
        let _door = self.doors.enter(&client);
        self.evict(broker, &client);
        pass_claim(broker, &client, Some(heir));
    }

    /// For a session that has ended, unless it has begun again.
    pub(super) fn let_go(&self, broker: &Broker, client: Client) {
        let Some(cluster) = broker.cluster() else { return };
        cluster.spawn(move |broker| {
            let _door = broker.sessions.doors.enter(&client);
            if !broker.sessions.slots.lock().contains_key(&client) {
                pass_claim(broker, &client, None);
            }
        });
    }

    /// A handover has failed, and may have left this node with a claim but not the session.
    fn look_for_strays(&self, broker: &Broker) {
        let look = |broker: &Arc<Broker>| {
            broker
                .cluster()
                .into_iter()
                .for_each(|it| it.spawn(|broker| broker.sessions.adopt_orphans(broker)));
        };
        *self.doors.search.lock() = Some(broker.shard.timers.after(MAX_WAIT, look));
    }

    /// Takes this node's part of the sessions whose nodes are gone, and its own strays, so that
    /// their wills are published and they expire.
    pub(crate) fn adopt_orphans(&self, broker: &Broker) {
        let Some(cluster) = broker.cluster() else { return };
        let (due, definitions) = (cluster.due_shards(), broker.catalog.read());
        let is_its_own = |node: Option<NodeId>, [vhost, id]: [&str; 2]| match node
            .filter(|it| cluster.is_member(*it))
        {
            Some(holder) => holder == cluster.id(),
            None => due[usize::from(cluster.shard_of(vhost, id))],
        };
        let mut orphans: Vec<_> = (definitions.claims_under(Claimed::Session.key(&[])))
            .filter_map(|(key, node)| {
                Claimed::Session.names(key).filter(|it| is_its_own(node, *it))
            })
            .map(|[vhost, id]| Client { vhost: vhost.into(), id: id.into() })
            .collect();
        drop(definitions);
        orphans.retain(|client| !self.slots.lock().contains_key(client));
        // A shard that stays down is waited for only once, so that the others get their turn.
        let mut silent_shards = HashSet::new();
        for client in orphans {
            let shard = cluster.shard_of(&client.vhost, &client.id);
            if silent_shards.contains(&shard) {
                continue;
            }
            let _door = self.doors.enter(&client);
            if take_claim(broker, cluster, &client).is_some() {
                continue;
            }
            match self.load(broker, cluster, &client) {
                Ok(()) | Err(LoadError::Damaged) => {}
                Err(LoadError::NoAnswer) => _ = silent_shards.insert(shard),
            }
        }
        if !silent_shards.is_empty() {
            self.look_for_strays(broker);
        }
    }

    /// Brings a session whose claim this node holds into its memory. Damage is logged.
    fn load(&self, broker: &Broker, cluster: &Cluster, client: &Client) -> Result<(), LoadError> {
        if self.slots.lock().contains_key(client) {
            return Ok(());
        }
        let request = || Request::Entries(Kind::OF_SESSIONS.map(|kind| client.key(kind)).into());
        let Some(Answer::Entries(entries)) = cluster.consult(&home(cluster, client), request)
        else {
            return Err(LoadError::NoAnswer);
        };
        let (slot, mut batch) = (new_slot(client), Batch::default());
        let mut slots = self.slots.lock();
        let state = &mut slot.lock().state;
        for (key, value) in &entries {
            let recovered = Entry::new(key, value).and_then(|mut entry| {
                entry.name().and(entry.name()).and_then(|_| state.recover(entry))
            });
            if recovered.is_err() {
                let event = "a stored entry of a session cannot be read; its client is refused";
                broker.shard.warnings.warn(event, 1, client);
                return Err(LoadError::Damaged);
            }
        }
        resume(broker, state, &mut batch.records);
        batch.apply(iter::empty(), broker, broker.now());
        slots.insert(client.clone(), slot.clone());
        Ok(())
    }
}

fn home(cluster: &Cluster, client: &Client) -> Home {
    Home::Shard(cluster.shard_of(&client.vhost, &client.id))
}

/// Returns the other member that holds it, if one does.
fn take_claim(broker: &Broker, cluster: &Cluster, client: &Client) -> Option<NodeId> {
    let key = claim_key(client);
    let (holder, _) = broker.edit(|edit| {
        let holder = edit.definitions.claims.get(&key).copied().flatten();
        let rival = holder.filter(|it| *it != cluster.id() && cluster.is_member(*it));
        if rival.is_none() {
            edit.claim(key, Some(cluster.id()));
        }
        rival
    });
    holder
}

/// If this node holds it.
fn pass_claim(broker: &Broker, client: &Client, heir: Option<NodeId>) {
    let Some(cluster) = broker.cluster() else { return };
    if cluster.consult(&home(cluster, client), || Request::Entries(Vec::new())).is_none() {
        return broker.sessions.look_for_strays(broker);
    }
    let key = claim_key(client);
    broker.edit(|edit| match heir {
        _ if edit.definitions.claims.get(&key) != Some(&Some(cluster.id())) => {}
        // It may have gone since it asked, and then nobody would look for this orphan.
        Some(heir) if !cluster.is_member(heir) => broker.sessions.look_for_strays(broker),
        Some(_) => edit.claim(key, heir),
        None => _ = edit.disclaim(key),
    });
}
