//! Links to other brokers: shovels, federation and MQTT bridges.
//!
//! A link is two clients that one task serves, and what it does between them. Where an end is this
//! broker, its client talks to an ordinary session through a pipe, as the user who made the link. So
//! permissions, alarms, confirms and the cluster need nothing of their own here.
//!
//! [`Links`] compares what the catalogue asks for with what runs, whenever the catalogue changes.

mod amqp;
mod backoff;
mod binding_watch;
mod bridge;
mod catalog_watch;
mod describe;
mod failure;
mod federation;
mod fields;
mod key;
mod link;
mod links;
mod memory;
mod pair;
mod parameters;
mod plan;
mod rights;
mod runner;
mod settings;
mod shovel;
mod spec;
mod start;
mod status;
mod subscriptions;
mod sweep;

pub use self::bridge::spec::{BridgeKeyError, BridgeSpec};
pub use self::describe::LinkHandle;
pub use self::key::LinkKind;
pub use self::links::Links;
pub use self::parameters::{NewParameter, Parameters, ShownParameter};
pub use self::settings::Settings;
pub use self::spec::{Component, hide_passwords};
