//! Passing packets between a bridge's two sessions.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::pin::pin;
use std::time::Duration;

use ferrymq_api::LinkState;
use ferrymq_message::Qos;
use ferrymq_mqtt::client::{
    AckKind, Client, Event, Granted, PROBE, Publication, Subscription, describe_reason,
};
use ferrymq_net::ClientError;
use ferrymq_queue::Discard;
use tokio::time::sleep;

use super::far_side::FarSide;
use super::spec::BridgeSpec;
use super::topics::Direction;
use crate::failure::{Failure, THIS_BROKER};
use crate::link::Link;
use crate::pair::exchange_both;

/// During an alarm, so much is read past the first message that has to wait. The acknowledgements
/// among it may be what ends the alarm.
const MAX_HELD_BYTES: usize = 16 << 20;
const ALARM_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A far side that does not read is no longer read after so many answers to it.
const MAX_UNSENT_ANSWERS: usize = 1 << 16;
/// No real path is this long, so a longer one counts as none.
const MAX_PATH_BYTES: usize = 4096;
const FIRST_REFUSAL: u8 = 0x80;
/// Not authorized, topic name invalid, and payload format invalid. Sending again would not help.
const LASTING_REFUSALS: [u8; 3] = [0x87, 0x90, 0x99];

pub(super) enum Ending {
    Stopped,
    /// The far side has turned out to be a FerryMQ.
    OwnKind,
}

pub(super) struct Relay<'a> {
    local: Client,
    far: Client,
    state: State<'a>,
}

/// It stands apart from the clients, whose input a packet borrows.
struct State<'a> {
    link: &'a Link,
    spec: &'a BridgeSpec,
    address: String,
    own_id: Box<[u8]>,
    granted: Granted,
    /// The bridge's own requests to the far side that are unanswered. Their ids could be those of
    /// messages, so nothing is taken from the local session meanwhile.
    requests: Requests,
    /// The filters that the far side has refused.
    refused: Vec<String>,
    /// The size of the first message that has gone out, and whether any has been answered.
    first_size: Option<usize>,
    has_had_answer: bool,
    /// The messages whose sender has yet to get its last answer. The flag is set for one that has gone
    /// out at QoS 1 in the place of 2.
    outgoing: HashMap<u16, bool>,
    incoming: HashSet<u16>,
    /// The ids whose next PUBCOMP from this broker answers the bridge's own PUBREL.
    own_releases: HashSet<u16>,
    /// Packets for this broker, which wait for an alarm to end.
    held: Vec<u8>,
    unsent_answers: usize,
    forwarded: u64,
    path: Vec<u8>,
    is_stopping: bool,
}

#[derive(Default)]
struct Requests {
    last_id: u16,
    subscriptions: HashMap<u16, String>,
    unsubscriptions: usize,
    notification: Option<u16>,
}

impl Requests {
    /// The ids count down from the top, where those of messages seldom are.
    fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id.wrapping_sub(1);
        self.last_id
    }

    fn are_answered(&self) -> bool {
        self.subscriptions.is_empty() && self.unsubscriptions == 0 && self.notification.is_none()
    }
}

impl<'a> Relay<'a> {
    pub(super) fn new(
        link: &'a Link,
        spec: &'a BridgeSpec,
        (local, here): (Client, Granted),
        FarSide { client: mut far, granted, address, needs_probe }: FarSide,
    ) -> Self {
        far.limit_packet_size(spec.max_packet_size);
        let state = State {
            link,
            spec,
            address,
            own_id: here.broker_id.unwrap_or_default(),
            granted,
            requests: Requests::default(),
            refused: Vec::new(),
            first_size: None,
            has_had_answer: false,
            outgoing: HashMap::new(),
            incoming: HashSet::new(),
            own_releases: HashSet::new(),
            held: Vec::new(),
            unsent_answers: 0,
            forwarded: 0,
            path: Vec::new(),
            is_stopping: false,
        };
        let mut this = Self { local, far, state };
        if needs_probe {
            this.unsubscribe(PROBE);
        }
        this
    }

    pub(super) fn subscribe(&mut self, filter: &str, qos: Qos) {
        let id = self.state.requests.next_id();
        self.state.requests.subscriptions.insert(id, filter.to_owned());
        self.far.subscribe(id, &Subscription { filter, qos, is_for_bridge: true });
    }

    pub(super) fn unsubscribe(&mut self, filter: &str) {
        self.state.requests.unsubscriptions += 1;
        self.far.unsubscribe(self.state.requests.next_id(), filter);
    }

    pub(super) fn is_refused(&self, filter: &str) -> bool {
        self.state.refused.iter().any(|it| it == filter)
    }

    /// Tells the far side of the bridge's state.
    pub(super) fn notify(&mut self, topic: &str, payload: &[u8]) {
        let (id, qos) =
            (self.state.requests.next_id(), Qos::AtLeastOnce.min(self.state.granted.max_qos));
        let retain = self.state.may_retain();
        let publication = Publication { topic, qos, retain, id, payload, ..Publication::default() };
        let is_sent = self.far.publish(&publication, None);
        self.state.requests.notification = (is_sent && qos > Qos::AtMostOnce).then_some(id);
    }

    /// Returns once the far side has answered the requests so far. It takes messages meanwhile.
    pub(super) async fn open(&mut self) -> Result<Option<Ending>, Failure> {
        while !self.state.requests.are_answered() {
            self.wait_for_news().await?;
            if let Some(ending) = self.take_from_far_side()? {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }

    /// After `stop` it takes no more messages, and finishes those that it has.
    pub(super) async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<Ending, Failure> {
        let mut stop = pin!(stop);
        loop {
            self.take_from_here()?;
            if let Some(ending) = self.take_from_far_side()? {
                return Ok(ending);
            }
            let State { link, forwarded, outgoing, incoming, is_stopping, .. } = &mut self.state;
            let (pending, is_stopping) = (outgoing.len() + incoming.len(), *is_stopping);
            link.count(mem::take(forwarded), pending);
            if is_stopping && pending == 0 {
                return Ok(Ending::Stopped);
            }
            tokio::select! {
                news = self.wait_for_news() => news?,
                () = &mut stop, if !is_stopping => self.state.is_stopping = true,
            }
        }
    }

    pub(super) async fn close(mut self) {
        tokio::join!(self.far.close(), self.local.close());
    }

    /// Lets this broker have the acknowledgements that the far side has sent before it failed.
    pub(super) async fn close_here(mut self) {
        self.local.close().await;
    }

    fn reads_here(&self) -> bool {
        self.far.stream.has_room() && self.state.requests.are_answered()
    }

    fn reads_far_side(&self) -> bool {
        self.local.stream.has_room()
            && self.state.held.len() < MAX_HELD_BYTES
            && self.state.unsent_answers < MAX_UNSENT_ANSWERS
    }

    /// An end is read from only once all its whole packets are taken, which its room may prevent.
    async fn wait_for_news(&mut self) -> Result<(), Failure> {
        let (reads_here, reads_far_side) = (self.reads_here(), self.reads_far_side());
        let streams =
            [(&mut self.local.stream, reads_here), (&mut self.far.stream, reads_far_side)];
        tokio::select! {
            errors = exchange_both(streams) => match errors {
                [Some(error), _] => Err(Failure::of(THIS_BROKER, error)),
                [_, Some(error)] => Err(self.state.explain(error)),
                [None, None] => Ok(()),
            },
            () = sleep(ALARM_CHECK_INTERVAL), if !self.state.held.is_empty() => Ok(()),
        }
    }

    fn take_from_here(&mut self) -> Result<(), Failure> {
        while self.reads_here() {
            let Self { local, far, state } = self;
            let answer =
                match local.next_event().map_err(|error| Failure::of(THIS_BROKER, error))? {
                    None => break,
                    Some(Event::Publish(publication)) => state.send_out(publication, far),
                    Some(Event::Ack { kind, id, reason }) => {
                        state.on_ack_from_here(kind, id, reason, far)?
                    }
                    Some(_) => None,
                };
            if let Some((kind, id)) = answer {
                local.acknowledge(kind, id);
            }
        }
        Ok(())
    }

    fn take_from_far_side(&mut self) -> Result<Option<Ending>, Failure> {
        if self.far.stream.has_room() {
            self.state.unsent_answers = 0;
        }
        let link = self.state.link;
        if !self.state.held.is_empty() && link.broker().alarms.admit_message().is_ok() {
            self.local.stream.output.extend(mem::take(&mut self.state.held));
            link.set_state(LinkState::Running);
        }
        while self.reads_far_side() {
            let Self { local, far, state } = self;
            let answer =
                match far.next_event().map_err(|error| Failure::of(&state.address, error))? {
                    None => break,
                    Some(Event::Publish(it))
                        if it.topic == PROBE && state.granted.broker_id.is_none() =>
                    {
                        if !state.requests.are_answered() {
                            return Ok(Some(Ending::OwnKind));
                        }
                        receipt(&it)
                    }
                    Some(Event::Publish(publication)) => state.take_in(publication, local),
                    Some(Event::TooLarge { qos, id }) => {
                        let cause = format_args!(
                            "a message of {} is too large for {THIS_BROKER}",
                            state.address
                        );
                        state.link.note_discard(Discard::TooLarge, &cause);
                        receipt(&Publication { qos, id, ..Publication::default() })
                    }
                    Some(Event::Ack { kind, id, reason }) => {
                        state.on_ack_from_far_side(kind, id, reason, local)?;
                        None
                    }
                    Some(Event::SubAck { id, reason }) => {
                        state.on_suback(id, reason);
                        None
                    }
                    Some(Event::UnsubAck) => {
                        state.requests.unsubscriptions =
                            state.requests.unsubscriptions.saturating_sub(1);
                        None
                    }
                    Some(Event::PingResp) => None,
                };
            if let Some((kind, id)) = answer {
                far.acknowledge(kind, id);
                state.unsent_answers += 1;
            }
        }
        Ok(None)
    }
}

/// An acknowledgement that the bridge gives by itself, to the sender of the last packet.
type Answer = Option<(AckKind, u16)>;

fn receipt(publication: &Publication) -> Answer {
    match publication.qos {
        Qos::AtMostOnce => None,
        Qos::AtLeastOnce => Some((AckKind::PubAck, publication.id)),
        Qos::ExactlyOnce => Some((AckKind::PubRec, publication.id)),
    }
}

impl State<'_> {
    /// In MQTT 3 a broker can only hang up on a message that it will never take.
    fn explain(&self, error: ClientError) -> Failure {
        let failure = Failure::of(&self.address, error);
        match self.first_size.filter(|_| !self.has_had_answer) {
            Some(size) => Failure::new(format_args!(
                "{failure}, before it took a message of {size} bytes; if that is too large there, set bridge_max_packet_size"
            )),
            None => failure,
        }
    }

    fn may_retain(&self) -> bool {
        self.spec.sends_retain && self.granted.allows_retain
    }

    /// A message that is not answered comes again on the next connection.
    fn leaves_for_later(&self, message: &Publication) -> bool {
        self.is_stopping && message.qos > Qos::AtMostOnce
    }

    fn send_out(&mut self, message: Publication, far: &mut Client) -> Answer {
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
            let cause = format_args!("a message on '{topic}' is too large for {}", self.address);
            self.link.note_discard(Discard::TooLarge, &cause);
        } else if qos == Qos::AtMostOnce {
            self.forwarded += 1;
        } else {
            self.outgoing.insert(message.id, qos < message.qos);
            self.first_size.get_or_insert(message.payload.len());
            return None;
        }
        receipt(&message)
    }

    fn take_in(&mut self, message: Publication, local: &mut Client) -> Answer {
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
        let is_sent = local.publish(&Publication { topic: &topic, ..message }, path);
        if alarm.is_some() || !self.held.is_empty() {
            self.held.extend(local.stream.output.drain(start..));
        }
        if !is_sent {
            let cause = format_args!("a message on '{topic}' is too large for {THIS_BROKER}");
            self.link.note_discard(Discard::TooLarge, &cause);
            return receipt(&message);
        } else if message.qos == Qos::AtMostOnce {
            self.forwarded += 1;
        } else {
            self.incoming.insert(message.id);
        }
        None
    }

    fn on_ack_from_here(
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
            AckKind::PubComp => _ = self.incoming.remove(&id),
            AckKind::PubAck | AckKind::PubRec => {
                // The session has counted a message that it has refused for good.
                self.forwarded += u64::from(self.is_taken(THIS_BROKER, reason)?);
                if kind == AckKind::PubAck {
                    self.incoming.remove(&id);
                }
            }
        }
        far.acknowledge(kind, id);
        Ok(None)
    }

    fn on_ack_from_far_side(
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
            AckKind::PubComp => _ = self.outgoing.remove(&id),
            AckKind::PubAck | AckKind::PubRec => {
                let Some(&is_lowered) = self.outgoing.get(&id) else { return Ok(()) };
                self.has_had_answer = true;
                if self.is_taken(&self.address, reason)? {
                    self.forwarded += 1;
                } else {
                    self.link.broker().context.discards.note(Discard::Forbidden, 1, self.link);
                }
                if kind == AckKind::PubAck {
                    self.outgoing.remove(&id);
                    kind = if is_lowered { AckKind::PubRec } else { kind };
                }
            }
        }
        local.acknowledge(kind, id);
        Ok(())
    }

    /// Fails if the message is to be sent again, which MQTT does only on a new connection.
    fn is_taken(&self, broker: &str, reason: u8) -> Result<bool, Failure> {
        if reason < FIRST_REFUSAL {
            return Ok(true);
        }
        let failure =
            Failure::new(format_args!("{broker} refuses a message: {}", describe_reason(reason)));
        if !LASTING_REFUSALS.contains(&reason) {
            return Err(failure.into_refusal());
        }
        self.link.note_error(&failure);
        Ok(false)
    }

    /// The other lines go on working, as in Mosquitto.
    fn on_suback(&mut self, id: u16, reason: u8) {
        if let Some(filter) =
            self.requests.subscriptions.remove(&id).filter(|_| reason >= FIRST_REFUSAL)
        {
            let (address, why) = (&self.address, describe_reason(reason));
            self.link.note_error(&format_args!("{address} refuses the filter '{filter}': {why}"));
            self.refused.push(filter);
        }
    }
}

/// The message's path once it has left the broker `from`. `None` if it has been at `to` already.
fn extend_path<'a>(
    buffer: &'a mut Vec<u8>,
    message: &Publication,
    from: &[u8],
    to: &[u8],
) -> Option<&'a [u8]> {
    let earlier = Some(message.path()).filter(|it| (1..=MAX_PATH_BYTES).contains(&it.len()));
    buffer.clear();
    if let Some(earlier) = earlier {
        if earlier.split(|it| *it == b',').any(|it| it == to) {
            return None;
        }
        buffer.extend_from_slice(earlier);
        buffer.push(b',');
    }
    buffer.extend_from_slice(from);
    Some(buffer)
}
