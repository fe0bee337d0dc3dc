//! MQTT sessions: subscriptions, messages in flight, and wills, which outlive any one connection.
//!
//! A session belongs to the broker. A connection holds an [`Attachment`] to one generation of it,
//! and works on it a turn at a time under the session's lock. So a takeover never comes in the
//! middle of a batch, and the old connection can do nothing after it.

mod abandoned;
mod adopt;
mod custody;
mod delivery;
mod facts;
mod flights;
mod order;
mod owed;
mod registry;
mod state;
mod subscribe;
mod subscriptions;
mod will;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::delivery::{QueueDeleted, Sending, Sink};
pub use self::facts::SessionFacts;
pub use self::flights::Publication;
pub(crate) use self::registry::Sessions;
use self::registry::Slot;
use self::state::{Connection, State};
pub(crate) use self::subscribe::{is_group_queue, owns_queue, session_of_queue, sweep_groups};
pub use self::subscriptions::{Filter, Options, SendRetained};
use crate::entry::Kind;
use crate::{Broker, Draft, Link, Refusal, Routing};

pub struct Connect<'a> {
    pub client_id: &'a str,
    pub clean_start: bool,
    /// For how many seconds the session outlives this connection. `u32::MAX` is for ever.
    pub expiry: u32,
    /// The will, and for how many seconds it waits.
    pub will: Option<(Draft<'a>, u32)>,
    /// How many deliveries may be unacknowledged at once. At least one.
    pub window: u16,
    /// See [`ConsumerSpec::shed_above`](crate::ConsumerSpec::shed_above). It applies at QoS 0.
    pub shed_above: u32,
}

/// Dropping this ends the connection's part in the session, and lets its will take its course.
pub struct Attachment {
    broker: Arc<Broker>,
    slot: Arc<Mutex<Slot>>,
    generation: u64,
}

impl Attachment {
    /// Takes the session from whoever has it. Also returns whether it was there before.
    pub fn open(link: Link, connect: &Connect) -> Result<(Self, bool), Refusal> {
        let broker = link.broker().clone();
        broker.patiently(|| broker.sessions.attach(link, connect))
    }

    /// Runs `work` and flushes the link, unless the session has been taken over.
    pub fn turn<T>(&self, work: impl FnOnce(&mut Session) -> T) -> Option<T> {
        let mut slot = self.slot.lock();
        let Slot { generation, state, connection } = &mut *slot;
        let connection = connection.as_mut().filter(|_| *generation == self.generation)?;
        let result = work(&mut Session { state, connection });
        connection.link.flush();
        Some(result)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let Self { broker, slot, generation } = self;
        broker.patiently(|| broker.sessions.detach(broker, slot, *generation));
    }
}

/// A session during one turn of its connection. What it changes is logged with the link's batch,
/// so a [ticket](Link::ticket) covers it.
pub struct Session<'a> {
    state: &'a mut State,
    connection: &'a mut Connection,
}

impl Session<'_> {
    #[inline]
    pub fn link(&mut self) -> &mut Link {
        &mut self.connection.link
    }

    /// Publishes at QoS 2, unless `id` has been received and not released. The id and the
    /// message are logged as one, so a crash cannot keep one without the other.
    pub fn publish_once(&mut self, id: u16, draft: &Draft) -> Result<Routing, Refusal> {
        if self.state.received.contains(&id) {
            return Ok(Routing::Routed);
        }
        let key = self.state.stored_key(Kind::Received, &id.to_be_bytes());
        let routing = self
            .connection
            .link
            .publish_whole(draft, |records| key.iter().for_each(|key| records.put(key, &[])))?;
        if routing != Routing::Refused {
            self.state.received.insert(id);
        }
        Ok(routing)
    }

    /// The client's PUBREL. Returns whether `id` was known.
    pub fn release(&mut self, id: u16) -> bool {
        let was_known = self.state.received.remove(&id);
        // In a cluster an earlier deletion may have failed.
        let may_be_stored = was_known || self.connection.link.broker().cluster().is_some();
        if may_be_stored && let Some(key) = self.state.stored_key(Kind::Received, &id.to_be_bytes())
        {
            self.connection.link.records().delete(&key);
        }
        was_known
    }

    pub fn set_expiry(&mut self, seconds: u32) {
        // A session that was not stored from its start has only queues that end with the link.
        self.state.expiry = if self.state.is_stored { seconds } else { 0 };
    }

    pub fn withdraw_will(&mut self) {
        if self.state.will.take().is_some() {
            self.connection.link.records().delete(&self.state.client.key(Kind::Will));
        }
    }
}
