//! A session in its transport: bytes in and bytes out, with no socket.

use std::mem;
use std::sync::Arc;

use ferrymq_queue::CloseReason;

use crate::output::Framing;
use crate::websocket::WebSocket;
use crate::{Ending, Output, Session, WebSocketRules};

pub struct Connection<S> {
    session: S,
    websocket: Option<Box<WebSocket>>,
    /// Input that the session has not used. An idle connection has none, and so owns no buffer.
    unparsed: Vec<u8>,
    /// Whether `unparsed` may hold whole frames, because the session stopped to wait.
    has_unprocessed_input: bool,
}

impl<S: Session> Connection<S> {
    pub fn new(session: S, websocket: Option<Arc<WebSocketRules>>) -> Self {
        let websocket = websocket.map(|rules| Box::new(WebSocket::new(rules)));
        Self { session, websocket, unparsed: Vec::new(), has_unprocessed_input: false }
    }

    pub fn session(&self) -> &S {
        &self.session
    }

    pub fn wants_input(&self) -> bool {
        !self.has_unprocessed_input && self.session.interest().input
    }

    /// Whether the session has yet to get to input that it has been given.
    pub(crate) fn has_unprocessed_input(&self) -> bool {
        self.has_unprocessed_input
    }

    pub(crate) fn unparsed_len(&self) -> usize {
        self.unparsed.len()
    }

    /// Takes one turn, with `buffer[start..]` as new input. What lies before `start` is scratch
    /// space: a partial frame that fits there spares copying all the input behind it.
    /// Returns whether the input was a sign of life.
    pub fn turn(&mut self, buffer: &mut [u8], start: usize, out: &mut Output) -> bool {
        let mut end = buffer.len();
        let earlier_len = self.unparsed.len();
        if let Some(websocket) = &mut self.websocket {
            let upgraded = |upgrade| self.session.upgraded(upgrade);
            end = start + websocket.decode(&mut buffer[start..], &mut self.unparsed, out, upgraded);
        }
        let has_input = end > start || self.unparsed.len() > earlier_len;
        self.set_framing(out);
        if has_input {
            // Of the partial frame and the new input, the shorter is copied to the other.
            match start
                .checked_sub(self.unparsed.len())
                .filter(|_| self.unparsed.len() <= end - start)
            {
                Some(first) => {
                    buffer[first..start].copy_from_slice(&self.unparsed);
                    let used = self.session.receive(&buffer[first..end], out);
                    self.unparsed = buffer[first + used..end].to_vec();
                    self.note_progress(out);
                }
                None => {
                    self.unparsed.extend_from_slice(&buffer[start..end]);
                    self.receive_unparsed(out);
                }
            }
        }
        while !out.is_finished() {
            self.session.advance(out);
            if !(self.has_unprocessed_input && self.session.interest().input)
                || out.is_finished()
                || out.has_deferred_input
            {
                break;
            }
            self.receive_unparsed(out);
        }
        if self.websocket.as_ref().is_some_and(|websocket| websocket.has_ended())
            && !self.has_unprocessed_input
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

    fn receive_unparsed(&mut self, out: &mut Output) {
        let used = self.session.receive(&self.unparsed, out);
        if used > 0 {
            let mut unparsed = mem::take(&mut self.unparsed);
            self.unparsed = unparsed.split_off(used);
        }
        self.note_progress(out);
    }

    fn note_progress(&mut self, out: &Output) {
        self.has_unprocessed_input =
            !self.unparsed.is_empty() && (out.has_deferred_input || !self.session.interest().input);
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
