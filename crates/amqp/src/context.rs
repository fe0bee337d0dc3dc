//! What the channels of one connection share: its link, its consumers, and its replies.

use std::sync::Arc;

use ferrymq_broker::{ConsumerId, Inbox, Link, Login, Replies, Routing, Ticket};
use ferrymq_net::{Ending, Output};
use hashbrown::HashMap;

use crate::codec::Method;
use crate::handshake::Terms;

pub(crate) struct Context {
    pub link: Link,
    pub inbox: Arc<Inbox>,
    pub terms: Terms,
    /// The channel of each consumer.
    pub consumers: HashMap<ConsumerId, u16>,
    /// The bytes announced by the messages that are only partly here.
    pub assembling: u64,
    /// A `basic.get` has not been answered yet.
    pub is_getting: bool,
    /// A method's reply waits for the disk. No input is taken and nothing is delivered meanwhile,
    /// so nothing overtakes it.
    pub is_replying: bool,
    /// A new token that is being checked.
    pub renewal: Option<Login>,
    pending: Replies<Pending>,
}

enum Pending {
    Confirm { channel: u16, tag: u64 },
    Refusal { channel: u16, tag: u64 },
    Method { frame: Box<[u8]>, is_last: bool },
}

impl Context {
    pub(crate) fn new(link: Link, inbox: Arc<Inbox>, terms: Terms) -> Self {
        let (consumers, pending) = (HashMap::new(), Replies::default());
        Self {
            link,
            inbox,
            terms,
            consumers,
            assembling: 0,
            is_getting: false,
            is_replying: false,
            renewal: None,
            pending,
        }
    }

    /// Whether the next method has to wait for the last one's answer.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_replying || self.is_getting || self.renewal.is_some()
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.pending.is_full() || self.link.is_congested()
    }

    pub(crate) fn owes_replies(&self) -> bool {
        !self.pending.is_empty()
    }

    #[inline]
    pub(crate) fn confirm(&mut self, channel: u16, tag: u64, routing: Routing) {
        let pending = if routing == Routing::Refused {
            Pending::Refusal { channel, tag }
        } else {
            Pending::Confirm { channel, tag }
        };
        self.pending.push(self.link.confirmation(), pending);
    }

    /// Replies once the publications and definitions so far are safe.
    pub(crate) fn reply(&mut self, channel: u16, reply: Method, out: &mut Output) {
        let ticket = self.link.ticket();
        self.queue(ticket, channel, reply, false, out);
    }

    /// Replies once the settlements so far are safe too.
    pub(crate) fn reply_settled(&mut self, channel: u16, reply: Method, out: &mut Output) {
        let ticket = self.link.barrier();
        self.queue(ticket, channel, reply, false, out);
    }

    pub(crate) fn reply_and_close(&mut self, reply: Method, out: &mut Output) {
        let ticket = self.link.barrier();
        self.queue(ticket, 0, reply, true, out);
    }

    fn queue(
        &mut self,
        ticket: Ticket,
        channel: u16,
        reply: Method,
        is_last: bool,
        out: &mut Output,
    ) {
        let mut frame = Vec::new();
        reply.encode(channel, &mut frame);
        self.pending.push(ticket, Pending::Method { frame: frame.into(), is_last });
        self.is_replying = true;
        self.link.flush();
        self.send_safe_replies(out);
    }

    /// Confirms in a row on one channel leave as one.
    pub(crate) fn send_safe_replies(&mut self, out: &mut Output) {
        let last_safe = self.link.last_safe();
        let mut next = self.pending.pop(last_safe);
        while let Some(pending) = next {
            next = self.pending.pop(last_safe);
            match pending {
                Pending::Confirm { channel, mut tag } => {
                    let first = tag;
                    while let Some(Pending::Confirm { channel: same, tag: later }) = next
                        && same == channel
                    {
                        (tag, next) = (later, self.pending.pop(last_safe));
                    }
                    out.frame(|out| {
                        Method::BasicAck { tag, multiple: tag > first }.encode(channel, out)
                    });
                }
                Pending::Refusal { channel, tag } => out.frame(|out| {
                    Method::BasicNack { tag, multiple: false, requeue: false }.encode(channel, out)
                }),
                Pending::Method { frame, is_last } => {
                    out.frame(|out| out.extend_from_slice(&frame));
                    self.is_replying = is_last;
                    if is_last {
                        out.finish(Ending::Normal);
                    }
                }
            }
        }
    }
}
