//! The blocking part of MQTT: connecting, subscribing, and becoming a publisher or a subscriber.

use anyhow::{Context, Result, ensure};

use super::decoder::MqttDecoder;
use super::packet::*;
use super::{Qos, Version};
use crate::link::{Link, Target};
use crate::options::LONGEST_RUN_SECONDS;
use crate::payload;
use crate::wire::{Client, PASSWORD, Publisher, Template, USER};

const PORTS: [u16; 2] = [1883, 8883];
const USER_AND_PASSWORD: u8 = 0xC0;
const CLEAN_SESSION: u8 = 0x02;
const WILL_AT_QOS_1: u8 = 0x0C;
const SUBSCRIBE_ID: [u8; 2] = [0, 1];

#[derive(Clone, Copy)]
pub struct Will<'a> {
    pub topic: &'a str,
    pub body: &'a [u8],
}

pub struct Connack {
    pub has_session: bool,
}

/// Requests and their answers are separate steps, so that many can wait at once.
pub struct Connection {
    link: Link,
    version: Version,
}

impl Connection {
    pub fn open(target: Target, client_id: &str, version: Version) -> Result<Self> {
        let mut connection = Self::send_connect(target, client_id, version)?;
        connection.await_connack()?;
        Ok(connection)
    }

    /// For a link that leads to no broker and needs no handshake.
    pub fn assume(link: Link) -> Self {
        Self { link, version: Version::V3 }
    }

    /// Asks for a clean session.
    pub fn send_connect(target: Target, client_id: &str, version: Version) -> Result<Self> {
        Self::start(target, version, CLEAN_SESSION, &string(client_id))
    }

    /// Asks for a persistent session, in MQTT 3.
    pub fn send_resume(target: Target, client_id: &str, will: Will) -> Result<Self> {
        let body_length = u16::try_from(will.body.len()).context("the will is too long")?;
        let fields =
            [&string(client_id), &string(will.topic), &body_length.to_be_bytes()[..], will.body];
        Self::start(target, Version::V3, WILL_AT_QOS_1, &fields.concat())
    }

    fn start(target: Target, version: Version, flags: u8, id_and_will: &[u8]) -> Result<Self> {
        let mut this = Self { link: target.connect(PORTS)?, version };
        this.link.send(&packet(
            CONNECT,
            &[
                &string("MQTT"),
                &[version as u8, USER_AND_PASSWORD | flags],
                &LONGEST_RUN_SECONDS.to_be_bytes(),
                this.no_properties(),
                id_and_will,
                &string(USER),
                &string(PASSWORD),
            ],
        ))?;
        Ok(this)
    }

    pub fn await_connack(&mut self) -> Result<Connack> {
        let answer = self.expect(CONNACK)?;
        ensure!(answer.get(1) == Some(&0), "MQTT connection refused: {answer:?}");
        Ok(Connack { has_session: answer[0] == 1 })
    }

    pub fn send_subscribe(&mut self, filter: &str, qos: Qos) -> Result<()> {
        let parts = [&SUBSCRIBE_ID, self.no_properties(), &string(filter), &[qos as u8]];
        self.link.send(&packet(SUBSCRIBE, &parts))
    }

    pub fn await_suback(&mut self, qos: Qos) -> Result<()> {
        let answer = self.expect(SUBACK)?;
        ensure!(answer.last() == Some(&(qos as u8)), "MQTT subscription not granted: {answer:?}");
        Ok(())
    }

    /// Retains `body` under each topic, or with none clears them, at QoS 1 and in MQTT 3.
    pub fn retain(&mut self, topics: &[String], body: &[u8]) -> Result<()> {
        let header = PUBLISH | (Qos::AtLeastOnce as u8) << 1 | RETAIN;
        let publish = |(id, topic): (u16, &String)| {
            packet(header, &[&string(topic), &id.to_be_bytes(), body])
        };
        self.link.send(&(1..).zip(topics).flat_map(publish).collect::<Vec<_>>())?;
        topics.iter().try_for_each(|_| self.expect(PUBACK).map(drop))
    }

    /// Subscribes at QoS 0 and in MQTT 3, and reads the one retained message of each filter.
    pub fn fetch_retained(&mut self, filters: &[String], body: &[u8]) -> Result<()> {
        let requests = filters.iter().flat_map(|it| [string(it), vec![Qos::AtMostOnce as u8]]);
        self.link
            .send(&packet(SUBSCRIBE, &[&SUBSCRIBE_ID, &requests.flatten().collect::<Vec<_>>()]))?;
        self.await_suback(Qos::AtMostOnce)?;
        for filter in filters {
            ensure!(self.expect(PUBLISH | RETAIN)?.ends_with(body), "damage near {filter}");
        }
        Ok(())
    }

    /// Acknowledges the next message, which comes at QoS 1 and in MQTT 3, and returns its body.
    pub fn receive_message(&mut self) -> Result<Vec<u8>> {
        let content = self.expect(PUBLISH | (Qos::AtLeastOnce as u8) << 1)?;
        let (id, body) = after_string(&content)
            .and_then(|rest| rest.split_first_chunk::<2>())
            .context("an MQTT PUBLISH is short")?;
        self.link.send(&packet(PUBACK, &[id]))?;
        Ok(body.to_vec())
    }

    pub fn disconnect(mut self) -> Result<()> {
        self.link.send(&packet(DISCONNECT, &[]))
    }

    /// See [`Link::reset`].
    pub fn reset(self) -> Result<()> {
        self.link.reset()
    }

    pub fn into_subscriber(mut self, filter: &str, qos: Qos) -> Result<Client> {
        self.send_subscribe(filter, qos)?;
        self.await_suback(qos)?;
        Ok(self.into_client())
    }

    pub fn into_publisher(self, topic: &str, qos: Qos, body: &[u8]) -> Publisher {
        Publisher {
            template: template(self.version, topic, qos, body),
            client: self.into_client(),
            confirmed: (qos != Qos::AtMostOnce).then_some(0),
        }
    }

    /// Each message has a topic of its own, one level below `parent`. At QoS 0 and in MQTT 3.
    pub fn into_publisher_to_new_topics(self, parent: &str, body: &[u8]) -> Publisher {
        let topic = format!("{parent}/{}", "0".repeat(payload::WORD));
        let mut publisher = self.into_publisher(&topic, Qos::AtMostOnce, body);
        publisher.template.topic_number_at = Some(publisher.template.body_at - payload::WORD);
        publisher
    }

    pub fn into_client(self) -> Client {
        Client::new(self.link, MqttDecoder(self.version))
    }

    fn no_properties(&self) -> &'static [u8] {
        if self.version == Version::V5 { &[0] } else { &[] }
    }

    fn expect(&mut self, expected: u8) -> Result<Vec<u8>> {
        self.link.receive(|input| {
            let Some(Packet { header, content, length }) = parse(input)? else {
                return Ok(None);
            };
            ensure!(header == expected, "expected MQTT packet {expected:#x}, got {header:#x}");
            Ok(Some((content.to_vec(), length)))
        })
    }
}

pub(super) fn template(version: Version, topic: &str, qos: Qos, body: &[u8]) -> Template {
    let packet_id: &[u8] = if qos == Qos::AtMostOnce { &[] } else { &[0, 0] };
    let properties = if version == Version::V5 { PROPERTIES } else { &[] };
    let bytes = packet(PUBLISH | (qos as u8) << 1, &[&string(topic), packet_id, properties, body]);
    let body_at = bytes.len() - body.len();
    let mut template = Template::new(bytes, body_at);
    template.packet_id_at = (qos != Qos::AtMostOnce).then(|| body_at - properties.len() - 2);
    template
}
