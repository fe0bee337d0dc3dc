//! Just enough of each protocol to publish and subscribe, behind one interface.

pub mod amqp;
pub mod mqtt;
pub mod stomp;
mod template;
mod websocket;

use anyhow::Result;

use crate::link::Link;
pub use template::Template;

const USER: &str = "guest";
const PASSWORD: &str = "guest";

pub enum Event<'a> {
    /// A delivery, by its body.
    Message(&'a [u8]),
    /// The broker has answered for `count` more published messages.
    Confirmed { count: u64, rejected: bool },
}

pub type Listener<'a> = dyn FnMut(Event) + 'a;

/// The receiving side of a protocol once its handshake is over.
pub trait Decoder {
    /// Handles the complete frames at the front of `input` and returns their length. Whatever the
    /// protocol wants answered is appended to `reply`.
    fn decode(&mut self, input: &[u8], reply: &mut Vec<u8>, on: &mut Listener) -> Result<usize>;

    /// The bytes that close the connection politely.
    fn close_frame(&self) -> Vec<u8>;
}

/// A connection that is ready for load.
pub struct Client {
    pub link: Link,
    decoder: Box<dyn Decoder>,
}

impl Client {
    pub fn new(link: Link, decoder: impl Decoder + 'static) -> Self {
        Self { link, decoder: Box::new(decoder) }
    }

    /// Reports all that has arrived, and writes what is queued.
    pub fn pump(&mut self, on: &mut Listener) -> Result<()> {
        self.link.pump(|input, reply| self.decoder.decode(input, reply, on))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.link.output().extend(self.decoder.close_frame());
        let _ = self.link.flush();
    }
}

pub struct Publisher {
    pub client: Client,
    pub template: Template,
    /// How many messages the broker has answered for, if it was asked to.
    pub confirmed: Option<u64>,
}

/// The bodies that `decoder` finds in `bytes` when they arrive one at a time, and its reply.
#[cfg(test)]
fn decode_bytewise(mut decoder: impl Decoder, bytes: &[u8]) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut bodies = Vec::new();
    let mut reply = Vec::new();
    let mut start = 0;
    for end in 0..=bytes.len() {
        let mut on = |event: Event| {
            if let Event::Message(body) = event {
                bodies.push(body.to_vec());
            }
        };
        start += decoder.decode(&bytes[start..end], &mut reply, &mut on).unwrap();
    }
    assert_eq!(start, bytes.len());
    (bodies, reply)
}
