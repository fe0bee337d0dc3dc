//! One MQTT connection, as the driver sees it.

use std::sync::Arc;

use ferrymq_broker::codec::Cursor;
use ferrymq_broker::{Broker, Closure, Login};
use ferrymq_net::{Ending, Output, Peer, Pulse, Session, Wants};

use crate::Settings;
use crate::codec::connect::{encoder_for, named_version};
use crate::codec::encode::Encoder;
use crate::codec::reason::{self, Fault, MALFORMED_PACKET, PROTOCOL_ERROR};
use crate::codec::{kind, split_packet};
use crate::connect::connect;
use crate::connected::Connected;
use crate::login::Door;

pub struct MqttSession(Phase);

enum Phase {
    Connecting(Box<Door>, Option<Box<Waiting>>),
    Connected(Box<Connected>),
}

/// A CONNECT whose login is being checked.
struct Waiting {
    body: Box<[u8]>,
    encoder: Encoder,
    login: Login,
}

impl MqttSession {
    pub fn new(broker: Arc<Broker>, settings: Arc<Settings>, peer: Peer) -> Self {
        Self(Phase::Connecting(Box::new(Door { broker, settings, peer }), None))
    }

    fn handle_connect(
        &mut self,
        body: Result<&[u8], Fault>,
        encoder: Encoder,
        mut login: Option<Login>,
        out: &mut Output,
    ) {
        let Phase::Connecting(door, waiting) = &mut self.0 else { return };
        match body.and_then(|body| Ok((body, connect(body, encoder, door, &mut login)?))) {
            Ok((body, None)) => {
                *waiting =
                    login.map(|login| Box::new(Waiting { body: body.into(), encoder, login }))
            }
            Ok((_, Some(connected))) => self.0 = Phase::Connected(Box::new(connected)),
            Err(fault) => {
                tracing::warn!(peer = %door.peer.address, cause = ?fault.detail, "refused an MQTT connection");
                out.frame(|out| out.extend_from_slice(&encoder.refuse(&fault)));
                out.finish(if fault.reason == MALFORMED_PACKET {
                    Ending::Malformed
                } else {
                    Ending::Normal
                });
            }
        }
    }
}

impl Session for MqttSession {
    fn receive(&mut self, bytes: &[u8], out: &mut Output) -> usize {
        let mut input = bytes;
        if let Phase::Connecting(door, None) = &self.0
            && let Some(body) =
                split_connect(&mut input, door.settings.max_connect_size).transpose()
        {
            self.handle_connect(body, encoder_for(bytes), None, out);
        }
        if let Phase::Connected(connected) = &mut self.0 {
            connected.receive(&mut input, out);
        }
        bytes.len() - input.len()
    }

    fn advance(&mut self, out: &mut Output) {
        if let Phase::Connecting(_, waiting) = &mut self.0
            && let Some(waiting) = waiting.take_if(|it| it.login.verdict().is_some())
        {
            let Waiting { body, encoder, login } = *waiting;
            self.handle_connect(Ok(&body), encoder, Some(login), out);
        }
        if let Phase::Connected(connected) = &mut self.0 {
            connected.advance(out);
        }
    }

    fn wants(&self) -> Wants {
        match &self.0 {
            Phase::Connecting(_, waiting) => {
                Wants { input: waiting.is_none(), ..Wants::ONLY_INPUT }
            }
            Phase::Connected(connected) => connected.wants(),
        }
    }

    fn pulse(&self) -> Option<Pulse> {
        let Phase::Connected(connected) = &self.0 else { return None };
        Some(connected.pulse())
    }

    fn heartbeat(&mut self, out: &mut Output) {
        if let Phase::Connected(connected) = &self.0 {
            connected.heartbeat(out);
        }
    }

    fn close(&mut self, closure: Closure, out: &mut Output) {
        let Phase::Connected(connected) = &self.0 else { return };
        let fault = match closure {
            Closure::Shutdown => {
                reason::SERVER_SHUTTING_DOWN.because("the broker is shutting down")
            }
            Closure::Unavailable => {
                reason::UNSPECIFIED_ERROR.because("the broker cannot write to its storage")
            }
            Closure::TakenOver => {
                reason::SESSION_TAKEN_OVER.because("another connection has the same client id")
            }
            Closure::Forced(reason) => reason::ADMINISTRATIVE_ACTION.because(reason),
            Closure::Expired => reason::MAXIMUM_CONNECT_TIME.because("the token has expired"),
            Closure::Unauthorized(cause) => reason::NOT_AUTHORIZED.because(cause),
            Closure::Fault => reason::UNSPECIFIED_ERROR.because(closure),
            Closure::Silence => reason::KEEP_ALIVE_TIMEOUT
                .because("nothing came for one and a half keep-alive intervals"),
        };
        connected.interrupt(&fault, out);
    }
}

/// Something that is not MQTT is refused at its first byte.
fn split_connect<'a>(input: &mut &'a [u8], max_size: usize) -> Result<Option<&'a [u8]>, Fault> {
    if input.first().is_some_and(|first| *first != kind::CONNECT) {
        return Err(PROTOCOL_ERROR.because("the first packet is not CONNECT"));
    }
    let version = named_version(&mut Cursor::new(input));
    Ok(split_packet(input, version, max_size)?.map(|(_, body)| body))
}
