//! As much of an AMQP 0-9-1 client as fetching messages needs. It never decodes their properties.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use ferrymq_amqp::codec::{
    BODY, CONNECTION_CLASS, Close, Consume, Deliver, Frames, HEADER, HEARTBEAT, LongString,
    MAX_SHORT_STRING, METHOD, Method, PROTOCOL_HEADER, Side, content_header,
};
use ferrymq_message::codec::Cursor;
use ferrymq_message::{Table, TableBuf, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::address::Stream;
use crate::wait::within;

const TIMEOUT: Duration = Duration::from_secs(60);
const FRAME_MAX: u32 = 128 << 10;
/// RabbitMQ sends a content header whole, even one that is larger than a frame may be.
const LARGEST_FRAME: u32 = 16 << 20;
/// The most that RabbitMQ can be set to take.
const LARGEST_BODY: u64 = 512 << 20;

const CHANNEL: u16 = 1;
const CONSUMER_TAG: &[u8] = b"ferrymq-migrate";
const REPLY_SUCCESS: u16 = 200;
const NOT_AMQP: &str = "the source's answer is not AMQP 0-9-1";

pub(super) struct Delivery {
    pub tag: u64,
    pub exchange: String,
    pub key: String,
    /// The flags and properties of the content header.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

pub(super) struct Depth {
    pub ready: u32,
    pub consumers: u32,
}

/// A connection with one channel. After an error it is good only for closing.
pub(super) struct Connection {
    stream: Box<dyn Stream>,
    input: BytesMut,
    /// This is sent before the next wait.
    output: Vec<u8>,
}

impl Connection {
    pub(super) fn open(
        stream: Box<dyn Stream>,
        user: &str,
        password: &str,
        vhost: &str,
    ) -> Result<Self> {
        let mut this = Self { stream, input: BytesMut::new(), output: PROTOCOL_HEADER.into() };
        this.expect(|method| matches!(method, Method::ConnectionStart { .. }))?;
        let capabilities = TableBuf::from_iter([
            ("authentication_failure_close", Value::Bool(true)),
            ("consumer_cancel_notify", Value::Bool(true)),
        ]);
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("connection_name", Value::text("ferrymq migrate")),
        ]);
        this.send(Method::ConnectionStartOk {
            properties: properties.as_table(),
            mechanism: "PLAIN",
            response: LongString(format!("\0{user}\0{password}").as_bytes()),
        });
        let frame_max = this.receive(|method| match *method {
            Method::ConnectionTune { frame_max: 0, .. } => Some(FRAME_MAX),
            Method::ConnectionTune { frame_max, .. } => Some(frame_max.min(FRAME_MAX)),
            _ => None,
        })?;
        // No heartbeat could be sent while a batch is being stored.
        this.send(Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 });
        this.send(Method::ConnectionOpen { vhost: short_string(vhost)? });
        this.expect(|method| matches!(method, Method::ConnectionOpenOk))?;
        this.send(Method::ChannelOpen);
        this.expect(|method| matches!(method, Method::ChannelOpenOk))?;
        Ok(this)
    }

    /// The answer also shows that the source has read everything that was sent before.
    pub(super) fn depth(&mut self, queue: &str) -> Result<Depth> {
        self.send(Method::QueueDeclare {
            name: short_string(queue)?.into(),
            passive: true,
            durable: false,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: Table::default(),
        });
        self.receive(|method| match *method {
            Method::QueueDeclareOk { messages, consumers, .. } => {
                Some(Depth { ready: messages, consumers })
            }
            _ => None,
        })
    }

    /// Asks for one message. [`Self::next`] gives the answer.
    pub(super) fn get(&mut self, queue: &str) -> Result<()> {
        self.send(Method::BasicGet { queue: short_string(queue)?.into(), no_ack: false });
        Ok(())
    }

    pub(super) fn consume(&mut self, queue: &str, prefetch: u16, arguments: Table) -> Result<()> {
        let queue = short_string(queue)?.into();
        self.send(Method::BasicQos { prefetch_size: 0, prefetch_count: prefetch, global: false });
        self.expect(|method| matches!(method, Method::BasicQosOk))?;
        let consume = Consume { queue, tag: CONSUMER_TAG, arguments, ..Consume::default() };
        self.send(Method::BasicConsume(consume));
        self.expect(|method| matches!(method, Method::BasicConsumeOk { .. }))
    }

    /// Deliveries may still come, until [`Self::next`] gives none.
    pub(super) fn cancel(&mut self) {
        self.send(Method::BasicCancel { tag: CONSUMER_TAG, no_wait: false });
    }

    pub(super) fn acknowledge_up_to(&mut self, tag: u64) -> Result<()> {
        self.send(Method::BasicAck { tag, multiple: true });
        Ok(self.flush()?)
    }

    /// Whether the source sends anything within `limit`.
    pub(super) fn has_more_within(&mut self, limit: Duration) -> Result<bool> {
        self.flush()?;
        if !self.input.is_empty() {
            return Ok(true);
        }
        match self.read(limit) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// The next message, or none for a get that found nothing or a consumer that is cancelled.
    pub(super) fn next(&mut self) -> Result<Option<Delivery>> {
        let payload = self.frame_of(METHOD)?;
        let (tag, exchange, key) = match self.decode(&payload)? {
            Method::BasicDeliver(Deliver { tag, exchange, key, .. })
            | Method::BasicGetOk { tag, exchange, key, .. } => (tag, exchange, key),
            Method::BasicGetEmpty | Method::BasicCancelOk { .. } => return Ok(None),
            Method::BasicCancel { .. } => bail!("the queue was deleted at the source"),
            other => bail!("the source sent the method {:?} in place of a message", other.id()),
        };
        let header = self.frame_of(HEADER)?;
        let (size, properties) = content_header(&header).map_err(|_| anyhow!(NOT_AMQP))?;
        ensure!(size <= LARGEST_BODY, "the source announced a message of {size} bytes");
        let mut body = Vec::new();
        while (body.len() as u64) < size {
            body.extend_from_slice(&self.frame_of(BODY)?);
        }
        Ok(Some(Delivery {
            tag,
            exchange: String::from_utf8_lossy(exchange).into_owned(),
            key: String::from_utf8_lossy(key).into_owned(),
            properties: properties.to_vec(),
            body,
        }))
    }

    /// Whatever is not acknowledged by now goes back to its queue.
    pub(super) fn close(mut self) {
        self.send(Method::ConnectionClose(Close { code: REPLY_SUCCESS, ..Close::default() }));
        // Hanging up with input unread would reset the connection, which can lose what was sent.
        while let Ok((kind, payload)) = self.frame() {
            if kind == METHOD
                && let Ok(Method::ConnectionCloseOk | Method::ConnectionClose(_)) =
                    Method::decode(&payload, Side::Server)
            {
                break;
            }
        }
    }

    fn send(&mut self, method: Method) {
        let (class, _) = method.id();
        let channel = if class == CONNECTION_CLASS { 0 } else { CHANNEL };
        method.encode(channel, &mut self.output);
    }

    fn expect(&mut self, is_expected: impl FnOnce(&Method) -> bool) -> Result<()> {
        self.receive(|method| is_expected(method).then_some(()))
    }

    /// Waits for the next method. `extract` gives `None` for one that should not have come.
    fn receive<T>(&mut self, extract: impl FnOnce(&Method) -> Option<T>) -> Result<T> {
        let payload = self.frame_of(METHOD)?;
        let method = self.decode(&payload)?;
        extract(&method)
            .ok_or_else(|| anyhow!("the source sent the method {:?} out of turn", method.id()))
    }

    /// A method that closes the channel or the connection becomes an error with its reason.
    fn decode<'a>(&mut self, payload: &'a [u8]) -> Result<Method<'a>> {
        let method = Method::decode(payload, Side::Server)
            .map_err(|error| anyhow!("{NOT_AMQP}: {error}"))?;
        let close = match method {
            Method::ChannelClose(close) => close,
            Method::ConnectionClose(close) => {
                self.send(Method::ConnectionCloseOk);
                _ = self.flush();
                close
            }
            method => return Ok(method),
        };
        bail!("the source says {}", String::from_utf8_lossy(close.text))
    }

    fn frame_of(&mut self, expected: u8) -> Result<Bytes> {
        loop {
            match self.frame()? {
                (HEARTBEAT, _) => {}
                (kind, payload) if kind == expected => return Ok(payload),
                _ => bail!(NOT_AMQP),
            }
        }
    }

    /// Waits for the next frame, and gives its type and payload.
    fn frame(&mut self) -> Result<(u8, Bytes)> {
        self.flush()?;
        loop {
            let mut frames = Frames { input: Cursor::new(&self.input), frame_max: LARGEST_FRAME };
            if let Some(frame) = frames.next_frame().map_err(|_| anyhow!(NOT_AMQP))? {
                let received = (frame.kind, Bytes::copy_from_slice(frame.payload));
                let used = self.input.len() - frames.input.rest().len();
                self.input.advance(used);
                return Ok(received);
            }
            self.read(TIMEOUT)?;
        }
    }

    fn read(&mut self, limit: Duration) -> io::Result<()> {
        self.input.reserve(FRAME_MAX as usize);
        match within(limit, self.stream.read_buf(&mut self.input))? {
            0 => Err(io::Error::other("the source hung up")),
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let output = std::mem::take(&mut self.output);
        if output.is_empty() {
            return Ok(());
        }
        let sending = async {
            self.stream.write_all(&output).await?;
            self.stream.flush().await
        };
        within(TIMEOUT, sending).map_err(|error| io::Error::other(format!("cannot send: {error}")))
    }
}

fn short_string(name: &str) -> Result<&str> {
    ensure!(name.len() <= MAX_SHORT_STRING, "the name is too long for AMQP 0-9-1");
    Ok(name)
}
