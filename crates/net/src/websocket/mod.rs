//! The server's side of RFC 6455, for protocols that read their messages as one stream of bytes.
//!
//! Frames are unwrapped in the read buffer as they arrive, so no message is ever assembled here,
//! and it is the protocol's own limits that bound memory.

mod decoder;
mod handshake;
mod session;

use std::mem;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_broker::{Closure, WebRequest};

use self::decoder::{Decoder, Event};
use self::handshake::Accepted;
pub use self::session::WebSession;
use crate::output::Framing;
use crate::{Ending, Origins, Output, http};

const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

const NORMAL_CLOSURE: u16 = 1000;
const PROTOCOL_ERROR: u16 = 1002;
const UNSUPPORTED_DATA: u16 = 1003;
const INVALID_PAYLOAD: u16 = 1007;
const TOO_BIG: u16 = 1009;

/// See [`WebSocketRules::reads_messages`]. No UTF-8 has this byte.
pub const END_OF_MESSAGE: u8 = 0xFF;

/// How one protocol runs over WebSocket.
#[derive(Debug, Clone)]
pub struct WebSocketRules {
    /// Its name, for the answer to a request that is not an upgrade.
    pub protocol: &'static str,
    pub path: String,
    /// Of the same listener.
    pub other_paths: Vec<Arc<WebSocketRules>>,
    /// The best first.
    pub subprotocols: &'static [&'static str],
    pub needs_subprotocol: bool,
    /// The pages that may connect, as browsers name them in `Origin`. If empty, any.
    pub allowed_origins: Vec<String>,
    /// The key that lists them.
    pub origins_setting: String,
    /// Whether origins are compared as Open MQ does, and every refusal is a 404.
    pub follows_open_mq: bool,
    /// The value of `Strict-Transport-Security`.
    pub strict_transport: Option<String>,
    /// Besides binary messages.
    pub accepts_text: bool,
    /// Whether only text messages are taken, and the session finds [`END_OF_MESSAGE`] after each.
    pub reads_messages: bool,
    pub sends_text: bool,
    /// Whether a pong stands for a heartbeat. A browser answers pings even in a hidden tab, whose
    /// timers it slows.
    pub pings: bool,
    /// The longest payload that a frame may declare, on any of the listener's paths.
    pub max_frame: u64,
}

impl WebSocketRules {
    fn origins(&self) -> Origins<'_> {
        Origins {
            setting: &self.origins_setting,
            listed: &self.allowed_origins,
            ignores_ports: self.follows_open_mq,
        }
    }
}

/// What a session may want to know of the request that opened its WebSocket.
pub struct Upgrade {
    pub path: String,
    pub request: Arc<WebRequest>,
    /// The user name and password of `Authorization: Basic`.
    pub login: Option<(String, Vec<u8>)>,
}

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
    /// followed by [`END_OF_MESSAGE`] goes to `kept` instead, since `input` may have no room for that.
    pub(crate) fn unwrap(
        &mut self,
        input: &mut [u8],
        kept: &mut Vec<u8>,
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
                    (read, self.state, self.rules) = (
                        len - known,
                        State::Open(Decoder::new(&rules, self.rules.max_frame)),
                        rules,
                    );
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
                    kept.extend_from_slice(&input[..mem::take(&mut written)]);
                    kept.push(END_OF_MESSAGE);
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
    pub(crate) fn give_up(&self, closure: &Closure, out: &mut Output) {
        if *closure == Closure::Silence {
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

fn put_control(out: &mut Vec<u8>, opcode: u8, payload: &[u8]) {
    out.put_slice(&[FINAL | opcode, payload.len() as u8]);
    out.put_slice(payload);
}

/// Wraps what `write` appends in one message.
#[inline]
pub(crate) fn put_message<T>(
    out: &mut Vec<u8>,
    prefer_text: bool,
    write: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    // Room for the header with a 16-bit length. Other sizes move the payload.
    let start = out.len();
    out.put_slice(&[0, 126, 0, 0]);
    let result = write(out);
    let payload = &out[start + 4..];
    let len = payload.len();
    out[start] = FINAL | if prefer_text && str::from_utf8(payload).is_ok() { TEXT } else { BINARY };
    match u16::try_from(len) {
        Ok(0) => out.truncate(start),
        Ok(short @ ..126) => _ = out.splice(start + 1..start + 4, [short as u8]),
        Ok(len) => out[start + 2..start + 4].copy_from_slice(&len.to_be_bytes()),
        Err(_) => {
            _ = out.splice(start + 1..start + 4, [&[127], &(len as u64).to_be_bytes()[..]].concat())
        }
    }
    result
}
