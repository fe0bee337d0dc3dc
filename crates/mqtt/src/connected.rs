//! A connection that has its session: what each packet does there.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use ferrymq_broker::session::{Attachment, Filter, Options, QueueDeleted, SendRetained, Session};
use ferrymq_broker::{Discard, Qos, Refusal, Routing};
use ferrymq_net::{Ending, Output, Pulse, Wants};

use crate::codec::encode::packet;
use crate::codec::packet::{Packet, Publication, decode_publish};
use crate::codec::properties::TOPIC_ALIAS;
use crate::codec::reason::{self, Fault, MALFORMED_PACKET, PROTOCOL_ERROR, Reason, SUCCESS};
use crate::codec::{Version, kind, split_packet};
use crate::mapping::{Scratch, to_draft};
use crate::outlet::Outlet;

/// An alias makes a long topic of a short packet. A turn takes no more input once its topics come
/// to this much.
const TOPIC_BYTES_PER_TURN: usize = 1 << 20;

/// What CONNECT settled.
pub(crate) struct Terms {
    pub is_bridge: bool,
    pub max_packet_size: usize,
    pub max_aliases: u16,
    pub receive_maximum: u16,
    pub disconnects_on_refusal: bool,
    /// How far DISCONNECT may raise the session's expiry. Not at all, if CONNECT asked for none.
    pub max_expiry: Option<u32>,
    pub pulse: Pulse,
}

pub(crate) struct Connected {
    attachment: Attachment,
    client: Client,
    /// As of the last turn.
    is_congested: bool,
}

/// Apart from the attachment, so that a turn can borrow it.
struct Client {
    outlet: Outlet,
    terms: Terms,
    peer: SocketAddr,
    /// The topics of the client's aliases.
    aliases: Vec<Option<Box<str>>>,
    topic_bytes: usize,
    /// In MQTT 5: the packet ids of this connection's QoS 2 publications that await their PUBREL.
    unreleased: BTreeSet<u16>,
    is_ending: bool,
}

impl Connected {
    pub(crate) fn new(
        attachment: Attachment,
        outlet: Outlet,
        terms: Terms,
        peer: SocketAddr,
    ) -> Self {
        let client = Client {
            outlet,
            terms,
            peer,
            aliases: Vec::new(),
            topic_bytes: 0,
            unreleased: BTreeSet::new(),
            is_ending: false,
        };
        Self { attachment, client, is_congested: false }
    }

    pub(crate) fn pulse(&self) -> Pulse {
        self.client.terms.pulse
    }

    pub(crate) fn wants(&self) -> Wants {
        let Client { outlet, is_ending, .. } = &self.client;
        Wants {
            input: !(*is_ending || outlet.is_full() || self.is_congested),
            deliveries: !outlet.is_gated(),
            to_reply: outlet.owes_replies(),
        }
    }

    pub(crate) fn receive(&mut self, input: &mut &[u8], out: &mut Output) {
        self.client.topic_bytes = 0;
        let (client, mut scratch) = (&mut self.client, Scratch::default());
        let turn = self.attachment.turn(|session| {
            while !client.is_ending {
                if client.topic_bytes > TOPIC_BYTES_PER_TURN {
                    return out.put_off_input();
                }
                if input.first().is_some_and(|first| first & 0xf0 == kind::PUBLISH)
                    && !session.link().may_publish()
                {
                    return out.put_off_input();
                }
                let packet = split_packet(
                    input,
                    client.outlet.encoder.version,
                    client.terms.max_packet_size,
                );
                let Some(packet) = packet.transpose() else { break };
                if let Err(fault) = packet
                    .and_then(|(first, body)| client.handle(first, body, session, &mut scratch))
                {
                    client.fail(&fault, session);
                }
            }
        });
        // Taken over. The inbox is about to say so.
        client.is_ending |= turn.is_none();
    }

    pub(crate) fn advance(&mut self, out: &mut Output) {
        let client = &mut self.client;
        let turn = self.attachment.turn(|session| {
            loop {
                session.link().flush();
                client.outlet.send_safe_replies(session.link().last_safe(), out);
                if client.outlet.is_gated() || out.is_finished() {
                    break;
                }
                if let Err(QueueDeleted) = session.deliver(&mut client.outlet.sink(out)) {
                    client.fail(
                        &reason::ADMINISTRATIVE_ACTION
                            .because("a queue of the session has been deleted"),
                        session,
                    );
                }
                if !client.outlet.is_gated() {
                    break;
                }
            }
            session.link().flush();
            self.is_congested = session.link().is_congested();
        });
        client.is_ending |= turn.is_none();
    }

    /// PINGRESP is the one packet that asks nothing of a client.
    pub(crate) fn heartbeat(&self, out: &mut Output) {
        if self.client.outlet.has_accepted {
            out.frame(|out| out.extend_from_slice(&packet(kind::PINGRESP, &[])));
        }
    }

    /// The broker ends the connection at once, whatever replies are outstanding.
    pub(crate) fn interrupt(&self, fault: &Fault, out: &mut Output) {
        let outlet = &self.client.outlet;
        if outlet.has_accepted {
            out.frame(|out| out.extend_from_slice(&outlet.encoder.disconnect(fault)));
        }
    }
}

impl Client {
    #[inline]
    fn handle(
        &mut self,
        first: u8,
        body: &[u8],
        session: &mut Session,
        scratch: &mut Scratch,
    ) -> Result<(), Fault> {
        let version = self.outlet.encoder.version;
        if first & 0xf0 == kind::PUBLISH {
            let (publication, id) = decode_publish(first, body, version)?;
            return self.publish(publication, id, session, scratch);
        }
        match Packet::decode(first, body, version)? {
            Packet::Ack { kind, id, reason } => self.acknowledge(kind, id, reason, session),
            Packet::Subscribe { id, requests } => self.subscribe(id, requests, session)?,
            Packet::Unsubscribe { id, filters } => {
                let results = filters.into_iter().map(|filter| {
                    Ok(if session.unsubscribe(filter)? {
                        SUCCESS
                    } else {
                        reason::NO_SUBSCRIPTION_EXISTED
                    })
                });
                let results = if version == Version::V5 {
                    results.collect()
                } else {
                    // MQTT 3's UNSUBACK can only say that the subscriptions have gone.
                    results.map(|it| it.map(Ok)).collect::<Result<_, _>>()?
                };
                self.answer(kind::UNSUBACK, id, results, session)?;
            }
            Packet::PingReq => {
                self.outlet.packet(session.link().ticket(), packet(kind::PINGRESP, &[]), None)
            }
            Packet::Disconnect { reason, session_expiry } => {
                match (session_expiry, self.terms.max_expiry) {
                    (Some(1..), None) => return Err(PROTOCOL_ERROR.because(
                        "a session that was to end with its connection cannot be given an expiry",
                    )),
                    (Some(seconds), Some(max)) => session.set_expiry(seconds.min(max)),
                    _ => {}
                }
                if reason == SUCCESS {
                    session.withdraw_will();
                }
                self.end(Vec::new(), Ending::Normal, session);
            }
        }
        Ok(())
    }

    #[inline]
    fn publish(
        &mut self,
        publication: Publication,
        id: u16,
        session: &mut Session,
        scratch: &mut Scratch,
    ) -> Result<(), Fault> {
        if publication.qos > Qos::AtMostOnce && self.outlet.encoder.version == Version::V5 {
            self.check_receive_maximum(id)?;
        }
        let topic = resolve_alias(&mut self.aliases, self.terms.max_aliases, &publication)?;
        self.topic_bytes += topic.len();
        let draft = to_draft(&Publication { topic, ..publication }, session.link().now(), scratch);
        let (kind, routing) = match publication.qos {
            Qos::AtMostOnce => {
                return session
                    .link()
                    .publish(&draft)
                    .map(drop)
                    .or_else(|refusal| self.drop_refused(refusal, session));
            }
            Qos::AtLeastOnce => (kind::PUBACK, session.link().publish(&draft)),
            Qos::ExactlyOnce => (kind::PUBREC, session.publish_once(id, &draft)),
        };
        let reason = match routing {
            Ok(Routing::Routed) => SUCCESS,
            Ok(Routing::Unrouted) => reason::NO_MATCHING_SUBSCRIBERS,
            Ok(Routing::Refused) if self.outlet.encoder.version == Version::V5 => {
                reason::IMPLEMENTATION_SPECIFIC_ERROR
            }
            // MQTT 3 cannot say no. Unanswered, the client sends it again when it next connects.
            Ok(Routing::Refused) => return Ok(()),
            Err(refusal) => self.drop_refused(refusal, session).map(|()| reason::NOT_AUTHORIZED)?,
        };
        if kind == kind::PUBREC && !reason.is_error() && self.outlet.encoder.version == Version::V5
        {
            self.unreleased.insert(id);
        }
        self.outlet.ack(session.link().confirmation(), kind, id, reason);
        Ok(())
    }

    /// MQTT 3 has no such limit. Its clients are only held back, once their replies pile up.
    #[inline]
    fn check_receive_maximum(&self, id: u16) -> Result<(), Fault> {
        let max = self.terms.receive_maximum;
        let in_flight = self.outlet.unsent_pubacks() + self.unreleased.len();
        if in_flight >= max.into() && !self.unreleased.contains(&id) {
            return Err(reason::RECEIVE_MAXIMUM_EXCEEDED.because(format_args!(
                "a client may have {max} publications unacknowledged (mqtt.receive_maximum)"
            )));
        }
        Ok(())
    }

    #[inline]
    fn acknowledge(&mut self, kind: u8, id: u16, reason: Reason, session: &mut Session) {
        let (answer, is_known) = match kind {
            kind::PUBACK => (None, session.complete(id, Some(Qos::AtLeastOnce))),
            kind::PUBREC if reason.is_error() => {
                (None, session.complete(id, Some(Qos::ExactlyOnce)))
            }
            kind::PUBREC => (Some(kind::PUBREL), session.received(id)),
            kind::PUBREL => {
                self.unreleased.remove(&id);
                (Some(kind::PUBCOMP), session.release(id))
            }
            _ => (None, session.complete(id, None)),
        };
        if let Some(answer) = answer {
            let reason = if is_known { SUCCESS } else { reason::PACKET_IDENTIFIER_NOT_FOUND };
            self.outlet.ack(session.link().ticket(), answer, id, reason);
        }
    }

    fn subscribe(
        &mut self,
        id: u16,
        requests: Vec<(Filter, Options, SendRetained)>,
        session: &mut Session,
    ) -> Result<(), Fault> {
        let is_bridge = self.terms.is_bridge;
        let results = requests.into_iter().map(|(filter, mut options, retained)| {
            // A bridge gets no echo, and has to know what to retain on its own side.
            options.no_local |= is_bridge;
            options.retain_as_published |= is_bridge;
            session.subscribe(filter, options, retained)?;
            Ok(Reason(options.qos as u8))
        });
        self.answer(kind::SUBACK, id, results.collect(), session)
    }

    /// As in RabbitMQ, a client that is refused a filter is told which, and then disconnected.
    fn answer(
        &mut self,
        kind: u8,
        id: u16,
        results: Vec<Result<Reason, Fault>>,
        session: &mut Session,
    ) -> Result<(), Fault> {
        let reasons: Vec<_> =
            results.iter().map(|it| *it.as_ref().unwrap_or_else(|fault| &fault.reason)).collect();
        let packet = self.outlet.encoder.results(kind, id, &reasons);
        self.outlet.encoder.expect_to_fit(&packet)?;
        self.outlet.packet(session.link().ticket(), packet, None);
        results.into_iter().filter_map(Result::err).try_for_each(|fault| self.forgive(fault))
    }

    /// Accounts for a refused message, unless the refusal ends the connection.
    #[cold]
    fn drop_refused(&self, refusal: Refusal, session: &mut Session) -> Result<(), Fault> {
        self.forgive(refusal.into())?;
        let link = session.link();
        let place = format_args!("the MQTT publications of user '{}'", link.principal().name());
        link.broker().note_discard(Discard::Forbidden, 1, place);
        Ok(())
    }

    /// Fails unless the connection may outlive `fault`.
    #[cold]
    fn forgive(&self, fault: Fault) -> Result<(), Fault> {
        if self.terms.disconnects_on_refusal || fault.reason != reason::NOT_AUTHORIZED {
            return Err(fault);
        }
        // Not a warning, since a client could then fill the log as fast as it can publish.
        tracing::debug!(peer = %self.peer, cause = ?fault.detail, "refused an MQTT client a topic");
        Ok(())
    }

    #[cold]
    fn fail(&mut self, fault: &Fault, session: &mut Session) {
        tracing::warn!(peer = %self.peer, cause = ?fault.detail, "closed an MQTT connection");
        let ending = if [MALFORMED_PACKET, PROTOCOL_ERROR].contains(&fault.reason) {
            Ending::Malformed
        } else {
            Ending::Normal
        };
        self.end(self.outlet.encoder.disconnect(fault), ending, session);
    }

    fn end(&mut self, last_packet: Vec<u8>, ending: Ending, session: &mut Session) {
        self.is_ending = true;
        self.outlet.packet(session.link().ticket(), last_packet, Some(ending));
    }
}

#[inline]
fn resolve_alias<'a>(
    aliases: &'a mut Vec<Option<Box<str>>>,
    max_aliases: u16,
    publication: &Publication<'a>,
) -> Result<&'a str, Fault> {
    let no_topic =
        || PROTOCOL_ERROR.because("a PUBLISH has no topic, and no alias that stands for one");
    let Some(alias) = publication.properties.number(TOPIC_ALIAS) else {
        return Some(publication.topic).filter(|topic| !topic.is_empty()).ok_or_else(no_topic);
    };
    aliases.resize(aliases.len().max(alias.min(max_aliases.into()) as usize), None);
    let out_of_range = || {
        reason::TOPIC_ALIAS_INVALID
            .because(format_args!("a topic alias must be from 1 to {max_aliases}"))
    };
    let topic = aliases.get_mut((alias as usize).wrapping_sub(1)).ok_or_else(out_of_range)?;
    if !publication.topic.is_empty() {
        *topic = Some(publication.topic.into());
    }
    topic.as_deref().ok_or_else(no_topic)
}
