//! STOMP 1.2, in RabbitMQ's dialect or in Open MQ's.

use ferrymq_stomp::codec::{Parser, Version, Writer};

use super::worker::{Client, Subscription};
use crate::connection::Outcome;
use crate::ledger::Settlement;
use crate::support::Protocol;
use crate::workload::{Message, TOPIC, To, body};

const RECEIPT: (&str, &str) = ("receipt", "r");
const TRANSACTION: (&str, &str) = ("transaction", "t");

pub(super) struct Stomp<const IS_OPEN_MQ: bool> {
    subscription: Subscription,
}

/// Its command, its header `ack` and its body. An error has all of itself as its body.
type Frame = [Vec<u8>; 3];

fn frame(input: &[u8]) -> Option<(Frame, usize)> {
    let mut rest = input;
    let parsed = Parser::default().next(&mut rest, Version::V1_2, 1 << 20);
    let frame = parsed.unwrap_or_else(|_| panic!("not STOMP: {}", input.escape_ascii()))?;
    let body = if frame.command == b"ERROR" { input } else { frame.body };
    let parts = [frame.command, frame.get("ack").unwrap_or_default(), body];
    Some((parts.map(<[u8]>::to_vec), input.len() - rest.len()))
}

impl<const IS_OPEN_MQ: bool> Stomp<IS_OPEN_MQ> {
    fn send(&self, command: &str, headers: &[(&str, &str)], body: &[u8]) {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(command, Version::V1_2, &mut bytes);
        headers.iter().for_each(|(name, value)| writer.header(name, value.as_bytes()));
        writer.end(body);
        self.subscription.connection.send(&bytes);
    }

    fn path(to: To) -> String {
        match to {
            To::Queue(queue) if IS_OPEN_MQ => format!("/queue/{queue}"),
            To::Queue(queue) => format!("/amq/queue/{queue}"),
            To::Topic => format!("/topic/{TOPIC}"),
        }
    }

    /// Returns whether it is an answer.
    fn handle(&mut self, [command, ack, body]: Frame) -> Outcome<bool> {
        if command == b"ERROR" {
            return Err(self.subscription.connection.refused(&body));
        } else if command == b"MESSAGE" {
            self.subscription.put(&body, &ack);
        }
        Ok(command != b"MESSAGE")
    }
}

impl<const IS_OPEN_MQ: bool> Client for Stomp<IS_OPEN_MQ> {
    const REJECTS: bool = true;
    const REJECTS_IN_TRANSACTION: bool = !IS_OPEN_MQ;
    const HAS_RECEIPTS: bool = true;
    const HAS_STRICT_RECEIPTS: bool = true;

    async fn open(subscription: Subscription) -> Outcome<Self> {
        subscription.connection.dial(if IS_OPEN_MQ {
            Protocol::OpenMqStomp
        } else {
            Protocol::Stomp
        });
        let source = Self::path(To::Queue(subscription.queue));
        let mut client = Self { subscription };
        let login = [("accept-version", "1.2"), ("login", "guest"), ("passcode", "guest")];
        client.send("CONNECT", &login, b"");
        client.answer().await?;
        let terms = [("ack", "client-individual"), ("prefetch-count", "4"), ("id", "s")];
        client.send("SUBSCRIBE", &[&terms[..], &[("destination", &source)]].concat(), b"");
        Ok(client)
    }

    fn subscription(&mut self) -> &mut Subscription {
        &mut self.subscription
    }

    fn adapt(message: Message) -> Message {
        Message { is_persistent: message.is_persistent || IS_OPEN_MQ, ..message }
    }

    async fn publish(&mut self, message: &Message) -> Outcome {
        let to = Self::path(message.to);
        let priority = message.priority.to_string();
        let due = message.due.map(|due| due.to_string());
        let mut headers = vec![("destination", &*to), ("priority", &priority)];
        headers.push(("persistent", if message.is_persistent { "true" } else { "false" }));
        headers.push(if self.subscription.is_transacted { TRANSACTION } else { RECEIPT });
        headers.extend(due.as_deref().map(|due| ("x-delivery-time", due)));
        self.send("SEND", &headers, &body(message.number));
        Ok(())
    }

    fn settle(&mut self, tag: &[u8], settlement: Settlement, wants_receipt: bool) {
        let mut headers = vec![("id", str::from_utf8(tag).unwrap()), ("requeue", "false")];
        headers.extend(self.subscription.is_transacted.then_some(TRANSACTION));
        headers.extend(wants_receipt.then_some(RECEIPT));
        self.send(if settlement == Settlement::Reject { "NACK" } else { "ACK" }, &headers, b"");
    }

    async fn answer(&mut self) -> Outcome {
        loop {
            let frame = self.subscription.connection.read(frame).await?;
            if self.handle(frame)? {
                return Ok(());
            }
        }
    }

    async fn fetch(&mut self) -> Outcome {
        while let Some(frame) = self.subscription.connection.take(frame)? {
            assert!(!self.handle(frame)?, "an answer has come unasked");
        }
        Ok(())
    }

    async fn begin(&mut self) -> Outcome {
        self.send("BEGIN", &[TRANSACTION], b"");
        Ok(())
    }

    async fn end(&mut self, commits: bool) -> Outcome {
        self.send(if commits { "COMMIT" } else { "ABORT" }, &[TRANSACTION, RECEIPT], b"");
        self.answer().await
    }

    async fn leave(&mut self) -> Outcome {
        self.send("DISCONNECT", &[RECEIPT], b"");
        self.answer().await
    }
}
