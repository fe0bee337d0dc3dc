//! From the protocol header to `connection.open-ok`.

use std::fmt::Display;
use std::mem;
use std::sync::Arc;

use ferrymq_broker::{
    Broker, Introduction, Link, Login, Principal, Protocol, RABBITMQ_VERSION, RefusalKind,
    TableBuf, Value,
};
use ferrymq_net::{Output, Peer};

use crate::codec::{LongString, Method};
use crate::exception::{COMMAND_INVALID, Exception, NOT_ALLOWED};
use crate::{Mechanism, Settings};

/// What Celery's py-amqp has sent for the same protocol.
pub(crate) const OLD_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const PROTOCOL: Protocol = Protocol { name: "AMQP 0-9-1", label: "amqp091" };
const VERSION: &str = env!("CARGO_PKG_VERSION");
const FRAME_MIN: u32 = 4096;

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// What the two sides have agreed on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Terms {
    pub channel_max: u16,
    pub frame_max: u32,
    /// In seconds. Zero is none.
    pub heartbeat: u16,
    /// Whether the client understands a `basic.cancel` from the broker.
    pub takes_cancels: bool,
    /// The same for `connection.blocked`.
    pub takes_blocked: bool,
}

pub(crate) struct Handshake {
    broker: Arc<Broker>,
    settings: Arc<Settings>,
    step: Step,
    mechanism: Mechanism,
    client_properties: TableBuf,
    pub terms: Terms,
}

enum Step {
    Started,
    LoggingIn(Login),
    LoggedIn(Principal),
    Tuned(Principal),
}

impl Handshake {
    pub(crate) fn start(
        broker: Arc<Broker>,
        settings: Arc<Settings>,
        peer: &Peer,
        out: &mut Output,
    ) -> Self {
        let capabilities: TableBuf =
            CAPABILITIES.iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("cluster_name", Value::text(&broker.cluster_name())),
            ("platform", Value::text("Rust")),
            // Clients choose their behaviour by these two.
            ("product", Value::text("RabbitMQ")),
            ("version", Value::text(RABBITMQ_VERSION)),
            ("product_name", Value::text("FerryMQ")),
            ("product_version", Value::text(VERSION)),
            ("information", Value::text(&format!("FerryMQ {VERSION}, standing in for RabbitMQ"))),
        ]);
        let is_usable =
            |it: &&Mechanism| **it != Mechanism::External || peer.certificate().is_some();
        let mechanisms: Vec<_> =
            settings.mechanisms.iter().filter(is_usable).map(|it| it.name()).collect();
        let mechanisms = mechanisms.join(" ");
        let start = Method::ConnectionStart {
            properties: properties.as_table(),
            mechanisms: LongString(mechanisms.as_bytes()),
        };
        out.frame(|out| start.encode(0, out));
        let terms = Terms {
            channel_max: settings.channel_max,
            frame_max: settings.initial_frame_max,
            heartbeat: 0,
            takes_cancels: false,
            takes_blocked: false,
        };
        let (mechanism, client_properties) = (Mechanism::Anonymous, TableBuf::default());
        Self { broker, settings, step: Step::Started, mechanism, client_properties, terms }
    }

    pub(crate) fn is_logging_in(&self) -> bool {
        matches!(self.step, Step::LoggingIn(_))
    }

    /// Goes on if the verdict on the login has come.
    pub(crate) fn advance(&mut self, out: &mut Output) -> Result<(), Exception> {
        if let Step::LoggingIn(login) = &self.step
            && let Some(verdict) = login.verdict()
        {
            self.step =
                Step::LoggedIn(verdict.map_err(|error| refusal(self.mechanism.name(), error))?);
            let Settings { channel_max, frame_max, heartbeat, .. } = *self.settings;
            out.frame(|out| {
                Method::ConnectionTune { channel_max, frame_max, heartbeat }.encode(0, out)
            });
        }
        Ok(())
    }

    /// Returns the link once the connection is open.
    pub(crate) fn handle(
        &mut self,
        method: Method,
        peer: &Peer,
        out: &mut Output,
    ) -> Result<Option<Link>, Exception> {
        match (&self.step, method) {
            (Step::Started, Method::ConnectionStartOk { properties, mechanism, response }) => {
                let offered = self.settings.mechanisms.iter().find(|it| it.name() == mechanism);
                self.mechanism =
                    *offered.ok_or_else(|| refusal(mechanism, "the broker does not offer it"))?;
                let credentials = self.mechanism.credentials(response.0);
                let credentials =
                    credentials.ok_or_else(|| refusal(mechanism, "the response is malformed"))?;
                self.step = Step::LoggingIn(self.broker.login(credentials, peer));
                if let Some(Value::Table(capabilities)) = properties.get("capabilities") {
                    let has = |name| capabilities.get(name).is_some_and(Value::is_true);
                    self.terms.takes_cancels = has("consumer_cancel_notify");
                    self.terms.takes_blocked = has("connection.blocked");
                }
                self.client_properties = properties.into();
                self.advance(out)?;
            }
            (
                Step::LoggedIn(principal),
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat },
            ) => {
                let offer = &self.settings;
                self.terms.channel_max =
                    negotiate("channel_max", channel_max.into(), 1, offer.channel_max.into())?
                        as u16;
                self.terms.frame_max =
                    negotiate("frame_max", frame_max, FRAME_MIN, offer.frame_max)?;
                self.terms.heartbeat = heartbeat;
                self.step = Step::Tuned(principal.clone());
            }
            (Step::Tuned(principal), Method::ConnectionOpen { vhost }) => {
                let introduction = Introduction {
                    protocol: &PROTOCOL,
                    mechanism: self.mechanism.name(),
                    client_id: None,
                    properties: mem::take(&mut self.client_properties),
                    heartbeat: self.terms.heartbeat.into(),
                    frame_max: self.terms.frame_max,
                    channel_max: self.terms.channel_max,
                };
                let link = self.broker.connect(principal.clone(), vhost, peer, introduction);
                let link = link.map_err(|error| NOT_ALLOWED.because(error))?;
                out.frame(|out| Method::ConnectionOpenOk.encode(0, out));
                return Ok(Some(link));
            }
            _ => return Err(self.out_of_turn()),
        }
        Ok(None)
    }

    pub(crate) fn out_of_turn(&self) -> Exception {
        let expected = match self.step {
            Step::Started => "start-ok",
            Step::LoggingIn(_) | Step::LoggedIn(_) => "tune-ok",
            Step::Tuned(_) => "open",
        };
        COMMAND_INVALID.because(format_args!("expected 'connection.{expected}'"))
    }
}

fn refusal(mechanism: &str, cause: impl Display) -> Exception {
    let detail = format_args!(
        "Login was refused using authentication mechanism {mechanism}. The cause: {cause}"
    );
    RefusalKind::AccessRefused.because(detail).into()
}

/// A client that asks for zero sets no limit of its own, so the broker's offer stands.
fn negotiate(name: &str, asked: u32, min: u32, offered: u32) -> Result<u32, Exception> {
    match asked {
        0 => Ok(offered),
        _ if (min..=offered).contains(&asked) => Ok(asked),
        _ => Err(NOT_ALLOWED
            .because(format_args!("negotiated {name} = {asked} must be from {min} to {offered}"))),
    }
}
