//! Definitions in RabbitMQ's format: of the whole broker, or of the virtual host in the path.

mod export;
mod format;
mod import;
mod outcome;
mod release;
mod scratch;
mod tags;

pub(crate) use export::export;
pub(crate) use format::Definitions;
pub use import::{broker_for_dry_run, import_definitions};
pub(crate) use import::{import, migrate};
