//! The open connections of every protocol: listing them, and counting them against their limits.

pub(crate) mod info;
pub(crate) mod name;
pub(crate) mod review;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU64;
use std::sync::Arc;

use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_queue::{ByteCounts, CHURNS, Churn, QueueInfo, Reading, SharedMeter, Stats, Traffic};
use ferrymq_task::Timers;
use parking_lot::Mutex;

use crate::connections::info::{ChannelMode, ConnectionInfo};
use crate::connections::name::Name;
use crate::vhost_error::VhostError;

pub struct Connections {
    open: Mutex<OpenConnections>,
    protocols: Mutex<BTreeMap<&'static str, Arc<Traffic>>>,
    churn: SharedMeter<CHURNS>,
    timers: Timers,
}

#[derive(Default)]
struct OpenConnections {
    by_serial: BTreeMap<u64, Arc<ConnectionInfo>>,
    by_name: BTreeMap<Name, Arc<ConnectionInfo>>,
    by_user: HashMap<Arc<str>, UserConnections>,
    /// How many connections each virtual host has.
    by_vhost: HashMap<Arc<str>, u32>,
    /// How many names have needed a number.
    numbered: u64,
    /// The bytes from and to the connections that have closed.
    past_bytes: ByteCounts<u64>,
}

#[derive(Default)]
struct UserConnections {
    serials: BTreeSet<u64>,
    channels: u32,
}

/// How many connections the user and the virtual host of a new one may have.
pub(crate) struct ConnectionLimits {
    pub of_user: Option<u32>,
    pub of_vhost: Option<u32>,
}

impl Connections {
    pub(crate) fn new(timers: Timers) -> Self {
        Self {
            open: Mutex::default(),
            protocols: Mutex::default(),
            churn: SharedMeter::default(),
            timers,
        }
    }

    /// All open connections, the oldest first.
    pub fn list(&self) -> Vec<Arc<ConnectionInfo>> {
        self.open.lock().by_serial.values().cloned().collect()
    }

    /// The connection with this [name](ConnectionInfo::name).
    pub fn by_name(&self, name: &str) -> Option<Arc<ConnectionInfo>> {
        self.open.lock().by_name.get(&Name::parse(name)?).cloned()
    }

    /// The connection with this [serial](ConnectionInfo::serial).
    pub fn by_serial(&self, serial: u64) -> Option<Arc<ConnectionInfo>> {
        self.open.lock().by_serial.get(&serial).cloned()
    }

    /// The connection that an exclusive queue belongs to, if it is one of this node's.
    pub fn owner_of(&self, queue: &QueueInfo) -> Option<Arc<ConnectionInfo>> {
        let owner = queue.owner?;
        self.by_serial(owner.serial).filter(|connection| connection.id == owner)
    }

    /// The messages of each protocol that has been used, by its label.
    pub fn traffic(&self) -> Vec<(&'static str, Stats)> {
        let now = self.timers.now();
        self.protocols
            .lock()
            .iter()
            .map(|(label, meter)| (*label, Stats(meter.read(now))))
            .collect()
    }

    /// The bytes from and to all connections since the start.
    pub fn bytes(&self) -> ByteCounts<u64> {
        // Under one lock, a connection that is closing counts exactly once.
        let open = self.open.lock();
        open.by_serial.values().fold(open.past_bytes, |sum, it| sum + it.total_bytes())
    }

    pub fn churn(&self, churn: Churn) -> Reading {
        self.churn.read(self.timers.now())[churn as usize]
    }

    /// Closes the connections to a virtual host that is being deleted.
    pub fn close_all_in(&self, vhost: &str) {
        for connection in self.list().iter().filter(|it| *it.vhost == *vhost) {
            connection.close(&format!("vhost '{vhost}' is deleted"));
        }
    }

    pub(crate) fn note_churn(&self, churn: Churn, count: usize) {
        self.churn.add(self.timers.now(), [(churn as usize, count as u64)]);
    }

    pub(crate) fn protocol_meter(&self, label: &'static str) -> Arc<Traffic> {
        self.protocols.lock().entry(label).or_default().clone()
    }

    pub(crate) fn add(
        &self,
        mut connection: ConnectionInfo,
        limits: ConnectionLimits,
    ) -> Result<Arc<ConnectionInfo>, VhostError> {
        let mut open = self.open.lock();
        let of_user = open.by_user.get(&connection.user).map_or(0, |it| it.serials.len() as u32);
        let of_vhost = open.by_vhost.get(&connection.vhost).copied().unwrap_or(0);
        for (whose, limit, count) in
            [("user", limits.of_user, of_user), ("vhost", limits.of_vhost, of_vhost)]
        {
            if let Some(limit) = limit.filter(|limit| count >= *limit) {
                return Err(VhostError::Full { whose, limit });
            }
        }
        if open.by_name.contains_key(&connection.key()) {
            open.numbered += 1;
            connection.number = NonZeroU64::new(open.numbered);
        }
        let connection = Arc::new(connection);
        open.by_serial.insert(connection.serial(), connection.clone());
        open.by_name.insert(connection.key(), connection.clone());
        open.by_user
            .entry(connection.user.clone())
            .or_default()
            .serials
            .insert(connection.serial());
        *open.by_vhost.entry(connection.vhost.clone()).or_default() += 1;
        drop(open);
        self.note_churn(Churn::ConnectionOpened, 1);
        Ok(connection)
    }

    pub(crate) fn remove(&self, connection: &ConnectionInfo) {
        let channels = connection.state.lock().channels.len();
        let mut open = self.open.lock();
        open.past_bytes = open.past_bytes + connection.total_bytes();
        open.by_serial.remove(&connection.serial());
        open.by_name.remove(&connection.key());
        if let Some(of_user) = open.by_user.get_mut(&connection.user) {
            of_user.serials.remove(&connection.serial());
            of_user.channels -= channels as u32;
            if of_user.serials.is_empty() {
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
        connection.state.lock().channels.insert(number, ChannelMode::default());
        self.note_churn(Churn::ChannelOpened, 1);
        Ok(())
    }

    pub(crate) fn close_channel(&self, connection: &ConnectionInfo, number: u16) {
        if connection.state.lock().channels.remove(&number).is_none() {
            return;
        }
        if let Some(of_user) = self.open.lock().by_user.get_mut(&connection.user) {
            of_user.channels -= 1;
        }
        self.note_churn(Churn::ChannelClosed, 1);
    }

    fn of_users(&self, users: &BTreeSet<Arc<str>>) -> Vec<Arc<ConnectionInfo>> {
        let open = self.open.lock();
        let serials =
            users.iter().filter_map(|user| open.by_user.get(user)).flat_map(|it| &it.serials);
        serials.filter_map(|serial| open.by_serial.get(serial)).cloned().collect()
    }
}
