//! The blocking part of AMQP: handshake, topology, and becoming a publisher or a consumer.

use anyhow::{Result, ensure};

use super::decoder::AmqpDecoder;
use super::frame::{self, Builder, Fields, Frame, MethodId};
use crate::link::{Link, Target};
use crate::wire::{Client, Decoder, Event, PASSWORD, Publisher, Template, USER};

const PORTS: [u16; 2] = [5672, 5671];
const FRAME_MAX: u32 = 128 << 10;
const FRAME_MIN: u32 = 4096;
const PREFETCH: u16 = 1000;
const ACK_EVERY: u64 = 100;

/// The ticket field that most methods start with.
const RESERVED: u16 = 0;
const DURABLE: u8 = 0b010;
const EXCLUSIVE: u8 = 0b100;
const EXCHANGE_AUTO_DELETE: u8 = 0b100;
const NO_ACK: u8 = 0b010;
const HAS_DELIVERY_MODE: u16 = 0x1000;
/// How many requests of a series are sent before their answers are read.
const PIPELINE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Acks {
    Automatic,
    /// A prefetch of [`PREFETCH`], and one multiple-ack for every [`ACK_EVERY`] deliveries.
    Batched,
}

/// The values are AMQP's delivery modes.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Transient = 1,
    /// Persistent, with publisher confirms.
    Confirmed = 2,
}

#[derive(Clone, Copy)]
pub struct Route<'a> {
    pub exchange: &'a str,
    pub key: &'a str,
}

impl<'a> Route<'a> {
    pub fn to_queue(queue: &'a str) -> Self {
        Self { exchange: "", key: queue }
    }
}

pub struct Connection {
    link: Link,
    frame_max: u32,
}

impl Connection {
    pub fn open(target: Target) -> Result<Self> {
        let mut this = Self { link: target.connect(PORTS)?, frame_max: FRAME_MAX };
        this.link.send(b"AMQP\0\0\x09\x01")?;
        this.expect(frame::CONNECTION_START)?;
        this.send(
            Builder::method(frame::CONNECTION_START_OK)
                .table(&[("product", "loadgen")])
                .short_string("PLAIN")
                .long_string(format!("\0{USER}\0{PASSWORD}").as_bytes())
                .short_string("en_US"),
        )?;
        this.tune()?;
        this.call(frame::CONNECTION_OPEN, |m| m.short_string("/").short_string("").octet(0))?;
        this.call(frame::CHANNEL_OPEN, |m| m.short_string(""))?;
        Ok(this)
    }

    pub fn declare_durable_queues(&mut self, queues: &[String], queue_type: &str) -> Result<()> {
        let arguments = [("x-queue-type", queue_type)];
        let declare = |m: Builder, queue: &String| {
            m.short(RESERVED).short_string(queue).octet(DURABLE).table(&arguments)
        };
        self.call_for_each(frame::QUEUE_DECLARE, queues, declare).map(drop)
    }

    /// It goes away with this connection, and so nothing of it is stored.
    pub fn declare_exclusive_queue(&mut self, queue: &str) -> Result<()> {
        self.call(frame::QUEUE_DECLARE, |m| {
            m.short(RESERVED).short_string(queue).octet(EXCLUSIVE).table(&[])
        })
    }

    /// Returns how many messages they held.
    pub fn delete_queues(&mut self, queues: &[String]) -> Result<u64> {
        let delete = |m: Builder, queue: &String| m.short(RESERVED).short_string(queue).octet(0);
        let answers = self.call_for_each(frame::QUEUE_DELETE, queues, delete)?;
        answers.iter().map(|it| Fields(it).long().map(u64::from)).sum()
    }

    /// The exchange goes away with its last binding.
    pub fn declare_fanout(&mut self, exchange: &str) -> Result<()> {
        self.call(frame::EXCHANGE_DECLARE, |m| {
            let named = m.short(RESERVED).short_string(exchange).short_string("fanout");
            named.octet(DURABLE | EXCHANGE_AUTO_DELETE).table(&[])
        })
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, keys: &[String]) -> Result<()> {
        let bind = |m, key: &String| binding(m, queue, exchange, key).octet(0).table(&[]);
        self.call_for_each(frame::QUEUE_BIND, keys, bind).map(drop)
    }

    pub fn unbind(&mut self, queue: &str, exchange: &str, keys: &[String]) -> Result<()> {
        let unbind = |m, key: &String| binding(m, queue, exchange, key).table(&[]);
        self.call_for_each(frame::QUEUE_UNBIND, keys, unbind).map(drop)
    }

    /// Publishes one transient message under each key, and waits until all are confirmed.
    pub fn publish_to_each(&mut self, exchange: &str, keys: &[String], body: &[u8]) -> Result<()> {
        self.call(frame::CONFIRM_SELECT, |m| m.octet(0))?;
        let mut decoder = AmqpDecoder::new(None);
        let mut unconfirmed = 0;
        for keys in keys.chunks(PIPELINE) {
            let mut bytes = Vec::new();
            for key in keys {
                self.template(Route { exchange, key }, Delivery::Transient, body)
                    .append(0..1, &mut bytes);
            }
            self.link.send(&bytes)?;
            unconfirmed += keys.len() as u64;
            while unconfirmed > 0 {
                let mut on = |event: Event| {
                    if let Event::Confirmed { count, .. } = event {
                        unconfirmed -= count;
                    }
                };
                self.link.receive(|input| {
                    let used = decoder.decode(input, &mut Vec::new(), &mut on)?;
                    Ok((used > 0).then_some(((), used)))
                })?;
            }
        }
        Ok(())
    }

    pub fn into_consumer(mut self, queue: &str, acks: Acks) -> Result<Client> {
        let (flags, ack_every) = match acks {
            Acks::Automatic => (NO_ACK, None),
            Acks::Batched => {
                self.call(frame::BASIC_QOS, |m| m.long(0).short(PREFETCH).octet(0))?;
                (0, Some(ACK_EVERY))
            }
        };
        self.call(frame::BASIC_CONSUME, |m| {
            m.short(RESERVED).short_string(queue).short_string("loadgen").octet(flags).table(&[])
        })?;
        Ok(Client::new(self.link, AmqpDecoder::new(ack_every)))
    }

    pub fn into_publisher(
        mut self,
        route: Route,
        mode: Delivery,
        body: &[u8],
    ) -> Result<Publisher> {
        let confirms = mode == Delivery::Confirmed;
        if confirms {
            self.call(frame::CONFIRM_SELECT, |m| m.octet(0))?;
        }
        Ok(Publisher {
            template: self.template(route, mode, body),
            client: Client::new(self.link, AmqpDecoder::new(None)),
            confirmed: confirms.then_some(0),
        })
    }

    pub fn close(mut self) -> Result<()> {
        self.link.send(&super::decoder::close())?;
        self.expect(answer_to(frame::CONNECTION_CLOSE)).map(drop)
    }

    fn template(&self, route: Route, mode: Delivery, body: &[u8]) -> Template {
        let publish = Builder::method(frame::BASIC_PUBLISH)
            .short(RESERVED)
            .short_string(route.exchange)
            .short_string(route.key)
            .octet(0);
        let header = Builder::content(frame::HEADER)
            .short(frame::BASIC_CLASS)
            .short(0)
            .long_long(body.len() as u64)
            .short(HAS_DELIVERY_MODE)
            .octet(mode as u8);
        let mut bytes = [publish.finish(), header.finish()].concat();
        let body_at = bytes.len() + frame::PREFIX_LENGTH;
        for part in body.chunks(self.frame_max as usize - frame::OVERHEAD) {
            bytes.extend(Builder::content(frame::BODY).bytes(part).finish());
        }
        Template::new(bytes, body_at)
    }

    /// Accepts the broker's limits and turns heartbeats off.
    fn tune(&mut self) -> Result<()> {
        let offer = self.expect(frame::CONNECTION_TUNE)?;
        let mut fields = Fields(&offer);
        let channel_max = fields.short()?;
        let frame_max = fields.long()?;
        if frame_max != 0 {
            self.frame_max = frame_max.clamp(FRAME_MIN, FRAME_MAX);
        }
        let tune_ok = Builder::method(frame::CONNECTION_TUNE_OK);
        self.send(tune_ok.short(channel_max).long(self.frame_max).short(0))
    }

    fn call(&mut self, id: MethodId, arguments: impl FnOnce(Builder) -> Builder) -> Result<()> {
        self.send(arguments(Builder::method(id)))?;
        self.expect(answer_to(id)).map(drop)
    }

    /// Returns the arguments of the answers.
    fn call_for_each<T>(
        &mut self,
        id: MethodId,
        items: &[T],
        arguments: impl Fn(Builder, &T) -> Builder,
    ) -> Result<Vec<Vec<u8>>> {
        let mut answers = Vec::with_capacity(items.len());
        for items in items.chunks(PIPELINE) {
            let requests = items.iter().flat_map(|it| arguments(Builder::method(id), it).finish());
            self.link.send(&requests.collect::<Vec<_>>())?;
            for _ in items {
                answers.push(self.expect(answer_to(id))?);
            }
        }
        Ok(answers)
    }

    fn send(&mut self, frame: Builder) -> Result<()> {
        self.link.send(&frame.finish())
    }

    /// The arguments of the next method, which must be `expected`.
    fn expect(&mut self, expected: MethodId) -> Result<Vec<u8>> {
        self.link.receive(|input| {
            let Some(frame) = Frame::parse(input)? else {
                return Ok(None);
            };
            let (id, arguments) = frame.method()?;
            ensure!(id == expected, "expected AMQP method {expected:?}, got {id:?}");
            Ok(Some((arguments.0.to_vec(), frame.length())))
        })
    }
}

fn binding(method: Builder, queue: &str, exchange: &str, key: &str) -> Builder {
    method.short(RESERVED).short_string(queue).short_string(exchange).short_string(key)
}

/// The answer is the next method of the class, for every method that is used here.
fn answer_to((class, method): MethodId) -> MethodId {
    (class, method + 1)
}
