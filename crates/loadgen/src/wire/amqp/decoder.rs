//! What an AMQP connection receives under load: deliveries and confirms.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::frame::{self, Builder, Fields, Frame};
use crate::wire::{Decoder, Event, Listener};

const MULTIPLE: u8 = 1;
const REPLY_SUCCESS: u16 = 200;

#[derive(Default)]
pub struct AmqpDecoder {
    ack_every: Option<u64>,
    unacked: u64,
    delivery_tag: u64,
    body_size: u64,
    /// The frames so far of a body that spans several.
    partial: Vec<u8>,
    confirms: Confirms,
}

impl AmqpDecoder {
    pub fn new(ack_every: Option<u64>) -> Self {
        Self { ack_every, ..Self::default() }
    }

    fn on_method(&mut self, frame: &Frame, on: &mut Listener) -> Result<()> {
        let (id, mut fields) = frame.method()?;
        match id {
            frame::BASIC_DELIVER => {
                fields.short_string()?;
                self.delivery_tag = fields.long_long()?;
            }
            frame::BASIC_ACK | frame::BASIC_NACK => {
                let tag = fields.long_long()?;
                let count = self.confirms.settle(tag, fields.octet()? & MULTIPLE != 0);
                on(Event::Confirmed { count, rejected: id == frame::BASIC_NACK });
            }
            _ => bail!("unexpected AMQP method {id:?}"),
        }
        Ok(())
    }

    fn on_header(&mut self, frame: &Frame) -> Result<()> {
        let mut fields = Fields(frame.content);
        let _class_and_weight = fields.long()?;
        self.body_size = fields.long_long()?;
        Ok(())
    }

    fn on_body(&mut self, part: &[u8], reply: &mut Vec<u8>, on: &mut Listener) {
        if ((self.partial.len() + part.len()) as u64) < self.body_size {
            self.partial.extend_from_slice(part);
            return;
        }
        if self.partial.is_empty() {
            on(Event::Message(part));
        } else {
            self.partial.extend_from_slice(part);
            on(Event::Message(&self.partial));
            self.partial.clear();
        }
        self.unacked += 1;
        if self.ack_every == Some(self.unacked) {
            self.unacked = 0;
            let ack = Builder::method(frame::BASIC_ACK).long_long(self.delivery_tag);
            reply.extend(ack.octet(MULTIPLE).finish());
        }
    }
}

impl Decoder for AmqpDecoder {
    fn decode(&mut self, input: &[u8], reply: &mut Vec<u8>, on: &mut Listener) -> Result<usize> {
        let mut used = 0;
        while let Some(frame) = Frame::parse(&input[used..])? {
            match frame.kind {
                frame::METHOD => self.on_method(&frame, on)?,
                frame::HEADER => self.on_header(&frame)?,
                frame::BODY => self.on_body(frame.content, reply, on),
                _heartbeat => {}
            }
            used += frame.length();
        }
        Ok(used)
    }

    fn close_frame(&self) -> Vec<u8> {
        close()
    }
}

/// The frame that closes a connection without complaint.
pub fn close() -> Vec<u8> {
    let reason = Builder::method(frame::CONNECTION_CLOSE).short(REPLY_SUCCESS).short_string("");
    reason.short(0).short(0).finish()
}

/// Counts each publish once, in whatever order and grouping its confirm arrives.
#[derive(Default)]
struct Confirms {
    /// Every tag up to this one is settled.
    through: u64,
    beyond: BTreeSet<u64>,
}

impl Confirms {
    /// Returns how many publishes were not settled before.
    fn settle(&mut self, tag: u64, multiple: bool) -> u64 {
        let before = self.settled();
        if multiple || tag == self.through + 1 {
            self.through = self.through.max(tag);
        } else if tag > self.through {
            self.beyond.insert(tag);
        }
        while let Some(&first) = self.beyond.first()
            && first <= self.through + 1
        {
            self.through = self.through.max(first);
            self.beyond.pop_first();
        }
        self.settled() - before
    }

    fn settled(&self) -> u64 {
        self.through + self.beyond.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::decode_bytewise;

    #[test]
    fn confirms_count_once_in_any_order() {
        let mut confirms = Confirms::default();
        let arrivals = [(1, false), (3, false), (3, false), (6, false), (5, true), (2, true)];
        let counts = arrivals.map(|(tag, multiple)| confirms.settle(tag, multiple));
        assert_eq!(counts, [1, 1, 0, 1, 3, 0]);
    }

    #[test]
    fn joins_body_frames_and_acknowledges_in_batches() {
        let delivery = |tag| {
            [
                Builder::method(frame::BASIC_DELIVER).short_string("c").long_long(tag).finish(),
                Builder::content(frame::HEADER).long(0).long_long(3).finish(),
                Builder::content(frame::BODY).bytes(b"ab").finish(),
                Builder::content(frame::BODY).bytes(b"c").finish(),
            ]
        };
        let bytes = (1..=3).flat_map(delivery).collect::<Vec<_>>().concat();
        let (bodies, reply) = decode_bytewise(AmqpDecoder::new(Some(2)), &bytes);
        assert_eq!(bodies, [b"abc"; 3]);
        assert_eq!(reply, Builder::method(frame::BASIC_ACK).long_long(2).octet(MULTIPLE).finish());
    }
}
