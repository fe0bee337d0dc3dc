//! A session in its transport: bytes in and bytes out, with no socket.

use std::sync::Arc;

use ferrymq_queue::CloseReason;

use crate::output::Framing;
use crate::websocket::WebSocket;
use crate::{Ending, Output, Session, WebSocketRules};

pub struct Connection<S> {
    session: S,
    websocket: Option<Box<WebSocket>>,
    /// An idle connection has none, and so owns no buffer.
    unparsed: Option<Box<Unparsed>>,
}

/// Input that the session has not used.
#[derive(Default)]
struct Unparsed {
    bytes: Vec<u8>,
    /// Whether they may hold whole frames, because the session stopped to wait.
    may_have_frames: bool,
}

impl Unparsed {
    /// Gives the session these bytes and then `buffer[start..]`, and keeps what it leaves. Of the
    /// two, the shorter is copied to the other.
    fn feed(
        &mut self,
        session: &mut impl Session,
        buffer: &mut [u8],
        start: usize,
        out: &mut Output,
    ) {
        let is_shorter = self.bytes.len() <= buffer.len() - start;
        match start.checked_sub(self.bytes.len()).filter(|_| is_shorter) {
            Some(first) => {
                buffer[first..start].copy_from_slice(&self.bytes);
                let used = session.receive(&buffer[first..], out);
                self.bytes = buffer[first + used..].to_vec();
            }
            None => {
                self.bytes.extend_from_slice(&buffer[start..]);
                let used = session.receive(&self.bytes, out);
                if used > 0 {
                    self.bytes = self.bytes.split_off(used);
                }
            }
        }
        self.may_have_frames =
            !self.bytes.is_empty() && (out.has_deferred_input || !session.interest().input);
    }
}

impl<S: Session> Connection<S> {
    pub fn new(session: S, websocket: Option<Arc<WebSocketRules>>) -> Self {
        let websocket = websocket.map(|rules| Box::new(WebSocket::new(rules)));
        Self { session, websocket, unparsed: None }
    }

    pub fn session(&self) -> &S {
        &self.session
    }

    pub fn wants_input(&self) -> bool {
        !self.has_unprocessed_input() && self.session.interest().input
    }

    /// Whether the session has yet to get to input that it has been given.
    pub(crate) fn has_unprocessed_input(&self) -> bool {
        self.unparsed.as_ref().is_some_and(|it| it.may_have_frames)
    }

    pub(crate) fn unparsed_len(&self) -> usize {
        self.unparsed.as_ref().map_or(0, |it| it.bytes.len())
    }

    /// Takes one turn, with `buffer[start..]` as new input. What lies before `start` is scratch
    /// space: a partial frame that fits there spares copying all the input behind it.
    /// Returns whether the input was a sign of life.
    pub fn turn(&mut self, buffer: &mut [u8], start: usize, out: &mut Output) -> bool {
        let mut unparsed = self.unparsed.take().map_or_else(Unparsed::default, |it| *it);
        let mut end = buffer.len();
        let earlier_len = unparsed.bytes.len();
        if let Some(websocket) = &mut self.websocket {
            let upgraded = |upgrade| self.session.upgraded(upgrade);
            end =
                start + websocket.decode(&mut buffer[start..], &mut unparsed.bytes, out, upgraded);
        }
        let has_input = end > start || unparsed.bytes.len() > earlier_len;
        self.set_framing(out);
        if has_input {
            unparsed.feed(&mut self.session, &mut buffer[..end], start, out);
        }
        while !out.is_finished() {
            self.session.advance(out);
            if !(unparsed.may_have_frames && self.session.interest().input)
                || out.is_finished()
                || out.has_deferred_input
            {
                break;
            }
            unparsed.feed(&mut self.session, &mut [], 0, out);
        }
        if !unparsed.bytes.is_empty() {
            self.unparsed = Some(Box::new(unparsed));
        }
        if self.websocket.as_ref().is_some_and(|websocket| websocket.has_ended())
            && !self.has_unprocessed_input()
            && !self.session.is_suspended()
        {
            out.finish(Ending::Normal);
        }
        self.close_websocket_if_finished(out);
        has_input
            || (buffer.len() > start
                && self.websocket.as_ref().is_some_and(|websocket| websocket.pings()))
    }

    pub(crate) fn write_heartbeat(&mut self, out: &mut Output) {
        self.set_framing(out);
        self.session.write_heartbeat(out);
    }

    /// Asks the client's WebSocket for a sign of life, if that is the transport and it counts.
    pub(crate) fn ping(&self, out: &mut Output) {
        if let Some(websocket) = &self.websocket {
            websocket.ping(out);
        }
    }

    pub fn close(&mut self, close_reason: CloseReason, out: &mut Output) {
        self.set_framing(out);
        match &self.websocket {
            Some(websocket) if !websocket.is_upgraded() => {
                websocket.abort_upgrade(&close_reason, out)
            }
            _ => self.session.close(close_reason, out),
        }
        out.finish(Ending::Normal);
        self.close_websocket_if_finished(out);
    }

    fn set_framing(&self, out: &mut Output) {
        out.framing =
            self.websocket.as_ref().map_or(Framing::Stream, |websocket| websocket.framing());
    }

    fn close_websocket_if_finished(&self, out: &mut Output) {
        if let (Some(websocket), Some(ending)) = (&self.websocket, out.ending) {
            websocket.close(ending, out);
        }
    }
}
