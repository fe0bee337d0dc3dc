//! A channel's consumers and gets, its delivery tags, and its prefetch limits.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_catalog::DIRECT_REPLY_TO;
use ferrymq_message::RefusalKind;
use ferrymq_net::{Body, Output};
use ferrymq_queue::{ConsumerId, ConsumerSpec, ConsumerStatus, Outcome, Unacked};
use smallvec::SmallVec;

use crate::codec::{
    Consume, Deliver, FRAME_END, Method, body_pieces, message_count, put_content_header,
    start_body_frame,
};
use crate::context::ConnectionContext;
use crate::exception::{Exception, NOT_ALLOWED};

const EVERY_TAG: Range<u64> = 0..u64::MAX;

#[derive(Default)]
pub(super) struct Consumers {
    channel: u16,
    /// The consumers that are active, or still hold something.
    by_id: BTreeMap<ConsumerId, Consumer>,
    /// The consumers that are active.
    by_tag: BTreeMap<Box<[u8]>, ConsumerId>,
    /// This maps each delivery tag to its consumer, and its serial there.
    unacked: Unacked<(ConsumerId, u64)>,
    last_tag: u64,
    /// The limit for each consumer that starts from now on.
    prefetch: u16,
    /// The limit for the channel as a whole, and how much of it is used.
    shared_prefetch: u16,
    shared_unacked: usize,

    /// The consumer of direct replies, and their address.
    replies: Option<(ConsumerId, String)>,
}

struct Consumer {
    /// A get has no tag.
    tag: Option<Box<[u8]>>,
    acknowledges: bool,
    /// Whether the queue still sends it messages.
    is_active: bool,
    unacked: usize,
}

/// A settlement that waits for its transaction's commit.
pub(super) struct StagedSettlement {
    tag: u64,
    pub consumer: ConsumerId,
    pub serial: u64,
    pub outcome: Outcome,
}

impl Consumers {
    pub(super) fn new(channel: u16) -> Self {
        Self { channel, ..Self::default() }
    }

    /// Returns the tag for a new consumer. The broker makes one up if `asked` is empty.
    pub(super) fn new_tag(
        &self,
        asked: &[u8],
        context: &ConnectionContext,
    ) -> Result<Box<[u8]>, Exception> {
        let tag: Box<[u8]> = match asked {
            [] => {
                format!("amq.ctag-{}", context.gateway.core().ids.unique_name()).into_bytes().into()
            }
            tag => tag.into(),
        };
        if self.by_tag.contains_key(&tag) {
            return Err(NOT_ALLOWED.because(format_args!(
                "attempt to reuse consumer tag '{}'",
                String::from_utf8_lossy(&tag)
            )));
        }
        Ok(tag)
    }

    pub(super) async fn consume(
        &mut self,
        queue: &str,
        tag: Box<[u8]>,
        consume: &Consume<'_>,
        context: &mut ConnectionContext,
        out: &mut Output<'_>,
    ) -> Result<(), Exception> {
        let acknowledges = !consume.no_ack;
        let id = if consume.queue == DIRECT_REPLY_TO {
            self.consume_replies(&tag, acknowledges, context).await?
        } else {
            let spec = ConsumerSpec {
                acknowledges,
                prefetch: self.prefetch.into(),
                exclusive: consume.exclusive,
                channel: self.channel,
                ..ConsumerSpec::default()
            };
            context.gateway.consume(queue, &tag, spec, consume.arguments).await?
        };
        self.by_tag.insert(tag.clone(), id);
        if !consume.no_wait {
            context.reply(self.channel, Method::BasicConsumeOk { tag: &tag }, out);
        }
        self.add_consumer(id, Some(tag), acknowledges, context);
        Ok(())
    }

    pub(super) async fn get(
        &mut self,
        queue: &str,
        no_ack: bool,
        context: &mut ConnectionContext,
    ) -> Result<(), Exception> {
        let spec = ConsumerSpec {
            acknowledges: !no_ack,
            channel: self.channel,
            ..ConsumerSpec::default()
        };
        let id = context.gateway.get(queue, spec).await?;
        self.add_consumer(id, None, !no_ack, context);
        context.is_getting = true;
        Ok(())
    }

    fn add_consumer(
        &mut self,
        id: ConsumerId,
        tag: Option<Box<[u8]>>,
        acknowledges: bool,
        context: &mut ConnectionContext,
    ) {
        self.by_id.insert(id, Consumer { tag, acknowledges, is_active: true, unacked: 0 });
        context.consumers.insert(id, self.channel);
    }

    /// Collects what the queue has for one consumer, and sends it.
    pub(super) fn deliver(
        &mut self,
        id: ConsumerId,
        context: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let channel = self.channel;
        let Some(consumer) = self.by_id.get_mut(&id) else { return Ok(()) };
        let shares_prefetch = consumer.acknowledges && consumer.tag.is_some();
        let limit = match self.shared_prefetch {
            prefetch @ 1.. if shares_prefetch => {
                usize::from(prefetch).saturating_sub(self.shared_unacked)
            }
            _ => usize::MAX,
        };
        let collected = context.gateway.collect(id, limit);
        let count = collected.deliveries.len();
        collected.status.check()?;
        consumer.unacked += if consumer.acknowledges { count } else { 0 };
        self.shared_unacked += if shares_prefetch { count } else { 0 };

        for (serial, delivery) in (collected.first_serial..).zip(&collected.deliveries.into_vec()) {
            self.last_tag += 1;
            let tag = self.last_tag;
            let message = &delivery.message;
            let exchange = message.exchange();
            let key = message.routing_key();
            let body = message.body();
            let redelivered = delivery.is_redelivered();
            out.frame(|out| {
                match &consumer.tag {
                    Some(consumer_tag) => Deliver { consumer_tag, tag, redelivered, exchange, key }
                        .encode(channel, out),
                    None => {
                        let messages = message_count(collected.ready);
                        Method::BasicGetOk { tag, redelivered, exchange, key, messages }
                            .encode(channel, out);
                    }
                }
                put_content_header(out, channel, message.encoded_properties(), body.len());
            });
            for piece in body_pieces(body, context.negotiated.frame_max) {
                out.frame_with_body(
                    |out| start_body_frame(out, channel, piece.len()),
                    Body::part_of(message, piece),
                    &[FRAME_END],
                );
            }
            if consumer.acknowledges {
                self.unacked.push(tag, (id, serial));
            }
        }
        if collected.status == ConsumerStatus::Ended && consumer.is_active {
            match &consumer.tag {
                Some(tag) if context.negotiated.takes_cancels => {
                    out.frame(|out| Method::BasicCancel { tag, no_wait: true }.encode(channel, out))
                }
                None if count == 0 => out.frame(|out| Method::BasicGetEmpty.encode(channel, out)),
                _ => {}
            }
            context.is_getting &= consumer.tag.is_some();
            self.deactivate(id, context);
        }
        Ok(())
    }

    /// Returns the delivery tags that an acknowledgement or a rejection covers.
    #[inline]
    pub(super) fn covered_tags(&self, tag: u64, multiple: bool) -> Result<Range<u64>, Exception> {
        match (tag, multiple) {
            (0, true) => Ok(EVERY_TAG),
            _ if !self.unacked.contains(tag) => Err(RefusalKind::PreconditionFailed
                .because(format_args!("unknown delivery tag {tag}"))
                .into()),
            (_, true) => Ok(0..tag + 1),
            (_, false) => Ok(tag..tag + 1),
        }
    }

    /// Moves deliveries into a transaction's settlements.
    pub(super) fn stage(
        &mut self,
        tags: Range<u64>,
        outcome: Outcome,
        staged: &mut Vec<StagedSettlement>,
    ) {
        self.unacked.remove(tags, |tag, (consumer, serial)| {
            staged.push(StagedSettlement { tag, consumer, serial, outcome });
        });
    }

    pub(super) fn reply_address(&self) -> Option<&str> {
        self.replies.as_ref().map(|(_, address)| address.as_str())
    }

    pub(super) fn set_prefetch(
        &mut self,
        count: u16,
        global: bool,
        context: &mut ConnectionContext,
    ) {
        if global {
            self.shared_prefetch = count;
            context.gateway.resume_consumers();
        } else {
            self.prefetch = count;
        }
    }

    /// What the consumer holds stays unacknowledged. An unknown tag is no error.
    pub(super) fn cancel(&mut self, tag: &[u8], context: &mut ConnectionContext) {
        if let Some(&id) = self.by_tag.get(tag) {
            context.gateway.cancel(id);
            self.deactivate(id, context);
        }
    }

    pub(super) fn requeue_all(&mut self, context: &mut ConnectionContext) {
        self.settle(EVERY_TAG, Outcome::Return, context);
    }

    /// After a rollback these deliveries are unacknowledged again, and are not redelivered.
    pub(super) fn unsettle(&mut self, settled: Vec<StagedSettlement>) {
        if settled.is_empty() {
            return;
        }
        let mut all: Vec<_> = settled.iter().map(|it| (it.tag, (it.consumer, it.serial))).collect();
        self.unacked.remove(EVERY_TAG, |tag, delivery| all.push((tag, delivery)));
        all.sort_unstable();
        for (tag, delivery) in all {
            self.unacked.push(tag, delivery);
        }
    }

    /// The gateway has been told that `count` of a consumer's deliveries are settled.
    pub(super) fn note_settled(
        &mut self,
        id: ConsumerId,
        count: usize,
        context: &mut ConnectionContext,
    ) {
        let Some(consumer) = self.by_id.get_mut(&id) else { return };
        consumer.unacked -= count;
        self.shared_unacked -= if consumer.tag.is_some() { count } else { 0 };
        if self.shared_prefetch > 0 {
            context.gateway.resume_consumers();
        }
        self.close_if_done(id, context);
    }

    pub(super) fn end(self, context: &mut ConnectionContext) {
        for id in self.by_id.keys() {
            context.consumers.remove(id);
        }
        context.is_getting &= self.by_id.values().all(|it| it.tag.is_some() || !it.is_active);
        context.gateway.close_consumers(self.by_id.into_keys().collect());
    }

    async fn consume_replies(
        &mut self,
        tag: &[u8],
        acknowledges: bool,
        context: &mut ConnectionContext,
    ) -> Result<ConsumerId, Exception> {
        if acknowledges || self.replies.is_some() {
            let why = if acknowledges { "cannot acknowledge" } else { "already set" };
            return Err(RefusalKind::PreconditionFailed
                .because(format_args!("reply consumer {why}"))
                .into());
        }
        Ok(self.replies.insert(context.gateway.consume_replies(tag, self.channel).await?).0)
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        tags: Range<u64>,
        outcome: Outcome,
        context: &mut ConnectionContext,
    ) {
        let mut counts: SmallVec<[(ConsumerId, usize); 2]> = SmallVec::new();
        self.unacked.remove(tags, |_, (id, serial)| {
            context.gateway.settle(id, serial..serial + 1, outcome);
            match counts.last_mut() {
                Some((last, count)) if *last == id => *count += 1,
                _ => counts.push((id, 1)),
            }
        });
        for (id, count) in counts {
            self.note_settled(id, count, context);
        }
    }

    fn deactivate(&mut self, id: ConsumerId, context: &mut ConnectionContext) {
        let Some(consumer) = self.by_id.get_mut(&id) else { return };
        consumer.is_active = false;
        if let Some(tag) = &consumer.tag {
            self.by_tag.remove(tag);
        }
        self.replies.take_if(|(replies, _)| *replies == id);
        self.close_if_done(id, context);
    }

    fn close_if_done(&mut self, id: ConsumerId, context: &mut ConnectionContext) {
        if self.by_id.get(&id).is_some_and(|it| !it.is_active && it.unacked == 0) {
            self.by_id.remove(&id);
            context.consumers.remove(&id);
            context.gateway.close_consumer(id);
        }
    }
}
