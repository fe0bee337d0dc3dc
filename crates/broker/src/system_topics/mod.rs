//! `$SYS/broker/…`: the figures of a virtual host on this node, under Mosquitto's topics.
//!
//! They pass no exchange and no queue. A session that has subscribed reads them from here, so they
//! reach no binding and no disk, and nothing is measured while nobody watches.

pub(crate) mod figures;
pub(crate) mod measure;
pub(crate) mod watch;
