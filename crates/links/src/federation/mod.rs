//! Federated exchanges and queues, as RabbitMQ's. Either side may be a RabbitMQ.

mod bindings;
pub(crate) mod exchange;
mod hops;
pub(crate) mod queue;
pub(crate) mod spec;
