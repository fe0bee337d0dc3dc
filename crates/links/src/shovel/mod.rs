//! Shovels, as RabbitMQ's dynamic ones.

pub(crate) mod position;
mod replies;
mod rewrite;
pub(crate) mod run;
pub(crate) mod spec;
