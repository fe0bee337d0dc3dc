//! MQTT 3.1, 3.1.1 and 5: a codec, and a connection to a session that the broker's core keeps.

mod codec;
mod connect;
mod connected;
mod login;
mod mapping;
mod session;
mod settings;
mod writer;

use ferrymq_net::WebSocketRules;
pub use session::new_session;
pub use settings::Settings;

pub fn websocket_rules() -> WebSocketRules {
    WebSocketRules {
        subprotocols: &["mqtt", "mqttv3.1"],
        needs_subprotocol: true,
        origins_setting: "web_mqtt.allow_origins".to_owned(),
        ..WebSocketRules::new("MQTT", "/ws".to_owned())
    }
}
