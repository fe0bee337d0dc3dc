//! The packets that a server sends after CONNACK.

use ferrymq_message::Qos;
use ferrymq_message::codec::Cursor;
use ferrymq_net::ClientError;

use crate::bridging::PATH;
use crate::codec::packet::{DUPLICATE, IncomingPublish, decode_ack, decode_publish};
use crate::codec::properties::{self as property, Properties, Value};
use crate::codec::reason::{MqttError, PACKET_TOO_LARGE, PROTOCOL_ERROR, Reason};
use crate::codec::{Version, kind};

pub enum Event<'a> {
    Publish(Publication<'a>),
    /// A PUBLISH has been passed over, since it is larger than the client takes.
    TooLarge {
        qos: Qos,
    },
    /// A reason from 0x80 up is a refusal.
    Ack {
        kind: AckKind,
        id: u16,
        reason: u8,
    },
    /// The answer to a SUBSCRIBE of one filter.
    SubAck {
        id: u16,
        reason: u8,
    },
    UnsubAck,
    PingResp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum AckKind {
    PubAck = kind::PUBACK,
    PubRec = kind::PUBREC,
    PubRel = kind::PUBREL,
    PubComp = kind::PUBCOMP,
}

#[derive(Clone, Copy, Default)]
pub struct Publication<'a> {
    pub topic: &'a str,
    pub qos: Qos,
    pub retain: bool,
    pub is_duplicate: bool,
    /// The packet id, which does not count at QoS 0.
    pub id: u16,
    pub payload: &'a [u8],
    pub properties: PublishProperties<'a>,
}

/// The properties of MQTT 5, which a client only passes on.
#[derive(Clone, Copy, Default)]
pub struct PublishProperties<'a>(pub(super) Properties<'a>);

impl<'a> Publication<'a> {
    /// The ids of the brokers that the message has been at, with commas between them.
    pub fn path(&self) -> &'a [u8] {
        self.properties.0.user(PATH).unwrap_or_default()
    }
}

impl<'a> Event<'a> {
    #[inline]
    pub(super) fn decode(first: u8, body: &'a [u8], version: Version) -> Result<Self, ClientError> {
        let ack = |kind| {
            decode_ack(first, body, version).map(|(id, Reason(reason))| Self::Ack {
                kind,
                id,
                reason,
            })
        };
        Ok(match first & 0xf0 {
            kind::PUBLISH => Self::Publish(publication(first, body, version)?),
            kind::PUBACK => ack(AckKind::PubAck)?,
            kind::PUBREC => ack(AckKind::PubRec)?,
            kind::PUBREL => ack(AckKind::PubRel)?,
            kind::PUBCOMP => ack(AckKind::PubComp)?,
            kind::SUBACK => suback(body, version)?,
            kind::UNSUBACK => Self::UnsubAck,
            kind::PINGRESP => Self::PingResp,
            kind::DISCONNECT => return Err(disconnection(body)?),
            _ => return Err(unexpected(first).into()),
        })
    }
}

#[inline]
fn publication(first: u8, body: &[u8], version: Version) -> Result<Publication<'_>, MqttError> {
    let (IncomingPublish { topic, qos, retain, properties, payload }, id) =
        decode_publish(first, body, version)?;
    if topic.is_empty() {
        return Err(PROTOCOL_ERROR.because("a PUBLISH has no topic"));
    }
    let is_duplicate = first & DUPLICATE != 0;
    let properties = PublishProperties(properties);
    Ok(Publication { topic, qos, retain, is_duplicate, id, payload, properties })
}

fn suback(body: &[u8], version: Version) -> Result<Event<'static>, MqttError> {
    let mut input = Cursor::new(body);
    let id = input.u16()?;
    Properties::decode(&mut input, version, &[property::REASON_STRING])?;
    Ok(Event::SubAck { id, reason: input.u8()? })
}

fn disconnection(body: &[u8]) -> Result<ClientError, MqttError> {
    let mut input = Cursor::new(body);
    let Ok(code) = input.u8() else { return Ok(ClientError::HungUp) };
    let mut properties = Properties::default();
    if !input.is_empty() {
        let allowed = [property::REASON_STRING, property::SERVER_REFERENCE];
        properties = Properties::decode(&mut input, Version::V5, &allowed)?;
    }
    Ok(refusal(Reason(code), properties))
}

/// The server's own words follow the standard's, if it has given any.
pub(super) fn refusal(reason: Reason, properties: Properties) -> ClientError {
    const MAX_CHARACTERS: usize = 300;
    let mut text = describe_reason(reason.0);
    if let Some(Value::Text(cause)) = properties.get(property::REASON_STRING) {
        text += ": ";
        text.extend(String::from_utf8_lossy(cause).chars().take(MAX_CHARACTERS));
    }
    ClientError::Refused { code: reason.0.into(), text }
}

/// A reason code of MQTT 5, in words.
pub fn describe_reason(code: u8) -> String {
    let name = match code {
        0x80 => "unspecified error",
        0x81 => "malformed packet",
        0x82 => "protocol error",
        0x83 => "implementation specific error",
        0x84 => "unsupported protocol version",
        0x85 => "client identifier not valid",
        0x86 => "bad user name or password",
        0x87 => "not authorized",
        0x88 => "server unavailable",
        0x89 => "server busy",
        0x8b => "server shutting down",
        0x8d => "keep alive timeout",
        0x8e => "session taken over",
        0x8f => "topic filter invalid",
        0x90 => "topic name invalid",
        0x93 => "receive maximum exceeded",
        0x95 => "packet too large",
        0x97 => "quota exceeded",
        0x98 => "administrative action",
        0x99 => "payload format invalid",
        0x9a => "retain not supported",
        0x9b => "QoS not supported",
        0x9c | 0x9d => "use another server",
        _ => return format!("reason code {code:#04x}"),
    };
    name.to_owned()
}

pub(super) fn unexpected(first: u8) -> MqttError {
    PROTOCOL_ERROR.because(format_args!("packet type {} is not expected", first >> 4))
}

impl From<MqttError> for ClientError {
    fn from(MqttError { reason, detail }: MqttError) -> Self {
        Self::Unacceptable(match reason {
            PACKET_TOO_LARGE => format!("more than this broker's message size allows: {detail}"),
            _ => format!("what is not MQTT: {detail}"),
        })
    }
}
