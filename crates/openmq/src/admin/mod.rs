//! What an administrator does to destinations and durable subscriptions. Open MQ's admin service
//! and FerryMQ's own `imqcmd` both come here, each with a gateway of its caller's.

mod attributes;
mod destinations;
mod durables;

pub use self::attributes::Attributes;
pub use self::destinations::{
    create_destination, destroy_destination, find_destination, list_destinations, purge_destination,
};
pub use self::durables::{destroy_durable, list_durables, purge_durable};
