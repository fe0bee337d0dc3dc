//! What the driver needs of a protocol.

use std::time::Duration;

use ferrymq_queue::CloseReason;

use crate::{Output, Upgrade};

pub trait Session: Send + 'static {
    /// The client has opened a WebSocket. This call comes before any input.
    fn upgraded(&mut self, _upgrade: Upgrade) {}

    /// Handles whole frames from the start of `input`, and returns how many bytes that used. The
    /// rest comes again, with more behind it, once the session [wants](Interest::input) it.
    fn receive(&mut self, input: &[u8], out: &mut Output) -> usize;

    /// Ends each turn: writes the replies that have become safe, and deliveries while `out` has room.
    fn advance(&mut self, out: &mut Output);

    fn interest(&self) -> Interest;

    /// Whether the session has taken a frame from the input and has not finished handling it.
    fn is_suspended(&self) -> bool {
        false
    }

    /// This is `None` until the client has logged in, and the login deadline applies instead.
    fn heartbeat(&self) -> Option<Heartbeat>;

    /// Nothing has been written for [`Heartbeat::send_every`], or only a write can show whether a
    /// client that is held back is still there.
    fn write_heartbeat(&mut self, _out: &mut Output) {}

    /// The broker ends the connection now, and the session may tell the client why.
    fn close(&mut self, close_reason: CloseReason, out: &mut Output);
}

/// What a session is ready for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interest {
    /// If this is false, the session is waiting for the broker, which will wake its inbox.
    pub input: bool,
    /// Whether the session would collect from a consumer that its inbox names.
    pub deliveries: bool,
    /// Whether the session owes replies. A client that has finished writing may still be reading.
    pub to_reply: bool,
}

impl Interest {
    /// The state of a session that has not logged in.
    pub const ONLY_INPUT: Self = Self { input: true, deliveries: false, to_reply: false };
    /// The state of a session that is suspended.
    pub(crate) const ONLY_TO_REPLY: Self = Self { input: false, deliveries: false, to_reply: true };
}

/// The heartbeat intervals that a connection has agreed on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Heartbeat {
    pub send_every: Option<Duration>,
    /// A client that sends nothing for this long is gone.
    pub silence_limit: Option<Duration>,
}
