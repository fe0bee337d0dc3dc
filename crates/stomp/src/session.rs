//! One STOMP connection, as the driver sees it.

use std::sync::Arc;

use ferrymq_broker::{Broker, Gateway};
use ferrymq_message::RefusalKind;
use ferrymq_net::{
    AsyncSession, ControlFrames, Ending, FrameHandler, Heartbeat, Input, Interest, Output, Peer,
    Session, Step, Suspendable, Upgrade,
};
use ferrymq_queue::{CloseReason, Inbox};

use crate::connect::NewConnection;
use crate::connected::{Command, Connected};
use crate::error::Error;
use crate::parser::{OwnedFrame, Parser, first_command, is_connect};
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

pub fn new_session(broker: Arc<Broker>, settings: Arc<Settings>, peer: Peer) -> impl Session {
    let connection = NewConnection { broker, settings, peer, http_login: None };
    Suspendable::new(StompSession(Phase::New(Box::new(Connecting {
        connection,
        parser: Parser::default(),
    }))))
}

struct StompSession(Phase);

enum Phase {
    New(Box<Connecting>),
    Connected(Box<Connected>),
}

/// Reads a new connection's first frame.
struct Connecting {
    connection: NewConnection,
    parser: Parser,
}

enum Operation {
    Connect(OwnedFrame),
    Command(Command),
}

impl FrameHandler for Connecting {
    type Operation = Operation;

    fn takes_frames(&self) -> bool {
        true
    }

    fn publishing_gateway(&mut self, _: &[u8]) -> Option<&mut Gateway> {
        None
    }

    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Operation> {
        let settings = &self.connection.settings;
        if settings.implicit_connect
            && first_command(input).is_some_and(|it| IMPLYING_CONNECT.contains(&it))
        {
            // The frame itself waits for the login, and for the limits that come with that.
            return Step::Await(Operation::Connect(OwnedFrame::default()));
        }
        let error = match self.parser.next(input, Version::V1_0, settings.max_body_before_login) {
            Ok(Some(frame)) if is_connect(frame.command) => {
                return Step::Await(Operation::Connect(OwnedFrame::copy_of(&frame)));
            }
            Ok(Some(_)) => Error::new("Illegal command", "You must log in using CONNECT first\n"),
            Ok(None) => return Step::Stop,
            Err(error) => error,
        };
        self.refuse(&error, out);
        Step::Stop
    }
}

impl Connecting {
    fn refuse(&self, error: &Error, out: &mut Output) {
        let NewConnection { broker, peer, .. } = &self.connection;
        let cause = error.detail.trim_end();
        tracing::warn!(peer = %peer.address, ?cause, "refused a STOMP connection");
        broker.client_history.note_refused_connection(peer, "stomp", cause);
        out.frame(|out| error.encode(None, Version::V1_0, out));
        out.finish(error.ending.unwrap_or(Ending::Normal));
    }
}

impl AsyncSession for StompSession {
    type Operation = Operation;
    type Control = Control;

    fn upgraded(&mut self, upgrade: Upgrade) {
        if let Phase::New(new) = &mut self.0
            && new.connection.settings.uses_http_login
        {
            new.connection.http_login = upgrade.login;
        }
    }

    fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Operation> {
        match &mut self.0 {
            Phase::New(new) => input.feed(&mut **new, out),
            Phase::Connected(connected) => connected.receive(input, out).map(Operation::Command),
        }
    }

    async fn perform(&mut self, operation: Operation, out: &mut Output<'_>) {
        match (operation, &mut self.0) {
            (Operation::Connect(frame), Phase::New(new)) => {
                let outcome = new.connection.connect(&frame.as_frame(), out).await;
                match outcome {
                    Ok(connected) => self.0 = Phase::Connected(Box::new(connected)),
                    Err(error) => new.refuse(&error, out),
                }
            }
            (Operation::Command(command), Phase::Connected(connected)) => {
                connected.perform(command).await
            }
            _ => unreachable!("an operation runs in the phase that gave it"),
        }
    }

    fn advance(&mut self, out: &mut Output) {
        if let Phase::Connected(connected) = &mut self.0 {
            connected.advance(out);
        }
    }

    fn interest(&self) -> Interest {
        match &self.0 {
            Phase::New(_) => Interest::ONLY_INPUT,
            Phase::Connected(connected) => connected.interest(),
        }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        let Phase::Connected(connected) = &self.0 else { return None };
        Some(connected.heartbeat)
    }

    fn control(&self) -> Control {
        Control { has_logged_in: matches!(self.0, Phase::Connected(_)) }
    }

    fn inbox(&self) -> &Arc<Inbox> {
        match &self.0 {
            Phase::New(new) => &new.connection.peer.inbox,
            Phase::Connected(connected) => &connected.inbox,
        }
    }
}

#[derive(Clone, Copy)]
struct Control {
    has_logged_in: bool,
}

impl ControlFrames for Control {
    fn write_heartbeat(self, out: &mut Output) {
        out.frame(|out| out.push(b'\n'));
    }

    fn write_close(self, close_reason: CloseReason, out: &mut Output) {
        let forced = |detail: &str| Error::new("connection_forced", format_args!("{detail}\n"));
        let error = match close_reason {
            CloseReason::Shutdown => forced("The broker is shutting down."),
            CloseReason::NoQuorum => forced("The cluster has no quorum."),
            CloseReason::Unavailable => forced("The broker cannot write to its storage."),
            CloseReason::IdleTimeout if !self.has_logged_in => {
                forced("No CONNECT frame came in time.")
            }
            CloseReason::IdleTimeout => forced("The client missed its heart-beats."),
            CloseReason::InternalError => Error::new("internal_error", close_reason),
            CloseReason::TakenOver => forced("Another connection has taken over."),
            CloseReason::Forced(reason) => forced(&reason),
            CloseReason::Expired => {
                RefusalKind::AccessRefused.because("the token has expired").into()
            }
            CloseReason::Unauthorized(cause) => RefusalKind::AccessRefused.because(cause).into(),
        };
        out.frame(|out| error.encode(None, Version::V1_0, out));
    }
}
