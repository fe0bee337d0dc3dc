//! A client, for bridges and for `ferrymq migrate`. It keeps no state of messages in flight: its
//! caller chooses the packet ids, and answers each packet.

mod connect;
mod event;
mod too_large;

use bytes::BufMut;
use ferrymq_message::Qos;
use ferrymq_message::codec::{Put, varint_len};
use ferrymq_net::{ClientError, ClientStream, answered};

pub use self::connect::{ConnectOptions, Granted, UNSUPPORTED_VERSION, Will};
pub use self::event::{AckKind, Event, Publication, describe_reason};
use self::too_large::{Skipped, skip_too_large};
use crate::bridging::PATH;
pub use crate::bridging::PROBE;
pub use crate::codec::Version;
use crate::codec::encode::{Encoder, packet};
use crate::codec::packet::DUPLICATE;
use crate::codec::properties::{self as property, Value, put_property};
use crate::codec::reason::SUCCESS;
use crate::codec::{kind, split_packet};
use crate::mapping::is_bridge_path;

pub struct Client {
    pub stream: ClientStream,
    encoder: Encoder,
    max_incoming_size: usize,
    /// How much of a message that is too large has yet to be passed over.
    skipping: usize,
    properties: Vec<u8>,
}

/// One filter of a SUBSCRIBE. MQTT 3 has no place for the options.
pub struct Subscription<'a> {
    pub filter: &'a str,
    pub qos: Qos,
    /// A bridge gets no echo, has retained messages marked as such, and is sent them only once.
    pub is_for_bridge: bool,
}

impl Client {
    pub fn version(&self) -> Version {
        self.encoder.version
    }

    /// Takes what is next in the input, and never waits. `None` means that more input is needed.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, ClientError> {
        let version = self.encoder.version;
        let (max, skipping) = (self.max_incoming_size, &mut self.skipping);
        match self.stream.input.take(|it| skip_too_large(it, version, max, skipping))? {
            Skipped::Nothing => {}
            Skipped::NeedsInput => return Ok(None),
            Skipped::Message(qos) => return Ok(Some(Event::TooLarge { qos })),
        }
        let packet = self.stream.input.take(|it| split_packet(it, version, self.max_incoming_size));
        packet?.map(|(first, body)| Event::decode(first, body, version)).transpose()
    }

    /// Adds a PUBLISH to the output, unless it is larger than the server takes. Returns whether it
    /// did. `path` replaces the brokers that the message has been at.
    pub fn publish(&mut self, publication: &Publication, path: Option<&[u8]>) -> bool {
        put_publish(self.encoder, publication, path, &mut self.properties, &mut self.stream.output)
    }

    #[inline]
    pub fn acknowledge(&mut self, kind: AckKind, id: u16) {
        self.encoder.ack(kind as u8, id, SUCCESS, &mut self.stream.output);
    }

    pub fn subscribe(&mut self, id: u16, subscription: &Subscription) {
        const NO_LOCAL: u8 = 0x04;
        const RETAIN_AS_PUBLISHED: u8 = 0x08;
        const RETAINED_IF_NEW: u8 = 0x10;
        let mut options = subscription.qos as u8;
        if subscription.is_for_bridge && self.encoder.version == Version::V5 {
            let is_shared = subscription.filter.starts_with("$share/");
            options |= RETAIN_AS_PUBLISHED | RETAINED_IF_NEW | if is_shared { 0 } else { NO_LOCAL };
        }
        self.send_filter(kind::SUBSCRIBE, id, subscription.filter, &[options]);
    }

    pub fn unsubscribe(&mut self, id: u16, filter: &str) {
        self.send_filter(kind::UNSUBSCRIBE, id, filter, &[]);
    }

    /// Returns when the server hangs up, which it does once it has handled all that was sent before.
    pub async fn close(&mut self) {
        self.stream.output.extend(packet(kind::DISCONNECT, &[]));
        let draining = async {
            loop {
                self.stream.input.take(|unread| *unread = &[]);
                self.stream.exchange(true).await?;
            }
        };
        let _: Result<(), _> = answered(draining).await;
    }

    fn send_filter(&mut self, kind: u8, id: u16, filter: &str, options: &[u8]) {
        let mut body = id.to_be_bytes().to_vec();
        if self.encoder.version == Version::V5 {
            body.put_varbytes(&[]);
        }
        body.put_bytes16(filter.as_bytes());
        body.extend_from_slice(options);
        self.stream.output.extend(packet(kind | kind::fixed_flags(kind), &body));
    }
}

/// As [`Client::publish`]. `properties` is only room to work in.
#[inline]
pub(crate) fn put_publish(
    encoder: Encoder,
    publication: &Publication,
    path: Option<&[u8]>,
    properties: &mut Vec<u8>,
    out: &mut Vec<u8>,
) -> bool {
    let Publication { topic, qos, retain, is_duplicate, id, payload, .. } = *publication;
    properties.clear();
    let is_v5 = encoder.version == Version::V5;
    if is_v5 {
        for (id, value) in publication.properties.0.iter() {
            let is_kept = property::FORWARDED.contains(&id) || id == property::MESSAGE_EXPIRY;
            if is_kept && !is_bridge_path(value) {
                put_property(properties, id, value);
            }
        }
        if let Some(path) = path {
            put_property(properties, property::USER, Value::Pair(PATH.as_bytes(), path));
        }
    }
    let has_id = qos > Qos::AtMostOnce;
    let properties_len = properties.len();
    let len = 2
        + topic.len()
        + 2 * usize::from(has_id)
        + if is_v5 { varint_len(properties_len) + properties_len } else { 0 }
        + payload.len();
    if topic.len() > u16::MAX.into() || !encoder.has_room_for(len) {
        return false;
    }
    let duplicate = if is_duplicate && has_id { DUPLICATE } else { 0 };
    out.push(kind::PUBLISH | duplicate | (qos as u8) << 1 | u8::from(retain));
    out.put_varint(len as u64);
    out.put_bytes16(topic.as_bytes());
    if has_id {
        out.put_u16(id);
    }
    if is_v5 {
        out.put_varbytes(properties);
    }
    out.extend_from_slice(payload);
    true
}
