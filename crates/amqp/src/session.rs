//! One AMQP connection, as the driver sees it.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::codec::Cursor;
use ferrymq_broker::{Broker, Closure, RefusalKind};
use ferrymq_net::{Ending, Output, Peer, Pulse, Session, Wants};

use crate::Settings;
use crate::codec::{
    Fields, Frame, Frames, HEARTBEAT, METHOD, Method, MethodId, PROTOCOL_HEADER, START_OK, Sender,
    put_heartbeat,
};
use crate::exception::{CONNECTION_FORCED, Exception, INTERNAL_ERROR};
use crate::handshake::{Handshake, OLD_PROTOCOL_HEADER};
use crate::open::Open;

/// A client may miss two heartbeats.
const HEARTBEATS_TO_SILENCE: u32 = 3;

pub struct AmqpSession {
    peer: Peer,
    phase: Phase,
}

enum Phase {
    AwaitingHeader(Arc<Broker>, Arc<Settings>),
    Handshake(Box<Handshake>),
    Open(Box<Open>),
}

impl AmqpSession {
    pub fn new(broker: Arc<Broker>, settings: Arc<Settings>, peer: Peer) -> Self {
        Self { peer, phase: Phase::AwaitingHeader(broker, settings) }
    }

    fn refuse(&self, exception: &Exception, cause: MethodId, out: &mut Output) {
        tracing::warn!(peer = %self.peer.address, cause = ?exception.text, "refused an AMQP connection");
        out.frame(|out| Method::ConnectionClose(exception.to_close(cause)).encode(0, out));
        out.finish(Ending::Normal);
    }

    /// Handles one frame before the connection is open. Returns whether there was one.
    fn shake_hands(
        &mut self,
        input: &mut Cursor,
        cause: &mut MethodId,
        out: &mut Output,
    ) -> Result<bool, Exception> {
        let Phase::Handshake(handshake) = &mut self.phase else { return Ok(false) };
        if handshake.is_logging_in() {
            return Ok(false);
        }
        let mut frames = Frames { input: *input, frame_max: handshake.terms.frame_max };
        let Some(Frame { kind, channel, payload }) = frames.next_frame()? else { return Ok(false) };
        *input = frames.input;
        match (kind, channel) {
            (HEARTBEAT, 0) => return Ok(true),
            (METHOD, 0) => {}
            _ => return Err(handshake.out_of_turn()),
        }
        let (id, fields) = Fields::of(payload)?;
        *cause = id;
        match fields.method(id, Sender::Client)? {
            Method::ConnectionClose(_) => {
                out.frame(|out| Method::ConnectionCloseOk.encode(0, out));
                out.finish(Ending::Normal);
            }
            method => {
                if let Some(link) = handshake.handle(method, &self.peer, out)? {
                    self.phase =
                        Phase::Open(Box::new(Open::new(link, &self.peer, handshake.terms)));
                }
            }
        }
        Ok(!out.is_finished())
    }
}

impl Session for AmqpSession {
    fn receive(&mut self, bytes: &[u8], out: &mut Output) -> usize {
        let mut input = Cursor::new(bytes);
        if let Phase::AwaitingHeader(broker, settings) = &self.phase {
            match input.array() {
                Ok(PROTOCOL_HEADER | OLD_PROTOCOL_HEADER) => {
                    let handshake =
                        Handshake::start(broker.clone(), settings.clone(), &self.peer, out);
                    self.phase = Phase::Handshake(Box::new(handshake));
                }
                Ok(_) => {
                    out.frame(|out| out.extend_from_slice(&PROTOCOL_HEADER));
                    out.finish(Ending::Malformed);
                }
                Err(_) => {}
            }
        }
        loop {
            let mut cause = MethodId::default();
            match self.shake_hands(&mut input, &mut cause, out) {
                Ok(true) => {}
                Ok(false) => break,
                Err(exception) => {
                    self.refuse(&exception, cause, out);
                    break;
                }
            }
        }
        if let Phase::Open(open) = &mut self.phase {
            open.receive(&mut input, out);
        }
        bytes.len() - input.rest().len()
    }

    fn advance(&mut self, out: &mut Output) {
        match &mut self.phase {
            Phase::Open(open) => open.advance(out),
            Phase::Handshake(handshake) => {
                if let Err(exception) = handshake.advance(out) {
                    self.refuse(&exception, START_OK, out);
                }
            }
            Phase::AwaitingHeader(..) => {}
        }
    }

    fn wants(&self) -> Wants {
        match &self.phase {
            Phase::Open(open) => open.wants(),
            Phase::Handshake(handshake) => {
                Wants { input: !handshake.is_logging_in(), ..Wants::ONLY_INPUT }
            }
            Phase::AwaitingHeader(..) => Wants::ONLY_INPUT,
        }
    }

    fn pulse(&self) -> Option<Pulse> {
        let Phase::Open(open) = &self.phase else { return None };
        let interval =
            Some(Duration::from_secs(open.terms().heartbeat.into())).filter(|it| !it.is_zero());
        Some(Pulse {
            send_every: interval.map(|it| it / 2),
            silence_limit: interval.map(|it| it * HEARTBEATS_TO_SILENCE),
        })
    }

    fn heartbeat(&mut self, out: &mut Output) {
        out.frame(put_heartbeat);
    }

    fn close(&mut self, closure: Closure, out: &mut Output) {
        let forced = |reason| {
            CONNECTION_FORCED
                .because(format_args!("broker forced connection closure with reason '{reason}'"))
        };
        let exception = &match closure {
            Closure::Shutdown => forced("shutdown"),
            Closure::Unavailable => forced("storage unavailable"),
            Closure::Forced(reason) => CONNECTION_FORCED.because(reason),
            Closure::Expired => RefusalKind::AccessRefused.because("the token has expired").into(),
            Closure::Unauthorized(cause) => RefusalKind::AccessRefused.because(cause).into(),
            Closure::Fault => INTERNAL_ERROR.because(closure),
            Closure::Silence if !matches!(self.phase, Phase::Open(_)) => {
                CONNECTION_FORCED.because("the connection was not opened in time")
            }
            // The specification has a silent peer dropped without a word.
            Closure::Silence | Closure::TakenOver => return,
        };
        if !matches!(self.phase, Phase::AwaitingHeader(..)) {
            out.frame(|out| {
                Method::ConnectionClose(exception.to_close(MethodId::default())).encode(0, out)
            });
        }
    }
}
