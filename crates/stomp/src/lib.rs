//! STOMP 1.0, 1.1 and 1.2 with RabbitMQ's destinations: a codec, and a session on the broker's core.

mod connect;
mod connected;
mod destination;
mod error;
mod heart_beats;
mod mapping;
mod parser;
mod session;
mod settings;
mod version;
mod writer;

pub use destination::{Route, route_of};
use ferrymq_net::WebSocketRules;
pub use session::new_session;
pub use settings::Settings;
pub use version::Version;

/// The codec also serves other dialects of STOMP.
pub mod codec {
    pub use crate::Version;
    pub use crate::error::Error;
    pub use crate::heart_beats::HeartBeats;
    pub use crate::parser::{Frame, MAX_HEAD_BYTES, MAX_HEADERS, Parser};
    pub use crate::writer::{FRAME_END, Writer};
}

pub fn websocket_rules() -> WebSocketRules {
    WebSocketRules {
        subprotocols: &["v12.stomp", "v11.stomp", "v10.stomp"],
        origins_setting: "web_stomp.allow_origins".to_owned(),
        accepts_text: true,
        sends_text: true,
        pings: true,
        ..WebSocketRules::new("STOMP", "/ws".to_owned())
    }
}
