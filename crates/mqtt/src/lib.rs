//! MQTT 3.1, 3.1.1 and 5: a codec, a connection to a session that the broker's core keeps, and a client.

mod adopt;
mod bridging;
pub mod client;
mod codec;
mod connect;
mod connected;
mod features;
mod login;
mod mapping;
pub mod mosquitto_db;
mod session;
mod settings;
mod writer;

pub use adopt::{adopt_queued, adopt_retained};
use ferrymq_net::WebSocketRules;
pub use session::new_session;
pub use settings::{RealmSettings, Settings};

const USUAL_PATH: &str = "/ws";
/// What client libraries ask for unless they are told a path.
const DEFAULT_PATHS_OF_CLIENTS: [&str; 2] = ["/mqtt", "/"];

pub fn websocket_rules() -> WebSocketRules {
    WebSocketRules {
        subprotocols: &["mqtt", "mqttv3.1"],
        needs_subprotocol: true,
        origins_setting: "web_mqtt.allow_origins".to_owned(),
        ..WebSocketRules::new("MQTT", USUAL_PATH.to_owned())
    }
}

/// Adds the paths that clients default to, unless an operator has chosen a path.
pub fn with_default_paths(rules: WebSocketRules) -> WebSocketRules {
    if rules.path != USUAL_PATH {
        return rules;
    }
    let on = |path: &str| WebSocketRules { path: path.to_owned(), ..rules.clone() }.into();
    WebSocketRules { other_paths: DEFAULT_PATHS_OF_CLIENTS.map(on).into(), ..rules }
}
