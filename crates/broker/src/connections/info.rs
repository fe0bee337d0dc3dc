//! One open connection, as the core and its operators see it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_access::Principal;
use ferrymq_login::{ClientName, Peer, Tls};
use ferrymq_message::{Table, TableBuf, Timestamp};
use ferrymq_queue::{ByteCounts, ClientMeter, CloseReason, Inbox, Reading, Stat, Stats};
use ferrymq_task::{Timer, Timers};
use parking_lot::Mutex;

use crate::connections::channel::{Channel, ChannelInfo, ChannelStatus, Subject, SubjectCounts};
use crate::connections::name::Name;

/// A client's properties are kept for operators to see, unless they are longer than this.
const MAX_PROPERTIES_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Protocol {
    /// The name that operators see, such as `MQTT 5-0`.
    pub name: &'static str,
    /// What its messages are counted under, such as `mqtt50`.
    pub label: &'static str,
}

/// What a protocol has settled with its client.
#[derive(Debug)]
pub struct ClientInfo {
    pub protocol: &'static Protocol,
    /// How the client logged in, by its name in SASL.
    pub mechanism: &'static str,
    pub client_id: Option<Arc<str>>,
    /// What the client says of itself.
    pub properties: TableBuf,
    /// The heartbeat in seconds. Like the next two, it is zero where there is none.
    pub heartbeat: u32,
    pub frame_max: u32,
    pub channel_max: u16,
}

/// There is one for each device of a fleet, so what most connections lack is boxed.
pub struct ConnectionInfo {
    pub user: Arc<str>,
    pub vhost: Arc<str>,
    /// These six are as [`ClientInfo`] has them.
    pub protocol: &'static Protocol,
    pub mechanism: &'static str,
    pub client_id: Option<Arc<str>>,
    pub heartbeat: u32,
    pub frame_max: u32,
    pub channel_max: u16,
    pub connected: Timestamp,
    pub inbox: Arc<Inbox>,
    /// A [`SocketAddr`] would take 32 bytes, where these take 20.
    address: (IpAddr, u16),
    listener: (IpAddr, u16),
    is_websocket: bool,
    /// The serial in the id of the connection's gateway.
    serial: u64,
    pub(crate) has_published: AtomicBool,
    details: Option<Box<Details>>,
    state: Mutex<Option<Box<State>>>,
}

#[derive(Default)]
struct Details {
    tls: Option<Arc<Tls>>,
    properties: TableBuf,
    /// See [`Name::number`].
    number: Option<NonZeroU64>,
}

/// What changes while a connection is open.
#[derive(Default)]
struct State {
    /// The principal, unless it is the account of the connection's user.
    principal: Option<Principal>,
    channels: BTreeMap<u16, Box<Channel>>,
    meter: ClientMeter,
    /// The timer that closes the connection when its token ends.
    _expiry: Option<Box<Timer>>,
}

impl ConnectionInfo {
    pub(crate) fn new(
        serial: u64,
        principal: &Principal,
        vhost: Arc<str>,
        peer: &Peer,
        client: ClientInfo,
        timers: &Timers,
    ) -> Self {
        let mut properties = client.properties;
        if properties.as_table().as_bytes().len() > MAX_PROPERTIES_BYTES {
            properties = TableBuf::default();
        }
        let has_details = peer.tls.is_some() || !properties.is_empty();
        let details = || Box::new(Details { tls: peer.tls.clone(), properties, number: None });
        let connection = Self {
            user: principal.name.clone(),
            vhost,
            protocol: client.protocol,
            mechanism: client.mechanism,
            client_id: client.client_id,
            heartbeat: client.heartbeat,
            frame_max: client.frame_max,
            channel_max: client.channel_max,
            connected: timers.now(),
            inbox: peer.inbox.clone(),
            address: (peer.address.ip(), peer.address.port()),
            listener: (peer.local.ip(), peer.local.port()),
            is_websocket: peer.is_websocket,
            serial,
            has_published: false.into(),
            details: has_details.then(details),
            state: Mutex::default(),
        };
        if !principal.is_plain_account() {
            connection.set_principal(principal.clone(), timers);
        }
        connection
    }

    /// The connection's name, which no other open connection of this node has.
    pub fn name(&self) -> String {
        self.key().to_string()
    }

    pub(super) fn key(&self) -> Name {
        let number = self.details.as_ref().and_then(|it| it.number);
        Name { client: self.address(), listener: self.listener(), number }
    }

    pub(super) fn set_number(&mut self, number: Option<NonZeroU64>) {
        self.details.get_or_insert_default().number = number;
    }

    /// A number that tells the connection from all others since the start, and says nothing of its
    /// client.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The client's own address, also behind a proxy that passes it on.
    pub fn address(&self) -> SocketAddr {
        self.address.into()
    }

    pub fn listener(&self) -> SocketAddr {
        self.listener.into()
    }

    pub fn tls(&self) -> Option<&Tls> {
        self.details.as_ref()?.tls.as_deref()
    }

    /// What the client says of itself.
    pub fn properties(&self) -> Table<'_> {
        self.details.as_ref().map(|it| it.properties.as_table()).unwrap_or_default()
    }

    /// The name that the client gave its connection.
    pub fn client_provided_name(&self) -> Option<&str> {
        self.properties().get("connection_name")?.as_str()
    }

    pub fn client_name(&self) -> ClientName {
        ClientName {
            user: Some(self.user.clone()),
            is_account: self.principal().is_account(),
            vhost: Some(self.vhost.clone()),
            client_id: self.client_id.clone(),
        }
    }

    pub fn protocol_name(&self) -> String {
        [if self.is_websocket { "Web " } else { "" }, self.protocol.name].concat()
    }

    pub fn channels(&self, now: Timestamp) -> Vec<ChannelInfo> {
        let state = self.state.lock();
        let channels = state.iter().flat_map(|it| &it.channels);
        channels.map(|(number, channel)| channel.info(*number, now)).collect()
    }

    /// A channel's totals for each exchange and queue that it has used. It forgets those that are
    /// gone, by the word of `exists`.
    pub fn counts_by_subject(
        &self,
        channel: u16,
        exists: impl Fn(&Subject) -> bool,
    ) -> Vec<(Subject, SubjectCounts)> {
        let mut all = self.with_channel(channel, |it| it.counts_by_subject()).unwrap_or_default();
        for (gone, _) in all.extract_if(.., |(subject, _)| !exists(subject)) {
            self.with_channel(channel, |it| it.forget(&gone));
        }
        all
    }

    /// The messages that the connection has published and been given.
    pub fn stats(&self, now: Timestamp) -> Stats {
        self.state.lock().as_ref().map(|it| it.meter.read(now)).unwrap_or_default()
    }

    pub fn channel_count(&self) -> usize {
        self.state.lock().as_ref().map_or(0, |it| it.channels.len())
    }

    pub fn bytes(&self, now: Timestamp) -> ByteCounts<Reading> {
        self.inbox.bytes.read(now)
    }

    pub fn total_bytes(&self) -> ByteCounts<u64> {
        self.inbox.bytes.totals()
    }

    pub fn has_published(&self) -> bool {
        self.has_published.load(Ordering::Relaxed)
    }

    /// Whether `principal` is who logged in here.
    pub fn belongs_to(&self, principal: &Principal) -> bool {
        self.user == principal.name && self.principal().is_same_user(principal)
    }

    pub fn close(&self, reason: &str) {
        self.inbox.close(CloseReason::Forced(reason.into()));
    }

    /// From now on the connection goes by `principal`, and is closed when its token ends.
    pub(crate) fn set_principal(&self, principal: Principal, timers: &Timers) {
        let expiry = principal.expires().map(|due| {
            let inbox = self.inbox.clone();
            Box::new(timers.set(due, move || inbox.close(CloseReason::Expired)))
        });
        let mut state = self.state.lock();
        let state = state.get_or_insert_default();
        state.principal = Some(principal);
        state._expiry = expiry;
    }

    pub(crate) fn change_channel(&self, number: u16, change: impl FnOnce(&mut ChannelStatus)) {
        self.with_channel(number, |it| change(&mut it.status));
    }

    pub(super) fn add_channel(&self, number: u16) {
        self.state.lock().get_or_insert_default().channels.insert(number, Box::default());
    }

    /// Returns whether it was there.
    pub(super) fn remove_channel(&self, number: u16) -> bool {
        self.state.lock().as_mut().is_some_and(|it| it.channels.remove(&number).is_some())
    }

    /// Counts for the connection, and for the channel if it has that.
    #[inline]
    pub(crate) fn count(
        &self,
        now: Timestamp,
        channel: u16,
        subject: impl FnOnce() -> Subject,
        amounts: &[(Stat, u64)],
    ) {
        let mut state = self.state.lock();
        let state = state.get_or_insert_default();
        state.meter.add(now, amounts);
        if let Some(channel) = state.channels.get_mut(&channel) {
            channel.count(now, subject(), amounts);
        }
    }

    pub(crate) fn count_in_total(&self, now: Timestamp, amounts: &[(Stat, u64)]) {
        self.state.lock().get_or_insert_default().meter.add(now, amounts);
    }

    pub(crate) fn count_on_channel(
        &self,
        now: Timestamp,
        channel: u16,
        subject: Subject,
        amounts: &[(Stat, u64)],
    ) {
        self.with_channel(channel, |it| it.count(now, subject, amounts));
    }

    fn with_channel<T>(&self, number: u16, act: impl FnOnce(&mut Channel) -> T) -> Option<T> {
        self.state.lock().as_mut()?.channels.get_mut(&number).map(|it| act(it))
    }

    pub(crate) fn principal(&self) -> Principal {
        let other = self.state.lock().as_ref().and_then(|it| it.principal.clone());
        other.unwrap_or_else(|| Principal::account(self.user.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_takes_176_bytes() {
        assert!(size_of::<ConnectionInfo>() <= 176);
    }
}
