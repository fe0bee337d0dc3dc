//! Open MQ's binary protocol, as its Java client speaks it.

use ferrymq_message::codec::{Cursor, Put};

use super::worker::{Client, Subscription};
use crate::connection::{Cut, Outcome};
use crate::ledger::Settlement;
use crate::support::Protocol;
use crate::workload::{Message, TOPIC, To, body};

const BYTES_MESSAGE: u16 = 2;
const HELLO: u16 = 10;
const AUTHENTICATE: u16 = 12;
const ADD_CONSUMER: u16 = 14;
const START: u16 = 20;
const ACKNOWLEDGE: u16 = 24;
const GOODBYE: u16 = 28;
const START_TRANSACTION: u16 = 44;
pub(super) const COMMIT: u16 = 46;
pub(super) const ROLLBACK: u16 = 48;

const TO_QUEUE: u16 = 0x1;
const PERSISTENT: u16 = 0x4;
const WANTS_REPLY: u16 = 0x10;

const DESTINATION_ITEM: u16 = 1;
const TRANSACTION_ITEM: u16 = 8;
const DELIVERY_TIME_ITEM: u16 = 10;

const HEADER_LEN: usize = 72;
const OK: u64 = 200;
const NOT_FOUND: u64 = 404;
/// A lost frame or a slow node is enough for this answer to the decision of an XA branch.
const NODE_IS_SLOW: &[u8] = b"which does not answer; try again";

pub(super) enum Property<'a> {
    Number(u64),
    Text(&'a str),
}

#[derive(Default)]
struct Request<'a> {
    kind: u16,
    flags: u16,
    priority: u8,
    message_id: u64,
    items: Vec<(u16, Vec<u8>)>,
    properties: &'a [(&'a str, Property<'a>)],
    body: &'a [u8],
}

/// A whole packet from the broker.
pub(super) struct Packet(Vec<u8>);

impl Packet {
    fn parse(input: &[u8]) -> Option<(Self, usize)> {
        let size = Cursor::new(input.get(8..)?).u32().ok()? as usize;
        Some((Self(input.get(..size)?.to_vec()), size))
    }

    fn is_message(&self) -> bool {
        self.0[7] <= 6
    }

    fn properties_and_body(&self) -> (&[u8], &[u8]) {
        let mut places = Cursor::new(&self.0[52..]);
        self.0[places.u32().unwrap() as usize..].split_at(places.u32().unwrap() as usize)
    }

    pub(super) fn body(&self) -> &[u8] {
        self.properties_and_body().1
    }

    /// A property that is an int or a long.
    fn number(&self, name: &str) -> Option<u64> {
        let properties = self.properties_and_body().0;
        let at = properties.windows(name.len()).position(|it| it == name.as_bytes());
        let mut value = Cursor::new(&properties[at? + name.len()..]);
        Some(if value.u16() == Ok(4) { value.u32().unwrap().into() } else { value.u64().unwrap() })
    }

    /// The broker's own GOODBYE is no reply, whatever status it has.
    fn status(&self) -> Option<u64> {
        self.number("JMQStatus").filter(|_| self.0[6..8] != GOODBYE.to_be_bytes())
    }

    pub(super) fn is_ok(&self) -> bool {
        self.status() == Some(OK)
    }
}

pub(super) struct Jms {
    subscription: Subscription,
    transaction: Option<u64>,
}

impl Jms {
    pub(super) async fn log_in(subscription: Subscription) -> Outcome<Self> {
        subscription.connection.dial(Protocol::Jms);
        let mut client = Self { subscription, transaction: None };
        client.call(HELLO, &[], b"").await?;
        client.answer().await?;
        client.call(AUTHENTICATE, &[], b"\0\x05guest\0\x08Z3Vlc3Q=").await?;
        Ok(client)
    }

    pub(super) async fn subscribe(&mut self) -> Outcome {
        let source = [
            ("JMQDestination", Property::Text(self.subscription.queue)),
            ("JMQDestType", Property::Number(1)),
        ];
        self.send(Request { kind: START, ..Request::default() });
        self.call(ADD_CONSUMER, &source, b"").await.map(drop)
    }

    /// With no Xid it is a local transaction.
    pub(super) async fn start(&mut self, xid: &[u8]) -> Outcome {
        let reply = self.call(START_TRANSACTION, &[], xid).await?;
        self.transaction = Some(reply.number("JMQTransactionID").unwrap());
        Ok(())
    }

    /// The reply may say that there is no such thing.
    pub(super) async fn ask(
        &mut self,
        kind: u16,
        properties: &[(&str, Property<'_>)],
        body: &[u8],
    ) -> Outcome<Packet> {
        self.send(Request { kind, flags: WANTS_REPLY, properties, body, ..Request::default() });
        self.reply().await
    }

    pub(super) async fn call(
        &mut self,
        kind: u16,
        properties: &[(&str, Property<'_>)],
        body: &[u8],
    ) -> Outcome<Packet> {
        let reply = self.ask(kind, properties, body).await?;
        self.require_ok(reply)
    }

    async fn reply(&mut self) -> Outcome<Packet> {
        loop {
            let packet = self.subscription.connection.read(Packet::parse).await?;
            if packet.is_message() {
                self.take_delivery(&packet);
            } else if packet.status() == Some(NOT_FOUND) {
                return Ok(packet);
            } else if packet.0.ends_with(NODE_IS_SLOW) && self.is_amid_faults() {
                return Err(Cut);
            } else {
                return self.require_ok(packet);
            }
        }
    }

    fn is_amid_faults(&self) -> bool {
        let world = &self.subscription.connection.world;
        world.is_cluster() && !world.is_winding_down.get()
    }

    fn require_ok(&self, reply: Packet) -> Outcome<Packet> {
        if reply.is_ok() { Ok(reply) } else { Err(self.subscription.connection.refused(&reply.0)) }
    }

    /// It is settled by its consumer and its message id.
    fn take_delivery(&mut self, packet: &Packet) {
        self.subscription.put(packet.body(), &[&packet.0[64..72], &packet.0[20..52]].concat());
    }

    fn send(&self, mut request: Request) {
        let mut items = Vec::new();
        let mut properties = Vec::new();
        request
            .items
            .extend(self.transaction.map(|id| (TRANSACTION_ITEM, id.to_be_bytes().into())));
        for (kind, value) in &request.items {
            items.extend(kind.to_be_bytes());
            items.put_bytes16(value);
        }
        items.extend([0, 0]);
        properties.extend([0, 0, 0, 1, 0, 0, 0, request.properties.len() as u8]);
        for (name, value) in request.properties {
            properties.put_bytes16(name.as_bytes());
            match value {
                Property::Number(number) => {
                    properties.extend([0, 5].into_iter().chain(number.to_be_bytes()))
                }
                Property::Text(text) => {
                    properties.extend([0, 8]);
                    properties.put_bytes16(text.as_bytes());
                }
            }
        }
        let [offset, len] = [HEADER_LEN + items.len(), properties.len()].map(|it| it as u32);
        let parts: [&[u8]; 13] = [
            b"\x1b\xff\xe3\xc2\x01\x2d",
            &request.kind.to_be_bytes(),
            &(offset + len + request.body.len() as u32).to_be_bytes(),
            &[0; 8 + 24],
            &request.message_id.to_be_bytes(),
            &offset.to_be_bytes(),
            &len.to_be_bytes(),
            &[request.priority, 0],
            &request.flags.to_be_bytes(),
            &[0; 8],
            &items,
            &properties,
            request.body,
        ];
        self.subscription.connection.send(&parts.concat());
    }
}

impl Client for Jms {
    const REJECTS: bool = true;
    const REJECTS_IN_TRANSACTION: bool = false;
    const HAS_RECEIPTS: bool = true;

    async fn open(subscription: Subscription) -> Outcome<Self> {
        let mut client = Self::log_in(subscription).await?;
        client.subscribe().await.map(|()| client)
    }

    fn subscription(&mut self) -> &mut Subscription {
        &mut self.subscription
    }

    async fn publish(&mut self, message: &Message) -> Outcome {
        let (name, mut flags) =
            if let To::Queue(queue) = message.to { (queue, TO_QUEUE) } else { (TOPIC, 0) };
        flags |= if message.is_persistent { PERSISTENT } else { 0 };
        flags |= if self.subscription.is_transacted { 0 } else { WANTS_REPLY };
        let mut items = vec![(DESTINATION_ITEM, name.into())];
        items.extend(message.due.map(|due| (DELIVERY_TIME_ITEM, due.to_be_bytes().into())));
        self.send(Request {
            kind: BYTES_MESSAGE,
            flags,
            priority: message.priority,
            message_id: message.number,
            items,
            properties: &[],
            body: &body(message.number),
        });
        Ok(())
    }

    fn settle(&mut self, tag: &[u8], settlement: Settlement, wants_receipt: bool) {
        let as_dead = Property::Number(if settlement == Settlement::Reject { 2 } else { 0 });
        self.send(Request {
            kind: ACKNOWLEDGE,
            flags: if wants_receipt { WANTS_REPLY } else { 0 },
            properties: &[("JMQAckType", as_dead)],
            body: tag,
            ..Request::default()
        });
    }

    async fn answer(&mut self) -> Outcome {
        let reply = self.reply().await?;
        self.require_ok(reply).map(drop)
    }

    async fn fetch(&mut self) -> Outcome {
        while let Some(packet) = self.subscription.connection.take(Packet::parse)? {
            if !packet.is_message() {
                return Err(self.subscription.connection.refused(&packet.0));
            }
            self.take_delivery(&packet);
        }
        Ok(())
    }

    async fn begin(&mut self) -> Outcome {
        self.start(b"").await
    }

    async fn end(&mut self, commits: bool) -> Outcome {
        let id = [("JMQTransactionID", Property::Number(self.transaction.take().unwrap()))];
        self.call(if commits { COMMIT } else { ROLLBACK }, &id, b"").await.map(drop)
    }

    async fn leave(&mut self) -> Outcome {
        self.call(GOODBYE, &[], b"").await.map(drop)
    }
}
