//! What shovels and federation share: AMQP's URIs, connecting to one, and moving messages between
//! two connections.

pub(crate) mod end;
pub(crate) mod headers;
pub(crate) mod own_queue;
pub(crate) mod transfer;
mod unconfirmed;
pub(crate) mod uri;
