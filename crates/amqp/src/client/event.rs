//! From a server's frames to its methods and its messages.

use std::fmt::Display;

use ferrymq_message::codec::Cursor;
use ferrymq_net::ClientError;

use crate::codec::{
    BODY, Deliver, Frame, Frames, HEADER, HEARTBEAT, METHOD, Method, Side, content_header,
};

/// RabbitMQ sends a content header whole, even one that is larger than a frame may be.
const LARGEST_FRAME: u32 = 16 << 20;

pub enum Event<'a> {
    Delivery(Delivery<'a>),
    /// A mandatory message has reached no queue.
    Returned,
    Method(Method<'a>),
    /// The frame was a heartbeat, or one part of a message.
    Nothing,
}

/// A message for a consumer, or the answer to a get.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub tag: u64,
    pub is_redelivered: bool,
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

pub(super) struct EventDecoder {
    max_body_size: u64,
    partial: Option<PartialMessage>,
    /// The message that the last event has borrowed from.
    whole: Option<PartialMessage>,
}

/// A message whose frames have not come in one read.
struct PartialMessage {
    /// A message that is returned has none.
    tag: Option<u64>,
    is_redelivered: bool,
    exchange: Vec<u8>,
    key: Vec<u8>,
    /// This is `None` until the header frame.
    properties: Option<Vec<u8>>,
    size: u64,
    /// The body grows as frames come, whatever size was announced.
    body: Vec<u8>,
}

impl EventDecoder {
    pub(super) fn new(max_body_size: u64) -> Self {
        Self { max_body_size, partial: None, whole: None }
    }

    #[inline]
    pub(super) fn decode<'a>(
        &'a mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<Event<'a>>, ClientError> {
        self.whole = None;
        let mut frames = Frames { input: Cursor::new(input), frame_max: LARGEST_FRAME };
        let Some(frame) = frames.next_frame().map_err(not_amqp)? else { return Ok(None) };
        let event = match frame.kind {
            HEARTBEAT => Ok(Event::Nothing),
            METHOD => self.method(frame, &mut frames),
            _ => self.content(frame),
        };
        *input = frames.input.rest();
        event.map(Some)
    }

    #[inline]
    fn method<'a>(
        &mut self,
        frame: Frame<'a>,
        frames: &mut Frames<'a>,
    ) -> Result<Event<'a>, ClientError> {
        if frame.channel != 0 && self.partial.is_some() {
            return Err(not_amqp("a message is cut short"));
        }
        let (tag, is_redelivered, exchange, key) =
            match Method::decode(frame.payload, Side::Server).map_err(not_amqp)? {
                Method::BasicDeliver(Deliver { tag, redelivered, exchange, key, .. })
                | Method::BasicGetOk { tag, redelivered, exchange, key, .. } => {
                    (Some(tag), redelivered, exchange, key)
                }
                Method::BasicReturn { exchange, key, .. } => (None, false, exchange, key),
                method => return Ok(Event::Method(method)),
            };
        if let Some((properties, body)) = frames.whole_content(frame.channel) {
            self.check_size(body.len() as u64)?;
            let delivery = |tag| Delivery { tag, is_redelivered, exchange, key, properties, body };
            return Ok(tag.map(delivery).map_or(Event::Returned, Event::Delivery));
        }
        self.partial = Some(PartialMessage {
            tag,
            is_redelivered,
            exchange: exchange.to_vec(),
            key: key.to_vec(),
            properties: None,
            size: 0,
            body: Vec::new(),
        });
        Ok(Event::Nothing)
    }

    fn content(&mut self, frame: Frame) -> Result<Event<'_>, ClientError> {
        let is_expected = |it: &mut PartialMessage| {
            frame.kind == if it.properties.is_some() { BODY } else { HEADER }
        };
        let partial = self.partial.take_if(is_expected);
        let mut message = partial.ok_or_else(|| not_amqp("a content frame is out of sequence"))?;
        if frame.kind == HEADER {
            let header = content_header(frame.payload);
            let (size, properties) =
                header.map_err(|_| not_amqp("a content header is malformed"))?;
            self.check_size(size)?;
            message.size = size;
            message.properties = Some(properties.to_vec());
        } else if (message.body.len() + frame.payload.len()) as u64 > message.size {
            return Err(not_amqp("a body is longer than was announced"));
        } else {
            message.body.extend_from_slice(frame.payload);
        }
        if (message.body.len() as u64) < message.size {
            self.partial = Some(message);
            return Ok(Event::Nothing);
        }
        Ok(self.whole.insert(message).event())
    }

    #[inline]
    fn check_size(&self, size: u64) -> Result<(), ClientError> {
        let max = self.max_body_size;
        if size > max {
            return Err(ClientError::TooLarge { size, max });
        }
        Ok(())
    }
}

impl PartialMessage {
    fn event(&self) -> Event<'_> {
        let Some(tag) = self.tag else { return Event::Returned };
        Event::Delivery(Delivery {
            tag,
            is_redelivered: self.is_redelivered,
            exchange: &self.exchange,
            key: &self.key,
            properties: self.properties.as_deref().unwrap_or_default(),
            body: &self.body,
        })
    }
}

#[cold]
fn not_amqp(cause: impl Display) -> ClientError {
    ClientError::Unacceptable(format!("what is not AMQP 0-9-1: {cause}"))
}
