//! The handlers, by what they are about.

pub(crate) mod auth;
pub(crate) mod backup;
pub(crate) mod bindings;
pub(crate) mod channels;
pub(crate) mod connections;
pub(crate) mod control;
pub(crate) mod exchanges;
pub(crate) mod explain;
pub(crate) mod feature_flags;
pub(crate) mod health;
pub(crate) mod limits;
mod message;
pub(crate) mod messages;
pub(crate) mod mqtt;
pub(crate) mod nodes;
pub(crate) mod open_mq;
pub(crate) mod overview;
pub(crate) mod parameters;
pub(crate) mod permissions;
pub(crate) mod policies;
pub(crate) mod queues;
mod stats;
pub(crate) mod tail;
pub(crate) mod users;
pub(crate) mod vhosts;
