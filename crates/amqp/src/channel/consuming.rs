//! A channel's consumers and gets, its delivery tags, and its prefetch limits.

use std::collections::BTreeMap;

use std::ops::Range;

use ferrymq_broker::{
    ConsumerId, ConsumerSpec, DIRECT_REPLY_TO, Outcome, RefusalKind, Supply, Unsettled,
};
use ferrymq_net::Output;
use smallvec::SmallVec;

use super::{Channel, Mode, message_count};
use crate::codec::{Consume, Deliver, Method, put_content};
use crate::context::Context;
use crate::exception::{Exception, NOT_ALLOWED};

const EVERY_TAG: Range<u64> = 0..u64::MAX;

#[derive(Default)]
pub(super) struct Consuming {
    /// Those that are still supplied, or still hold something.
    consumers: BTreeMap<ConsumerId, Consumer>,
    /// Those that are still supplied.
    by_tag: BTreeMap<Box<[u8]>, ConsumerId>,
    /// For each delivery tag, its consumer and its serial there.
    unsettled: Unsettled<(ConsumerId, u64)>,
    last_tag: u64,
    /// For each consumer that starts from now on.
    prefetch: u16,
    /// For the channel as a whole, with how much of it is used.
    shared_prefetch: u16,
    shared_held: usize,

    /// The consumer of direct replies, and their address.
    replies: Option<(ConsumerId, String)>,
}

struct Consumer {
    /// `None` for a get.
    tag: Option<Box<[u8]>>,
    acknowledges: bool,
    is_supplied: bool,
    held: usize,
}

/// A settlement that waits for its transaction's commit.
pub(super) struct Settled {
    tag: u64,
    pub consumer: ConsumerId,
    pub serial: u64,
    pub outcome: Outcome,
}

impl Channel {
    pub(super) fn consume(
        &mut self,
        consume: &Consume,
        context: &mut Context,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let tag: Box<[u8]> = match consume.tag {
            [] => format!("amq.ctag-{}", context.link.broker().unique_name()).into_bytes().into(),
            tag => tag.into(),
        };
        if self.consuming.by_tag.contains_key(&tag) {
            return Err(NOT_ALLOWED.because(format_args!(
                "attempt to reuse consumer tag '{}'",
                String::from_utf8_lossy(&tag)
            )));
        }
        let (acknowledges, channel) = (!consume.no_ack, self.number);
        let id = if consume.queue == DIRECT_REPLY_TO {
            self.consuming.consume_replies(&tag, channel, acknowledges, context)?
        } else {
            let (prefetch, exclusive) = (self.consuming.prefetch.into(), consume.exclusive);
            let spec = ConsumerSpec {
                acknowledges,
                prefetch,
                exclusive,
                channel,
                ..ConsumerSpec::default()
            };
            context.link.consume(self.queue_name(&consume.queue)?, &tag, spec, consume.arguments)?
        };
        self.consuming.by_tag.insert(tag.clone(), id);
        if !consume.no_wait {
            context.reply(self.number, Method::BasicConsumeOk { tag: &tag }, out);
        }
        self.add_consumer(id, Some(tag), acknowledges, context);
        Ok(())
    }

    pub(super) fn get(
        &mut self,
        queue: &str,
        no_ack: bool,
        context: &mut Context,
    ) -> Result<(), Exception> {
        let spec =
            ConsumerSpec { acknowledges: !no_ack, channel: self.number, ..ConsumerSpec::default() };
        let id = context.link.get(self.queue_name(queue)?, spec)?;
        self.add_consumer(id, None, !no_ack, context);
        context.is_getting = true;
        Ok(())
    }

    fn add_consumer(
        &mut self,
        id: ConsumerId,
        tag: Option<Box<[u8]>>,
        acknowledges: bool,
        context: &mut Context,
    ) {
        self.consuming
            .consumers
            .insert(id, Consumer { tag, acknowledges, is_supplied: true, held: 0 });
        context.consumers.insert(id, self.number);
    }

    /// Collects what the queue has for one consumer, and sends it.
    pub(crate) fn deliver(
        &mut self,
        id: ConsumerId,
        context: &mut Context,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let (channel, this) = (self.number, &mut self.consuming);
        let Some(consumer) = this.consumers.get_mut(&id) else { return Ok(()) };
        let shares_prefetch = consumer.acknowledges && consumer.tag.is_some();
        let limit = match this.shared_prefetch {
            prefetch @ 1.. if shares_prefetch => {
                usize::from(prefetch).saturating_sub(this.shared_held)
            }
            _ => usize::MAX,
        };
        let collected = context.link.collect(id, limit);
        let count = collected.deliveries.len();
        collected.supply.check()?;
        consumer.held += if consumer.acknowledges { count } else { 0 };
        this.shared_held += if shares_prefetch { count } else { 0 };

        out.frame(|out| {
            for (serial, delivery) in (collected.first_serial..).zip(collected.deliveries) {
                this.last_tag += 1;
                let (tag, message) = (this.last_tag, &delivery.message);
                let (exchange, key) = (message.exchange(), message.routing_key());
                let redelivered = delivery.is_redelivered();
                match &consumer.tag {
                    Some(consumer_tag) => Deliver { consumer_tag, tag, redelivered, exchange, key }
                        .encode(channel, out),
                    None => {
                        let messages = message_count(collected.ready);
                        Method::BasicGetOk { tag, redelivered, exchange, key, messages }
                            .encode(channel, out);
                    }
                }
                put_content(
                    out,
                    channel,
                    context.terms.frame_max,
                    message.encoded_properties(),
                    message.body(),
                );
                if consumer.acknowledges {
                    this.unsettled.push(tag, (id, serial));
                }
            }
        });
        if collected.supply == Supply::Ended && consumer.is_supplied {
            match &consumer.tag {
                Some(tag) if context.terms.takes_cancels => {
                    out.frame(|out| Method::BasicCancel { tag, no_wait: true }.encode(channel, out))
                }
                None if count == 0 => out.frame(|out| Method::BasicGetEmpty.encode(channel, out)),
                _ => {}
            }
            context.is_getting &= consumer.tag.is_some();
            this.stop_supply(id, context);
        }
        Ok(())
    }

    pub(super) fn settle(
        &mut self,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
        context: &mut Context,
    ) -> Result<(), Exception> {
        let tags = match (tag, multiple) {
            (0, true) => EVERY_TAG,
            _ if !self.consuming.unsettled.contains(tag) => {
                return Err(RefusalKind::PreconditionFailed
                    .because(format_args!("unknown delivery tag {tag}"))
                    .into());
            }
            (_, true) => 0..tag + 1,
            (_, false) => tag..tag + 1,
        };
        match &mut self.mode {
            Mode::Transactional { settled, .. } => {
                self.consuming.unsettled.remove(tags, |tag, (consumer, serial)| {
                    settled.push(Settled { tag, consumer, serial, outcome });
                })
            }
            _ => self.consuming.settle(tags, outcome, context),
        }
        Ok(())
    }
}

impl Consuming {
    pub(super) fn reply_address(&self) -> Option<&str> {
        self.replies.as_ref().map(|(_, address)| address.as_str())
    }

    pub(super) fn set_prefetch(&mut self, count: u16, global: bool, context: &mut Context) {
        if global {
            self.shared_prefetch = count;
            context.link.feed_starved();
        } else {
            self.prefetch = count;
        }
    }

    /// What it holds stays unacknowledged. An unknown tag is no error.
    pub(super) fn cancel(&mut self, tag: &[u8], context: &mut Context) {
        if let Some(&id) = self.by_tag.get(tag) {
            context.link.cancel(id);
            self.stop_supply(id, context);
        }
    }

    pub(super) fn requeue_all(&mut self, context: &mut Context) {
        self.settle(EVERY_TAG, Outcome::Requeue, context);
    }

    /// A rollback: these are unacknowledged again, and are not redelivered.
    pub(super) fn unsettle(&mut self, settled: Vec<Settled>) {
        if settled.is_empty() {
            return;
        }
        let mut all: Vec<_> = settled.iter().map(|it| (it.tag, (it.consumer, it.serial))).collect();
        self.unsettled.remove(EVERY_TAG, |tag, delivery| all.push((tag, delivery)));
        all.sort_unstable();
        all.into_iter().for_each(|(tag, delivery)| self.unsettled.push(tag, delivery));
    }

    /// The link has been told that `count` of a consumer's deliveries are settled.
    pub(super) fn note_settled(&mut self, id: ConsumerId, count: usize, context: &mut Context) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.held -= count;
        self.shared_held -= if consumer.tag.is_some() { count } else { 0 };
        if self.shared_prefetch > 0 {
            context.link.feed_starved();
        }
        self.release_if_done(id, context);
    }

    pub(super) fn end(self, context: &mut Context) {
        self.consumers.keys().for_each(|id| _ = context.consumers.remove(id));
        context.is_getting &= self.consumers.values().all(|it| it.tag.is_some() || !it.is_supplied);
        context.link.release_all(self.consumers.into_keys().collect());
    }

    fn consume_replies(
        &mut self,
        tag: &[u8],
        channel: u16,
        acknowledges: bool,
        context: &mut Context,
    ) -> Result<ConsumerId, Exception> {
        if acknowledges || self.replies.is_some() {
            let why = if acknowledges { "cannot acknowledge" } else { "already set" };
            return Err(RefusalKind::PreconditionFailed
                .because(format_args!("reply consumer {why}"))
                .into());
        }
        Ok(self.replies.insert(context.link.consume_replies(tag, channel)?).0)
    }

    #[inline]
    fn settle(&mut self, tags: Range<u64>, outcome: Outcome, context: &mut Context) {
        let mut counts: SmallVec<[(ConsumerId, usize); 2]> = SmallVec::new();
        self.unsettled.remove(tags, |_, (id, serial)| {
            context.link.settle(id, serial..serial + 1, outcome);
            match counts.last_mut() {
                Some((last, count)) if *last == id => *count += 1,
                _ => counts.push((id, 1)),
            }
        });
        counts.into_iter().for_each(|(id, count)| self.note_settled(id, count, context));
    }

    fn stop_supply(&mut self, id: ConsumerId, context: &mut Context) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        consumer.is_supplied = false;
        consumer.tag.iter().for_each(|tag| _ = self.by_tag.remove(tag));
        self.replies.take_if(|(replies, _)| *replies == id);
        self.release_if_done(id, context);
    }

    fn release_if_done(&mut self, id: ConsumerId, context: &mut Context) {
        if self.consumers.get(&id).is_some_and(|it| !it.is_supplied && it.held == 0) {
            self.consumers.remove(&id);
            context.consumers.remove(&id);
            context.link.release(id);
        }
    }
}
