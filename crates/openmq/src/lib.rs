//! Open MQ's services: its binary protocol for JMS, its dialect of STOMP, and UMS.
//!
//! Each is a thin front. What they have in common is JMS's model, which lies here once: a
//! [`client::Client`] turns destinations and subscriptions into the core's queues and bindings, and
//! an [`envelope::Envelope`] is a JMS message on its way to or from the core's one message type.

pub mod admin;
mod blocking;
mod client;
mod client_id;
mod consumers;
mod destination;
mod envelope;
mod error;
mod java;
mod jms;
mod message_id;

mod service;
mod shut_down;
mod stomp;
mod subscription;
mod subscription_queue;
mod ums;
mod websocket;

pub use java::read_object;
pub use jms::{Offer, jms_session};
pub use service::{Listing, Service, Settings, Stop};
pub use ums::{Ums, UmsSettings};
pub use websocket::{ClientType, websocket_rules, websocket_session};

const VERSION: &str = env!("CARGO_PKG_VERSION");
