//! MQTT bridges, as Mosquitto's.
//!
//! A bridge is a persistent session here, and one at the far side. It passes each packet from the one
//! to the other under the same packet id. So the two sessions hold all that is waiting or in flight,
//! and QoS 2 is exactly once with no state in between.

pub(crate) mod far_session;
mod far_side;
mod flow;
mod path;
mod refused;
mod relay;
pub(crate) mod run;
pub(crate) mod session;
pub(crate) mod spec;
pub(crate) mod state;
mod topics;
