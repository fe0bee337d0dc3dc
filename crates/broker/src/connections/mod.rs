//! The open connections of every protocol: listing them, and counting them against their limits.

pub(crate) mod admission;
pub(crate) mod channel;
pub(crate) mod counts;
pub(crate) mod info;
pub(crate) mod log;
pub(crate) mod name;
pub(crate) mod protocol_meter;
pub(crate) mod recheck;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::iter;
use std::num::NonZeroU64;
use std::sync::Arc;

use ferrymq_catalog::{CHUNK_LEN, VhostError};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{ByteCounts, CHURNS, Churn, QueueInfo, Reading, SharedMeter};
use ferrymq_task::Timers;
use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::connections::counts::ConnectionCounts;
use crate::connections::info::ConnectionInfo;
use crate::connections::name::Name;
use crate::connections::protocol_meter::{ProtocolMeter, ProtocolStats};

pub struct Connections {
    open: Mutex<OpenConnections>,
    protocols: Mutex<BTreeMap<&'static str, Arc<ProtocolMeter>>>,
    churn: SharedMeter<CHURNS>,
    /// What the ids of all gateways here start with.
    boot: u64,
    timers: Timers,
}

#[derive(Default)]
struct OpenConnections {
    by_serial: BTreeMap<u64, Arc<ConnectionInfo>>,
    by_name: HashTable<Arc<ConnectionInfo>>,
    hasher: RandomState,
    by_user: HashMap<Arc<str>, UserConnections>,
    /// How many connections each virtual host has.
    by_vhost: HashMap<Arc<str>, u32>,
    /// Those that wait to be [admitted](admission), by user and by virtual host.
    undecided: [HashMap<Arc<str>, u32>; 2],
    /// How many names have needed a number.
    numbered: u64,
    /// The bytes from and to the connections that have closed.
    past_bytes: ByteCounts<u64>,
    /// The reads and writes that have moved them.
    past_calls: ByteCounts<u64>,
}

#[derive(Default)]
struct UserConnections {
    connections: u32,
    channels: u32,
}

impl OpenConnections {
    fn counts(&self, user: &str, vhost: &str) -> ConnectionCounts {
        let [of_users, of_vhosts] = &self.undecided;
        let undecided =
            [of_users.get(user), of_vhosts.get(vhost)].map(|it| it.copied().unwrap_or(0));
        ConnectionCounts { open: self.count(user, vhost), undecided }
    }

    fn count(&self, user: &str, vhost: &str) -> [u32; 2] {
        [
            self.by_user.get(user).map_or(0, |it| it.connections),
            self.by_vhost.get(vhost).copied().unwrap_or(0),
        ]
    }

    fn find(&self, name: Name) -> Option<&Arc<ConnectionInfo>> {
        self.by_name.find(self.hasher.hash_one(name), |it| it.key() == name)
    }
}

/// How many connections the user and the virtual host of a new one may have.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionLimits {
    pub of_user: Option<u32>,
    pub of_vhost: Option<u32>,
}

impl ConnectionLimits {
    /// Fails unless there is room for one more, beside those of the user and of the virtual host.
    pub(crate) fn check(self, [of_user, of_vhost]: [u32; 2]) -> Result<(), VhostError> {
        for (whose, limit, count) in
            [("user", self.of_user, of_user), ("vhost", self.of_vhost, of_vhost)]
        {
            if let Some(limit) = limit.filter(|limit| count >= *limit) {
                return Err(VhostError::Full { whose, limit });
            }
        }
        Ok(())
    }
}

impl Connections {
    pub(crate) fn new(boot: u64, timers: Timers) -> Self {
        Self {
            open: Mutex::default(),
            protocols: Mutex::default(),
            churn: SharedMeter::default(),
            boot,
            timers,
        }
    }

    /// All open connections, the oldest first. No lock is held between two of them.
    pub fn iter(&self) -> impl Iterator<Item = Arc<ConnectionInfo>> {
        let mut next_serial = 0;
        let next_chunk = move || {
            let open = self.open.lock();
            let rest = open.by_serial.range(next_serial..).map(|(_, it)| it.clone());
            let chunk: Vec<_> = rest.take(CHUNK_LEN).collect();
            next_serial = chunk.last()?.serial() + 1;
            Some(chunk)
        };
        iter::from_fn(next_chunk).flatten()
    }

    /// The connection with this [name](ConnectionInfo::name).
    pub fn by_name(&self, name: &str) -> Option<Arc<ConnectionInfo>> {
        self.open.lock().find(Name::parse(name)?).cloned()
    }

    /// The connection with this [serial](ConnectionInfo::serial).
    pub fn by_serial(&self, serial: u64) -> Option<Arc<ConnectionInfo>> {
        self.open.lock().by_serial.get(&serial).cloned()
    }

    /// The connection that an exclusive queue belongs to, if it is one of this node's.
    pub fn owner_of(&self, queue: &QueueInfo) -> Option<Arc<ConnectionInfo>> {
        self.by_serial(queue.owner.filter(|it| it.boot == self.boot)?.serial)
    }

    /// The messages of each protocol that has been used.
    pub fn traffic(&self) -> Vec<ProtocolStats> {
        let now = self.timers.now();
        self.protocols.lock().iter().map(|(label, meter)| meter.read(label, now)).collect()
    }

    /// The bytes from and to all connections since the start.
    pub fn bytes(&self) -> ByteCounts<u64> {
        // Under one lock, a connection that is closing counts exactly once.
        let open = self.open.lock();
        open.by_serial.values().fold(open.past_bytes, |sum, it| sum + it.total_bytes())
    }

    /// The reads and writes that have moved those bytes.
    pub fn socket_calls(&self) -> ByteCounts<u64> {
        let open = self.open.lock();
        open.by_serial.values().fold(open.past_calls, |sum, it| sum + it.inbox.bytes.calls())
    }

    pub fn count(&self) -> usize {
        self.open.lock().by_serial.len()
    }

    /// How many connections that user has, and that virtual host.
    pub fn count_of(&self, user: &str, vhost: &str) -> ConnectionCounts {
        self.open.lock().counts(user, vhost)
    }

    pub fn churn(&self, churn: Churn) -> Reading {
        self.churn.read(self.timers.now())[churn as usize]
    }

    /// Closes the connections to a virtual host that is being deleted.
    pub fn close_all_in(&self, vhost: &str) {
        if self.open.lock().by_vhost.contains_key(vhost) {
            let reason = format!("vhost '{vhost}' is deleted");
            for connection in self.iter().filter(|it| *it.vhost == *vhost) {
                connection.close(&reason);
            }
        }
    }

    pub(crate) fn note_churn(&self, churn: Churn, count: usize) {
        self.churn.add(self.timers.now(), [(churn as usize, count as u64)]);
    }

    pub(crate) fn protocol_meter(&self, label: &'static str) -> Arc<ProtocolMeter> {
        self.protocols.lock().entry(label).or_default().clone()
    }

    pub(crate) fn add(
        &self,
        mut connection: ConnectionInfo,
        limits: ConnectionLimits,
    ) -> Result<Arc<ConnectionInfo>, VhostError> {
        let mut open = self.open.lock();
        limits.check(open.count(&connection.user, &connection.vhost))?;
        if open.find(connection.key()).is_some() {
            open.numbered += 1;
            connection.set_number(NonZeroU64::new(open.numbered));
        }
        let connection = Arc::new(connection);
        open.by_serial.insert(connection.serial(), connection.clone());
        let OpenConnections { by_name, hasher, .. } = &mut *open;
        let hash = |it: &Arc<ConnectionInfo>| hasher.hash_one(it.key());
        by_name.insert_unique(hash(&connection), connection.clone(), hash);
        open.by_user.entry(connection.user.clone()).or_default().connections += 1;
        *open.by_vhost.entry(connection.vhost.clone()).or_default() += 1;
        drop(open);
        self.note_churn(Churn::ConnectionOpened, 1);
        Ok(connection)
    }

    pub(crate) fn remove(&self, connection: &ConnectionInfo) {
        let channels = connection.channel_count();
        let mut open = self.open.lock();
        open.past_bytes = open.past_bytes + connection.total_bytes();
        open.past_calls = open.past_calls + connection.inbox.bytes.calls();
        open.by_serial.remove(&connection.serial());
        let hash = open.hasher.hash_one(connection.key());
        if let Ok(found) = open.by_name.find_entry(hash, |it| it.serial() == connection.serial()) {
            found.remove();
        }
        if let Some(of_user) = open.by_user.get_mut(&connection.user) {
            of_user.connections -= 1;
            of_user.channels -= channels as u32;
            if of_user.connections == 0 {
                open.by_user.remove(&connection.user);
            }
        }
        match open.by_vhost.get_mut(&connection.vhost) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = open.by_vhost.remove(&connection.vhost),
        }
        drop(open);
        self.note_churn(Churn::ChannelClosed, channels);
        self.note_churn(Churn::ConnectionClosed, 1);
    }

    /// `limit` is for all the channels of the connection's user.
    pub(crate) fn open_channel(
        &self,
        connection: &ConnectionInfo,
        number: u16,
        limit: Option<u32>,
    ) -> Result<(), Refusal> {
        if let Some(of_user) = self.open.lock().by_user.get_mut(&connection.user) {
            if let Some(limit) = limit.filter(|limit| of_user.channels >= *limit) {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                    connection.user
                )));
            }
            of_user.channels += 1;
        }
        connection.add_channel(number);
        self.note_churn(Churn::ChannelOpened, 1);
        Ok(())
    }

    pub(crate) fn close_channel(&self, connection: &ConnectionInfo, number: u16) {
        if !connection.remove_channel(number) {
            return;
        }
        if let Some(of_user) = self.open.lock().by_user.get_mut(&connection.user) {
            of_user.channels -= 1;
        }
        self.note_churn(Churn::ChannelClosed, 1);
    }

    fn is_any_connected(&self, users: &BTreeSet<Arc<str>>) -> bool {
        let open = self.open.lock();
        users.iter().any(|user| open.by_user.contains_key(user))
    }
}
