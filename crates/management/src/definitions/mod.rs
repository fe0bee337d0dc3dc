//! Definitions in RabbitMQ's format: of the whole broker, or of the virtual host in the path.

mod export;
mod import;
mod release;

pub(crate) use export::export;
pub use import::import_definitions;
pub(crate) use import::{Definitions, import, migrate};
