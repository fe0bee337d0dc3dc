//! Which method does what on an open channel, and the methods of the classes confirm and tx.

use std::mem;
use std::ops::Range;

use ferrymq_broker::Transaction;
use ferrymq_message::RefusalKind;
use ferrymq_net::Output;
use ferrymq_queue::Outcome;

use super::consumers::StagedSettlement;
use super::{Channel, Mode, queue_name};
use crate::codec::Method;
use crate::context::ConnectionContext;
use crate::exception::Exception;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handled {
    Done,
    /// Nothing has been done. A method is then one for [`Channel::perform`].
    MayWait,
}

impl Channel {
    /// Handles the methods that never wait.
    pub(crate) fn handle(
        &mut self,
        method: Method,
        context: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<Handled, Exception> {
        let not_implemented = |what| Err(RefusalKind::NotImplemented.because(what).into());
        let reply = match method {
            Method::BasicAck { tag, multiple } => {
                let tags = self.consumers.covered_tags(tag, multiple)?;
                return Ok(self.settle(tags, Outcome::Acknowledge, context));
            }
            Method::BasicNack { tag, multiple, requeue } => {
                let tags = self.consumers.covered_tags(tag, multiple)?;
                let outcome = if requeue { Outcome::Return } else { Outcome::Reject };
                return Ok(self.settle(tags, outcome, context));
            }
            Method::BasicReject { tag, requeue } => {
                let multiple = false;
                let tags = self.consumers.covered_tags(tag, multiple)?;
                let outcome = if requeue { Outcome::Requeue } else { Outcome::Reject };
                return Ok(self.settle(tags, outcome, context));
            }
            Method::BasicCancel { tag, no_wait } => {
                self.consumers.cancel(tag, context);
                (!no_wait).then_some(Method::BasicCancelOk { tag })
            }
            Method::BasicCancelOk { .. } => return Ok(Handled::Done),
            Method::BasicQos { prefetch_size: 1.., .. } => {
                return not_implemented("prefetch_size!=0");
            }
            Method::BasicQos { prefetch_count, global, .. } => {
                self.consumers.set_prefetch(prefetch_count, global, context);
                context.gateway.describe_channel(self.number, |it| {
                    if global {
                        it.shared_prefetch = prefetch_count;
                    } else {
                        it.prefetch = prefetch_count;
                    }
                });
                Some(Method::BasicQosOk)
            }
            Method::BasicRecover { requeue: false }
            | Method::BasicRecoverAsync { requeue: false } => {
                return not_implemented("requeue=false");
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                self.consumers.requeue_all(context);
                matches!(method, Method::BasicRecover { .. }).then_some(Method::BasicRecoverOk)
            }
            Method::ChannelFlow { active: false } => return not_implemented("active=false"),
            Method::ChannelFlow { active: true } => Some(Method::ChannelFlowOk { active: true }),
            Method::AccessRequest => Some(Method::AccessRequestOk),
            Method::ConfirmSelect { no_wait } => {
                self.select(Mode::Confirming { published: 0 })?;
                self.is_refusing = false;
                context.gateway.describe_channel(self.number, |it| it.confirms = true);
                (!no_wait).then_some(Method::ConfirmSelectOk)
            }
            Method::TxSelect => {
                self.select(Mode::Transactional {
                    transaction: Transaction::default(),
                    settled: Vec::new(),
                })?;
                context.gateway.describe_channel(self.number, |it| it.is_transactional = true);
                Some(Method::TxSelectOk)
            }

            Method::TxRollback => {
                let (transaction, settled) = self.take_transaction(context)?;
                context.gateway.roll_back(transaction);
                self.consumers.unsettle(settled);
                Some(Method::TxRollbackOk)
            }
            _ => return Ok(Handled::MayWait),
        };
        if let Some(reply) = reply {
            context.reply(self.number, reply, out);
        }
        Ok(Handled::Done)
    }

    /// Handles all other methods.
    pub(crate) async fn perform(
        &mut self,
        method: Method<'_>,
        context: &mut ConnectionContext,
        out: &mut Output<'_>,
    ) -> Result<(), Exception> {
        match method {
            Method::BasicConsume(consume) => {
                let tag = self.consumers.new_tag(consume.tag, context)?;
                let queue = queue_name(&consume.queue, &self.last_declared)?;
                self.consumers.consume(queue, tag, &consume, context, out).await
            }
            Method::BasicGet { queue, no_ack } => {
                let queue = queue_name(&queue, &self.last_declared)?;
                self.consumers.get(queue, no_ack, context).await
            }
            Method::TxCommit => self.commit(context, out).await,
            _ => self.change_topology(method, context, out).await,
        }
    }

    #[inline]
    fn settle(
        &mut self,
        tags: Range<u64>,
        outcome: Outcome,
        context: &mut ConnectionContext,
    ) -> Handled {
        match &mut self.mode {
            Mode::Transactional { settled, .. } => {
                self.consumers.stage(tags, outcome, settled);
                self.describe_transaction(context);
            }
            _ => self.consumers.settle(tags, outcome, context),
        }
        Handled::Done
    }

    fn select(&mut self, mode: Mode) -> Result<(), Exception> {
        let refuse = |switch| {
            Err(RefusalKind::PreconditionFailed
                .because(format_args!("cannot switch from {switch} mode"))
                .into())
        };
        match (&self.mode, &mode) {
            (Mode::Plain, _) => self.mode = mode,
            (Mode::Confirming { .. }, Mode::Transactional { .. }) => {
                return refuse("confirm to tx");
            }
            (Mode::Transactional { .. }, Mode::Confirming { .. }) => {
                return refuse("tx to confirm");
            }
            _ => {}
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        context: &mut ConnectionContext,
        out: &mut Output<'_>,
    ) -> Result<(), Exception> {
        let (mut transaction, settled) = self.take_transaction(context)?;
        for it in &settled {
            transaction.settle(it.consumer, it.serial..it.serial + 1, it.outcome);
        }
        context.gateway.publish_on_channel(self.number);
        for message in context.gateway.commit(transaction).await? {
            self.write_return(&message.to_draft(), context, out);
        }
        for it in &settled {
            self.consumers.note_settled(it.consumer, 1, context);
        }
        context.reply_settled(self.number, Method::TxCommitOk, out);
        Ok(())
    }

    /// Tells operators what the channel's transaction holds.
    pub(super) fn describe_transaction(&self, context: &mut ConnectionContext) {
        if let Mode::Transactional { transaction, settled } = &self.mode {
            context.gateway.describe_channel(self.number, |it| {
                it.uncommitted_messages = transaction.messages();
                it.uncommitted_settlements = settled.len();
            });
        }
    }

    fn take_transaction(
        &mut self,
        context: &mut ConnectionContext,
    ) -> Result<(Transaction, Vec<StagedSettlement>), Exception> {
        match &mut self.mode {
            Mode::Transactional { transaction, settled } => {
                let taken = (mem::take(transaction), mem::take(settled));
                self.describe_transaction(context);
                Ok(taken)
            }
            _ => {
                Err(RefusalKind::PreconditionFailed.because("channel is not transactional").into())
            }
        }
    }
}
