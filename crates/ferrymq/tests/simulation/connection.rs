//! A client's connection: bytes on their way in each direction, which are lost when it is cut.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem;
use std::rc::Rc;
use std::task::Poll;

use crate::support::{Client, LOOPBACK, Machine, Protocol};
use crate::world::World;

/// The connection has ended, and the client cannot know how much of what it sent was taken.
pub(crate) struct Cut;

pub(crate) type Outcome<T = ()> = Result<T, Cut>;

#[derive(Clone)]
pub(crate) struct Connection {
    pub name: &'static str,
    pub world: Rc<World>,
    wire: Rc<RefCell<Wire>>,
}

#[derive(Default)]
struct Wire {
    /// `None` once it is cut.
    protocol: Option<Protocol>,
    session: Option<Client>,
    /// That of an earlier connection, whose end the broker has not noticed.
    orphan: Option<Client>,
    to_broker: Vec<u8>,
    to_client: Vec<u8>,
}

/// The client's end.
impl Connection {
    pub(crate) fn new(name: &'static str, world: Rc<World>) -> Self {
        Self { name, world, wire: Rc::default() }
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
        Ok(parse(&wire.to_client).map(|(item, len)| {
            wire.to_client.drain(..len);
            item
        }))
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
        let session = wire.session.get_or_insert_with(|| machine.accept(protocol, LOOPBACK));
        let all = wire.to_broker.len();
        let len = if world.chance(85) { all } else { world.number(0..all as u64 + 1) as usize };
        let output = session(&wire.to_broker[..len]);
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

    pub(crate) fn cut(&self) {
        let wire = &mut *self.wire.borrow_mut();
        let Some(protocol) = wire.protocol.take() else { return };
        self.world.trace(self.name, "is cut off", b"");
        // Only MQTT has a way for a client to supersede its last connection.
        let lingers = protocol == Protocol::Mqtt && self.world.chance(50);
        *wire = Wire { orphan: wire.session.take().filter(|_| lingers), ..Wire::default() };
    }

    pub(crate) fn lose_broker(&self) {
        self.cut();
        self.wire.take();
    }
}
