//! The packets that the broker sends.

use bytes::BufMut;
use ferrymq_message::Message;
use ferrymq_message::codec::{Put, varint_len};

use super::properties::{REASON_STRING, Value, put_property};
use super::reason::{MqttError, PACKET_TOO_LARGE, Reason, SUCCESS, UNSPECIFIED_ERROR};
use super::{MAX_PACKET_SIZE, Version, kind};

/// A reason string is cut to this, since it may quote what the client sent.
const MAX_REASON_STRING: usize = 1000;

/// How to write to one client.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Encoder {
    pub version: Version,
    /// The largest packet that the client takes.
    pub max_size: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Publish<'a> {
    /// The lower half of the first byte.
    pub flags: u8,
    pub topic: &'a [u8],
    /// The packet id, which is zero at QoS 0.
    pub id: u16,
    pub properties: &'a [u8],
    pub message: &'a Message,
}

impl Encoder {
    pub(crate) fn new(version: Version, asked_size: Option<u32>) -> Self {
        let asked_size = asked_size.map_or(usize::MAX, |size| size as usize);
        Self { version, max_size: asked_size.min(MAX_PACKET_SIZE) }
    }

    /// The remaining length of a PUBLISH, unless the packet would be too large for the client.
    #[inline(always)]
    pub(crate) fn publish_len(self, publish: Publish) -> Option<usize> {
        let Publish { topic, id, properties, message, .. } = publish;
        let is_v5 = self.version == Version::V5;
        let properties_len =
            if is_v5 { varint_len(properties.len()) + properties.len() } else { 0 };
        let id_len = if id == 0 { 0 } else { 2 };
        let len = 2 + topic.len() + id_len + properties_len + message.body().len();
        self.has_room_for(len).then_some(len)
    }

    /// Writes all of a PUBLISH but its payload. `len` is its [length](Self::publish_len).
    #[inline(always)]
    pub(crate) fn publish_head(self, publish: Publish, len: usize, out: &mut Vec<u8>) {
        let Publish { flags, topic, id, properties, .. } = publish;
        out.push(kind::PUBLISH | flags);
        out.put_varint(len as u64);
        out.put_bytes16(topic);
        if id != 0 {
            out.extend_from_slice(&id.to_be_bytes());
        }
        if self.version == Version::V5 {
            out.put_varbytes(properties);
        }
    }

    #[inline(always)]
    pub(crate) fn has_room_for(self, remaining_len: usize) -> bool {
        1 + varint_len(remaining_len) + remaining_len <= self.max_size
    }

    /// Writes a PUBACK, PUBREC, PUBREL or PUBCOMP.
    #[inline]
    pub(crate) fn ack(self, kind: u8, id: u16, reason: Reason, out: &mut Vec<u8>) {
        let first = kind | kind::fixed_flags(kind);
        let [high, low] = id.to_be_bytes();
        if self.version == Version::V5 && reason != SUCCESS {
            out.extend_from_slice(&[first, 3, high, low, reason.0]);
        } else {
            out.extend_from_slice(&[first, 2, high, low]);
        }
    }

    /// Returns a SUBACK or an UNSUBACK.
    pub(crate) fn results(self, kind: u8, id: u16, reasons: &[Reason]) -> Vec<u8> {
        let mut body = id.to_be_bytes().to_vec();
        if self.version == Version::V5 {
            body.put_u8(0);
            body.extend(reasons.iter().map(|reason| reason.0));
        } else if kind == kind::SUBACK {
            body.extend(reasons.iter().map(|reason| reason.0.min(UNSPECIFIED_ERROR.0)));
        }
        packet(kind, &body)
    }

    pub(crate) fn accept(self, session_present: bool, properties: &[u8]) -> Vec<u8> {
        let mut body = vec![(session_present && self.version > Version::V3_1).into(), SUCCESS.0];
        if self.version == Version::V5 {
            body.put_varbytes(properties);
        }
        packet(kind::CONNACK, &body)
    }

    /// Fails if a reply that the client cannot do without is too large for it.
    pub(crate) fn expect_to_fit(self, packet: &[u8]) -> Result<(), MqttError> {
        if packet.len() > self.max_size {
            return Err(PACKET_TOO_LARGE.because(format_args!(
                "a reply of {} bytes exceeds the client's Maximum Packet Size",
                packet.len()
            )));
        }
        Ok(())
    }

    /// The CONNACK for a fault. It is empty where MQTT 3 has no return code.
    pub(crate) fn refuse(self, error: &MqttError) -> Vec<u8> {
        match (self.version, error.reason.as_return_code()) {
            (Version::V5, _) => self.explain(kind::CONNACK, &[0, error.reason.0], error),
            (_, Some(code)) => packet(kind::CONNACK, &[0, code]),
            (_, None) => Vec::new(),
        }
    }

    /// The result is empty before MQTT 5, where the broker just hangs up.
    pub(crate) fn disconnect(self, error: &MqttError) -> Vec<u8> {
        if self.version == Version::V5 {
            self.explain(kind::DISCONNECT, &[error.reason.0], error)
        } else {
            Vec::new()
        }
    }

    /// Adds the fault's cause as a reason string, if the client has room for that.
    fn explain(self, kind: u8, head: &[u8], error: &MqttError) -> Vec<u8> {
        let detail = error.detail[..error.detail.floor_char_boundary(MAX_REASON_STRING)]
            .replace(char::is_control, " ");
        let mut cause = Vec::new();
        put_property(&mut cause, REASON_STRING, Value::Text(detail.as_bytes()));
        let with = |properties: &[u8]| {
            let mut body = head.to_vec();
            body.put_varbytes(properties);
            packet(kind, &body)
        };
        [with(&cause), with(&[])]
            .into_iter()
            .find(|it| it.len() <= self.max_size)
            .unwrap_or_default()
    }
}

pub(crate) fn packet(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut out = vec![kind];
    out.put_varbytes(body);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_whose_length_needs_a_fifth_byte_is_not_sent() {
        for (version, asked_size) in [(Version::V3_1_1, None), (Version::V5, Some(u32::MAX))] {
            let encoder = Encoder::new(version, asked_size);
            assert!(encoder.has_room_for((1 << 28) - 1) && !encoder.has_room_for(1 << 28));
        }
    }
}
