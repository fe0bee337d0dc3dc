//! The management API, which follows RabbitMQ's, with the console, the control socket and
//! Prometheus metrics.
//!
//! Every route is one row of `routes/table.rs`, from which dispatch, the check of tags and the
//! OpenAPI description all follow. A handler is an `async fn` whose answer is a type of
//! [`ferrymq_api`]. It gives work that grows with the broker's size to the blocking pool, so a long
//! list never delays a message. A request that changes anything is answered after the sync.

mod answer;
mod call;
mod charts;
mod cluster;
mod cross_site;
mod definitions;
mod findings;
mod handlers;
mod json;
mod listing;
mod login;
mod metrics;
mod names;
mod node;
mod openapi;
mod pages;
mod relayed;
mod routes;
mod runtime;
mod server;
mod settings;
mod state;
mod wait;

pub use definitions::{broker_for_dry_run, import_definitions};
pub use json::parse_json;
pub use node::{DiskAlarm, Listener, Node, Resources};
pub use server::{Management, Port};
pub use settings::Settings;

const VERSION: &str = env!("CARGO_PKG_VERSION");
