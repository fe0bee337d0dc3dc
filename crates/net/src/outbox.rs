//! A session's replies, which leave in order, each once what it speaks for is synced.

use std::collections::VecDeque;
use std::convert::Infallible;

use ferrymq_broker::{Gateway, Ticket};
use ferrymq_message::Message;

use crate::{Body, Ending, Interest, Output};

/// A connection with this many replies waiting is not read from.
const MAX_WAITING_REPLIES: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyKind {
    /// Deliveries may overtake the reply.
    Ordinary,
    /// Nothing is delivered until the reply has been sent.
    BeforeDeliveries,
    /// Nothing more is read or delivered, and the connection ends after the reply.
    Last(Ending),
}

/// A reply that comes once for each message, and so waits in a form that needs no allocation.
pub trait Ack {
    /// Extends this acknowledgement to cover `next`, if the protocol can. Returns whether it did.
    #[inline]
    fn merge(&mut self, _next: &Self) -> bool {
        false
    }
}

/// This serves a protocol that encodes all its replies before it queues them.
impl Ack for Infallible {}

/// An outbox also says when its session must not be read from: while the gateway is congested or held back
/// by an alarm, or too many replies wait.
pub struct Outbox<A = Infallible> {
    replies: VecDeque<(Ticket, Reply<A>)>,
    /// How many of the replies hold deliveries back.
    before_deliveries: u32,
    is_ending: bool,
    /// The gateway's state at the last [`Self::send_safe_with`]. The inbox is woken when it clears.
    is_congested: bool,
}

enum Reply<A> {
    Ack(A),
    Frame(Box<[u8]>, ReplyKind),
    /// The start of a frame, and the message whose body ends it.
    Delivery(Box<(Vec<u8>, Message)>),
}

impl<A> Default for Outbox<A> {
    fn default() -> Self {
        Self {
            replies: VecDeque::new(),
            before_deliveries: 0,
            is_ending: false,
            is_congested: false,
        }
    }
}

impl<A: Ack> Outbox<A> {
    /// A session with no gateway gives the default ticket, which is always safe.
    pub fn push(&mut self, ticket: Ticket, frame: Vec<u8>, kind: ReplyKind) {
        self.before_deliveries += u32::from(kind != ReplyKind::Ordinary);
        self.is_ending |= matches!(kind, ReplyKind::Last(_));
        self.replies.push_back((ticket, Reply::Frame(frame.into(), kind)));
    }

    /// Queues a frame of `head` and the body of `message`. No other delivery overtakes it.
    pub fn push_delivery(&mut self, ticket: Ticket, head: Vec<u8>, message: Message) {
        self.before_deliveries += 1;
        self.replies.push_back((ticket, Reply::Delivery(Box::new((head, message)))));
    }

    /// An acknowledgement is an [ordinary](ReplyKind::Ordinary) reply.
    #[inline]
    pub fn push_ack(&mut self, ticket: Ticket, ack: A) {
        self.replies.push_back((ticket, Reply::Ack(ack)));
    }

    /// Stops the input with no last reply, for a connection that is about to be closed.
    pub fn stop_input(&mut self) {
        self.is_ending = true;
    }

    /// Whether the session must handle no further frame.
    #[inline]
    pub fn is_ending(&self) -> bool {
        self.is_ending
    }

    #[inline]
    pub fn holds_deliveries(&self) -> bool {
        self.before_deliveries > 0
    }

    #[inline]
    pub fn interest(&self) -> Interest {
        let is_full = self.replies.len() >= MAX_WAITING_REPLIES;
        Interest {
            input: !(self.is_ending || self.is_congested || is_full),
            deliveries: !self.holds_deliveries(),
            to_reply: !self.replies.is_empty(),
        }
    }

    /// Flushes the gateway, and writes the replies that are safe. Returns whether there were any.
    /// A session calls this in every turn.
    #[inline]
    pub fn send_safe_with(
        &mut self,
        gateway: &mut Gateway,
        out: &mut Output,
        encode_ack: impl FnMut(A, &mut Vec<u8>),
    ) -> bool {
        gateway.flush();
        self.is_congested = gateway.is_congested();
        !self.replies.is_empty() && self.send_up_to(gateway.last_safe(), out, encode_ack)
    }

    fn send_up_to(
        &mut self,
        last_safe: Ticket,
        out: &mut Output,
        mut encode_ack: impl FnMut(A, &mut Vec<u8>),
    ) -> bool {
        let waiting = self.replies.len();
        while let Some((_, reply)) = self.replies.pop_front_if(|(ticket, _)| *ticket <= last_safe) {
            match reply {
                Reply::Ack(mut ack) => {
                    while let Some((ticket, Reply::Ack(next))) = self.replies.front()
                        && *ticket <= last_safe
                        && ack.merge(next)
                    {
                        self.replies.pop_front();
                    }
                    out.frame(|out| encode_ack(ack, out));
                }
                Reply::Delivery(delivery) => {
                    let (head, message) = &*delivery;
                    out.frame_with_body(|out| out.extend(head), Body::of(message), &[]);
                    self.before_deliveries -= 1;
                }
                Reply::Frame(bytes, kind) => {
                    out.frame(|out| out.extend_from_slice(&bytes));
                    self.before_deliveries -= u32::from(kind != ReplyKind::Ordinary);
                    if let ReplyKind::Last(ending) = kind {
                        out.finish(ending);
                    }
                }
            }
        }
        if self.replies.is_empty() {
            // An idle connection owns no buffer.
            self.replies = VecDeque::new();
        }
        self.replies.len() < waiting
    }
}

impl Outbox {
    /// See [`Self::send_safe_with`]. Before the login there is no gateway, and nothing to wait for.
    #[inline]
    pub fn send_safe(&mut self, gateway: Option<&mut Gateway>, out: &mut Output) {
        match gateway {
            Some(gateway) => self.send_safe_with(gateway, out, |never, _| match never {}),
            None => self.send_up_to(Ticket::default(), out, |never, _| match never {}),
        };
    }
}
