//! One connection in Open MQ's dialect of STOMP, as the driver sees it.

use std::borrow::Cow;
use std::sync::Arc;

use ferrymq_access::Credentials;
use ferrymq_broker::{ClientInfo, Gateway, Protocol, Ticket};
use ferrymq_message::TableBuf;
use ferrymq_net::{
    AsyncSession, ControlFrames, Ending, FrameHandler, Heartbeat, Input, Interest, LoginContext,
    Outbox, Output, Peer, ReplyKind, Session, Step, Suspendable,
};
use ferrymq_queue::{CloseReason, Inbox};
use ferrymq_stomp::codec::HeartBeats;

use super::connected::{Connected, Continuation};
use super::syntax::{Command, Reader, Syntax};
use crate::client::Client;
use crate::client_id::Sharing;
use crate::error::{OpenMqError, Status};
use crate::shut_down::{ShutDown, ShutDownOnDrop};
use crate::{Service, VERSION};

const COMMANDS: [&str; 11] = [
    "SEND",
    "ACK",
    "NACK",
    "SUBSCRIBE",
    "UNSUBSCRIBE",
    "BEGIN",
    "COMMIT",
    "ABORT",
    "CONNECT",
    "STOMP",
    "DISCONNECT",
];

const LAST: ReplyKind = ReplyKind::Last(Ending::Normal);

pub(crate) fn stomp_session(service: Arc<Service>, peer: Peer, syntax: Syntax) -> impl Session {
    Suspendable::new(StompSession {
        service,
        peer,
        syntax,
        reader: Reader::new(syntax),
        outbox: Outbox::default(),
        connected: None,
        heartbeat: None,
    })
}

struct StompSession {
    service: Arc<Service>,
    peer: Peer,
    syntax: Syntax,
    reader: Reader,
    outbox: Outbox,
    connected: Option<ShutDownOnDrop<Connected>>,
    heartbeat: Option<Heartbeat>,
}

enum Operation {
    Connect(Command<'static>),
    Disconnect(Command<'static>),
    Command(Command<'static>, Continuation),
}

impl StompSession {
    fn handle(&mut self, command: Command) -> Step<Operation> {
        match (&*command.name, &mut self.connected) {
            (name, _) if !COMMANDS.contains(&name) => {
                self.fail("there is no such command", command.get("receipt"))
            }
            ("DISCONNECT", _) => return Step::Await(Operation::Disconnect(command.into_owned())),
            ("CONNECT" | "STOMP", None) => {
                return Step::Await(Operation::Connect(command.into_owned()));
            }
            (_, None) => {
                self.answer(&command, Err(Status::BadRequest.because("send CONNECT first")))
            }
            (_, Some(connected)) => match connected.handle(&command) {
                Ok(Some(continuation)) => {
                    return Step::Await(Operation::Command(command.into_owned(), continuation));
                }
                outcome => self.answer(&command, outcome.map(drop)),
            },
        }
        Step::Next
    }

    async fn connect(&mut self, command: &Command<'_>) {
        let receipt = command.get("receipt");
        let (credentials, heart_beats) = match read_connect(command) {
            Ok(asked) => asked,
            Err(error) => return self.answer(command, Err(error)),
        };
        let client = match self.log_in(credentials, command.get("client-id"), heart_beats).await {
            Ok(client) => client,
            // After any other refusal the client may try again.
            Err(error) if self.peer.check_limit().is_err() => {
                return self.fail(&error.reason, receipt);
            }
            Err(error) => {
                self.log_refused_connection(&error.reason);
                return self.refuse("CONNECT", &error, receipt);
            }
        };
        let mut headers: Vec<(_, Cow<str>)> = vec![
            ("session", client.id.to_string().into()),
            ("version", "1.2".into()),
            ("heart-beat", heart_beats.granted().into()),
            ("server", format!("FerryMQ/{VERSION}").into()),
        ];
        if let Some(id) = receipt {
            headers.push(("receipt-id", id.replace(['\r', '\n'], "").into()));
        }
        self.enqueue(self.syntax.to_vec("CONNECTED", &headers, None), ReplyKind::Ordinary);
        self.connected = Some(ShutDownOnDrop::new(Connected::new(client, &self.peer)));
        self.heartbeat = Some(heart_beats.deadlines());
    }

    async fn log_in(
        &mut self,
        credentials: Credentials<'_>,
        client_id: Option<&str>,
        heart_beats: HeartBeats,
    ) -> Result<Client, OpenMqError> {
        let service = &self.service;
        let verdict = service
            .broker
            .logins
            .login(credentials, &self.peer, LoginContext::new("mqstomp"))
            .await;
        let principal = verdict.map_err(|error| Status::InvalidLogin.because(error))?;
        let client_id = match client_id {
            Some(name) => {
                Some(service.client_ids.claim(&service.broker, name, Sharing::Exclusive).await?)
            }
            None => None,
        };
        let client_info = ClientInfo {
            protocol: match self.syntax {
                Syntax::Frames => &Protocol { name: "Open MQ STOMP", label: "mqstomp" },
                Syntax::Json => &Protocol { name: "Open MQ JSON STOMP", label: "mqjsonstomp" },
            },
            mechanism: "PLAIN",
            client_id: client_id.as_ref().map(|it| it.name.clone()),
            properties: TableBuf::default(),
            heartbeat: heart_beats.from_client.as_secs() as u32,
            frame_max: 0,
            channel_max: 0,
        };
        let gateway =
            Gateway::connect(&service.broker, principal, service.vhost(), &self.peer, client_info)
                .await?;
        let mut client = Client::new(gateway, service.clone(), service.new_id());
        if let Some(client_id) = client_id {
            client.set_client_id(client_id);
        }
        Ok(client)
    }

    /// A client that has its receipt may connect with the same client id at once.
    async fn disconnect(&mut self, command: &Command<'_>) {
        if let Some(connected) = &mut self.connected {
            connected.client.gateway.note_goodbye();
            connected.shut_down().await;
        }
        let receipt = command.get("receipt").map(|id| self.syntax.receipt(id));
        self.enqueue(receipt.unwrap_or_default(), LAST);
    }

    fn answer(&mut self, command: &Command, outcome: Result<(), OpenMqError>) {
        match (outcome, command.get("receipt")) {
            (Ok(()), Some(id)) => {
                let kind = if command.name == "SUBSCRIBE" {
                    ReplyKind::BeforeDeliveries
                } else {
                    ReplyKind::Ordinary
                };
                self.enqueue(self.syntax.receipt(id), kind);
            }
            (Ok(()), None) => {}
            (Err(error), receipt) => self.refuse(&command.name, &error, receipt),
        }
    }

    fn refuse(&mut self, command: &str, error: &OpenMqError, receipt: Option<&str>) {
        if let Some(gateway) = self.gateway() {
            gateway.note_refusal(&error.reason);
        }
        let frame = self.syntax.error(&format!("{command}: {}", error.reason), receipt);
        self.enqueue(frame, ReplyKind::Ordinary);
    }

    fn fail(&mut self, reason: &str, receipt: Option<&str>) {
        match self.gateway() {
            Some(gateway) => gateway.note_client_error(reason),
            None => self.log_refused_connection(reason),
        }
        self.enqueue(self.syntax.error(reason, receipt), LAST);
    }

    fn log_refused_connection(&self, cause: &str) {
        tracing::warn!(peer = %self.peer.address, ?cause, "refused an Open MQ STOMP connection");
        self.service.broker.client_history.note_refused_connection(&self.peer, "mqstomp", cause);
    }

    fn enqueue(&mut self, frame: Vec<u8>, kind: ReplyKind) {
        let ticket = self.gateway().map_or_else(Ticket::default, Gateway::barrier);
        self.outbox.push(ticket, frame, kind);
    }

    fn gateway(&mut self) -> Option<&mut Gateway> {
        self.connected.as_mut().map(|it| &mut it.client.gateway)
    }

    /// Returns the longest body, which is `None` before the login, and the deepest JSON.
    fn limits(&self) -> (Option<usize>, usize) {
        let broker = &self.service.broker;
        (
            self.connected.as_ref().map(|_| broker.settings.max_message_size as usize),
            broker.limits().nesting.json,
        )
    }
}

fn read_connect<'a>(command: &'a Command) -> Result<(Credentials<'a>, HeartBeats), OpenMqError> {
    let versions = command.get("accept-version").unwrap_or_default();
    if !versions.split(',').any(|it| it.trim() == "1.2") {
        return Err(Status::BadRequest.because("accept-version must have 1.2"));
    }
    let (Some(user), Some(password)) = (command.get("login"), command.get("passcode")) else {
        return Err(Status::InvalidLogin.because("give both a login and a passcode"));
    };
    let heart_beats = HeartBeats::asked(command.get("heart-beat"))
        .map_err(|it| Status::BadRequest.because(it.detail.trim_end()))?;
    Ok((Credentials::Password { user, password: password.as_bytes() }, heart_beats))
}

impl FrameHandler for StompSession {
    type Operation = Operation;

    fn takes_frames(&self) -> bool {
        !self.outbox.is_ending()
    }

    fn publishing_gateway(&mut self, mut input: &[u8]) -> Option<&mut Gateway> {
        // Only a whole parse finds the command, so it is spared unless an alarm is on or has just ended.
        if self.service.broker.alarms.current().is_none() && !self.peer.inbox.is_blocked() {
            return None;
        }
        let (max_body, max_nesting) = self.limits();
        let command = self.reader.clone().next(&mut input, max_body, max_nesting).ok()??;
        self.gateway().filter(|_| command.name == "SEND")
    }

    fn handle_frame(&mut self, input: &mut &[u8], _: &mut Output) -> Step<Operation> {
        let (max_body, max_nesting) = self.limits();
        match self.reader.next(input, max_body, max_nesting) {
            Ok(Some(command)) => self.handle(command),
            Ok(None) => Step::Stop,
            Err(reason) => {
                self.fail(&reason, None);
                Step::Stop
            }
        }
    }
}

impl AsyncSession for StompSession {
    type Operation = Operation;
    type Control = Syntax;

    fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Operation> {
        input.feed(self, out)
    }

    async fn perform(&mut self, operation: Operation, _: &mut Output<'_>) {
        match (operation, &mut self.connected) {
            (Operation::Disconnect(command), _) => self.disconnect(&command).await,
            (Operation::Connect(command), None) => self.connect(&command).await,
            (Operation::Command(command, continuation), Some(connected)) => {
                let outcome = connected.perform(&command, continuation).await;
                self.answer(&command, outcome);
            }
            _ => unreachable!("an operation runs in the phase that gave it"),
        }
    }

    fn advance(&mut self, out: &mut Output) {
        self.outbox.send_safe(self.connected.as_mut().map(|it| &mut it.client.gateway), out);
        if let Some(connected) = &mut self.connected
            && !self.outbox.holds_deliveries()
        {
            connected.deliver(self.syntax, out);
        }
    }

    fn interest(&self) -> Interest {
        self.outbox.interest()
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        self.heartbeat
    }

    fn control(&self) -> Syntax {
        self.syntax
    }

    fn inbox(&self) -> &Arc<Inbox> {
        &self.peer.inbox
    }
}

impl ControlFrames for Syntax {
    fn write_heartbeat(self, out: &mut Output) {
        out.frame(|out| out.push(b'\n'));
    }

    fn write_close(self, close_reason: CloseReason, out: &mut Output) {
        out.frame(|out| out.extend(self.error(&close_reason.to_string(), None)));
    }
}
