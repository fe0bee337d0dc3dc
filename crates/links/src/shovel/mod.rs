//! Shovels, as RabbitMQ's dynamic ones.

mod rewrite;
pub(crate) mod run;
pub(crate) mod spec;
