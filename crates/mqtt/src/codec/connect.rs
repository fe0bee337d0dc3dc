//! The CONNECT packet.

use ferrymq_message::Qos;
use ferrymq_message::codec::{Cursor, Put};

use super::encode::Encoder;
use super::packet::{IncomingPublish, topic_name};
use super::properties::{self as property, Properties};
use super::reason::{MALFORMED_PACKET, MqttError, PROTOCOL_ERROR, UNSUPPORTED_PROTOCOL_VERSION};
use super::{Version, expect_end, kind, string, try_varint};

/// A broker that connects as a bridge adds this to the protocol level.
const BRIDGE: u8 = 0x80;

const PROPERTIES: [u8; 8] = [
    property::SESSION_EXPIRY,
    property::RECEIVE_MAXIMUM,
    property::MAXIMUM_PACKET_SIZE,
    property::TOPIC_ALIAS_MAXIMUM,
    property::REQUEST_RESPONSE_INFORMATION,
    property::REQUEST_PROBLEM_INFORMATION,
    property::AUTHENTICATION_METHOD,
    property::AUTHENTICATION_DATA,
];

const WILL_PROPERTIES: [u8; 6] = [
    property::WILL_DELAY,
    property::PAYLOAD_FORMAT,
    property::MESSAGE_EXPIRY,
    property::CONTENT_TYPE,
    property::RESPONSE_TOPIC,
    property::CORRELATION_DATA,
];

/// The start of a CONNECT, which says how to read the rest and how to refuse it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub version: Version,
    pub is_bridge: bool,
}

#[derive(Debug)]
pub(crate) struct Connect<'a> {
    pub clean_start: bool,
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<IncomingPublish<'a>>,
    pub user_name: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

/// What the start of a CONNECT says, if that has come.
pub(crate) fn named_version(input: &mut Cursor) -> Version {
    let is_connect = input.u8().is_ok_and(|first| first & 0xf0 == kind::CONNECT)
        && try_varint(input, Version::V3_1_1).is_ok();
    let dialect = Dialect::decode(input).ok().filter(|_| is_connect);
    dialect.map_or(Version::V3_1_1, |it| it.version)
}

/// How to answer a CONNECT, even one that is faulty or too large to be read.
pub(crate) fn encoder_for(packet: &[u8]) -> Encoder {
    const FLAGS_AND_KEEP_ALIVE: usize = 3;
    let mut input = Cursor::new(packet);
    let version = named_version(&mut input);
    let has_properties = version == Version::V5 && input.take(FLAGS_AND_KEEP_ALIVE).is_ok();
    let size = has_properties.then(|| Properties::peek(input, property::MAXIMUM_PACKET_SIZE));
    Encoder::new(version, size.flatten().filter(|size| *size > 0))
}

impl Dialect {
    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        let bridge = if self.is_bridge { BRIDGE } else { 0 };
        let (name, level): (&[u8], _) = match self.version {
            Version::V3_1 => (b"MQIsdp", 3 | bridge),
            Version::V3_1_1 => (b"MQTT", 4 | bridge),
            Version::V5 => (b"MQTT", 5),
        };
        out.put_bytes16(name);
        out.push(level);
    }

    pub(crate) fn decode(input: &mut Cursor) -> Result<Self, MqttError> {
        let name = input.bytes16()?;
        let level = input.u8()?;
        let version = match (name, level) {
            (b"MQIsdp", 3 | 0x83) => Version::V3_1,
            (b"MQTT", 4 | 0x84) => Version::V3_1_1,
            (b"MQTT", 5) => Version::V5,
            (b"MQTT" | b"MQIsdp", _) => {
                return Err(UNSUPPORTED_PROTOCOL_VERSION
                    .because(format_args!("protocol level {level} is unknown")));
            }
            _ => return Err(MALFORMED_PACKET.because("the protocol name is not MQTT")),
        };
        Ok(Self { version, is_bridge: level & BRIDGE != 0 })
    }
}

impl<'a> Connect<'a> {
    pub(crate) fn decode(mut input: Cursor<'a>, version: Version) -> Result<Self, MqttError> {
        let flags = input.u8()?;
        let [reserved, clean_start, has_will, _, _, retain, has_password, has_user_name] =
            std::array::from_fn(|bit| flags & 1 << bit != 0);
        let qos = Qos::from_level(flags >> 3 & 3)
            .filter(|qos| has_will || (*qos == Qos::AtMostOnce && !retain));
        let qos =
            qos.filter(|_| !reserved && (has_user_name || !has_password || version == Version::V5));
        let qos = qos.ok_or_else(|| {
            MALFORMED_PACKET
                .because(format_args!("the connect flags {flags:#010b} contradict each other"))
        })?;
        let keep_alive = input.u16()?;
        let properties = Properties::decode(&mut input, version, &PROPERTIES)?;
        if properties.get(property::AUTHENTICATION_DATA).is_some()
            && properties.get(property::AUTHENTICATION_METHOD).is_none()
        {
            return Err(PROTOCOL_ERROR.because("there is authentication data but no method"));
        }
        let client_id = string(&mut input)?;
        let mut will = None;
        if has_will {
            let properties = Properties::decode(&mut input, version, &WILL_PROPERTIES)?;
            will = Some(IncomingPublish {
                topic: topic_name(input.bytes16()?)?,
                qos,
                retain,
                properties,
                payload: input.bytes16()?,
            });
        }
        let user_name = has_user_name.then(|| string(&mut input)).transpose()?;
        let password = has_password.then(|| input.bytes16()).transpose()?;
        expect_end(input)?;
        Ok(Self { clean_start, keep_alive, properties, client_id, will, user_name, password })
    }
}
