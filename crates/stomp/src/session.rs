//! One STOMP connection, as the driver sees it.

use std::sync::Arc;

use ferrymq_broker::{Broker, Closure, RefusalKind};
use ferrymq_net::{Ending, Output, Peer, Pulse, Session, Upgrade, Wants};

use crate::connect::Connecting;
use crate::connected::Connected;
use crate::error::Error;
use crate::parser::{Frame, Parser, first_command, is_connect};
use crate::{Settings, Version};

/// The commands that may stand in for CONNECT under `stomp.implicit_connect`. Any web page can POST
/// frames to this port, so nothing else may: its request line would log it in.
const IMPLYING_CONNECT: [&[u8]; 9] = [
    b"SEND",
    b"SUBSCRIBE",
    b"UNSUBSCRIBE",
    b"ACK",
    b"NACK",
    b"BEGIN",
    b"COMMIT",
    b"ABORT",
    b"DISCONNECT",
];

pub struct StompSession {
    broker: Arc<Broker>,
    settings: Arc<Settings>,
    peer: Peer,
    parser: Parser,
    /// Kept until CONNECT, and only if its login counts.
    upgrade: Option<Box<Upgrade>>,
    connecting: Option<Box<Connecting>>,
    connected: Option<Box<Connected>>,
    pulse: Option<Pulse>,
}

impl StompSession {
    pub fn new(broker: Arc<Broker>, settings: Arc<Settings>, peer: Peer) -> Self {
        let (parser, upgrade, connecting, connected, pulse) = Default::default();
        Self { broker, settings, peer, parser, upgrade, connecting, connected, pulse }
    }

    fn log_in(&mut self, frame: &Frame, out: &mut Output) -> Result<(), Error> {
        let http_login = self.upgrade.take().and_then(|upgrade| upgrade.login);
        let connecting =
            Connecting::new(frame, http_login, &self.broker, &self.settings, &self.peer)?;
        self.connecting = Some(Box::new(connecting));
        self.finish_login(out)
    }

    /// Does nothing until the verdict has come.
    fn finish_login(&mut self, out: &mut Output) -> Result<(), Error> {
        if let Some(connecting) = &self.connecting
            && let Some(verdict) = connecting.login.verdict()
        {
            let (connected, pulse) =
                connecting.finish(verdict, &self.broker, &self.settings, &self.peer, out)?;
            (self.connecting, self.connected, self.pulse) =
                (None, Some(Box::new(connected)), Some(pulse));
        }
        Ok(())
    }

    fn refuse(&self, error: &Error, out: &mut Output) {
        tracing::warn!(peer = %self.peer.address, cause = ?error.detail.trim_end(), "refused a STOMP connection");
        out.frame(|out| error.encode(None, Version::V1_0, out));
        out.finish(error.ending.unwrap_or(Ending::Normal));
    }
}

fn expect_connect(frame: Frame) -> Result<Frame, Error> {
    if !is_connect(frame.command) {
        return Err(Error::new("Illegal command", "You must log in using CONNECT first\n"));
    }
    Ok(frame)
}

impl Session for StompSession {
    fn upgraded(&mut self, upgrade: Upgrade) {
        self.upgrade = self.settings.uses_http_login.then(|| Box::new(upgrade));
    }

    fn receive(&mut self, bytes: &[u8], out: &mut Output) -> usize {
        let mut input = bytes;
        while self.connecting.is_none() && self.connected.is_none() && !out.is_finished() {
            let is_implicit = self.settings.implicit_connect
                && first_command(input).is_some_and(|it| IMPLYING_CONNECT.contains(&it));
            let frame = if is_implicit {
                // The frame itself waits for the login, and for the limits that come with that.
                Ok(Frame::default())
            } else {
                let max_body = self.settings.max_body_before_login;
                let frame = self.parser.next(&mut input, Version::V1_0, max_body);
                let Some(frame) = frame.transpose() else { break };
                frame.and_then(expect_connect)
            };
            if let Err(error) = frame.and_then(|frame| self.log_in(&frame, out)) {
                self.refuse(&error, out);
            }
        }
        if let Some(connected) = &mut self.connected {
            connected.receive(&mut self.parser, &mut input, &self.settings, out);
        }
        bytes.len() - input.len()
    }

    fn advance(&mut self, out: &mut Output) {
        if let Err(error) = self.finish_login(out) {
            self.refuse(&error, out);
        }
        self.connected.iter_mut().for_each(|connected| connected.advance(&self.settings, out));
    }

    fn wants(&self) -> Wants {
        let before_login = Wants { input: self.connecting.is_none(), ..Wants::ONLY_INPUT };
        self.connected.as_ref().map_or(before_login, |connected| connected.wants())
    }

    fn pulse(&self) -> Option<Pulse> {
        self.pulse
    }

    fn heartbeat(&mut self, out: &mut Output) {
        out.frame(|out| out.push(b'\n'));
    }

    fn close(&mut self, closure: Closure, out: &mut Output) {
        let forced = |detail: &str| Error::new("connection_forced", format_args!("{detail}\n"));
        let error = match closure {
            Closure::Shutdown => forced("The broker is shutting down."),
            Closure::Unavailable => forced("The broker cannot write to its storage."),
            Closure::Silence if self.connected.is_none() => {
                forced("No CONNECT frame came in time.")
            }
            Closure::Silence => forced("The client missed its heart-beats."),
            Closure::Fault => Error::new("internal_error", closure),
            Closure::TakenOver => forced("Another connection has taken over."),
            Closure::Forced(reason) => forced(&reason),
            Closure::Expired => RefusalKind::AccessRefused.because("the token has expired").into(),
            Closure::Unauthorized(cause) => RefusalKind::AccessRefused.because(cause).into(),
        };
        out.frame(|out| error.encode(None, Version::V1_0, out));
    }
}
