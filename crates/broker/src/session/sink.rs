//! What a session needs of the connection that it delivers to.

use ferrymq_message::{Message, Timestamp};

use crate::gateway::ticket_tracker::Ticket;
use crate::session::in_flight::OutgoingPublish;

/// The connection, as a session writes to it.
pub trait PacketSink {
    fn has_room(&self) -> bool;

    /// Sends a PUBLISH. Returns false if the client cannot take a packet that large. It then counts
    /// as delivered.
    fn publish(&mut self, publication: &OutgoingPublish, options: SendOptions) -> bool;

    /// As [`publish`](Self::publish), at QoS 0 and with no flag or subscription identifier.
    fn publish_plain(&mut self, message: &Message, now: Timestamp) -> bool;

    /// Sends a PUBREL again.
    fn send_pubrel(&mut self, id: u16);
}

#[derive(Debug, Clone, Copy)]
pub struct SendOptions {
    /// The packet id, which is zero at QoS 0.
    pub id: u16,
    pub duplicate: bool,
    /// The packet must not leave before this is safe.
    pub after: Option<Ticket>,
    pub now: Timestamp,
}
