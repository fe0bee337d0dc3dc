//! A client with one channel, for links to other brokers and for `ferrymq migrate`.
//!
//! It never decodes a message's properties. Whatever a server sends, it holds no more than one frame
//! and one message.

mod event;
mod open;

use ferrymq_message::Table;
use ferrymq_net::{ClientError, ClientStream, answered};

use self::event::EventDecoder;
pub use self::event::{Delivery, Event};
pub use self::open::{Login, Opening, ServerIdentity};
use crate::codec::{CONNECTION_CLASS, Close, Method, Publish, put_content};

const CHANNEL: u16 = 1;
const REPLY_SUCCESS: u16 = 200;
/// The codes with which a server closes a channel.
pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const RESOURCE_LOCKED: u16 = 405;
pub const PRECONDITION_FAILED: u16 = 406;

pub struct Client {
    pub stream: ClientStream,
    decoder: EventDecoder,
    frame_max: u32,
    /// Whether the server refuses every message after one that it has refused, until it is told to go on.
    pub server_refuses_in_order: bool,
}

pub struct Depth {
    pub ready: u32,
    pub consumers: u32,
}

impl Client {
    /// Adds a method to the output. A text of over 255 bytes is cut.
    #[inline]
    pub fn send(&mut self, method: &Method) {
        let (class, _) = method.id();
        let channel = if class == CONNECTION_CLASS { 0 } else { CHANNEL };
        method.encode(channel, &mut self.stream.output);
    }

    #[inline]
    pub fn publish(&mut self, publish: Publish, properties: &[u8], body: &[u8]) {
        self.send(&Method::BasicPublish(publish));
        put_content(&mut self.stream.output, CHANNEL, self.frame_max, properties, body);
    }

    /// Takes what is next in the input, and never waits. `None` means that more input is needed.
    ///
    /// If the server closes the channel or the connection, that is an error with its reason. A
    /// channel is then opened anew, which shows as a method that answers no request.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, ClientError> {
        let ClientStream { input, output, .. } = &mut self.stream;
        let event = input.take(|input| self.decoder.decode(input))?;
        let close = match event {
            Some(Event::Method(Method::ChannelClose(close))) => {
                Method::ChannelCloseOk.encode(CHANNEL, output);
                Method::ChannelOpen.encode(CHANNEL, output);
                close
            }
            Some(Event::Method(Method::ConnectionClose(close))) => {
                Method::ConnectionCloseOk.encode(0, output);
                close
            }
            event => return Ok(event),
        };
        let text = String::from_utf8_lossy(close.text).into_owned();
        Err(ClientError::Refused { code: close.code, text })
    }

    /// Sends a request, and waits for its reply.
    pub async fn call(&mut self, request: &Method<'_>) -> Result<(), ClientError> {
        self.send(request);
        self.reply(|_| Some(())).await
    }

    /// Waits for the reply to the oldest request. `extract` gives `None` for a wrong one.
    pub async fn reply<T>(
        &mut self,
        extract: impl FnOnce(&Method) -> Option<T>,
    ) -> Result<T, ClientError> {
        answered(async {
            loop {
                match self.next_event()? {
                    None => self.stream.exchange(true).await?,
                    Some(Event::Nothing) => {}
                    Some(Event::Method(method)) if answers_no_request(&method) => {}
                    Some(Event::Method(method)) => {
                        return extract(&method).ok_or_else(|| out_of_turn(&method));
                    }
                    Some(Event::Delivery(_) | Event::Returned) => {
                        return Err(ClientError::Unacceptable("a message out of turn".to_owned()));
                    }
                }
            }
        })
        .await
    }

    /// Fails unless the queue is there.
    pub async fn queue_depth(&mut self, name: &str) -> Result<Depth, ClientError> {
        self.send(&Method::QueueDeclare {
            name: name.into(),
            passive: true,
            durable: false,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: Table::default(),
        });
        let depth = |reply: &Method| match *reply {
            Method::QueueDeclareOk { messages, consumers, .. } => {
                Some(Depth { ready: messages, consumers })
            }
            _ => None,
        };
        self.reply(depth).await
    }

    /// Once this succeeds, the server has handled all that was sent. Whatever is not acknowledged
    /// goes back to its queue.
    pub async fn close(&mut self) -> Result<(), ClientError> {
        self.send(&Method::ConnectionClose(Close { code: REPLY_SUCCESS, ..Close::default() }));
        // Hanging up with input unread would reset the connection, which can lose what was sent.
        answered(async {
            loop {
                match self.next_event()? {
                    None => self.stream.exchange(true).await?,
                    Some(Event::Method(Method::ConnectionCloseOk)) => return Ok(()),
                    Some(_) => {}
                }
            }
        })
        .await
    }
}

pub fn answers_no_request(method: &Method) -> bool {
    use Method::{ChannelOpenOk, ConnectionBlocked, ConnectionUnblocked};
    matches!(method, ChannelOpenOk | ConnectionBlocked { .. } | ConnectionUnblocked)
}

pub fn out_of_turn(method: &Method) -> ClientError {
    ClientError::Unacceptable(format!("the method {:?} out of turn", method.id()))
}
