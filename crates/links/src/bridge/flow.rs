//! What becomes of each packet that either of a bridge's sessions sends.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use ferrymq_api::LinkState;
use ferrymq_message::Qos;
use ferrymq_mqtt::client::{AckKind, Client, Granted, Publication, Version, describe_reason};
use ferrymq_net::ClientError;
use ferrymq_queue::Discard;

use super::path::extend_path;
use super::refused::{Copies, Refused, queue_name};
use super::spec::BridgeSpec;
use super::topics::Direction;
use crate::failure::{Failure, THIS_BROKER};
use crate::link::Link;

const FIRST_REFUSAL: u8 = 0x80;
/// Not authorized, topic name invalid, and payload format invalid. Sending again would not help.
const LASTING_REFUSALS: [u8; 3] = [0x87, 0x90, 0x99];

/// It stands apart from the clients, whose input a packet borrows.
pub(super) struct Flow<'a> {
    pub link: &'a Link,
    spec: &'a BridgeSpec,
    pub address: String,
    own_id: Box<[u8]>,
    pub granted: Granted,
    /// The bridge's own requests to the far side that are unanswered. Their ids could be those of
    /// messages, so nothing is taken from the local session meanwhile.
    pub requests: Requests,
    /// The filters that the far side has refused.
    pub refused_filters: Vec<String>,
    /// The messages that are yet to be put into the bridge's queue.
    pub refused: Vec<Refused>,
    copies: Copies,
    /// The size of the first message that has gone out, and whether any has been answered.
    first_size: Option<usize>,
    has_had_answer: bool,
    /// The messages whose sender has yet to get its last answer.
    pub outgoing: HashMap<u16, Outgoing>,
    /// Each has its copy, as an [`Outgoing`] does.
    pub incoming: HashMap<u16, Option<Vec<u8>>>,
    /// The ids whose next PUBCOMP from this broker answers the bridge's own PUBREL.
    own_releases: HashSet<u16>,
    /// Packets for this broker, which wait for an alarm to end.
    pub held: Vec<u8>,
    pub unsent_answers: usize,
    pub forwarded: u64,
    path: Vec<u8>,
    pub is_stopping: bool,
}

pub(super) struct Outgoing {
    /// Whether it has gone out at QoS 1 in the place of 2.
    is_lowered: bool,
    /// There is a copy while the message may be refused, if there was room for one.
    copy: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Requests {
    last_id: u16,
    pub subscriptions: HashMap<u16, String>,
    pub unsubscriptions: usize,
    pub notification: Option<u16>,
}

impl Requests {
    /// The ids count down from the top, where those of messages seldom are.
    pub(super) fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id.wrapping_sub(1);
        self.last_id
    }

    pub(super) fn are_answered(&self) -> bool {
        self.subscriptions.is_empty() && self.unsubscriptions == 0 && self.notification.is_none()
    }
}

/// An acknowledgement that the bridge gives by itself, to the sender of the last packet.
pub(super) type Answer = Option<(AckKind, u16)>;

pub(super) fn receipt(publication: &Publication) -> Answer {
    match publication.qos {
        Qos::AtMostOnce => None,
        Qos::AtLeastOnce => Some((AckKind::PubAck, publication.id)),
        Qos::ExactlyOnce => Some((AckKind::PubRec, publication.id)),
    }
}

impl<'a> Flow<'a> {
    pub(super) fn new(
        link: &'a Link,
        spec: &'a BridgeSpec,
        address: String,
        [here, granted]: [Granted; 2],
    ) -> Self {
        Self {
            link,
            spec,
            address,
            own_id: here.broker_id.unwrap_or_default(),
            granted,
            requests: Requests::default(),
            refused_filters: Vec::new(),
            refused: Vec::new(),
            copies: Copies::default(),
            first_size: None,
            has_had_answer: false,
            outgoing: HashMap::new(),
            incoming: HashMap::new(),
            own_releases: HashSet::new(),
            held: Vec::new(),
            unsent_answers: 0,
            forwarded: 0,
            path: Vec::new(),
            is_stopping: false,
        }
    }

    /// In MQTT 3 a broker can only hang up on a message that it will never take.
    pub(super) fn explain(&self, error: ClientError) -> Failure {
        let failure = Failure::of(&self.address, error);
        match self.first_size.filter(|_| !self.has_had_answer) {
            Some(size) => Failure::new(format_args!(
                "{failure}, before it took a message of {size} bytes; if that is too large there, set bridge_max_packet_size"
            )),
            None => failure,
        }
    }

    pub(super) fn may_retain(&self) -> bool {
        self.spec.sends_retain && self.granted.allows_retain
    }

    /// A message that is not answered comes again on the next connection.
    fn leaves_for_later(&self, message: &Publication) -> bool {
        self.is_stopping && message.qos > Qos::AtMostOnce
    }

    pub(super) fn send_out(&mut self, message: Publication, far: &mut Client) -> Answer {
        if self.leaves_for_later(&message) {
            return None;
        }
        // What was queued for a line that has gone keeps its topic.
        let route = self.spec.topics.route(Direction::Out, message.topic);
        let (topic, most) = route.unwrap_or((message.topic.into(), message.qos));
        let mut path = None;
        if let Some(far_id) = &self.granted.broker_id {
            path = extend_path(&mut self.path, &message, &self.own_id, far_id);
            if path.is_none() {
                return receipt(&message);
            }
        }
        let qos = message.qos.min(most).min(self.granted.max_qos);
        let retain = message.retain && self.spec.sends_retain && self.granted.allows_retain;
        if !far.publish(&Publication { topic: &topic, qos, retain, ..message }, path) {
            let cause = format!("a message on '{topic}' is too large for {}", self.address);
            match receipt(&message) {
                Some(receipt) => self.keep(
                    Refused { direction: Direction::Out, packet: message.to_packet(), receipt },
                    &cause,
                ),
                None => self.link.note_discard(Discard::TooLarge, &cause),
            }
        } else if qos == Qos::AtMostOnce {
            self.forwarded += 1;
            return receipt(&message);
        } else {
            let may_be_refused = far.version() == Version::V5;
            let copy = may_be_refused.then(|| self.copies.make(&message)).flatten();
            self.outgoing.insert(message.id, Outgoing { is_lowered: qos < message.qos, copy });
            self.first_size.get_or_insert(message.payload.len());
        }
        None
    }

    fn keep(&mut self, message: Refused, cause: &dyn Display) {
        let queue = queue_name(self.link);
        self.link.note_error(&format_args!("{cause}; it is kept in the queue '{queue}'"));
        self.refused.push(message);
    }

    /// No queue here could have the message. Unanswered, it comes again on each connection.
    #[cold]
    pub(super) fn note_too_large(&self, qos: Qos) {
        let cause = format_args!("a message of {} is too large for {THIS_BROKER}", self.address);
        if qos == Qos::AtMostOnce {
            return self.link.note_discard(Discard::TooLarge, &cause);
        }
        self.link.note_error(&format_args!("{cause}, and is left there; raise max_message_size"));
        self.link.set_state(LinkState::Blocked);
    }

    pub(super) fn take_in(&mut self, message: Publication, local: &mut Client) -> Answer {
        if self.leaves_for_later(&message) {
            return None;
        }
        // The far side may publish here only where the lines say.
        let Some((topic, _)) = self.spec.topics.route(Direction::In, message.topic) else {
            let cause = format_args!("no topic line lets in what {} has sent", self.address);
            self.link.note_discard(Discard::Forbidden, &cause);
            return receipt(&message);
        };
        let mut path = None;
        if let Some(far_id) = &self.granted.broker_id {
            path = extend_path(&mut self.path, &message, far_id, &self.own_id);
            if path.is_none() {
                return receipt(&message);
            }
        }
        let alarm = self.link.broker().alarms.admit_message().err();
        if let Some(alarm) = alarm.filter(|_| self.held.is_empty()) {
            self.link.note_error(&format_args!("{THIS_BROKER} holds publishers back: {alarm}"));
            self.link.set_state(LinkState::Blocked);
        }
        let start = local.stream.output.len();
        // A far side that has lost its session uses ids again that are not released here.
        if message.qos == Qos::ExactlyOnce
            && !message.is_duplicate
            && self.own_releases.insert(message.id)
        {
            local.acknowledge(AckKind::PubRel, message.id);
        }
        let message = Publication { topic: &topic, ..message };
        let is_sent = local.publish(&message, path);
        if alarm.is_some() || !self.held.is_empty() {
            self.held.extend(local.stream.output.drain(start..));
        }
        if !is_sent {
            self.note_too_large(message.qos);
        } else if message.qos == Qos::AtMostOnce {
            self.forwarded += 1;
        } else {
            let copy = self.copies.make(&message);
            // A far side may use an id twice.
            self.copies.take(&mut self.incoming.insert(message.id, copy).flatten());
        }
        None
    }

    pub(super) fn on_ack_from_here(
        &mut self,
        kind: AckKind,
        id: u16,
        reason: u8,
        far: &mut Client,
    ) -> Result<Answer, Failure> {
        match kind {
            AckKind::PubRel if self.granted.max_qos < Qos::ExactlyOnce => {
                return Ok(Some((AckKind::PubComp, id)));
            }
            AckKind::PubRel => {}
            AckKind::PubComp if self.own_releases.remove(&id) => return Ok(None),
            AckKind::PubComp => _ = self.copies.take(&mut self.incoming.remove(&id).flatten()),
            AckKind::PubAck | AckKind::PubRec => {
                let copy = self.incoming.get_mut(&id).and_then(|it| self.copies.take(it));
                if kind == AckKind::PubAck {
                    self.incoming.remove(&id);
                }
                if reason >= FIRST_REFUSAL {
                    return self.on_refusal(Direction::In, reason, copy, (kind, id)).map(|()| None);
                }
                self.forwarded += 1;
            }
        }
        far.acknowledge(kind, id);
        Ok(None)
    }

    pub(super) fn on_ack_from_far_side(
        &mut self,
        mut kind: AckKind,
        id: u16,
        reason: u8,
        local: &mut Client,
    ) -> Result<(), Failure> {
        match kind {
            AckKind::PubAck if self.requests.notification.take_if(|it| *it == id).is_some() => {
                return Ok(());
            }
            AckKind::PubRel => {}
            AckKind::PubComp => {
                _ = self.copies.take(&mut self.outgoing.remove(&id).and_then(|it| it.copy))
            }
            AckKind::PubAck | AckKind::PubRec => {
                let Some(sent) = self.outgoing.get_mut(&id) else { return Ok(()) };
                let (copy, is_lowered) = (self.copies.take(&mut sent.copy), sent.is_lowered);
                self.has_had_answer = true;
                if kind == AckKind::PubAck {
                    self.outgoing.remove(&id);
                    kind = if is_lowered { AckKind::PubRec } else { kind };
                }
                if reason >= FIRST_REFUSAL {
                    return self.on_refusal(Direction::Out, reason, copy, (kind, id));
                }
                self.forwarded += 1;
            }
        }
        local.acknowledge(kind, id);
        Ok(())
    }

    /// Fails if the message is to be sent again, which MQTT does only on a new connection. One that
    /// has no copy is then among the first, and gets one.
    #[cold]
    fn on_refusal(
        &mut self,
        direction: Direction,
        reason: u8,
        copy: Option<Vec<u8>>,
        receipt: (AckKind, u16),
    ) -> Result<(), Failure> {
        let broker = if direction == Direction::In { THIS_BROKER } else { &self.address };
        let failure =
            Failure::new(format_args!("{broker} refuses a message: {}", describe_reason(reason)));
        let Some(packet) = copy.filter(|_| LASTING_REFUSALS.contains(&reason)) else {
            return Err(failure.into_refusal());
        };
        self.keep(Refused { direction, packet, receipt }, &failure);
        Ok(())
    }

    /// The other lines go on working, as in Mosquitto.
    pub(super) fn on_suback(&mut self, id: u16, reason: u8) {
        if let Some(filter) =
            self.requests.subscriptions.remove(&id).filter(|_| reason >= FIRST_REFUSAL)
        {
            let (address, why) = (&self.address, describe_reason(reason));
            self.link.note_error(&format_args!("{address} refuses the filter '{filter}': {why}"));
            self.refused_filters.push(filter);
        }
    }
}
