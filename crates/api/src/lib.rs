//! The answers of the management API, under RabbitMQ's field names. The broker builds them, the
//! command line reads them, and the OpenAPI description is derived from them, with their comments.
//!
//! To keep the build quick, a type derives `Deserialize` only if something reads it. Where a reader
//! needs a few fields of a large answer, those are a struct of their own, flattened into it.

mod access;
mod acl;
mod common;
mod connections;
mod control;
mod definitions;
mod diagnosis;
mod fields;
mod links;
mod messages;
mod mqtt;
mod nodes;
mod open_mq;
mod stats;
mod topology;

pub use access::*;
pub use acl::*;
pub use common::*;
pub use connections::*;
pub use control::*;
pub use definitions::*;
pub use diagnosis::*;
pub use fields::has_field;
pub use links::*;
pub use messages::*;
pub use mqtt::*;
pub use nodes::*;
pub use open_mq::*;
pub use stats::*;
pub use topology::*;
