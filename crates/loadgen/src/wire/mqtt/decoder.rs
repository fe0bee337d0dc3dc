//! What an MQTT connection receives under load: messages, and each step of their acknowledgement.

use anyhow::{Context, Result, bail};

use super::Version;
use super::packet::*;
use crate::wire::{Decoder, Event, Listener};

const TYPE_BITS: u8 = 0xF0;
const QOS_BITS: u8 = 0x06;
const FIRST_FAILURE: u8 = 0x80;

pub struct MqttDecoder(pub Version);

impl Decoder for MqttDecoder {
    fn decode(&mut self, input: &[u8], reply: &mut Vec<u8>, on: &mut Listener) -> Result<usize> {
        let mut used = 0;
        while let Some(packet) = parse(&input[used..])? {
            used += packet.length;
            if packet.header & TYPE_BITS == PUBLISH {
                let body = self.accept_publish(&packet, reply);
                on(Event::Message(body.context("an MQTT PUBLISH is short, or lacks properties")?));
                continue;
            }
            match (packet.header, packet.content) {
                (PUBACK | PUBREC | PUBCOMP, &[_, _, FIRST_FAILURE..=u8::MAX, ..]) => {
                    on(Event::Confirmed { count: 1, rejected: true })
                }
                (PUBACK | PUBCOMP, _) => on(Event::Confirmed { count: 1, rejected: false }),
                (PUBREC, &[high, low, ..]) => reply.extend_from_slice(&[PUBREL, 2, high, low]),
                (PUBREL, &[high, low, ..]) => reply.extend_from_slice(&[PUBCOMP, 2, high, low]),
                (other, content) => bail!("unexpected MQTT packet {other:#x}: {content:x?}"),
            }
        }
        Ok(used)
    }

    fn close_frame(&self) -> Vec<u8> {
        packet(DISCONNECT, &[])
    }
}

impl MqttDecoder {
    /// Acknowledges a PUBLISH if its QoS asks for that, and returns its body.
    fn accept_publish<'a>(&self, packet: &Packet<'a>, reply: &mut Vec<u8>) -> Option<&'a [u8]> {
        let mut rest = after_string(packet.content)?;
        if let qos @ 1.. = (packet.header & QOS_BITS) >> 1 {
            let id = rest.split_off(..2)?;
            reply.extend_from_slice(&[if qos == 1 { PUBACK } else { PUBREC }, 2, id[0], id[1]]);
        }
        if self.0 == Version::V5 {
            rest.split_off(..PROPERTIES.len()).filter(|it| it[0] == PROPERTIES[0])?;
        }
        Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Qos;
    use super::super::connection::template;
    use super::*;
    use crate::payload;
    use crate::wire::decode_bytewise;

    #[test]
    fn messages_are_acknowledged_by_their_qos_and_packet_ids_skip_zero() {
        for (version, qos, answer) in
            [(Version::V3, Qos::AtLeastOnce, PUBACK), (Version::V5, Qos::ExactlyOnce, PUBREC)]
        {
            let mut bytes = Vec::new();
            template(version, "a/b", qos, &payload::blank(300)).append(65_534..65_536, &mut bytes);
            let (bodies, reply) = decode_bytewise(MqttDecoder(version), &bytes);
            assert_eq!(bodies.iter().map(Vec::len).collect::<Vec<_>>(), [300, 300]);
            assert_eq!(reply, [answer, 2, 255, 255, answer, 2, 0, 1]);
        }
    }

    #[test]
    fn both_sides_of_qos_2_go_on_to_the_end() {
        let (_, reply) =
            decode_bytewise(MqttDecoder(Version::V3), &[PUBREC, 2, 0, 1, PUBREL, 2, 0, 2]);
        assert_eq!(reply, [PUBREL, 2, 0, 1, PUBCOMP, 2, 0, 2]);
    }
}
