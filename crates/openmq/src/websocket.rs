//! A WebSocket service, whose last path segment says which kind of client has come.

use std::sync::Arc;

use ferrymq_net::{Peer, Session, WebSocketRules};

use crate::stomp::{Syntax, stomp_session};
use crate::{Offer, Service, jms_session};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientType {
    Jms,
    Stomp,
    JsonStomp,
}

impl ClientType {
    pub const ALL: [Self; 3] = [Self::Jms, Self::Stomp, Self::JsonStomp];

    pub fn name(self) -> &'static str {
        match self {
            Self::Jms => "mqjms",
            Self::Stomp => "mqstomp",
            Self::JsonStomp => "mqjsonstomp",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }
}

/// Returns the rules of the named service, or `None` if it takes no type of client.
pub fn websocket_rules(
    service: &str,
    types: &[ClientType],
    allowed_origins: &[String],
) -> Option<WebSocketRules> {
    let mut all = types.iter().map(|&kind| WebSocketRules {
        protocol: "Open MQ's protocols",
        path: format!("/{service}/{}", kind.name()),
        takes_any_path: false,
        other_paths: Vec::new(),
        subprotocols: if kind == ClientType::Jms { &[] } else { &["v12.stomp"] },
        needs_subprotocol: false,
        allowed_origins: allowed_origins.to_vec(),
        origins_setting: format!("imq.{service}.allowedOrigins"),
        follows_open_mq: true,
        strict_transport: None,
        accepts_text: kind != ClientType::Jms,
        reads_messages: kind == ClientType::JsonStomp,
        sends_text: kind == ClientType::JsonStomp,
        pings: kind != ClientType::Jms,
        max_frame: u64::MAX,
    });
    let first = all.next()?;
    Some(WebSocketRules { other_paths: all.map(Arc::new).collect(), ..first })
}

/// The session for a client that has asked for `path`, which is one of those rules' paths.
pub fn websocket_session(service: Arc<Service>, peer: Peer, path: &str) -> Box<dyn Session> {
    match path.rsplit('/').next().and_then(ClientType::from_name) {
        Some(ClientType::Stomp) => Box::new(stomp_session(service, peer, Syntax::Frames)),
        Some(ClientType::JsonStomp) => Box::new(stomp_session(service, peer, Syntax::Json)),
        Some(ClientType::Jms) | None => Box::new(jms_session(service, Offer::MESSAGING, peer)),
    }
}
