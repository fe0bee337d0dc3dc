//! What the channels of one connection share: its gateway, its consumers, and its replies.

use std::sync::Arc;

use ferrymq_broker::{Gateway, PublishOutcome, Ticket};
use ferrymq_net::{Ack, Ending, Interest, Outbox, Output, ReplyKind};
use ferrymq_queue::{ConsumerId, Inbox};
use ferrymq_task::Promise;
use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::codec::Method;
use crate::handshake::{Handshake, Negotiated};

pub(crate) struct ConnectionContext {
    pub gateway: Gateway,
    pub inbox: Arc<Inbox>,
    pub negotiated: Negotiated,
    /// See [`Settings::sole_queue`](crate::Settings::sole_queue).
    pub sole_queue: Option<Arc<str>>,
    /// Whether another node has taken the last message, which decides if the next is refused.
    pub awaited_outcome: Option<Promise>,
    /// The channel of each consumer.
    pub consumers: HashMap<ConsumerId, u16>,
    /// The bytes announced by the messages that are only partly here.
    pub assembling: u64,
    /// A `basic.get` has not been answered yet.
    pub is_getting: bool,
    outbox: Outbox<Confirm>,
}

/// A publisher confirm.
enum Confirm {
    Ack {
        channel: u16,
        tag: u64,
        multiple: bool,
    },
    Nack {
        channel: u16,
        tag: u64,
    },
    /// Another node decides which of the two it is, and has done so when the ticket is safe.
    Pending {
        channel: u16,
        tag: u64,
        accepted: Promise,
    },
}

impl Ack for Confirm {
    /// Acks in a row on one channel leave as one.
    #[inline]
    fn merge(&mut self, next: &Self) -> bool {
        match (self, next) {
            (
                Self::Ack { channel, tag, multiple },
                Self::Ack { channel: next_channel, tag: next_tag, .. },
            ) if channel == next_channel => {
                *tag = *next_tag;
                *multiple = true;
                true
            }
            _ => false,
        }
    }
}

impl Confirm {
    fn channel_and_tag(&self) -> (u16, u64) {
        let (Self::Ack { channel, tag, .. }
        | Self::Nack { channel, tag }
        | Self::Pending { channel, tag, .. }) = self;
        (*channel, *tag)
    }

    fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Ack { channel, tag, multiple } => {
                Method::BasicAck { tag, multiple }.encode(channel, out)
            }
            Self::Pending { channel, tag, accepted } if accepted.has_succeeded() => {
                Method::BasicAck { tag, multiple: false }.encode(channel, out)
            }
            Self::Nack { channel, tag } | Self::Pending { channel, tag, .. } => {
                Method::BasicNack { tag, multiple: false, requeue: false }.encode(channel, out)
            }
        }
    }
}

impl ConnectionContext {
    pub(crate) fn new(gateway: Gateway, inbox: Arc<Inbox>, handshake: &Handshake) -> Self {
        Self {
            gateway,
            inbox,
            negotiated: handshake.negotiated,
            sole_queue: handshake.settings.sole_queue.clone(),
            awaited_outcome: None,
            consumers: HashMap::new(),
            assembling: 0,
            is_getting: false,
            outbox: Outbox::default(),
        }
    }

    /// Whether a method's reply waits for the disk. No input is taken and nothing is delivered
    /// meanwhile, so nothing overtakes it.
    #[inline]
    pub(crate) fn is_replying(&self) -> bool {
        self.outbox.holds_deliveries()
    }

    /// Whether the next method has to wait for the last one's answer.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_replying() || self.is_getting || self.outbox.is_ending()
    }

    pub(crate) fn interest(&self) -> Interest {
        let wants = self.outbox.interest();
        Interest { input: wants.input && !self.is_waiting(), ..wants }
    }

    #[inline]
    pub(crate) fn confirm(&mut self, channel: u16, tag: u64, outcome: PublishOutcome) {
        let ticket = self.gateway.confirm_ticket(&outcome);
        let confirm = match outcome {
            PublishOutcome::Routed | PublishOutcome::Unroutable => {
                Confirm::Ack { channel, tag, multiple: false }
            }
            PublishOutcome::Refused => Confirm::Nack { channel, tag },
            PublishOutcome::Pending(accepted) => Confirm::Pending { channel, tag, accepted },
        };
        self.outbox.push_ack(ticket, confirm);
    }

    /// Replies once the publications and definitions so far are safe.
    pub(crate) fn reply(&mut self, channel: u16, reply: Method, out: &mut Output) {
        let ticket = self.gateway.ticket();
        self.enqueue(ticket, channel, reply, ReplyKind::BeforeDeliveries, out);
    }

    /// Replies once the settlements so far are safe too.
    pub(crate) fn reply_settled(&mut self, channel: u16, reply: Method, out: &mut Output) {
        let ticket = self.gateway.barrier();
        self.enqueue(ticket, channel, reply, ReplyKind::BeforeDeliveries, out);
    }

    pub(crate) fn reply_and_close(&mut self, reply: Method, out: &mut Output) {
        let ticket = self.gateway.barrier();
        self.enqueue(ticket, 0, reply, ReplyKind::Last(Ending::Normal), out);
    }

    pub(crate) fn send_safe_replies(&mut self, out: &mut Output) {
        let mut sent = SmallVec::<[_; 2]>::new();
        self.outbox.send_safe_with(&mut self.gateway, out, |confirm, out| {
            sent.push(confirm.channel_and_tag());
            confirm.encode(out);
        });
        for (channel, tag) in sent {
            self.gateway.describe_channel(channel, |it| it.outcomes_sent = tag);
        }
    }

    fn enqueue(
        &mut self,
        ticket: Ticket,
        channel: u16,
        reply: Method,
        kind: ReplyKind,
        out: &mut Output,
    ) {
        let mut frame = Vec::new();
        reply.encode(channel, &mut frame);
        self.outbox.push(ticket, frame, kind);
        self.send_safe_replies(out);
    }
}
