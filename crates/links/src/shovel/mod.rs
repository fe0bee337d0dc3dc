//! Shovels, as RabbitMQ's dynamic ones.

mod position;
mod rewrite;
pub(crate) mod run;
pub(crate) mod spec;
