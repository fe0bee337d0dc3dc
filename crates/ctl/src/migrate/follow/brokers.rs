//! The two brokers of a migration.

use crate::Control;
use crate::migrate::address::Address;
use crate::migrate::source::Source;

#[derive(Clone, Copy)]
pub(super) struct Brokers<'a> {
    pub source: &'a Source,
    /// The source's AMQP listener.
    pub amqp: &'a Address,
    pub here: &'a Control,
}
