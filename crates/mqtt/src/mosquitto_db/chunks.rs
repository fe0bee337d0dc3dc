//! The chunks of the file, one by one.
//!
//! Each starts with its kind and its length, and then has a C struct with that language's padding.
//! Fields of 64 bits are in the byte order of the machine that wrote them, and all others are
//! big-endian. Texts and MQTT 5's properties follow the struct.

use std::num::NonZeroU32;

use ferrymq_broker::{SubscriptionOptions, TopicFilter};
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_message::{Qos, topic};

use crate::codec::packet::IncomingPublish;
use crate::codec::properties::{self as property, Properties};
use crate::codec::reason::MALFORMED_PACKET;
use crate::codec::{Version, as_string};

const MAGIC: &[u8] = b"\0\xb5\0mosquitto db";
/// This is the first version whose clients have a user name.
const VERSION_WITH_USERS: u32 = 6;

/// Why a file cannot be read, and where in it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("at byte {offset}, {cause}")]
pub struct Damage {
    pub offset: usize,
    pub cause: &'static str,
}

struct Cause(&'static str);

impl From<Malformed> for Cause {
    fn from(Malformed: Malformed) -> Self {
        Self("a record is shorter than its fields")
    }
}

pub(super) enum Chunk<'a> {
    Settings,
    Message { id: u64, message: StoredMessage<'a> },
    Client { id: &'a str, client: Client<'a> },
    Delivery { client_id: &'a str, delivery: Delivery },
    Subscription { client_id: &'a str, filter: TopicFilter<'a>, options: SubscriptionOptions },
    Retained { message: u64 },
}

pub(super) struct StoredMessage<'a> {
    pub publish: IncomingPublish<'a>,
    /// In seconds since 1970.
    pub expires: Option<i64>,
    /// Some releases store properties with values that MQTT forbids. These are left out.
    pub has_lost_properties: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Client<'a> {
    /// For how many seconds its session outlives a connection, unless that is for ever.
    pub interval: Option<u32>,
    /// When its session ends, in seconds since 1970. If it is to last for ever, this comes from
    /// `persistent_client_expiration`.
    pub expires: Option<i64>,
    /// The port that it last came to, and its user name there. An older file has neither.
    pub login: Option<(u16, Option<&'a str>)>,
}

/// A message on its way to a client, or from one.
pub(super) struct Delivery {
    pub message: u64,
    pub packet_id: u16,
    pub qos: Qos,
    pub retain: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    Sent,
    /// The client has the message at QoS 2, and is to get the PUBREL.
    Received,
    /// The client has published the message at QoS 2, and has not yet released it.
    Unreleased,
}

pub(super) struct Chunks<'a> {
    file_len: usize,
    rest: Cursor<'a>,
    version: u32,
}

impl<'a> Chunks<'a> {
    pub(super) fn new(file: &'a [u8]) -> Result<Self, Damage> {
        let mut chunks = Self { file_len: file.len(), rest: Cursor::new(file), version: 0 };
        // Mosquitto takes an empty file for one with no data.
        if !file.is_empty() {
            chunks.at_offset(Self::read_header)?;
        }
        Ok(chunks)
    }

    /// The next chunk, with its offset.
    pub(super) fn next(&mut self) -> Result<Option<(usize, Chunk<'a>)>, Damage> {
        (!self.rest.is_empty()).then(|| self.at_offset(Self::read_chunk)).transpose()
    }

    fn at_offset<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Cause>,
    ) -> Result<(usize, T), Damage> {
        let offset = self.file_len - self.rest.rest().len();
        read(self).map(|it| (offset, it)).map_err(|Cause(cause)| Damage { offset, cause })
    }

    fn read_header(&mut self) -> Result<(), Cause> {
        if self.rest.take(MAGIC.len()) != Ok(MAGIC) {
            return Err(Cause("it does not start as Mosquitto's files do"));
        }
        let _unused_checksum = self.rest.u32()?;
        self.version = self.rest.u32()?;
        match self.version {
            5 | VERSION_WITH_USERS => Ok(()),
            2..5 => Err(Cause("it is of a Mosquitto before 1.6; Mosquitto 2 converts it")),
            _ => Err(Cause("it has an unknown version")),
        }
    }

    fn read_chunk(&mut self) -> Result<Chunk<'a>, Cause> {
        let cut = |Malformed| Cause("the file ends in the middle of a record");
        let kind = self.rest.u32().map_err(cut)?;
        let mut body = Cursor::new(self.rest.bytes32().map_err(cut)?);
        let chunk = match kind {
            1 => body.take(16).map(|_| Chunk::Settings)?,
            2 => read_message(&mut body)?,
            3 => read_delivery(&mut body)?,
            4 => Chunk::Retained { message: u64::from_ne_bytes(body.array()?) },
            5 => read_subscription(&mut body)?,
            6 => read_client(&mut body, self.version)?,
            _ => return Err(Cause("a record is of an unknown kind")),
        };
        if !body.is_empty() {
            return Err(Cause("a record is longer than its fields"));
        }
        Ok(chunk)
    }
}

fn read_message<'a>(body: &mut Cursor<'a>) -> Result<Chunk<'a>, Cause> {
    let id = u64::from_ne_bytes(body.array()?);
    let expires = Some(i64::from_ne_bytes(body.array()?)).filter(|it| *it > 0);
    let payload_len = body.u32()?;
    let _source_packet_id = body.u16()?;
    let source_len = usize::from(body.u16()?) + usize::from(body.u16()?);
    let (topic_len, _source_port) = (body.u16()?, body.u16()?);
    let (qos, retain) = (qos(body.u8()?)?, body.u8()? != 0);
    body.take(source_len)?;
    let topic = text(body, topic_len)?;
    if !topic::is_valid(topic) {
        return Err(Cause("a message has no valid topic"));
    }
    let payload = body.take(payload_len as usize)?;
    let properties = properties(body, &property::FORWARDED)?;
    let (has_lost_properties, properties) = (properties.is_none(), properties.unwrap_or_default());
    let publish = IncomingPublish { topic, qos, retain, properties, payload };
    Ok(Chunk::Message { id, message: StoredMessage { publish, expires, has_lost_properties } })
}

fn read_delivery<'a>(body: &mut Cursor<'a>) -> Result<Chunk<'a>, Cause> {
    const INCOMING: u8 = 0;
    const OUTGOING: u8 = 1;
    let message = u64::from_ne_bytes(body.array()?);
    let (packet_id, id_len) = (body.u16()?, body.u16()?);
    let [level, state, retain_and_duplicate, direction] = body.array()?;
    let qos = qos(level)?;
    // A message that has been sent before goes back to a first state when its client leaves.
    let is_duplicate = retain_and_duplicate & 0x0f != 0;
    let stage = match (direction, state, qos) {
        (INCOMING, 0..=11, Qos::ExactlyOnce) => Stage::Unreleased,
        (OUTGOING, 0..=11, Qos::AtMostOnce) => Stage::Queued,
        (OUTGOING, 6 | 9, Qos::ExactlyOnce) => Stage::Received,
        (OUTGOING, 3 | 5, _) => Stage::Sent,
        (OUTGOING, 2 | 4, _) if is_duplicate => Stage::Sent,
        (OUTGOING, 0..=11, _) => Stage::Queued,
        _ => return Err(Cause("a client's message is in an unknown state")),
    };
    if stage != Stage::Queued && packet_id == 0 {
        return Err(Cause("a message in flight has no packet id"));
    }
    let client_id = client_id(body, id_len)?;
    // The session's own subscriptions give the identifier again.
    properties(body, &[property::SUBSCRIPTION_ID])?;
    let retain = retain_and_duplicate >> 4 != 0;
    Ok(Chunk::Delivery { client_id, delivery: Delivery { message, packet_id, qos, retain, stage } })
}

fn read_subscription<'a>(body: &mut Cursor<'a>) -> Result<Chunk<'a>, Cause> {
    let identifier = NonZeroU32::new(body.u32()?);
    let (id_len, filter_len) = (body.u16()?, body.u16()?);
    let [level, flags, _padding @ ..] = body.array::<4>()?;
    let options = SubscriptionOptions {
        qos: qos(level)?,
        no_local: flags & 0x04 != 0,
        retain_as_published: flags & 0x08 != 0,
        identifier,
        downgraded_at: None,
    };
    let client_id = client_id(body, id_len)?;
    let filter = TopicFilter::parse(text(body, filter_len)?);
    let filter = filter.filter(|_| identifier.is_none_or(|it| it.get() < 1 << 28));
    Ok(Chunk::Subscription {
        client_id,
        filter: filter.ok_or(Cause("a subscription is not valid"))?,
        options,
    })
}

fn read_client<'a>(body: &mut Cursor<'a>, version: u32) -> Result<Chunk<'a>, Cause> {
    let expires = Some(i64::from_ne_bytes(body.array()?)).filter(|it| *it > 0);
    let interval = Some(body.u32()?).filter(|it| *it != u32::MAX);
    let (_last_packet_id, id_len) = (body.u16()?, body.u16()?);
    if version < VERSION_WITH_USERS {
        let id = client_id(body, id_len)?;
        return Ok(Chunk::Client { id, client: Client { interval, expires, login: None } });
    }
    let (port, user_len) = (body.u16()?, body.u16()?);
    // The struct is padded to a multiple of 8 bytes, except on 32-bit x86.
    let padding = body.rest().len().checked_sub(usize::from(id_len) + usize::from(user_len));
    body.take(padding.filter(|it| matches!(it, 0 | 4)).ok_or(Malformed)?)?;
    let id = client_id(body, id_len)?;
    let user = Some(text(body, user_len)?).filter(|it| !it.is_empty());
    Ok(Chunk::Client { id, client: Client { interval, expires, login: Some((port, user)) } })
}

fn qos(level: u8) -> Result<Qos, Cause> {
    Qos::from_level(level).ok_or(Cause("a QoS is above 2"))
}

fn text<'a>(body: &mut Cursor<'a>, len: u16) -> Result<&'a str, Cause> {
    as_string(body.take(len.into())?).ok_or(Cause("a name is not UTF-8 text"))
}

fn client_id<'a>(body: &mut Cursor<'a>, len: u16) -> Result<&'a str, Cause> {
    Some(text(body, len)?).filter(|it| !it.is_empty()).ok_or(Cause("a client has no id"))
}

/// `None` if they are well formed, but not allowed.
fn properties<'a>(body: &mut Cursor<'a>, allowed: &[u8]) -> Result<Option<Properties<'a>>, Cause> {
    if body.is_empty() {
        return Ok(Some(Properties::default()));
    }
    match Properties::decode(body, Version::V5, allowed) {
        Err(error) if error.reason == MALFORMED_PACKET => Err(Cause("properties are malformed")),
        decoded => Ok(decoded.ok()),
    }
}
