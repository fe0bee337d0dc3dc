//! UMS's Simple API. It receives only in transactions: otherwise a message counts as taken once its
//! response is written, and is lost with the connection.

use super::worker::{Client, Subscription};
use crate::connection::{Connection, Cut, Outcome};
use crate::ledger::Settlement;
use crate::support::{Protocol, ums_post};
use crate::workload::{Message, TOPIC, To, body};

/// A receive waits in real time, so the client hangs up after this many turns.
const MAX_TURNS: usize = 12;

pub(super) struct Ums {
    subscription: Subscription,
    sid: String,
}

struct Response {
    is_ok: bool,
    body: Vec<u8>,
}

fn response(input: &[u8]) -> Option<(Response, usize)> {
    let (head, rest) = str::from_utf8(input).unwrap().split_once("\r\n\r\n")?;
    let len = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
    let body = rest.get(..len.unwrap())?;
    let is_ok = head.starts_with("HTTP/1.1 200");
    Some((Response { is_ok, body: body.into() }, head.len() + 4 + body.len()))
}

impl Response {
    fn into_body(self, connection: &Connection) -> Outcome<Vec<u8>> {
        if self.is_ok { Ok(self.body) } else { Err(connection.refused(&self.body)) }
    }
}

async fn read_body(connection: &Connection) -> Outcome<Vec<u8>> {
    connection.read(response).await?.into_body(connection)
}

impl Ums {
    fn post(&self, service: &str, body: &[u8]) {
        self.subscription
            .connection
            .send(&ums_post(&format!("sid={}&service={service}", self.sid), body));
    }
}

impl Client for Ums {
    const REJECTS: bool = false;
    const REJECTS_IN_TRANSACTION: bool = false;
    const HAS_RECEIPTS: bool = false;

    async fn open(subscription: Subscription) -> Outcome<Self> {
        subscription.connection.dial(Protocol::Ums);
        subscription.connection.send(&ums_post(
            &format!("service=login&transacted={}", subscription.is_transacted),
            b"",
        ));
        let sid = String::from_utf8(read_body(&subscription.connection).await?).unwrap();
        Ok(Self { subscription, sid })
    }

    fn subscription(&mut self) -> &mut Subscription {
        &mut self.subscription
    }

    fn adapt(message: Message) -> Message {
        Message { priority: 4, is_persistent: true, due: None, ..message }
    }

    async fn publish(&mut self, message: &Message) -> Outcome {
        let service = match message.to {
            To::Queue(queue) => format!("send&destination={queue}"),
            To::Topic => format!("send&domain=topic&destination={TOPIC}"),
        };
        self.post(&service, &body(message.number));
        if self.subscription.is_transacted { self.answer().await } else { Ok(()) }
    }

    /// In UMS a message is settled by receiving it.
    fn settle(&mut self, _: &[u8], _: Settlement, _: bool) {}

    async fn answer(&mut self) -> Outcome {
        read_body(&self.subscription.connection).await.map(drop)
    }

    async fn fetch(&mut self) -> Outcome {
        if !(self.subscription.is_transacted && self.subscription.connection.world.chance(40)) {
            return Ok(());
        }
        self.post(&format!("receive&timeout=60000&destination={}", self.subscription.queue), b"");
        for _ in 0..MAX_TURNS {
            self.subscription.connection.pause().await;
            if let Some(response) = self.subscription.connection.take(response)? {
                let body = response.into_body(&self.subscription.connection)?;
                self.subscription.put(&body, b"");
                return Ok(());
            }
        }
        Err(Cut)
    }

    async fn begin(&mut self) -> Outcome {
        Ok(())
    }

    async fn end(&mut self, commits: bool) -> Outcome {
        self.post(if commits { "commit" } else { "rollback" }, b"");
        self.answer().await
    }

    async fn leave(&mut self) -> Outcome {
        self.post("close", b"");
        self.answer().await
    }
}
