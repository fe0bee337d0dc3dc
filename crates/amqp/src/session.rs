//! One AMQP connection, as the driver sees it.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Gateway};
use ferrymq_message::RefusalKind;
use ferrymq_message::codec::Cursor;
use ferrymq_net::{
    AsyncSession, ControlFrames, Ending, FrameHandler, Heartbeat, Input, Interest, Output, Peer,
    Session, Step, Suspendable,
};
use ferrymq_queue::{CloseReason, Inbox};

use crate::Settings;
use crate::codec::{
    Fields, Frame, Frames, HEARTBEAT, METHOD, Method, MethodId, PROTOCOL_HEADER, START_OK, Side,
    put_heartbeat,
};
use crate::exception::{CONNECTION_FORCED, Exception, INTERNAL_ERROR};
use crate::handshake::{Handshake, OLD_PROTOCOL_HEADER};
use crate::open::{Open, Wait};

/// A client may miss two heartbeats.
const HEARTBEATS_TO_SILENCE: u32 = 3;

pub fn new_session(broker: Arc<Broker>, settings: Arc<Settings>, peer: Peer) -> impl Session {
    Suspendable::new(AmqpSession { peer, phase: Phase::AwaitingHeader(broker, settings) })
}

struct AmqpSession {
    peer: Peer,
    phase: Phase,
}

enum Phase {
    AwaitingHeader(Arc<Broker>, Arc<Settings>),
    Handshake(Box<Handshake>),
    Open(Box<Open>),
}

enum Operation {
    /// This holds the payload of `connection.start-ok`.
    LogIn(Box<[u8]>),
    /// This holds the id and the payload of `connection.open`.
    EnterVhost(MethodId, Box<[u8]>),
    OfConnection(Wait),
}

impl AmqpSession {
    fn refuse(&self, exception: &Exception, cause: MethodId, out: &mut Output) {
        tracing::warn!(peer = %self.peer.address, cause = ?exception.text, "refused an AMQP connection");
        if let Phase::Handshake(handshake) = &self.phase {
            handshake.broker.client_history.note_refused_connection(
                &self.peer,
                "amqp",
                &exception.text,
            );
        }
        out.frame(|out| Method::ConnectionClose(exception.to_close(cause)).encode(0, out));
        out.finish(Ending::Normal);
    }

    /// Sets `cause` to the method that an exception would be about.
    fn handle_handshake_frame(
        &mut self,
        input: &mut &[u8],
        cause: &mut MethodId,
        out: &mut Output,
    ) -> Result<Step<Operation>, Exception> {
        let Phase::Handshake(handshake) = &mut self.phase else { return Ok(Step::Stop) };
        let frame_max = handshake.negotiated.frame_max;
        let mut frames = Frames { input: Cursor::new(input), frame_max };
        let Some(Frame { kind, channel, payload }) = frames.next_frame()? else {
            return Ok(Step::Stop);
        };
        *input = frames.input.rest();
        match (kind, channel) {
            (HEARTBEAT, 0) => return Ok(Step::Next),
            (METHOD, 0) => {}
            _ => return Err(handshake.unexpected_method()),
        }
        let (id, fields) = Fields::of(payload)?;
        *cause = id;
        match fields.method(id, Side::Client)? {
            Method::ConnectionClose(_) => {
                out.frame(|out| Method::ConnectionCloseOk.encode(0, out));
                out.finish(Ending::Normal);
            }
            method if handshake.is_login(&method) => {
                return Ok(Step::Await(Operation::LogIn(payload.into())));
            }
            Method::ConnectionOpen { .. } => {
                return Ok(Step::Await(Operation::EnterVhost(id, payload.into())));
            }
            method => handshake.tune(method)?,
        }
        Ok(Step::Next)
    }
}

/// The session itself handles the frames until the connection is open.
impl FrameHandler for AmqpSession {
    type Operation = Operation;

    fn takes_frames(&self) -> bool {
        !matches!(self.phase, Phase::Open(_))
    }

    fn publishing_gateway(&mut self, _: &[u8]) -> Option<&mut Gateway> {
        None
    }

    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Operation> {
        let Phase::AwaitingHeader(broker, settings) = &self.phase else {
            let mut cause = MethodId::default();
            return self.handle_handshake_frame(input, &mut cause, out).unwrap_or_else(
                |exception| {
                    self.refuse(&exception, cause, out);
                    Step::Stop
                },
            );
        };
        let Some((header, rest)) = input.split_first_chunk() else { return Step::Stop };
        *input = rest;
        if matches!(*header, PROTOCOL_HEADER | OLD_PROTOCOL_HEADER) {
            let handshake = Handshake::start(broker.clone(), settings.clone(), &self.peer, out);
            self.phase = Phase::Handshake(Box::new(handshake));
        } else {
            out.frame(|out| out.extend_from_slice(&PROTOCOL_HEADER));
            out.finish(Ending::Malformed);
        }
        Step::Next
    }
}

impl AsyncSession for AmqpSession {
    type Operation = Operation;
    type Control = Control;

    fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Operation> {
        if let Some(login) = input.feed(self, out) {
            return Some(login);
        }
        let Phase::Open(open) = &mut self.phase else { return None };
        input.feed(&mut **open, out).map(Operation::OfConnection)
    }

    async fn perform(&mut self, operation: Operation, out: &mut Output<'_>) {
        match (operation, &mut self.phase) {
            (Operation::LogIn(payload), Phase::Handshake(handshake)) => {
                if let Err(exception) = handshake.log_in(&payload, &self.peer, out).await {
                    self.refuse(&exception, START_OK, out);
                }
            }
            (Operation::EnterVhost(id, payload), Phase::Handshake(handshake)) => {
                match handshake.open(&payload, &self.peer, out).await {
                    Ok(gateway) => {
                        let open = Open::new(gateway, &self.peer, handshake);
                        self.phase = Phase::Open(Box::new(open));
                    }
                    Err(exception) => self.refuse(&exception, id, out),
                }
            }
            (Operation::OfConnection(wait), Phase::Open(open)) => open.perform(wait, out).await,
            _ => unreachable!("an operation runs in the phase that gave it"),
        }
    }

    fn advance(&mut self, out: &mut Output) {
        if let Phase::Open(open) = &mut self.phase {
            open.advance(out);
        }
    }

    fn interest(&self) -> Interest {
        match &self.phase {
            Phase::Open(open) => open.interest(),
            Phase::AwaitingHeader(..) | Phase::Handshake(_) => Interest::ONLY_INPUT,
        }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        let Phase::Open(open) = &self.phase else { return None };
        let seconds = open.negotiated().heartbeat;
        let interval = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        Some(Heartbeat {
            send_every: interval.map(|it| it / 2),
            silence_limit: interval.map(|it| it * HEARTBEATS_TO_SILENCE),
        })
    }

    fn control(&self) -> Control {
        match self.phase {
            Phase::AwaitingHeader(..) => Control::AwaitingHeader,
            Phase::Handshake(_) => Control::Handshake,
            Phase::Open(_) => Control::Open,
        }
    }

    fn inbox(&self) -> &Arc<Inbox> {
        &self.peer.inbox
    }
}

/// What the broker says when it closes a connection depends on the connection's phase.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Control {
    AwaitingHeader,
    Handshake,
    Open,
}

impl ControlFrames for Control {
    fn write_heartbeat(self, out: &mut Output) {
        out.frame(put_heartbeat);
    }

    fn write_close(self, close_reason: CloseReason, out: &mut Output) {
        let forced = |reason| {
            CONNECTION_FORCED
                .because(format_args!("broker forced connection closure with reason '{reason}'"))
        };
        let exception = match close_reason {
            CloseReason::Shutdown => forced("shutdown"),
            CloseReason::Unavailable => forced("storage unavailable"),
            CloseReason::NoQuorum => forced("no quorum"),
            CloseReason::Forced(reason) => CONNECTION_FORCED.because(reason),
            CloseReason::Expired => {
                RefusalKind::AccessRefused.because("the token has expired").into()
            }
            CloseReason::Unauthorized(cause) => RefusalKind::AccessRefused.because(cause).into(),
            CloseReason::InternalError => INTERNAL_ERROR.because(close_reason),
            CloseReason::IdleTimeout if self != Self::Open => {
                CONNECTION_FORCED.because("the connection was not opened in time")
            }
            // The specification has a silent peer dropped without a word.
            CloseReason::IdleTimeout | CloseReason::TakenOver => return,
        };
        if self != Self::AwaitingHeader {
            let close = Method::ConnectionClose(exception.to_close(MethodId::default()));
            out.frame(|out| close.encode(0, out));
        }
    }
}
