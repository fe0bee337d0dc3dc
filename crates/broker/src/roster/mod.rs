//! The open connections of every protocol: letting them in, counting them against their limits,
//! and closing those that lose their rights.

mod member;
mod name;
mod review;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU64;
use std::sync::Arc;

use ferrymq_store::Id;
use parking_lot::Mutex;

use self::member::Standing;
pub use self::member::{ChannelMode, Introduction, Member, Protocol};
use self::name::Name;
use crate::catalog::{Definitions, Vhost};
use crate::events::describe_connection;
use crate::figures::{CHURNS, Traffic};
use crate::meter::SharedMeter;
use crate::{
    Broker, Churn, Closure, Figures, Inbox, Link, Peer, Principal, Reading, Refusal, RefusalKind,
};

/// A client's properties are kept for operators to see, unless they are longer than this.
const MAX_PROPERTIES_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum VhostError {
    #[error("vhost {vhost} not found")]
    NotFound { vhost: Box<str> },
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    Forbidden { vhost: Box<str>, user: Box<str> },
    #[error("connection refused: the {whose}'s connection limit ({limit}) is reached")]
    Full { whose: &'static str, limit: u32 },
}

#[derive(Default)]
pub(crate) struct Roster {
    present: Mutex<Present>,
    protocols: Mutex<BTreeMap<&'static str, Arc<Traffic>>>,
    churn: SharedMeter<CHURNS>,
}

#[derive(Default)]
struct Present {
    by_user: HashMap<Arc<str>, OfUser>,
    by_name: BTreeMap<Name, Arc<Member>>,
    /// How many names have needed a number.
    numbered: u64,
    /// How many members each virtual host has.
    by_vhost: HashMap<Arc<str>, u32>,
    /// The bytes from and to the members that have left.
    past_octets: [u64; 2],
}

#[derive(Default)]
struct OfUser {
    members: BTreeMap<Id, Arc<Member>>,
    channels: u32,
}

impl Broker {
    /// A link for a connection, which is listed and counted for as long as the link lasts.
    pub fn connect(
        self: &Arc<Self>,
        principal: Principal,
        vhost: &str,
        peer: &Peer,
        mut introduction: Introduction,
    ) -> Result<Link, VhostError> {
        peer.check_limit()?;
        if introduction.properties.as_table().as_bytes().len() > MAX_PROPERTIES_BYTES {
            introduction.properties = Default::default();
        }
        // Held until it is enrolled, so that no change of its rights can pass it by.
        let definitions = self.catalog.read();
        let vhost = admitting(&definitions, &principal, vhost)?;
        let label = introduction.protocol.label;
        let mut link = Link::new(self.clone(), principal.clone(), vhost, label, peer.inbox.clone());
        let member = Member {
            peer: peer.clone(),
            user: principal.name.clone(),
            vhost: vhost.name.clone(),
            introduction,
            connected: self.now(),
            number: None,
            id: link.actor.id,
            has_published: false.into(),
            standing: Mutex::new(self.standing(principal, peer, BTreeMap::new())),
        };
        let limit = definitions.account(&link.actor.principal).and_then(|it| it.max_connections);
        let member = self.roster.enrol(member, limit, vhost.spec.max_connections)?;
        self.note_churn(Churn::ConnectionOpened, 1);
        let event = self.event(&definitions, &vhost.name, "connection.created", || {
            describe_connection(&member)
        });
        drop(definitions);
        link.actor.client_id = member.introduction.client_id.clone();
        link.member = Some(member);
        self.announce(event);
        Ok(link)
    }

    /// A link for one request, whose messages are counted under `label`.
    pub fn link(
        self: &Arc<Self>,
        principal: Principal,
        vhost: &str,
        label: &'static str,
        inbox: Arc<Inbox>,
    ) -> Result<Link, VhostError> {
        let definitions = self.catalog.read();
        let vhost = admitting(&definitions, &principal, vhost)?;
        Ok(Link::new(self.clone(), principal, vhost, label, inbox))
    }

    /// The oldest first.
    pub fn members(&self) -> Vec<Arc<Member>> {
        let present = self.roster.present.lock();
        let mut members: Vec<_> =
            present.by_user.values().flat_map(|it| it.members.values()).cloned().collect();
        drop(present);
        members.sort_by_key(|member| member.id);
        members
    }

    /// The one with this [name](Member::name).
    pub fn member_named(&self, name: &str) -> Option<Arc<Member>> {
        self.roster.present.lock().by_name.get(&Name::parse(name)?).cloned()
    }

    /// By the labels of the protocols that have been used.
    pub fn traffic(&self) -> Vec<(&'static str, Figures)> {
        let (protocols, now) = (self.roster.protocols.lock(), self.now());
        protocols.iter().map(|(label, meter)| (*label, Figures(meter.read(now)))).collect()
    }

    /// The bytes from and to all connections since the start.
    pub fn octets(&self) -> [u64; 2] {
        // Under one lock, so that a member that is leaving counts exactly once.
        let present = self.roster.present.lock();
        present.by_name.values().fold(present.past_octets, |sum, member| plus_octets(sum, member))
    }

    /// How many messages all queues since the start have taken in, and how many died or were shed.
    pub fn queue_totals(&self) -> Figures {
        Figures(self.shard.queue_totals.read(self.now()))
    }

    pub fn churn(&self, churn: Churn) -> Reading {
        self.roster.churn.read(self.now())[churn as usize]
    }

    pub(crate) fn note_churn(&self, churn: Churn, count: usize) {
        self.roster.churn.add(self.now(), [(churn as usize, count as u64)]);
    }

    pub(crate) fn dismiss(&self, member: &Member) {
        let channels = member.standing.lock().channels.len();
        self.roster.strike(member, channels as u32);
        self.note_churn(Churn::ChannelClosed, channels);
        self.note_churn(Churn::ConnectionClosed, 1);
        let describe = || describe_connection(member);
        let event = self.event(&self.catalog.read(), &member.vhost, "connection.closed", describe);
        self.announce(event);
    }

    fn standing(
        &self,
        principal: Principal,
        peer: &Peer,
        channels: BTreeMap<u16, ChannelMode>,
    ) -> Standing {
        let expiry = principal.expires().map(|due| {
            let inbox = peer.inbox.clone();
            let close = move |_: &_| inbox.close(Closure::Expired);
            Box::new(self.shard.timers.set(due, close))
        });
        Standing { principal, channels, _expiry: expiry }
    }
}

fn plus_octets([received, sent]: [u64; 2], member: &Member) -> [u64; 2] {
    let own = member.peer.inbox.octets.totals();
    [received + own[0], sent + own[1]]
}

fn admitting<'a>(
    definitions: &'a Definitions,
    principal: &Principal,
    name: &str,
) -> Result<&'a Vhost, VhostError> {
    let vhost =
        definitions.vhosts.get(name).ok_or_else(|| VhostError::NotFound { vhost: name.into() })?;
    if !vhost.admits(principal) {
        return Err(VhostError::Forbidden { vhost: name.into(), user: principal.name().into() });
    }
    Ok(vhost)
}

impl Roster {
    pub(crate) fn traffic(&self, label: &'static str) -> Arc<Traffic> {
        self.protocols.lock().entry(label).or_default().clone()
    }

    fn enrol(
        &self,
        mut member: Member,
        of_user: Option<u32>,
        of_vhost: Option<u32>,
    ) -> Result<Arc<Member>, VhostError> {
        let Present { by_user, by_name, numbered, by_vhost, .. } = &mut *self.present.lock();
        for (whose, limit, count) in [
            ("user", of_user, by_user.get(&member.user).map_or(0, |it| it.members.len() as u32)),
            ("vhost", of_vhost, by_vhost.get(&member.vhost).copied().unwrap_or(0)),
        ] {
            if let Some(limit) = limit.filter(|limit| count >= *limit) {
                return Err(VhostError::Full { whose, limit });
            }
        }
        if by_name.contains_key(&member.key()) {
            *numbered += 1;
            member.number = NonZeroU64::new(*numbered);
        }
        let member = Arc::new(member);
        by_user.entry(member.user.clone()).or_default().members.insert(member.id, member.clone());
        by_name.insert(member.key(), member.clone());
        *by_vhost.entry(member.vhost.clone()).or_default() += 1;
        Ok(member)
    }

    fn strike(&self, member: &Member, channels: u32) {
        let Present { by_user, by_name, by_vhost, past_octets, .. } = &mut *self.present.lock();
        *past_octets = plus_octets(*past_octets, member);
        if let Some(of_user) = by_user.get_mut(&member.user) {
            of_user.members.remove(&member.id);
            of_user.channels -= channels;
            if of_user.members.is_empty() {
                by_user.remove(&member.user);
            }
        }
        by_name.remove(&member.key());
        match by_vhost.get_mut(&member.vhost) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = by_vhost.remove(&member.vhost),
        }
    }
}

/// For protocols that have channels. The core only lists and counts them.
impl Link {
    pub fn open_channel(&mut self, number: u16) -> Result<(), Refusal> {
        let (broker, Some(member)) = (&self.actor.broker, &self.member) else { return Ok(()) };
        let limit =
            broker.catalog.read().account(&self.actor.principal).and_then(|it| it.max_channels);
        if let Some(of_user) = broker.roster.present.lock().by_user.get_mut(&member.user) {
            if let Some(limit) = limit.filter(|limit| of_user.channels >= *limit) {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                    member.user
                )));
            }
            of_user.channels += 1;
        }
        member.standing.lock().channels.insert(number, ChannelMode::default());
        broker.note_churn(Churn::ChannelOpened, 1);
        Ok(())
    }

    pub fn describe_channel(&mut self, number: u16, change: impl FnOnce(&mut ChannelMode)) {
        if let Some(member) = &self.member {
            member.standing.lock().channels.get_mut(&number).map(change);
        }
    }

    pub fn close_channel(&mut self, number: u16) {
        let (broker, Some(member)) = (&self.actor.broker, &self.member) else { return };
        if member.standing.lock().channels.remove(&number).is_some() {
            let mut present = broker.roster.present.lock();
            present.by_user.get_mut(&member.user).into_iter().for_each(|it| it.channels -= 1);
            broker.note_churn(Churn::ChannelClosed, 1);
        }
    }
}
