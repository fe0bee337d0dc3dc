//! CONNECT, and what the server grants.

use std::time::Duration;

use bytes::BufMut;
use ferrymq_message::Qos;
use ferrymq_message::codec::{Cursor, Put};
use ferrymq_net::{ClientError, ClientStream, KeepAlive, Stream, answered};

use super::Client;
use super::event::{refusal, unexpected};
use crate::bridging::BROKER_ID;
use crate::codec::connect::Dialect;
use crate::codec::encode::{Encoder, packet};
use crate::codec::properties::{self as property, Properties, Value, put_property};
use crate::codec::reason::{self, MqttError, Reason, SUCCESS};
use crate::codec::{Version, kind, split_packet};

/// The code of the refusal with which a server asks for another version, or for no bridge.
pub const UNSUPPORTED_VERSION: u16 = reason::UNSUPPORTED_PROTOCOL_VERSION.0 as u16;
const MAX_CONNACK_BYTES: usize = 256 << 10;
const MAX_BROKER_ID_BYTES: usize = 64;
/// What a packet may have besides the largest payload: a topic, and properties.
const MAX_OVERHEAD_BYTES: usize = 256 << 10;

/// No text may be longer than 65,535 bytes.
#[derive(Clone, Copy)]
pub struct ConnectOptions<'a> {
    pub version: Version,
    /// In MQTT 3 this asks for no echo, as Mosquitto's `try_private` does. In MQTT 5 it asks
    /// FerryMQ for its id.
    pub is_bridge: bool,
    pub client_id: &'a str,
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    pub clean_start: bool,
    /// These two are in seconds.
    pub session_expiry: u32,
    pub keep_alive: u16,
    pub receive_maximum: u16,
    /// A larger message is passed over. The server is not told, since it would drop that in silence.
    pub max_payload_size: usize,
    pub will: Option<Will<'a>>,
}

/// It is sent at QoS 1.
#[derive(Clone, Copy)]
pub struct Will<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub retain: bool,
}

pub struct Granted {
    pub session_present: bool,
    pub receive_maximum: u16,
    pub max_qos: Qos,
    pub allows_retain: bool,
    /// Only FerryMQ tells this.
    pub broker_id: Option<Box<[u8]>>,
    keep_alive: Option<u16>,
    max_packet_size: Option<u32>,
}

impl Client {
    pub async fn connect(
        socket: Box<dyn Stream>,
        options: &ConnectOptions<'_>,
    ) -> Result<(Self, Granted), ClientError> {
        let version = options.version;
        let mut stream = ClientStream::new(socket);
        stream.output = options.encode();
        let granted = answered(async {
            loop {
                match stream.input.take(|it| split_packet(it, version, MAX_CONNACK_BYTES))? {
                    Some((kind::CONNACK, body)) => return Granted::decode(body, version),
                    Some((first, _)) => return Err(unexpected(first).into()),
                    None => stream.exchange(true).await?,
                }
            }
        })
        .await?;
        let interval = Duration::from_secs(granted.keep_alive.unwrap_or(options.keep_alive).into());
        stream.keep_alive(KeepAlive { interval, frame: &[kind::PINGREQ, 0] });
        let client = Self {
            stream,
            encoder: Encoder::new(version, granted.max_packet_size),
            max_incoming_size: options.max_payload_size + MAX_OVERHEAD_BYTES,
            skipping: 0,
            properties: Vec::new(),
        };
        Ok((client, granted))
    }

    /// Has [`publish`](Self::publish) turn down smaller packets than the server would.
    pub fn limit_packet_size(&mut self, max: usize) {
        self.encoder.max_size = self.encoder.max_size.min(max);
    }
}

impl ConnectOptions<'_> {
    fn encode(&self) -> Vec<u8> {
        const WILL_AT_QOS_1: u8 = 0x0c;
        let is_v5 = self.version == Version::V5;
        let password = self.password.filter(|_| is_v5 || self.user.is_some());
        let will_flags = self.will.map_or(0, |it| WILL_AT_QOS_1 | u8::from(it.retain) << 5);
        let mut body = Vec::new();
        Dialect { version: self.version, is_bridge: self.is_bridge }.encode(&mut body);
        body.push(
            u8::from(self.user.is_some()) << 7
                | u8::from(password.is_some()) << 6
                | will_flags
                | u8::from(self.clean_start) << 1,
        );
        body.put_u16(self.keep_alive);
        if is_v5 {
            body.put_varbytes(&self.properties());
        }
        body.put_bytes16(self.client_id.as_bytes());
        if let Some(will) = self.will {
            if is_v5 {
                body.put_varbytes(&[]);
            }
            body.put_bytes16(will.topic.as_bytes());
            body.put_bytes16(will.payload);
        }
        for text in self.user.into_iter().chain(password) {
            body.put_bytes16(text.as_bytes());
        }
        packet(kind::CONNECT, &body)
    }

    fn properties(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put_property(&mut out, property::SESSION_EXPIRY, Value::Number(self.session_expiry));
        put_property(
            &mut out,
            property::RECEIVE_MAXIMUM,
            Value::Number(self.receive_maximum.into()),
        );
        if self.is_bridge {
            put_property(&mut out, property::USER, Value::Pair(BROKER_ID.as_bytes(), &[]));
        }
        out
    }
}

impl Granted {
    fn decode(body: &[u8], version: Version) -> Result<Self, ClientError> {
        let (flags, reason, properties) = connack(body, version)?;
        if reason != SUCCESS {
            return Err(refusal(reason, properties));
        }
        let number = |id| properties.number(id);
        let is_usable = |id: &&[u8]| (1..=MAX_BROKER_ID_BYTES).contains(&id.len());
        Ok(Self {
            session_present: flags & 1 != 0,
            receive_maximum: number(property::RECEIVE_MAXIMUM).map_or(u16::MAX, |it| it as u16),
            max_qos: number(property::MAXIMUM_QOS)
                .and_then(|it| Qos::from_level(it as u8))
                .unwrap_or(Qos::ExactlyOnce),
            allows_retain: number(property::RETAIN_AVAILABLE) != Some(0),
            broker_id: properties.user(BROKER_ID).filter(is_usable).map(Into::into),
            keep_alive: number(property::SERVER_KEEP_ALIVE).map(|it| it as u16),
            max_packet_size: number(property::MAXIMUM_PACKET_SIZE),
        })
    }
}

/// A server that lacks MQTT 5 refuses that in the form of MQTT 3.
fn connack(body: &[u8], version: Version) -> Result<(u8, Reason, Properties<'_>), MqttError> {
    let mut input = Cursor::new(body);
    let (flags, code) = (input.u8()?, input.u8()?);
    if input.is_empty() {
        return Ok((flags, Reason::from_return_code(code), Properties::default()));
    }
    Ok((flags, Reason(code), Properties::decode(&mut input, version, &property::OF_CONNACK)?))
}
