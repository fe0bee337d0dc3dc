//! AMQP 0-9-1 on one channel.

use ferrymq_message::codec::{Cursor, Put};
use ferrymq_message::{Properties, TableBuf, Value};

use super::worker::{Client, Subscription};
use crate::connection::Outcome;
use crate::ledger::Settlement;
use crate::support::{Protocol, amqp_frame, amqp_hello, amqp_method};
use crate::workload::{Message, QUORUM, STREAM, TOPIC, To, body, number_in};

const BASIC_ACK: [u8; 2] = [60, 80];
const BASIC_DELIVER: [u8; 2] = [60, 60];
/// `connection.close`, `channel.close` and `basic.nack`.
const REFUSALS: [[u8; 2]; 3] = [[10, 50], [20, 40], [60, 120]];

pub(super) struct Amqp {
    subscription: Subscription,
    /// How many publications the broker has confirmed, and how many of those the script knows of.
    confirmed: u64,
    answered: u64,
    delivery_tag: Vec<u8>,
    is_redelivered: bool,
}

fn frame(input: &[u8]) -> Option<((u8, Vec<u8>), usize)> {
    let mut cursor = Cursor::new(input);
    let [kind, _, _] = cursor.array().ok()?;
    let payload = cursor.bytes32().ok()?;
    cursor.u8().ok().map(|_| ((kind, payload.to_vec()), payload.len() + 8))
}

/// The reserved field that most methods start with, and then short strings.
pub(super) fn names(names: &[&str]) -> Vec<u8> {
    let mut fields = vec![0, 0];
    names.iter().for_each(|name| fields.put_bytes8(name.as_bytes()));
    fields
}

impl Amqp {
    /// Opens a channel for confirms or for transactions.
    pub(super) async fn log_in(subscription: Subscription) -> Outcome<Self> {
        subscription.connection.dial(Protocol::Amqp);
        subscription.connection.send(&amqp_hello());
        let mut client = Self {
            subscription,
            confirmed: 0,
            answered: 0,
            delivery_tag: Vec::new(),
            is_redelivered: false,
        };
        for reply in [[10, 10], [10, 30], [10, 41], [20, 11]] {
            client.expect(reply).await?;
        }
        match client.subscription.is_transacted {
            true => client.call([90, 10], b"").await?,
            false => client.call([85, 10], b"\0").await?,
        }
        Ok(client)
    }

    pub(super) async fn call(&mut self, method: [u8; 2], fields: &[u8]) -> Outcome {
        self.subscription.connection.send(&amqp_method(1, method, fields));
        self.expect([method[0], method[1] + 1]).await
    }

    pub(super) fn publish_to(&self, exchange: &str, key: &str, message: &Message) {
        let due = message.due.map(|due| (Properties::DELIVERY_TIME, Value::Integer(due as i64)));
        let headers = TableBuf::from_iter(due);
        let body = body(message.number);
        let properties = Properties {
            delivery_mode: Some(1 + u8::from(message.is_persistent)),
            priority: Some(message.priority),
            headers: due.map(|_| headers.as_table()),
            ..Properties::default()
        };
        let size = (body.len() as u64).to_be_bytes();
        let connection = &self.subscription.connection;
        connection.send(&amqp_method(1, [60, 40], &[names(&[exchange, key]), vec![0]].concat()));
        connection.send(&amqp_frame(
            2,
            1,
            &[&[0, 60, 0, 0], &size[..], &properties.to_vec()].concat(),
        ));
        connection.send(&amqp_frame(3, 1, &body));
    }

    async fn expect(&mut self, reply: [u8; 2]) -> Outcome {
        loop {
            let frame = self.subscription.connection.read(frame).await?;
            if self.handle(frame, Some(reply))? {
                return Ok(());
            }
        }
    }

    /// Returns whether it is the `awaited` method.
    fn handle(
        &mut self,
        (kind, payload): (u8, Vec<u8>),
        awaited: Option<[u8; 2]>,
    ) -> Outcome<bool> {
        match kind {
            1 => {}
            2 => return Ok(false),
            _ => {
                let Subscription { connection, queue, .. } = &self.subscription;
                if *queue == QUORUM && !self.is_redelivered && self.subscription.is_listening() {
                    connection.world.ledger().check_first_delivery(queue, number_in(&payload));
                }
                self.subscription.put(&payload, &self.delivery_tag);
                return Ok(false);
            }
        }
        let method = [payload[1], payload[3]];
        let mut fields = Cursor::new(&payload[4..]);
        match method {
            BASIC_DELIVER => {
                fields.bytes8().unwrap();
                self.delivery_tag = fields.take(8).unwrap().to_vec();
                self.is_redelivered = fields.u8().unwrap() != 0;
            }
            BASIC_ACK => self.confirmed = fields.u64().unwrap(),
            _ if REFUSALS.contains(&method) => {
                return Err(self.subscription.connection.refused(&payload));
            }
            _ => assert_eq!(Some(method), awaited, "{}", payload.escape_ascii()),
        }
        Ok(Some(method) == awaited)
    }
}

impl Client for Amqp {
    const REJECTS: bool = true;
    const REJECTS_IN_TRANSACTION: bool = true;
    const HAS_RECEIPTS: bool = false;

    async fn open(subscription: Subscription) -> Outcome<Self> {
        let mut client = Self::log_in(subscription).await?;
        let mut arguments = TableBuf::default();
        let mut prefetch = client.subscription.connection.world.pick(&[1, 3, 8]);
        if client.subscription.queue == STREAM {
            arguments.push("x-stream-offset", Value::text("first"));
            prefetch = u8::MAX;
        }
        client.call([60, 10], &[0, 0, 0, 0, 0, prefetch, 0]).await?;
        let mut fields = [names(&[client.subscription.queue, "c"]), vec![0]].concat();
        fields.put_bytes32(arguments.as_table().as_bytes());
        client.call([60, 20], &fields).await.map(|()| client)
    }

    fn subscription(&mut self) -> &mut Subscription {
        &mut self.subscription
    }

    async fn publish(&mut self, message: &Message) -> Outcome {
        match message.to {
            To::Queue(queue) => self.publish_to("", queue, message),
            To::Topic => self.publish_to("amq.topic", TOPIC, message),
        }
        Ok(())
    }

    fn settle(&mut self, tag: &[u8], settlement: Settlement, _: bool) {
        let method = if settlement == Settlement::Reject { [60, 90] } else { BASIC_ACK };
        self.subscription.connection.send(&amqp_method(1, method, &[tag, &[0]].concat()));
    }

    async fn answer(&mut self) -> Outcome {
        self.answered += 1;
        while self.confirmed < self.answered {
            self.expect(BASIC_ACK).await?;
        }
        Ok(())
    }

    async fn fetch(&mut self) -> Outcome {
        while let Some(frame) = self.subscription.connection.take(frame)? {
            self.handle(frame, None)?;
        }
        Ok(())
    }

    async fn begin(&mut self) -> Outcome {
        Ok(())
    }

    async fn end(&mut self, commits: bool) -> Outcome {
        self.call([90, if commits { 20 } else { 30 }], b"").await
    }

    async fn leave(&mut self) -> Outcome {
        self.call([20, 40], &[0; 7]).await
    }
}
