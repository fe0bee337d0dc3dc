//! An MQTT client's side of a session, with no packets.

use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::{
    Attachment, FinalAck, Gateway, OutgoingPublish, PacketSink, SendOptions, SendRetained,
    SessionRequest, SubscriptionOptions, TopicFilter,
};
use ferrymq_message::{Address, Draft, Message, MqttPublish, Properties, Qos, Timestamp};

use crate::rig::{Rig, at_once, number};

/// A PUBLISH that the client has been sent.
#[derive(Debug, Clone)]
pub(crate) struct Received {
    pub id: u16,
    pub duplicate: bool,
    pub qos: Qos,
    pub retain: bool,
    pub message: Message,
}

#[derive(Default)]
struct Sink(Vec<Received>);

impl PacketSink for Sink {
    fn has_room(&self) -> bool {
        true
    }

    fn publish(&mut self, publication: &OutgoingPublish, sending: SendOptions) -> bool {
        let OutgoingPublish { message, qos, retain, .. } = publication.clone();
        self.0.push(Received {
            id: sending.id,
            duplicate: sending.duplicate,
            qos,
            retain,
            message,
        });
        true
    }

    fn publish_plain(&mut self, message: &Message, _: Timestamp) -> bool {
        let message = message.clone();
        self.0.push(Received {
            id: 0,
            duplicate: false,
            qos: Qos::AtMostOnce,
            retain: false,
            message,
        });
        true
    }

    fn send_pubrel(&mut self, _: u16) {}
}

pub(crate) fn numbers_of(received: &[Received]) -> Vec<u64> {
    received.iter().map(|it| number(&it.message)).collect()
}

/// A request for a session that lasts for ever.
pub(crate) fn request(client_id: &str) -> SessionRequest<'_> {
    SessionRequest {
        client_id,
        clean_start: false,
        expiry: u32::MAX,
        will: None,
        receive_maximum: 100,
        drop_when_stalled_above: 0,
    }
}

/// Publishes a message whose body starts with `number`. It is flushed with the next work.
pub(crate) fn publish(rig: &mut Rig, publish: MqttPublish, number: u64, size: usize) {
    let mut body = number.to_be_bytes().to_vec();
    body.resize(size, 0);
    let delivery_mode = (publish.qos > Qos::AtMostOnce).then_some(Properties::PERSISTENT);
    let properties = Properties { delivery_mode, ..Properties::default() }.to_vec();
    rig.gateway.publish(&draft(publish, &properties, &body)).unwrap();
}

pub(crate) fn draft<'a>(
    publish: MqttPublish<'a>,
    properties: &'a [u8],
    body: &'a [u8],
) -> Draft<'a> {
    Draft { address: Address::Mqtt(publish), properties, has_text_headers: false, jms: &[], body }
}

pub(crate) fn to(topic: &str, qos: Qos) -> MqttPublish<'_> {
    MqttPublish { topic, qos, retain: false, properties: &[] }
}

pub(crate) fn retained(topic: &str) -> MqttPublish<'_> {
    MqttPublish { retain: true, ..to(topic, Qos::AtLeastOnce) }
}

/// Dropping it is the loss of its connection.
pub(crate) struct Client(Attachment);

impl Client {
    pub(crate) fn connect(rig: &Rig, client_id: &str) -> Self {
        Self::open(rig, &request(client_id))
    }

    pub(crate) fn open(rig: &Rig, request: &SessionRequest) -> Self {
        let operator = Principal::operator();
        let gateway = Gateway::for_request(&rig.broker, operator, "/", "test", Arc::default());
        let opened = at_once(Attachment::open(&rig.broker.sessions, gateway.unwrap(), request));
        Self(opened.unwrap().attachment)
    }

    pub(crate) fn subscribe(&self, filter: &str, qos: Qos) {
        let filter = TopicFilter::parse(filter).unwrap();
        let options = SubscriptionOptions { qos, ..SubscriptionOptions::default() };
        let lease = at_once(self.0.write_lease(filter.is_shared())).unwrap();
        let outcome =
            self.0.with_lock(|it| it.subscribe(Some(&lease), filter, options, SendRetained::IfNew));
        outcome.unwrap().unwrap();
    }

    /// What the session sends in one turn.
    pub(crate) fn take_turn(&self) -> Vec<Received> {
        let mut sink = Sink::default();
        self.0.with_lock(|it| it.deliver(&mut sink)).unwrap().unwrap();
        sink.0
    }

    /// Takes turns and lets the disk work, until several in a row bring nothing.
    pub(crate) fn receive(&self, rig: &mut Rig) -> Vec<Received> {
        let mut received = Vec::new();
        let mut idle_turns = 0;
        while idle_turns < 5 {
            rig.work();
            let more = self.take_turn();
            idle_turns = if more.is_empty() { idle_turns + 1 } else { 0 };
            received.extend(more);
        }
        received
    }

    pub(crate) fn acknowledge(&self, received: &[Received]) {
        for Received { id, qos, .. } in received {
            let is_known = self.0.with_lock(|session| match qos {
                Qos::ExactlyOnce => {
                    session.on_pubrec(*id) && session.on_final_ack(*id, FinalAck::Pubcomp)
                }
                _ => session.on_final_ack(*id, FinalAck::Puback),
            });
            assert_eq!(is_known, Some(true));
        }
    }
}
