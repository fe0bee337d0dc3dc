//! The ways into the broker, and what a client sends first on each.

use std::sync::Arc;

use ferrymq_login::Peer;
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_net::WebSocketSession;
use ferrymq_openmq::{ClientType, Offer, jms_session, websocket_session};

use crate::Conversation;
use crate::client::Client;

const JMS_HEADER_LEN: usize = 72;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    Amqp,
    Mqtt,
    WebMqtt,
    Stomp,
    WebStomp,
    Jms,
    WebJms,
    OpenMqStomp,
    OpenMqJson,
    Ums,
    PortMapper,
}

impl Protocol {
    /// All that carry messages.
    pub(crate) const ALL: [Self; 10] = [
        Self::Amqp,
        Self::Mqtt,
        Self::WebMqtt,
        Self::Stomp,
        Self::WebStomp,
        Self::Jms,
        Self::WebJms,
        Self::OpenMqStomp,
        Self::OpenMqJson,
        Self::Ums,
    ];

    /// `None` for UMS, where each request has a connection of its own.
    pub(crate) fn open(self, conversation: &Conversation) -> Option<Client> {
        let peer = Peer { is_websocket: self.path().is_some(), ..peer() };
        let (broker, open_mq) = (conversation.machine.broker.clone(), conversation.open_mq.clone());
        let (inbox, is_web) = (peer.inbox.clone(), peer.is_websocket);
        Some(match self {
            Self::Amqp => {
                Client::new(ferrymq_amqp::new_session(broker, Arc::default(), peer), None, inbox)
            }
            Self::Mqtt | Self::WebMqtt => {
                let rules = is_web.then(ferrymq_mqtt::websocket_rules);
                Client::new(ferrymq_mqtt::new_session(broker, Arc::default(), peer), rules, inbox)
            }
            Self::Stomp | Self::WebStomp => {
                let rules = is_web.then(ferrymq_stomp::websocket_rules);
                Client::new(ferrymq_stomp::new_session(broker, Arc::default(), peer), rules, inbox)
            }
            Self::Jms => Client::new(
                jms_session(open_mq, Offer { admin: true, ..Offer::MESSAGING }, peer),
                None,
                inbox,
            ),
            Self::WebJms | Self::OpenMqStomp | Self::OpenMqJson => {
                let origins = ["https://example.com".to_owned()];
                let rules = ferrymq_openmq::websocket_rules("wsjms", &ClientType::ALL, &origins);
                let session = |peer, path: &str| websocket_session(open_mq, peer, path);
                Client::new(WebSocketSession::new(peer, session), rules, inbox)
            }
            Self::PortMapper => {
                Client::new(jms_session(open_mq, Offer::default(), peer), None, inbox)
            }
            Self::Ums => return None,
        })
    }

    /// The WebSocket's upgrade if there is one, and a login as guest.
    pub(crate) fn greeting(self, number: u8, logs_in: bool) -> Vec<u8> {
        let upgrade = self.path().map(|path| {
            format!(
                "GET {path} HTTP/1.1\r\nHost: [::1]\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\
                 Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
                 Sec-WebSocket-Protocol: mqtt\r\n\r\n"
            )
        });
        let login = self.login(number).into_iter().filter(|_| logs_in);
        let login = login.flat_map(|it| self.wrap(&it));
        upgrade.unwrap_or_default().bytes().chain(login).collect()
    }

    /// Adds what mutation would rarely get right: the places in a JMS header, a WebSocket frame.
    pub(crate) fn wrap(self, bytes: &[u8]) -> Vec<u8> {
        let packet = matches!(self, Self::Jms | Self::WebJms).then(|| jms_packet(bytes).ok());
        let bytes = packet.flatten().unwrap_or_else(|| bytes.to_vec());
        if self.path().is_none() {
            return bytes;
        }
        let mut frame = vec![if self == Self::OpenMqJson { 0x81 } else { 0x82 }, 0x80 | 126];
        frame.extend((bytes.len() as u16).to_be_bytes());
        // A mask of zeros.
        [frame, vec![0; 4], bytes].concat()
    }

    fn path(self) -> Option<&'static str> {
        match self {
            Self::WebMqtt | Self::WebStomp => Some("/ws"),
            Self::WebJms => Some("/wsjms/mqjms"),
            Self::OpenMqStomp => Some("/wsjms/mqstomp"),
            Self::OpenMqJson => Some("/wsjms/mqjsonstomp"),
            Self::Amqp | Self::Mqtt | Self::Stomp | Self::Jms | Self::Ums | Self::PortMapper => {
                None
            }
        }
    }

    fn login(self, number: u8) -> Vec<Vec<u8>> {
        let method = |channel, payload: &[u8]| {
            let mut frame = vec![1, 0, channel];
            frame.put_bytes32(payload);
            [frame, vec![0xce]].concat()
        };
        let packet = |kind, body: &[u8]| {
            let mut header = vec![0x1b, 0xff, 0xe3, 0xc2, 1, 45, 0, kind];
            header.resize(JMS_HEADER_LEN + 8, 0);
            [&header, body].concat()
        };
        match self {
            Self::Amqp => vec![
                b"AMQP\0\0\x09\x01".into(),
                method(0, b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x0c\0guest\0guest\0"),
                method(0, b"\0\x0a\0\x1f\0\0\0\0\0\0\0\0"),
                method(0, b"\0\x0a\0\x28\x01/\0\0"),
                method(1, b"\0\x14\0\x0a\0"),
            ],
            // MQTT 5, for a session that lasts a minute.
            Self::Mqtt | Self::WebMqtt => {
                vec![
                    b"\x10\x13\0\x04MQTT\x05\0\0\0\x05\x11\0\0\0\x3c\0\x01".into(),
                    vec![b'0' + number],
                ]
            }
            Self::Stomp | Self::WebStomp | Self::OpenMqStomp => {
                vec![
                    b"CONNECT\naccept-version:1.2\nlogin:guest\npasscode:guest\nclient-id:c\n\n\0"
                        .into(),
                ]
            }
            Self::OpenMqJson => vec![
                br#"{"command":"CONNECT","headers":
                    {"accept-version":"1.2","login":"guest","passcode":"guest"}}"#
                    .into(),
            ],
            Self::Jms | Self::WebJms => {
                vec![packet(10, b""), packet(12, b"\0\x05guest\0\x08Z3Vlc3Q=")]
            }
            Self::Ums | Self::PortMapper => Vec::new(),
        }
    }
}

pub(crate) fn peer() -> Peer {
    let address = ([127, 0, 0, 1], 1).into();
    Peer::direct(address, address)
}

/// From a header, items and properties that each have a length before them, and a body.
fn jms_packet(bytes: &[u8]) -> Result<Vec<u8>, Malformed> {
    let mut input = Cursor::new(bytes);
    let (header, items, properties) =
        (input.take(JMS_HEADER_LEN)?, input.bytes32()?, input.bytes32()?);
    let mut packet = [header, items, properties, input.rest()].concat();
    let places = [(8, packet.len()), (52, JMS_HEADER_LEN + items.len()), (56, properties.len())];
    for (at, value) in places {
        packet[at..at + 4].copy_from_slice(&(value as u32).to_be_bytes());
    }
    Ok(packet)
}
