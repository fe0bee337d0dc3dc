//! How a protocol runs over WebSocket, and what it learns of the upgrade.

use std::sync::Arc;

use ferrymq_access::WebRequest;

use crate::Origins;

/// See [`WebSocketRules::reads_messages`]. No UTF-8 has this byte.
pub const END_OF_MESSAGE: u8 = 0xFF;

/// How one protocol runs over WebSocket.
#[derive(Debug, Clone)]
pub struct WebSocketRules {
    /// The protocol's name, for the answer to a request that is not an upgrade.
    pub protocol: &'static str,
    pub path: String,
    /// Whether any other path counts as that one.
    pub takes_any_path: bool,
    /// The rules for the listener's other paths.
    pub other_paths: Vec<Arc<WebSocketRules>>,
    /// The most preferred comes first.
    pub subprotocols: &'static [&'static str],
    pub needs_subprotocol: bool,
    /// The pages that may connect, as browsers name them in `Origin`. An empty list admits all.
    pub allowed_origins: Vec<String>,
    /// The name of the setting that lists the origins.
    pub origins_setting: String,
    /// Whether origins are compared as Open MQ does, and every refusal is a 404.
    pub follows_open_mq: bool,
    /// The value of `Strict-Transport-Security`.
    pub strict_transport: Option<String>,
    /// Whether text messages are taken as well as binary ones.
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
    /// Gives the rules for binary messages from any origin, with no subprotocol.
    pub fn new(protocol: &'static str, path: String) -> Self {
        Self {
            protocol,
            path,
            takes_any_path: false,
            other_paths: Vec::new(),
            subprotocols: &[],
            needs_subprotocol: false,
            allowed_origins: Vec::new(),
            origins_setting: String::new(),
            follows_open_mq: false,
            strict_transport: None,
            accepts_text: false,
            reads_messages: false,
            sends_text: false,
            pings: false,
            max_frame: u64::MAX,
        }
    }

    pub(super) fn origins(&self) -> Origins<'_> {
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
