//! What the driver needs of a protocol.

use std::time::Duration;

use ferrymq_broker::Closure;

use crate::{Output, Upgrade};

pub trait Session: Send + 'static {
    /// The client has opened a WebSocket. This comes before any input.
    fn upgraded(&mut self, _upgrade: Upgrade) {}

    /// Handles whole frames from the start of `input`, for as long as it [wants](Wants::input)
    /// them, and returns how many bytes that used. The rest comes again, with more behind it.
    fn receive(&mut self, input: &[u8], out: &mut Output) -> usize;

    /// Ends each turn: writes the replies that have become safe, and deliveries while `out` has room.
    fn advance(&mut self, out: &mut Output);

    fn wants(&self) -> Wants;

    /// `None` until the client has logged in, which it has only so long to do.
    fn pulse(&self) -> Option<Pulse>;

    /// Nothing has been written for [`Pulse::send_every`], or only a write can show whether a client
    /// that is held back is still there.
    fn heartbeat(&mut self, _out: &mut Output) {}

    /// The connection ends now. This is the session's chance to say why.
    fn close(&mut self, closure: Closure, out: &mut Output);
}

#[derive(Debug, Clone, Copy)]
pub struct Wants {
    /// If not, the session is waiting for the broker, which will nudge its inbox.
    pub input: bool,
    /// Whether it would collect from a consumer that its inbox names.
    pub deliveries: bool,
    /// Whether it has replies that wait for the disk. A client that has finished writing may
    /// still be reading those.
    pub to_reply: bool,
}

impl Wants {
    /// A session that has not logged in.
    pub const ONLY_INPUT: Self = Self { input: true, deliveries: false, to_reply: false };
}

/// The heartbeats that a connection has agreed on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pulse {
    pub send_every: Option<Duration>,
    /// A client that sends nothing for this long is gone.
    pub silence_limit: Option<Duration>,
}
