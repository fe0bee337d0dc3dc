//! A connection that has its session: what each packet does there.

use ferrymq_broker::{
    Attachment, FinalAck, Gateway, LockedSession, PublishOutcome, QueueDeleted, SendRetained,
    SubscriptionOptions, TopicFilter, WriteLease,
};
use ferrymq_message::codec::Put;
use ferrymq_message::{Qos, Refusal};
use ferrymq_net::{Ending, FrameHandler, Heartbeat, Input, Output, ReplyKind, Step};
use ferrymq_queue::Discard;
use ferrymq_task::Promise;

use crate::bridging::PROBE;
use crate::codec::encode::packet;
use crate::codec::packet::{IncomingPublish, Packet, decode_ack, decode_publish};
use crate::codec::properties::TOPIC_ALIAS;
use crate::codec::reason::{self, MALFORMED_PACKET, MqttError, PROTOCOL_ERROR, Reason, SUCCESS};
use crate::codec::{Version, kind, split_packet};
use crate::features::Features;
use crate::mapping::{Scratch, to_draft};
use crate::writer::PacketWriter;

/// An alias makes a long topic of a short packet. A turn takes no more input once its topics come
/// to this much.
const TOPIC_BYTES_PER_TURN: usize = 1 << 20;

/// What the client and the broker agreed on in CONNECT and CONNACK.
pub(crate) struct Negotiated {
    pub is_bridge: bool,
    pub features: Features,
    pub max_packet_size: usize,
    pub max_aliases: u16,
    pub receive_maximum: u16,
    pub disconnects_on_refusal: bool,
    /// Whether a message that a full queue refuses takes all later ones of the connection with it. A
    /// bridge sends them again, in their order.
    pub refuses_in_order: bool,
    /// How far DISCONNECT may raise the session's expiry, if CONNECT asked for one.
    pub max_expiry: Option<u32>,
    pub heartbeat: Heartbeat,
}

pub(crate) struct Connected {
    attachment: Attachment,
    client: Client,
}

/// The connection's state. It stands apart from the attachment, so that a turn can borrow it.
struct Client {
    writer: PacketWriter,
    negotiated: Negotiated,
    /// The topics of the client's aliases.
    aliases: Vec<Option<Box<str>>>,
    topic_bytes: usize,
    is_refusing: bool,
}

/// What a connection that has its session may have to wait for.
pub(crate) enum Wait {
    ChangeSubscriptions(SubscriptionPacket),
    /// What a PUBLISH needs is fetched, while that stays in the input.
    FetchMissing,
    /// A queue on another node may refuse the last message.
    Outcome(Promise),
}

/// How far a PUBLISH has come.
enum Handled {
    Done,
    /// The next one has to wait until this one is accepted or refused.
    Pending(Promise),
    NeedsFetch,
}

/// A SUBSCRIBE or an UNSUBSCRIBE, not yet decoded.
pub(crate) struct SubscriptionPacket {
    first: u8,
    body: Box<[u8]>,
}

/// A client with its session, whose lock is held for all the packets of one read.
struct PacketHandler<'a, 'b> {
    client: &'a mut Client,
    session: &'a mut LockedSession<'b>,
    scratch: Scratch,
}

impl Connected {
    pub(crate) fn new(
        attachment: Attachment,
        writer: PacketWriter,
        negotiated: Negotiated,
    ) -> Self {
        let client =
            Client { writer, negotiated, aliases: Vec::new(), topic_bytes: 0, is_refusing: false };
        Self { attachment, client }
    }

    pub(crate) fn heartbeat(&self) -> Heartbeat {
        self.client.negotiated.heartbeat
    }

    pub(crate) fn writer(&self) -> &PacketWriter {
        &self.client.writer
    }

    pub(crate) fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Wait> {
        self.with_lock(|client, session| {
            input.feed(&mut PacketHandler { client, session, scratch: Scratch::default() }, out)
        })?
    }

    pub(crate) async fn perform(&mut self, wait: Wait) {
        match wait {
            Wait::ChangeSubscriptions(packet) => self.change_subscriptions(packet).await,
            Wait::FetchMissing => self.attachment.fetch_missing().await,
            Wait::Outcome(accepted) => self.client.is_refusing = !accepted.await,
        }
    }

    async fn change_subscriptions(&mut self, packet: SubscriptionPacket) {
        while self.with_lock(|client, session| client.must_fetch(&packet, session)) == Some(true) {
            self.attachment.fetch_missing().await;
        }
        self.attachment.finish_earlier_work().await;
        if self.with_lock(|client, session| client.subscribe_again(&packet, session)) != Some(false)
        {
            return;
        }
        let lease = self.attachment.write_lease(self.client.changes_groups(&packet)).await;
        self.with_lock(|client, session| {
            let changed = match &lease {
                Ok(lease) => client.change_subscriptions(&packet, lease, session),
                Err(refusal) => Err(refusal.clone().into()),
            };
            if let Err(error) = changed {
                client.fail(&error, session);
            }
        });
    }

    pub(crate) fn advance(&mut self, out: &mut Output) {
        self.client.topic_bytes = 0;
        self.with_lock(|client, session| {
            loop {
                client.writer.send_safe_replies(session.gateway(), out);
                if client.writer.holds_deliveries() || out.is_finished() {
                    break;
                }
                if let Err(QueueDeleted) = session.deliver(&mut client.writer.sink(out)) {
                    let error = reason::ADMINISTRATIVE_ACTION
                        .because("a queue of the session has been deleted");
                    client.fail(&error, session);
                }
                if !client.writer.holds_deliveries() {
                    break;
                }
            }
        });
    }

    /// Returns `None` if the session has been taken over, which the inbox is about to say.
    #[inline]
    fn with_lock<T>(
        &mut self,
        work: impl FnOnce(&mut Client, &mut LockedSession) -> T,
    ) -> Option<T> {
        let result = self.attachment.with_lock(|session| work(&mut self.client, session));
        if result.is_none() {
            self.client.writer.outbox.stop_input();
        }
        result
    }
}

impl FrameHandler for PacketHandler<'_, '_> {
    type Operation = Wait;

    #[inline]
    fn takes_frames(&self) -> bool {
        !self.client.writer.outbox.is_ending()
    }

    #[inline]
    fn publishing_gateway(&mut self, input: &[u8]) -> Option<&mut Gateway> {
        (input.first()? & 0xf0 == kind::PUBLISH).then(|| self.session.gateway())
    }

    #[inline]
    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Wait> {
        let Self { client, session, scratch } = self;
        if client.topic_bytes > TOPIC_BYTES_PER_TURN {
            out.defer_input();
            return Step::Stop;
        }
        let version = client.writer.encoder.version;
        let whole_input = *input;
        let outcome = match split_packet(input, version, client.negotiated.max_packet_size) {
            Ok(Some((first, body))) => match first & 0xf0 {
                kind::PUBLISH => {
                    let published = decode_publish(first, body, version)
                        .and_then(|(it, id)| client.publish(it, id, session, scratch));
                    match published {
                        Ok(Handled::NeedsFetch) => {
                            *input = whole_input;
                            return Step::Await(Wait::FetchMissing);
                        }
                        Ok(Handled::Pending(accepted)) => {
                            return Step::Await(Wait::Outcome(accepted));
                        }
                        published => published.map(drop),
                    }
                }
                kind @ (kind::PUBACK | kind::PUBREC | kind::PUBREL | kind::PUBCOMP) => {
                    decode_ack(first, body, version)
                        .map(|(id, reason)| client.acknowledge(kind, id, reason, session))
                }
                kind::SUBSCRIBE | kind::UNSUBSCRIBE => {
                    let packet = SubscriptionPacket { first, body: body.into() };
                    return Step::Await(Wait::ChangeSubscriptions(packet));
                }
                _ => client.handle(first, body, session),
            },
            Ok(None) => return Step::Stop,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            client.fail(&error, session);
        }
        Step::Next
    }
}

impl Client {
    /// Whether the user's back end has to be asked about the packet's filters.
    fn must_fetch(&self, packet: &SubscriptionPacket, session: &mut LockedSession) -> bool {
        if !session.gateway().principal().is_external() {
            return false;
        }
        match Packet::decode(packet.first, &packet.body, self.writer.encoder.version) {
            Ok(Packet::Subscribe { requests, .. }) => session.must_fetch_to_change(
                requests.into_iter().map(|(filter, options, _)| (filter, Some(options))),
            ),
            Ok(Packet::Unsubscribe { filters, .. }) => {
                session.must_fetch_to_change(filters.into_iter().map(|filter| (filter, None)))
            }
            _ => false,
        }
    }

    fn changes_groups(&self, packet: &SubscriptionPacket) -> bool {
        match Packet::decode(packet.first, &packet.body, self.writer.encoder.version) {
            Ok(Packet::Subscribe { requests, .. }) => {
                requests.iter().any(|(it, ..)| it.is_shared())
            }
            Ok(Packet::Unsubscribe { filters, .. }) => filters.iter().any(TopicFilter::is_shared),
            _ => false,
        }
    }

    /// Answers a SUBSCRIBE that changes nothing, and so needs no lease. Returns false for any other packet.
    fn subscribe_again(
        &mut self,
        packet: &SubscriptionPacket,
        session: &mut LockedSession,
    ) -> bool {
        let decoded = Packet::decode(packet.first, &packet.body, self.writer.encoder.version);
        let Ok(Packet::Subscribe { id, requests }) = decoded else { return false };
        let is_repeat = requests
            .iter()
            .all(|(filter, options, _)| session.is_subscribed(*filter, self.granted(*options)));
        if is_repeat && let Err(error) = self.subscribe(id, requests, None, session) {
            self.fail(&error, session);
        }
        is_repeat
    }

    fn change_subscriptions(
        &mut self,
        packet: &SubscriptionPacket,
        lease: &WriteLease,
        session: &mut LockedSession,
    ) -> Result<(), MqttError> {
        match Packet::decode(packet.first, &packet.body, self.writer.encoder.version)? {
            Packet::Subscribe { id, requests } => {
                self.subscribe(id, requests, Some(lease), session)
            }
            Packet::Unsubscribe { id, filters } => self.unsubscribe(id, filters, lease, session),
            _ => unreachable!("the first byte gives a packet's type"),
        }
    }

    /// Handles the packets that have nothing to do with messages or subscriptions.
    fn handle(
        &mut self,
        first: u8,
        body: &[u8],
        session: &mut LockedSession,
    ) -> Result<(), MqttError> {
        match Packet::decode(first, body, self.writer.encoder.version)? {
            Packet::Subscribe { .. } | Packet::Unsubscribe { .. } => {
                unreachable!("the first byte gives a packet's type")
            }
            Packet::PingReq => {
                self.writer.push_packet(session.gateway().ticket(), packet(kind::PINGRESP, &[]));
            }
            Packet::Disconnect { reason, session_expiry } => {
                match (session_expiry, self.negotiated.max_expiry) {
                    (Some(1..), None) => return Err(PROTOCOL_ERROR.because(
                        "a session that was to end with its connection cannot be given an expiry",
                    )),
                    (Some(seconds), Some(max)) => session.set_expiry(seconds.min(max)),
                    _ => {}
                }
                if reason == SUCCESS {
                    session.withdraw_will();
                }
                session.gateway().note_goodbye();
                self.end(Vec::new(), Ending::Normal, session);
            }
        }
        Ok(())
    }

    #[inline]
    fn publish(
        &mut self,
        publication: IncomingPublish,
        id: u16,
        session: &mut LockedSession,
        scratch: &mut Scratch,
    ) -> Result<Handled, MqttError> {
        self.negotiated.features.check(&publication)?;
        if publication.qos > Qos::AtMostOnce && self.writer.encoder.version == Version::V5 {
            self.check_receive_maximum(id)?;
        }
        let topic = resolve_alias(&mut self.aliases, self.negotiated.max_aliases, &publication)?;
        self.topic_bytes += topic.len();
        let draft =
            to_draft(&IncomingPublish { topic, ..publication }, session.gateway().now(), scratch);
        if session.gateway().must_fetch_to_publish(&draft) {
            return Ok(Handled::NeedsFetch);
        }
        let (kind, outcome) = match publication.qos {
            Qos::AtMostOnce => {
                if let Err(refusal) = session.gateway().publish(&draft) {
                    self.drop_refused(refusal, session)?;
                }
                return Ok(Handled::Done);
            }
            Qos::AtLeastOnce if self.is_refusing => (kind::PUBACK, Ok(PublishOutcome::Refused)),
            Qos::ExactlyOnce if self.is_refusing => (kind::PUBREC, Ok(PublishOutcome::Refused)),
            Qos::AtLeastOnce => (kind::PUBACK, session.gateway().publish(&draft)),
            Qos::ExactlyOnce => (kind::PUBREC, session.publish_once(id, &draft)),
        };
        let mut handled = Handled::Done;
        match &outcome {
            _ if !self.negotiated.refuses_in_order => {}
            Ok(PublishOutcome::Refused) => self.is_refusing = true,
            Ok(PublishOutcome::Pending(accepted)) => handled = Handled::Pending(accepted.clone()),
            _ => {}
        }
        self.answer_publish(kind, id, outcome, session).map(|()| handled)
    }

    #[inline]
    fn answer_publish(
        &mut self,
        kind: u8,
        id: u16,
        outcome: Result<PublishOutcome, Refusal>,
        session: &mut LockedSession,
    ) -> Result<(), MqttError> {
        let (outcome, reason_if_refused) = match outcome {
            // MQTT 3 cannot say no. Unanswered, the client sends it again when it next connects.
            Ok(PublishOutcome::Refused) if self.writer.encoder.version < Version::V5 => {
                return Ok(());
            }
            Ok(outcome) => (outcome, reason::IMPLEMENTATION_SPECIFIC_ERROR),
            Err(refusal) => {
                self.drop_refused(refusal, session)?;
                (PublishOutcome::Refused, reason::NOT_AUTHORIZED)
            }
        };
        let ticket = session.gateway().confirm_ticket(&outcome);
        let reason = match outcome {
            PublishOutcome::Routed => SUCCESS,
            PublishOutcome::Unroutable => reason::NO_MATCHING_SUBSCRIBERS,
            PublishOutcome::Refused => reason_if_refused,
            PublishOutcome::Pending(accepted) => {
                self.writer.push_pending_ack(ticket, kind, id, accepted);
                return Ok(());
            }
        };
        self.writer.push_ack(ticket, kind, id, reason);
        Ok(())
    }

    /// MQTT 3 has no such limit. Its clients are only held back, once their replies pile up.
    #[inline]
    fn check_receive_maximum(&self, id: u16) -> Result<(), MqttError> {
        let max = self.negotiated.receive_maximum;
        if self.writer.in_flight() >= max.into() && !self.writer.is_unreleased(id) {
            return Err(reason::RECEIVE_MAXIMUM_EXCEEDED.because(format_args!(
                "a client may have {max} publications unacknowledged (mqtt.receive_maximum)"
            )));
        }
        Ok(())
    }

    #[inline]
    fn acknowledge(&mut self, kind: u8, id: u16, reason: Reason, session: &mut LockedSession) {
        let (answer, is_known) = match kind {
            kind::PUBACK => (None, session.on_final_ack(id, FinalAck::Puback)),
            kind::PUBREC if reason.is_error() => {
                (None, session.on_final_ack(id, FinalAck::PubrecWithError))
            }
            kind::PUBREC => (Some(kind::PUBREL), session.on_pubrec(id)),
            kind::PUBREL => {
                self.writer.note_pubrel(id);
                (Some(kind::PUBCOMP), session.on_pubrel(id))
            }
            _ => (None, session.on_final_ack(id, FinalAck::Pubcomp)),
        };
        if let Some(answer) = answer {
            let reason = if is_known { SUCCESS } else { reason::PACKET_IDENTIFIER_NOT_FOUND };
            self.writer.push_ack(session.gateway().ticket(), answer, id, reason);
        }
    }

    fn subscribe(
        &mut self,
        id: u16,
        requests: Vec<(TopicFilter, SubscriptionOptions, SendRetained)>,
        lease: Option<&WriteLease>,
        session: &mut LockedSession,
    ) -> Result<(), MqttError> {
        let results = requests.into_iter().map(|(filter, options, retained)| {
            let options = self.granted(options);
            session.subscribe(lease, filter, options, retained)?;
            Ok(Reason(options.qos as u8))
        });
        self.answer(kind::SUBACK, id, results.collect(), session)
    }

    fn granted(&self, mut options: SubscriptionOptions) -> SubscriptionOptions {
        let Negotiated { is_bridge, features, .. } = self.negotiated;
        options.qos = options.qos.min(features.max_qos);
        // A bridge gets no echo, and has to know what to retain on its own side.
        options.no_local |= is_bridge;
        options.retain_as_published |= is_bridge;
        options
    }

    fn unsubscribe(
        &mut self,
        id: u16,
        filters: Vec<TopicFilter>,
        lease: &WriteLease,
        session: &mut LockedSession,
    ) -> Result<(), MqttError> {
        if self.negotiated.is_bridge && filters.iter().any(|it| it.as_written() == PROBE) {
            let mut topic = Vec::new();
            topic.put_bytes16(PROBE.as_bytes());
            self.writer.push_packet(session.gateway().ticket(), packet(kind::PUBLISH, &topic));
        }
        let mut results = Vec::new();
        for filter in filters {
            results.push(match session.unsubscribe(lease, filter) {
                Ok(true) => Ok(SUCCESS),
                Ok(false) => Ok(reason::NO_SUBSCRIPTION_EXISTED),
                Err(refusal) if self.writer.encoder.version == Version::V5 => Err(refusal.into()),
                // MQTT 3's UNSUBACK can only say that the subscriptions have gone.
                Err(refusal) => return Err(refusal.into()),
            });
        }
        self.answer(kind::UNSUBACK, id, results, session)
    }

    /// As in RabbitMQ, a client that is refused a filter is told which, and then disconnected.
    fn answer(
        &mut self,
        kind: u8,
        id: u16,
        results: Vec<Result<Reason, MqttError>>,
        session: &mut LockedSession,
    ) -> Result<(), MqttError> {
        let reasons: Vec<_> =
            results.iter().map(|it| *it.as_ref().unwrap_or_else(|error| &error.reason)).collect();
        let packet = self.writer.encoder.results(kind, id, &reasons);
        self.writer.encoder.expect_to_fit(&packet)?;
        self.writer.push_packet(session.gateway().ticket(), packet);
        results
            .into_iter()
            .filter_map(Result::err)
            .try_for_each(|error| self.tolerate(error, session))
    }

    /// Accounts for a refused message, unless the refusal ends the connection.
    #[cold]
    fn drop_refused(&self, refusal: Refusal, session: &mut LockedSession) -> Result<(), MqttError> {
        self.tolerate(refusal.into(), session)?;
        let gateway = session.gateway();
        let place = format_args!("the MQTT publications of user '{}'", gateway.principal().name());
        gateway.core().context.discards.note(Discard::Forbidden, 1, &place);
        Ok(())
    }

    /// Fails unless the connection may outlive `error`.
    #[cold]
    fn tolerate(&self, error: MqttError, session: &mut LockedSession) -> Result<(), MqttError> {
        if self.negotiated.disconnects_on_refusal || error.reason != reason::NOT_AUTHORIZED {
            return Err(error);
        }
        session.gateway().note_refusal(&error.detail);
        Ok(())
    }

    #[cold]
    fn fail(&mut self, error: &MqttError, session: &mut LockedSession) {
        session.gateway().note_client_error(&error.detail);
        let ending = if [MALFORMED_PACKET, PROTOCOL_ERROR].contains(&error.reason) {
            Ending::Malformed
        } else {
            Ending::Normal
        };
        self.end(self.writer.encoder.disconnect(error), ending, session);
    }

    fn end(&mut self, last_packet: Vec<u8>, ending: Ending, session: &mut LockedSession) {
        self.writer.outbox.push(session.gateway().ticket(), last_packet, ReplyKind::Last(ending));
    }
}

#[inline]
fn resolve_alias<'a>(
    aliases: &'a mut Vec<Option<Box<str>>>,
    max_aliases: u16,
    publication: &IncomingPublish<'a>,
) -> Result<&'a str, MqttError> {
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
