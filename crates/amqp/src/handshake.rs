//! From the protocol header to `connection.open-ok`.

use std::fmt::Display;
use std::mem;
use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::{Broker, ClientInfo, Gateway, Protocol, RABBITMQ_VERSION};
use ferrymq_message::{RefusalKind, TableBuf, Value};
use ferrymq_net::{LoginContext, Output, Peer};

use crate::codec::{FRAME_MIN, LongString, Method, Side};
use crate::exception::{COMMAND_INVALID, Exception, NOT_ALLOWED};
use crate::{Mechanism, Settings};

/// What Celery's py-amqp has sent for the same protocol.
pub(crate) const OLD_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

pub(crate) const PROTOCOL: Protocol = Protocol { name: "AMQP 0-9-1", label: "amqp091" };
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A capability that only FerryMQ knows, as a client and as a server.
pub(crate) const REFUSALS_IN_ORDER: &str = "refusals_in_order";

const CAPABILITIES: [&str; 10] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
    REFUSALS_IN_ORDER,
];

/// What the two sides have agreed on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Negotiated {
    pub channel_max: u16,
    pub frame_max: u32,
    /// The interval in seconds, or zero for none.
    pub heartbeat: u16,
    /// Whether the client understands a `basic.cancel` from the broker.
    pub takes_cancels: bool,
    /// Whether the client understands `connection.blocked`.
    pub takes_blocked: bool,
    /// Whether a `basic.nack` holds for all later messages of its channel, until `confirm.select` comes
    /// again. A link asks for that, so that no message overtakes one that a full queue has refused.
    pub refuses_in_order: bool,
}

pub(crate) struct Handshake {
    pub broker: Arc<Broker>,
    pub settings: Arc<Settings>,
    step: Step,
    mechanism: Mechanism,
    client_properties: TableBuf,
    pub negotiated: Negotiated,
}

enum Step {
    Started,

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
            ("cluster_name", Value::text(&broker.catalog.announced_name())),
            ("cluster_id", Value::text(&broker.catalog.cluster_id())),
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
        let negotiated = Negotiated {
            channel_max: settings.channel_max,
            frame_max: settings.initial_frame_max,
            heartbeat: 0,
            takes_cancels: false,
            takes_blocked: false,
            refuses_in_order: false,
        };
        Self {
            broker,
            settings,
            step: Step::Started,
            mechanism: Mechanism::Anonymous,
            client_properties: TableBuf::default(),
            negotiated,
        }
    }

    /// Whether `method` is the one for [`Self::log_in`].
    pub(crate) fn is_login(&self, method: &Method) -> bool {
        matches!((&self.step, method), (Step::Started, Method::ConnectionStartOk { .. }))
    }

    /// Handles the payload of `connection.start-ok`.
    pub(crate) async fn log_in(
        &mut self,
        payload: &[u8],
        peer: &Peer,
        out: &mut Output<'_>,
    ) -> Result<(), Exception> {
        let Method::ConnectionStartOk { properties, mechanism, response } =
            Method::decode(payload, Side::Client)?
        else {
            return Err(self.unexpected_method());
        };
        let offered = self.settings.mechanisms.iter().find(|it| it.name() == mechanism);
        self.mechanism =
            *offered.ok_or_else(|| refusal(mechanism, "the broker does not offer it"))?;
        let credentials = self.mechanism.credentials(response.0);
        let credentials =
            credentials.ok_or_else(|| refusal(mechanism, "the response is malformed"))?;
        let verdict =
            self.broker.logins.login(credentials, peer, LoginContext::new(PROTOCOL.label)).await;
        self.step = Step::LoggedIn(verdict.map_err(|error| refusal(mechanism, error))?);
        if let Some(Value::Table(capabilities)) = properties.get("capabilities") {
            let has = |name| capabilities.get(name).is_some_and(Value::is_true);
            self.negotiated.takes_cancels = has("consumer_cancel_notify");
            self.negotiated.takes_blocked = has("connection.blocked");
            self.negotiated.refuses_in_order = has(REFUSALS_IN_ORDER);
        }
        self.client_properties = properties.into();
        let Settings { channel_max, frame_max, heartbeat, .. } = *self.settings;
        out.frame(|out| {
            Method::ConnectionTune { channel_max, frame_max, heartbeat }.encode(0, out)
        });
        Ok(())
    }

    /// Handles the method between the login and `connection.open`.
    pub(crate) fn tune(&mut self, method: Method) -> Result<(), Exception> {
        match (&self.step, method) {
            (
                Step::LoggedIn(principal),
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat },
            ) => {
                let offer = &self.settings;
                self.negotiated.channel_max =
                    negotiate("channel_max", channel_max.into(), 1, offer.channel_max.into())?
                        as u16;
                self.negotiated.frame_max =
                    negotiate("frame_max", frame_max, FRAME_MIN, offer.frame_max)?;
                self.negotiated.heartbeat = heartbeat;
                self.step = Step::Tuned(principal.clone());
            }
            _ => return Err(self.unexpected_method()),
        }
        Ok(())
    }

    /// Handles the payload of `connection.open`.
    pub(crate) async fn open(
        &mut self,
        payload: &[u8],
        peer: &Peer,
        out: &mut Output<'_>,
    ) -> Result<Gateway, Exception> {
        let (Step::Tuned(principal), Method::ConnectionOpen { vhost }) =
            (&self.step, Method::decode(payload, Side::Client)?)
        else {
            return Err(self.unexpected_method());
        };
        let client_info = ClientInfo {
            protocol: &PROTOCOL,
            mechanism: self.mechanism.name(),
            client_id: None,
            properties: mem::take(&mut self.client_properties),
            heartbeat: self.negotiated.heartbeat.into(),
            frame_max: self.negotiated.frame_max,
            channel_max: self.negotiated.channel_max,
        };
        let gateway = Gateway::connect(&self.broker, principal.clone(), vhost, peer, client_info);
        let gateway = gateway.await.map_err(|error| NOT_ALLOWED.because(error))?;
        out.frame(|out| Method::ConnectionOpenOk.encode(0, out));
        Ok(gateway)
    }

    pub(crate) fn unexpected_method(&self) -> Exception {
        let expected = match self.step {
            Step::Started => "start-ok",
            Step::LoggedIn(_) => "tune-ok",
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
