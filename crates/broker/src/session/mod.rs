//! MQTT sessions: subscriptions, messages in flight, and wills, which outlive any one connection.
//!
//! A session belongs to the broker. A connection holds an [`Attachment`](crate::Attachment) to it,
//! and works on it only under the session's lock. So a takeover never comes in the middle of a
//! batch, and the old connection can do nothing after it.

pub(crate) mod adopt;
pub(crate) mod attachment;
pub(crate) mod definitions;
pub(crate) mod delivery;
pub(crate) mod entry_needs;
pub(crate) mod import;
pub(crate) mod in_flight;
pub(crate) mod in_flight_entry;
pub(crate) mod info;
pub(crate) mod key;
pub(crate) mod lease;
pub(crate) mod locked;
pub(crate) mod map;
pub(crate) mod offline_report;
pub(crate) mod ownership;
pub(crate) mod pending_retained;
pub(crate) mod pool;
pub(crate) mod qos0_drain;
pub(crate) mod qos_upgrade;
pub(crate) mod reconcile;
pub(crate) mod registry;
pub(crate) mod resend;
pub(crate) mod resend_page;
pub(crate) mod send_retained;
pub(crate) mod send_system;
pub(crate) mod sink;
pub(crate) mod state;
pub(crate) mod subscribe;
pub(crate) mod subscriptions;
pub(crate) mod system_reader;
pub(crate) mod will;
