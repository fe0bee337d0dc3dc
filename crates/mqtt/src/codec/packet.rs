//! The packets that a client sends after CONNECT.

use std::num::NonZeroU32;

use ferrymq_broker::{SendRetained, SubscriptionOptions, TopicFilter};
use ferrymq_message::codec::Cursor;
use ferrymq_message::{Qos, topic};

use super::properties::{self as property, Properties};
use super::reason::{
    MALFORMED_PACKET, MqttError, PROTOCOL_ERROR, Reason, SUCCESS, TOPIC_FILTER_INVALID,
    TOPIC_NAME_INVALID,
};
use super::{Version, expect_end, kind, string};

pub(crate) const DUPLICATE: u8 = 0x08;
/// The limit for one SUBSCRIBE or UNSUBSCRIBE, whose filters are all handled in one turn.
const MAX_FILTERS: usize = 10_000;

const PUBLISH_PROPERTIES: [u8; 7] = [
    property::PAYLOAD_FORMAT,
    property::MESSAGE_EXPIRY,
    property::CONTENT_TYPE,
    property::RESPONSE_TOPIC,
    property::CORRELATION_DATA,
    property::TOPIC_ALIAS,
    property::SUBSCRIPTION_ID,
];

#[derive(Debug)]
pub(crate) enum Packet<'a> {
    Subscribe { id: u16, requests: Vec<(TopicFilter<'a>, SubscriptionOptions, SendRetained)> },
    Unsubscribe { id: u16, filters: Vec<TopicFilter<'a>> },
    PingReq,
    Disconnect { reason: Reason, session_expiry: Option<u32> },
}

/// What a PUBLISH and a will have in common.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IncomingPublish<'a> {
    /// In a PUBLISH the topic is empty if an alias stands for it.
    pub topic: &'a str,
    pub qos: Qos,
    pub retain: bool,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

/// Also returns the packet id, which is zero at QoS 0.
#[inline]
pub(crate) fn decode_publish(
    first: u8,
    body: &[u8],
    version: Version,
) -> Result<(IncomingPublish<'_>, u16), MqttError> {
    let qos = Qos::from_level(first >> 1 & 3)
        .filter(|qos| *qos > Qos::AtMostOnce || first & DUPLICATE == 0);
    let qos = qos.ok_or_else(|| {
        MALFORMED_PACKET.because("a PUBLISH has QoS 3, or is a duplicate at QoS 0")
    })?;
    let mut input = Cursor::new(body);
    let topic = match input.bytes16()? {
        [] => "",
        name => topic_name(name)?,
    };
    let id = if qos == Qos::AtMostOnce { 0 } else { packet_id(&mut input)? };
    let properties = Properties::decode(&mut input, version, &PUBLISH_PROPERTIES)?;
    if properties.get(property::SUBSCRIPTION_ID).is_some() {
        return Err(PROTOCOL_ERROR.because("only a server publishes a subscription identifier"));
    }
    Ok((
        IncomingPublish { topic, qos, retain: first & 1 != 0, properties, payload: input.rest() },
        id,
    ))
}

/// Decodes a PUBACK, PUBREC, PUBREL or PUBCOMP to its packet id and its reason.
#[inline]
pub(crate) fn decode_ack(
    first: u8,
    body: &[u8],
    version: Version,
) -> Result<(u16, Reason), MqttError> {
    check_flags(first, version)?;
    let mut input = Cursor::new(body);
    let id = packet_id(&mut input)?;
    if input.is_empty() {
        return Ok((id, SUCCESS));
    }
    let (reason, _) =
        reason_and_properties(first & 0xf0, &mut input, version, &[property::REASON_STRING])?;
    expect_end(input).map(|()| (id, reason))
}

/// Checks the flags of any packet but a PUBLISH. MQTT 3.1 reserves none, and its clients set them
/// as they like.
#[inline]
pub(crate) fn check_flags(first: u8, version: Version) -> Result<(), MqttError> {
    if first & 0x0f != kind::fixed_flags(first & 0xf0) && version != Version::V3_1 {
        return Err(MALFORMED_PACKET
            .because(format_args!("packet type {} has the wrong flags", first >> 4)));
    }
    Ok(())
}

impl<'a> Packet<'a> {
    /// Decodes any packet but a PUBLISH or an acknowledgement.
    pub(crate) fn decode(first: u8, body: &'a [u8], version: Version) -> Result<Self, MqttError> {
        let kind = first & 0xf0;
        let mut input = Cursor::new(body);
        check_flags(first, version)?;
        let packet = match kind {
            kind::SUBSCRIBE => {
                let id = packet_id(&mut input)?;
                let properties =
                    Properties::decode(&mut input, version, &[property::SUBSCRIPTION_ID])?;
                let identifier =
                    properties.number(property::SUBSCRIPTION_ID).and_then(NonZeroU32::new);
                Self::Subscribe {
                    id,
                    requests: at_least_one(&mut input, |input| {
                        request(input, version, identifier)
                    })?,
                }
            }
            kind::UNSUBSCRIBE => {
                let id = packet_id(&mut input)?;
                Properties::decode(&mut input, version, &[])?;
                Self::Unsubscribe { id, filters: at_least_one(&mut input, filter)? }
            }
            kind::PINGREQ => Self::PingReq,
            kind::DISCONNECT => {
                let allowed =
                    [property::SESSION_EXPIRY, property::REASON_STRING, property::SERVER_REFERENCE];
                let (reason, properties) =
                    reason_and_properties(kind, &mut input, version, &allowed)?;
                Self::Disconnect {
                    reason,
                    session_expiry: properties.number(property::SESSION_EXPIRY),
                }
            }
            _ => {
                return Err(PROTOCOL_ERROR
                    .because(format_args!("packet type {} is not expected", first >> 4)));
            }
        };
        expect_end(input).map(|()| packet)
    }
}

#[inline]
pub(super) fn topic_name(bytes: &[u8]) -> Result<&str, MqttError> {
    match str::from_utf8(bytes) {
        Ok(name) if topic::is_valid(name) => Ok(name),
        Ok(name) if !name.contains('\0') => {
            Err(TOPIC_NAME_INVALID.because("a topic is empty, or has a wildcard"))
        }
        _ => Err(MALFORMED_PACKET.because("a topic is not UTF-8, or has a NUL")),
    }
}

#[inline]
fn packet_id(input: &mut Cursor) -> Result<u16, MqttError> {
    Some(input.u16()?)
        .filter(|id| *id != 0)
        .ok_or_else(|| PROTOCOL_ERROR.because("a packet identifier is 0"))
}

/// Either may be left out from the end of the packet.
#[inline]
fn reason_and_properties<'a>(
    kind: u8,
    input: &mut Cursor<'a>,
    version: Version,
    allowed: &[u8],
) -> Result<(Reason, Properties<'a>), MqttError> {
    if version < Version::V5 || input.is_empty() {
        return Ok((SUCCESS, Properties::default()));
    }
    let reason = Reason(input.u8()?);
    if !reason.belongs_in(kind) {
        return Err(PROTOCOL_ERROR.because(format_args!(
            "packet type {} has no reason code {:#04x}",
            kind >> 4,
            reason.0
        )));
    }
    Ok((
        reason,
        if input.is_empty() {
            Properties::default()
        } else {
            Properties::decode(input, version, allowed)?
        },
    ))
}

fn at_least_one<'a, T>(
    input: &mut Cursor<'a>,
    decode: impl Fn(&mut Cursor<'a>) -> Result<T, MqttError>,
) -> Result<Vec<T>, MqttError> {
    let mut items = Vec::new();
    while !input.is_empty() {
        if items.len() == MAX_FILTERS {
            return Err(PROTOCOL_ERROR
                .because(format_args!("a packet may have {MAX_FILTERS} topic filters")));
        }
        items.push(decode(input)?);
    }
    if items.is_empty() {
        Err(PROTOCOL_ERROR.because("the packet has no topic filter"))
    } else {
        Ok(items)
    }
}

fn filter<'a>(input: &mut Cursor<'a>) -> Result<TopicFilter<'a>, MqttError> {
    let text = string(input)?;
    TopicFilter::parse(text).ok_or_else(|| {
        TOPIC_FILTER_INVALID.because(format_args!("'{text}' is not a valid topic filter"))
    })
}

fn request<'a>(
    input: &mut Cursor<'a>,
    version: Version,
    identifier: Option<NonZeroU32>,
) -> Result<(TopicFilter<'a>, SubscriptionOptions, SendRetained), MqttError> {
    let filter = filter(input)?;
    let bits = input.u8()?;
    if bits & if version == Version::V5 { 0xc0 } else { 0xfc } != 0 {
        return Err(MALFORMED_PACKET.because("a subscription has reserved bits set"));
    }
    let retained = [SendRetained::Always, SendRetained::IfNew, SendRetained::Never]
        .get(usize::from(bits >> 4));
    let no_local = bits & 0x04 != 0;
    let retain_as_published = bits & 0x08 != 0;
    match (Qos::from_level(bits & 3), retained) {
        _ if no_local && filter.is_shared() => {
            Err(PROTOCOL_ERROR.because("a shared subscription cannot be No Local"))
        }
        (Some(qos), Some(retained)) => {
            let options = SubscriptionOptions {
                qos,
                no_local,
                retain_as_published,
                identifier,
                downgraded_at: None,
            };
            Ok((filter, options, *retained))
        }
        _ => Err(PROTOCOL_ERROR.because("a subscription has QoS 3 or Retain Handling 3")),
    }
}
