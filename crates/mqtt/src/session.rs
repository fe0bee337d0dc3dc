//! One MQTT connection, as the driver sees it.

use std::sync::Arc;

use ferrymq_broker::{Broker, Gateway};
use ferrymq_message::codec::Cursor;
use ferrymq_net::{
    AsyncSession, ControlFrames, Ending, FrameHandler, Heartbeat, Input, Interest, Output, Peer,
    Session, Step, Suspendable,
};
use ferrymq_queue::{CloseReason, Inbox};

use crate::Settings;
use crate::codec::connect::{encoder_for, named_version};
use crate::codec::encode::{Encoder, packet};
use crate::codec::packet::check_flags;
use crate::codec::reason::{self, MALFORMED_PACKET, MqttError, PROTOCOL_ERROR};
use crate::codec::{kind, split_packet};
use crate::connect::connect;
use crate::connected::{Connected, Wait};
use crate::login::NewConnection;

pub fn new_session(broker: Arc<Broker>, settings: Arc<Settings>, peer: Peer) -> impl Session {
    let inbox = peer.inbox.clone();
    let phase = Phase::New(Box::new(NewConnection { broker, settings, peer }));
    Suspendable::new(MqttConnection { inbox, phase })
}

struct MqttConnection {
    inbox: Arc<Inbox>,
    phase: Phase,
}

enum Phase {
    New(Box<NewConnection>),
    Connected(Box<Connected>),
}

pub(crate) enum Operation {
    Connect { body: Box<[u8]>, encoder: Encoder },
    Connected(Wait),
}

impl AsyncSession for MqttConnection {
    type Operation = Operation;
    type Control = Control;

    fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Operation> {
        match &mut self.phase {
            Phase::New(connection) => input.feed(&mut **connection, out),
            Phase::Connected(connected) => connected.receive(input, out).map(Operation::Connected),
        }
    }

    async fn perform(&mut self, operation: Operation, out: &mut Output<'_>) {
        match (operation, &mut self.phase) {
            (Operation::Connect { body, encoder }, Phase::New(connection)) => {
                match connect(&body, encoder, connection).await {
                    Ok(connected) => self.phase = Phase::Connected(Box::new(connected)),
                    Err(error) => refuse(connection, &error, encoder, out),
                }
            }
            (Operation::Connected(wait), Phase::Connected(connected)) => {
                connected.perform(wait).await
            }
            _ => unreachable!("an operation runs in the phase that gave it"),
        }
    }

    fn advance(&mut self, out: &mut Output) {
        if let Phase::Connected(connected) = &mut self.phase {
            connected.advance(out);
        }
    }

    fn interest(&self) -> Interest {
        self.connected().map_or(Interest::ONLY_INPUT, |it| it.writer().outbox.interest())
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        self.connected().map(Connected::heartbeat)
    }

    fn control(&self) -> Control {
        let writer = self.connected().map(Connected::writer);
        Control(writer.filter(|it| it.has_sent_connack()).map(|it| it.encoder))
    }

    fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }
}

impl MqttConnection {
    fn connected(&self) -> Option<&Connected> {
        match &self.phase {
            Phase::New(_) => None,
            Phase::Connected(connected) => Some(connected),
        }
    }
}

impl FrameHandler for NewConnection {
    type Operation = Operation;

    fn takes_frames(&self) -> bool {
        true
    }

    fn publishing_gateway(&mut self, _: &[u8]) -> Option<&mut Gateway> {
        None
    }

    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Operation> {
        let packet = *input;
        match split_connect(input, self.settings.max_connect_size) {
            Ok(Some(body)) => {
                return Step::Await(Operation::Connect {
                    body: body.into(),
                    encoder: encoder_for(packet),
                });
            }
            Ok(None) => {}
            Err(error) => refuse(self, &error, encoder_for(packet), out),
        }
        Step::Stop
    }
}

/// There is no encoder until the CONNACK has been sent, since nothing may come before that.
#[derive(Clone, Copy)]
struct Control(Option<Encoder>);

impl ControlFrames for Control {
    /// PINGRESP is the one packet that asks nothing of a client.
    fn write_heartbeat(self, out: &mut Output) {
        if self.0.is_some() {
            out.frame(|out| out.extend_from_slice(&packet(kind::PINGRESP, &[])));
        }
    }

    fn write_close(self, close_reason: CloseReason, out: &mut Output) {
        let Some(encoder) = self.0 else { return };
        let error = match close_reason {
            CloseReason::Shutdown => {
                reason::SERVER_SHUTTING_DOWN.because("the broker is shutting down")
            }
            CloseReason::NoQuorum => reason::UNSPECIFIED_ERROR.because("no quorum"),
            CloseReason::Unavailable => {
                reason::UNSPECIFIED_ERROR.because("the broker cannot write to its storage")
            }
            CloseReason::TakenOver => {
                reason::SESSION_TAKEN_OVER.because("another connection has the same client id")
            }
            CloseReason::Forced(reason) => reason::ADMINISTRATIVE_ACTION.because(reason),
            CloseReason::Expired => reason::MAXIMUM_CONNECT_TIME.because("the token has expired"),
            CloseReason::Unauthorized(cause) => reason::NOT_AUTHORIZED.because(cause),
            CloseReason::InternalError => reason::UNSPECIFIED_ERROR.because(close_reason),
            CloseReason::IdleTimeout => reason::KEEP_ALIVE_TIMEOUT
                .because("nothing came for one and a half keep-alive intervals"),
        };
        out.frame(|out| out.extend_from_slice(&encoder.disconnect(&error)));
    }
}

fn refuse(connection: &NewConnection, error: &MqttError, encoder: Encoder, out: &mut Output) {
    let NewConnection { broker, peer, .. } = connection;
    broker.client_history.note_refused_connection(peer, "mqtt", &error.detail);
    tracing::warn!(peer = %peer.address, cause = ?error.detail, "refused an MQTT connection");
    out.frame(|out| out.extend_from_slice(&encoder.refuse(error)));
    out.finish(if error.reason == MALFORMED_PACKET { Ending::Malformed } else { Ending::Normal });
}

/// Something that is not MQTT is refused at its first byte.
fn split_connect<'a>(input: &mut &'a [u8], max_size: usize) -> Result<Option<&'a [u8]>, MqttError> {
    if input.first().is_some_and(|first| first & 0xf0 != kind::CONNECT) {
        return Err(PROTOCOL_ERROR.because("the first packet is not CONNECT"));
    }
    let version = named_version(&mut Cursor::new(input));
    let Some((first, body)) = split_packet(input, version, max_size)? else { return Ok(None) };
    check_flags(first, version).map(|()| Some(body))
}
