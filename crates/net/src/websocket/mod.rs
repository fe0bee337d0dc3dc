//! The server's side of RFC 6455, for protocols that read their messages as one stream of bytes.
//!
//! Frames are unwrapped in the read buffer as they arrive, so no message is ever assembled here,
//! and it is the protocol's own limits that bound memory.

mod decoder;
pub(crate) mod frame;
mod handshake;
mod rules;
mod session;

use std::mem;
use std::sync::Arc;

use ferrymq_queue::CloseReason;

use self::decoder::{Decoder, Event};
use self::frame::{
    CLOSE, INVALID_PAYLOAD, NORMAL_CLOSURE, PING, PONG, PROTOCOL_ERROR, put_control,
};
use self::handshake::Accepted;
pub use self::rules::{END_OF_MESSAGE, Upgrade, WebSocketRules};
pub use self::session::WebSocketSession;
use crate::output::Framing;
use crate::{Ending, Output, http};

pub(crate) struct WebSocket {
    rules: Arc<WebSocketRules>,
    state: State,
}

enum State {
    /// The request so far.
    Upgrading(Vec<u8>),
    Refused,
    Open(Decoder),
    /// The client closed, or broke the rules. This is the code to answer with.
    Ended(u16),
}

impl WebSocket {
    pub(crate) fn new(rules: Arc<WebSocketRules>) -> Self {
        Self { rules, state: State::Upgrading(Vec::new()) }
    }

    pub(crate) fn is_upgraded(&self) -> bool {
        matches!(self.state, State::Open(_) | State::Ended(_))
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Refused | State::Ended(_))
    }

    pub(crate) fn framing(&self) -> Framing {
        if self.rules.sends_text { Framing::Text } else { Framing::Binary }
    }

    /// Moves the payload that `input` carries to its start, and returns its length. What has to be
    /// followed by [`END_OF_MESSAGE`] goes to `unparsed` instead, since `input` may have no room for that.
    pub(crate) fn decode(
        &mut self,
        input: &mut [u8],
        unparsed: &mut Vec<u8>,
        out: &mut Output,
        upgraded: impl FnOnce(Upgrade),
    ) -> usize {
        let mut read = 0;
        if let State::Upgrading(request) = &mut self.state {
            let known = request.len();
            request.extend_from_slice(input);
            match handshake::answer(request, &self.rules, out.bytes) {
                Ok(None) => {}
                Ok(Some(Accepted { len, rules, upgrade })) => {
                    upgraded(upgrade);
                    read = len - known;
                    self.state = State::Open(Decoder::new(&rules, self.rules.max_frame));
                    self.rules = rules;
                }
                Err(handshake::Refused) => self.state = State::Refused,
            }
        }
        let State::Open(decoder) = &mut self.state else { return 0 };
        let mut written = 0;
        while let Some(event) = decoder.decode(input, &mut read, &mut written) {
            match event {
                Event::Ping(payload) => put_control(out.bytes, PONG, &payload),
                Event::EndOfMessage => {
                    unparsed.extend_from_slice(&input[..mem::take(&mut written)]);
                    unparsed.push(END_OF_MESSAGE);
                }
                Event::Close(code) => {
                    self.state = State::Ended(code);
                    break;
                }
            }
        }
        written
    }

    pub(crate) fn pings(&self) -> bool {
        self.rules.pings && self.is_upgraded()
    }

    pub(crate) fn ping(&self, out: &mut Output) {
        if self.pings() {
            put_control(out.bytes, PING, &[]);
        }
    }

    /// Answers a request for the upgrade that has not come whole.
    pub(crate) fn abort_upgrade(&self, close_reason: &CloseReason, out: &mut Output) {
        if *close_reason == CloseReason::IdleTimeout {
            out.bytes.extend_from_slice(http::TOO_LATE);
        }
    }

    pub(crate) fn close(&self, ending: Ending, out: &mut Output) {
        let code = match (&self.state, ending) {
            (State::Upgrading(_) | State::Refused, _) => return,
            (State::Ended(code), _) => *code,
            (State::Open(_), Ending::Normal) => NORMAL_CLOSURE,
            (State::Open(_), Ending::Malformed) if self.rules.accepts_text => INVALID_PAYLOAD,
            (State::Open(_), Ending::Malformed) => PROTOCOL_ERROR,
        };
        put_control(out.bytes, CLOSE, &code.to_be_bytes());
    }
}
