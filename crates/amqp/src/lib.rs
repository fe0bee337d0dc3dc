//! AMQP 0-9-1 with RabbitMQ's extensions: a codec, a session on the broker's core, and a client.

mod channel;
pub mod client;
pub mod codec;
mod context;
mod exception;
mod handshake;
mod mechanism;
mod open;
mod session;
mod settings;

pub use mechanism::Mechanism;
pub use session::new_session;
pub use settings::Settings;
