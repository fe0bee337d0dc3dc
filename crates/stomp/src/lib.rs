//! STOMP 1.0, 1.1 and 1.2 with RabbitMQ's destinations: a codec, and a session on the broker's core.

mod connect;
mod connected;
mod destination;
mod error;
mod heart_beats;
mod mapping;
mod parser;
mod session;
mod writer;

pub use destination::{Route, route_of};
use ferrymq_net::WebSocketRules;
pub use session::StompSession;

/// For other dialects of STOMP.
pub mod codec {
    pub use crate::Version;
    pub use crate::error::Error;
    pub use crate::heart_beats::HeartBeats;
    pub use crate::parser::{Frame, MAX_HEAD_BYTES, MAX_HEADERS, Parser};
    pub use crate::writer::Writer;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

#[derive(Debug, Clone)]
pub struct Settings {
    /// For a CONNECT with no `host`.
    pub default_vhost: String,
    /// The user name and password for a CONNECT with neither. Without them it is an anonymous login.
    pub default_login: Option<(String, String)>,
    /// Whether such a CONNECT logs in by the client's certificate, if it has shown one.
    pub certificate_login: bool,
    /// Whether the login of a WebSocket's upgrade takes the place of that in CONNECT.
    pub uses_http_login: bool,
    /// Whether any other first frame stands for a CONNECT with no headers, and gets no CONNECTED.
    pub implicit_connect: bool,
    /// Whether CONNECTED leaves out `server`.
    pub hides_server: bool,
    /// The exchange of `/topic/` destinations.
    pub topic_exchange: String,
    /// For a NACK with no `requeue`.
    pub nack_requeues: bool,
    /// If it is less than the longest body that the broker takes.
    pub max_body: Option<usize>,
    pub max_body_before_login: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_vhost: "/".to_owned(),
            default_login: None,
            certificate_login: false,
            uses_http_login: false,
            implicit_connect: false,
            hides_server: false,
            topic_exchange: "amq.topic".to_owned(),
            nack_requeues: true,
            max_body: None,
            // Before the login no frame has a use for a body.
            max_body_before_login: 4096,
        }
    }
}

pub fn websocket_rules() -> WebSocketRules {
    WebSocketRules {
        protocol: "STOMP",
        path: "/ws".to_owned(),
        other_paths: Vec::new(),
        subprotocols: &["v12.stomp", "v11.stomp", "v10.stomp"],
        needs_subprotocol: false,
        allowed_origins: Vec::new(),
        origins_setting: "web_stomp.allow_origins".to_owned(),
        follows_open_mq: false,
        strict_transport: None,
        accepts_text: true,
        reads_messages: false,
        sends_text: true,
        pings: true,
        max_frame: u64::MAX,
    }
}
