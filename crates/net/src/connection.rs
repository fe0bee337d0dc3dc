//! A session in its transport: bytes in and bytes out, with no socket.

use std::mem;
use std::sync::Arc;

use ferrymq_broker::Closure;

use crate::output::Framing;
use crate::websocket::WebSocket;
use crate::{Ending, Output, Session, WebSocketRules};

pub struct Connection<S> {
    session: S,
    websocket: Option<Box<WebSocket>>,
    /// Input that the session has not used. An idle connection has none, and so owns no buffer.
    kept: Vec<u8>,
    /// Whether `kept` may hold whole frames, because the session stopped to wait.
    is_behind: bool,
}

impl<S: Session> Connection<S> {
    pub fn new(session: S, websocket: Option<Arc<WebSocketRules>>) -> Self {
        let websocket = websocket.map(|rules| Box::new(WebSocket::new(rules)));
        Self { session, websocket, kept: Vec::new(), is_behind: false }
    }

    pub fn session(&self) -> &S {
        &self.session
    }

    pub fn wants_input(&self) -> bool {
        !self.is_behind && self.session.wants().input
    }

    /// Whether the session has yet to get to input that it has been given.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub(crate) fn unused_input(&self) -> usize {
        self.kept.len()
    }

    /// Takes one turn, with `buffer[start..]` as new input. What lies before `start` is scratch
    /// space: a partial frame that fits there spares copying all the input behind it.
    /// Returns whether the input was a sign of life.
    pub fn turn(&mut self, buffer: &mut [u8], start: usize, out: &mut Output) -> bool {
        let (mut end, known) = (buffer.len(), self.kept.len());
        if let Some(websocket) = &mut self.websocket {
            let upgraded = |upgrade| self.session.upgraded(upgrade);
            end = start + websocket.unwrap(&mut buffer[start..], &mut self.kept, out, upgraded);
        }
        let has_input = end > start || self.kept.len() > known;
        self.adopt(out);
        if has_input {
            // Of the partial frame and the new input, the shorter is copied to the other.
            match start.checked_sub(self.kept.len()).filter(|_| self.kept.len() <= end - start) {
                Some(first) => {
                    buffer[first..start].copy_from_slice(&self.kept);
                    let used = self.session.receive(&buffer[first..end], out);
                    self.kept = buffer[first + used..end].to_vec();
                    self.note_progress(out);
                }
                None => {
                    self.kept.extend_from_slice(&buffer[start..end]);
                    self.receive_kept(out);
                }
            }
        }
        while !out.is_finished() {
            self.session.advance(out);
            if !(self.is_behind && self.session.wants().input)
                || out.is_finished()
                || out.has_put_off_input
            {
                break;
            }
            self.receive_kept(out);
        }
        if !self.is_behind && self.websocket.as_ref().is_some_and(|websocket| websocket.has_ended())
        {
            out.finish(Ending::Normal);
        }
        self.seal(out);
        has_input
            || (buffer.len() > start
                && self.websocket.as_ref().is_some_and(|websocket| websocket.pings()))
    }

    pub(crate) fn heartbeat(&mut self, out: &mut Output) {
        self.adopt(out);
        self.session.heartbeat(out);
    }

    /// Asks the client's WebSocket for a sign of life, if that is the transport and it counts.
    pub(crate) fn ping(&self, out: &mut Output) {
        self.websocket.iter().for_each(|websocket| websocket.ping(out));
    }

    pub fn close(&mut self, closure: Closure, out: &mut Output) {
        self.adopt(out);
        match &self.websocket {
            Some(websocket) if !websocket.is_upgraded() => websocket.give_up(&closure, out),
            _ => self.session.close(closure, out),
        }
        out.finish(Ending::Normal);
        self.seal(out);
    }

    fn receive_kept(&mut self, out: &mut Output) {
        let used = self.session.receive(&self.kept, out);
        if used > 0 {
            let mut kept = mem::take(&mut self.kept);
            self.kept = kept.split_off(used);
        }
        self.note_progress(out);
    }

    fn note_progress(&mut self, out: &Output) {
        self.is_behind =
            !self.kept.is_empty() && (out.has_put_off_input || !self.session.wants().input);
    }

    fn adopt(&self, out: &mut Output) {
        out.framing =
            self.websocket.as_ref().map_or(Framing::Stream, |websocket| websocket.framing());
    }

    fn seal(&self, out: &mut Output) {
        if let (Some(websocket), Some(ending)) = (&self.websocket, out.ending) {
            websocket.close(ending, out);
        }
    }
}
