//! An MQTT 3.1.1 and 5 client.

mod connection;
mod decoder;
mod packet;

pub use connection::{Connection, Will};

#[derive(Clone, Copy, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "they are the standard's")]
pub enum Qos {
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

/// The values are the protocol levels.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    V3 = 4,
    /// Every message has the properties of a typical request.
    V5 = 5,
}
