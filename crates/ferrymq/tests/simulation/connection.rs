//! A client's connection: bytes on their way in each direction, which are lost when it is cut.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem;
use std::rc::Rc;
use std::task::Poll;

use crate::support::{LOOPBACK, Machine, Protocol, Socket};
use crate::world::{Event, World};

/// The connection has ended, and the client cannot know how much of what it sent was taken.
pub(crate) struct Cut;

pub(crate) type Outcome<T = ()> = Result<T, Cut>;

#[derive(Clone)]
pub(crate) struct Connection {
    pub name: &'static str,
    pub world: Rc<World>,
    wire: Rc<RefCell<Wire>>,
    /// Whether its client has used more than one node.
    has_moved: Rc<Cell<bool>>,
}

#[derive(Default)]
struct Wire {
    /// `None` once it is cut.
    protocol: Option<Protocol>,
    session: Option<Socket>,
    /// That of an earlier connection, whose end the broker has not noticed.
    orphan: Option<Socket>,
    /// The time of health in which the broker accepted it, if that was one.
    well_period: Option<u64>,
    is_closed_by_broker: bool,
    to_broker: Vec<u8>,
    to_client: Vec<u8>,
}

/// The client's end.
impl Connection {
    pub(crate) fn new(name: &'static str, world: Rc<World>) -> Self {
        Self { name, world, wire: Rc::default(), has_moved: Rc::default() }
    }

    pub(crate) fn dial(&self, protocol: Protocol) {
        self.cut();
        let mut wire = self.wire.borrow_mut();
        wire.protocol = Some(protocol);
        wire.to_broker.clear();
    }

    pub(crate) fn send(&self, bytes: &[u8]) {
        self.wire.borrow_mut().to_broker.extend_from_slice(bytes);
    }

    /// Takes what `parse` finds at the start of the input, if it is whole. `parse` also gives its length.
    pub(crate) fn take<T>(
        &self,
        parse: impl Fn(&[u8]) -> Option<(T, usize)>,
    ) -> Outcome<Option<T>> {
        let mut wire = self.wire.borrow_mut();
        wire.protocol.ok_or(Cut)?;
        if let Some((item, len)) = parse(&wire.to_client) {
            wire.to_client.drain(..len);
            return Ok(Some(item));
        }
        let is_closed = wire.is_closed_by_broker;
        drop(wire);
        if is_closed { Err(self.closed(b"the end of the connection")) } else { Ok(None) }
    }

    /// Whether there is anything to read, if only the connection's end.
    pub(crate) fn has_input(&self) -> bool {
        let wire = self.wire.borrow();
        wire.protocol.is_none() || wire.is_closed_by_broker || !wire.to_client.is_empty()
    }

    /// Whether the broker has been unwell at any time since it accepted the connection.
    pub(crate) fn has_seen_fault(&self) -> bool {
        let accepted_in = self.wire.borrow().well_period;
        accepted_in.is_none() || accepted_in != self.world.well_period()
    }

    /// The broker has refused something, which it may only for a fault. The client hangs up, and
    /// assumes nothing of what it has asked.
    pub(crate) fn refused(&self, answer: &[u8]) -> Cut {
        assert!(
            self.has_seen_fault(),
            "{} is refused for no cause: {}",
            self.name,
            answer.escape_ascii()
        );
        self.world.count(Event::Refusal);
        self.cut();
        Cut
    }

    /// An MQTT session may also be taken over by a CONNECT that its client has left at another node.
    pub(crate) fn closed(&self, answer: &[u8]) -> Cut {
        if self.has_moved.get() && self.wire.borrow().protocol == Some(Protocol::Mqtt) {
            self.cut();
            return Cut;
        }
        self.refused(answer)
    }

    pub(crate) async fn read<T>(&self, parse: impl Fn(&[u8]) -> Option<(T, usize)>) -> Outcome<T> {
        poll_fn(|_| self.take(&parse).transpose().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Lets the others have a turn.
    pub(crate) async fn pause(&self) {
        let mut has_paused = false;
        poll_fn(
            |_| if mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await;
    }
}

/// The scheduler's end.
impl Connection {
    /// Gives the session a turn, with some or all of what the client has sent.
    pub(crate) fn serve(&self, machine: &Machine) {
        let wire = &mut *self.wire.borrow_mut();
        let world = &self.world;
        wire.orphan.take_if(|_| world.chance(30));
        let Some(protocol) = wire.protocol else { return };
        let session = wire.session.get_or_insert_with(|| {
            wire.well_period = world.well_period();
            machine.open_socket(protocol, LOOPBACK)
        });
        let all = wire.to_broker.len();
        let len = if world.chance(85) { all } else { world.number(0..all as u64 + 1) as usize };
        let Some(output) = session(&wire.to_broker[..len]) else {
            wire.is_closed_by_broker = true;
            return;
        };
        if len > 0 {
            world.trace(self.name, "sent", &wire.to_broker[..len]);
        }
        if !output.is_empty() {
            // HTTP says what the time really is.
            let body = output.rsplit(|byte| *byte == b'\n').next();
            let traced = body.filter(|_| protocol == Protocol::Ums).unwrap_or(&output);
            world.trace(self.name, "got", traced);
        }
        wire.to_broker.drain(..len);
        wire.to_client.extend(output);
    }

    /// Whether the client waits for a node to accept it.
    pub(crate) fn is_dialling(&self) -> bool {
        let wire = self.wire.borrow();
        wire.protocol.is_some() && wire.session.is_none()
    }

    pub(crate) fn note_move(&self) {
        self.has_moved.set(true);
    }

    pub(crate) fn cut(&self) {
        let wire = &mut *self.wire.borrow_mut();
        let Some(protocol) = wire.protocol.take() else { return };
        self.world.trace(self.name, "is cut off", b"");
        self.world.ledger().note_cut(self.name);
        // Only MQTT has a way for a client to supersede its last connection.
        let lingers = protocol == Protocol::Mqtt && self.world.chance(50);
        *wire = Wire { orphan: wire.session.take().filter(|_| lingers), ..Wire::default() };
    }

    pub(crate) fn lose_broker(&self) {
        self.cut();
        self.wire.take();
    }
}
