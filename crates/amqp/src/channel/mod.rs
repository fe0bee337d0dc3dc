//! A channel: its mode, and the methods that it answers.

mod consuming;
mod publishing;
mod topology;

use std::mem;
use std::sync::Arc;

use ferrymq_broker::{Outcome, RefusalKind, Transaction};
use ferrymq_net::Output;

use self::consuming::{Consuming, Settled};
use self::publishing::Incoming;
use crate::codec::Method;
use crate::context::Context;
use crate::exception::Exception;

pub(crate) struct Channel {
    number: u16,
    mode: Mode,
    /// A message whose frames have not all come.
    incoming: Option<Box<Incoming>>,
    consuming: Consuming,
    /// What an empty queue name stands for.
    last_declared: Option<Arc<str>>,
}

enum Mode {
    Plain,
    Confirming { published: u64 },
    Transactional { transaction: Transaction, settled: Vec<Settled> },
}

impl Channel {
    pub(crate) fn new(number: u16) -> Self {
        Self {
            number,
            mode: Mode::Plain,
            incoming: None,
            consuming: Consuming::default(),
            last_declared: None,
        }
    }

    /// Rolls back its transaction and requeues what it holds.
    pub(crate) fn end(mut self, context: &mut Context) {
        self.take_incoming(context);
        if let Mode::Transactional { transaction, .. } = self.mode {
            context.link.roll_back(transaction);
        }
        self.consuming.end(context);
    }

    pub(crate) fn handle(
        &mut self,
        method: Method,
        context: &mut Context,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let not_implemented = |what| Err(RefusalKind::NotImplemented.because(what).into());
        let (reply, no_wait) = match method {
            Method::BasicAck { tag, multiple } => {
                return self.settle(tag, multiple, Outcome::Acknowledge, context);
            }
            Method::BasicNack { tag, multiple, requeue } => {
                return self.settle(tag, multiple, rejection(requeue), context);
            }
            Method::BasicReject { tag, requeue } => {
                let multiple = false;
                return self.settle(tag, multiple, rejection(requeue), context);
            }
            Method::BasicConsume(consume) => return self.consume(&consume, context, out),
            Method::BasicGet { queue, no_ack } => return self.get(&queue, no_ack, context),
            Method::BasicCancel { tag, no_wait } => {
                self.consuming.cancel(tag, context);
                (Method::BasicCancelOk { tag }, no_wait)
            }
            Method::BasicCancelOk { .. } => return Ok(()),
            Method::BasicQos { prefetch_size: 1.., .. } => {
                return not_implemented("prefetch_size!=0");
            }
            Method::BasicQos { prefetch_count, global, .. } => {
                self.consuming.set_prefetch(prefetch_count, global, context);
                context.link.describe_channel(self.number, |it| {
                    *(if global { &mut it.shared_prefetch } else { &mut it.prefetch }) =
                        prefetch_count;
                });
                (Method::BasicQosOk, false)
            }
            Method::BasicRecover { requeue: false }
            | Method::BasicRecoverAsync { requeue: false } => {
                return not_implemented("requeue=false");
            }
            Method::BasicRecover { .. } | Method::BasicRecoverAsync { .. } => {
                self.consuming.requeue_all(context);
                (Method::BasicRecoverOk, matches!(method, Method::BasicRecoverAsync { .. }))
            }
            Method::ChannelFlow { active: false } => return not_implemented("active=false"),
            Method::ChannelFlow { active: true } => (Method::ChannelFlowOk { active: true }, false),
            Method::AccessRequest => (Method::AccessRequestOk, false),
            Method::ConfirmSelect { no_wait } => {
                self.select(Mode::Confirming { published: 0 })?;
                context.link.describe_channel(self.number, |it| it.confirms = true);
                (Method::ConfirmSelectOk, no_wait)
            }
            Method::TxSelect => {
                self.select(Mode::Transactional {
                    transaction: Transaction::default(),
                    settled: Vec::new(),
                })?;
                context.link.describe_channel(self.number, |it| it.is_transactional = true);
                (Method::TxSelectOk, false)
            }
            Method::TxCommit => return self.commit(context, out),
            Method::TxRollback => {
                let (transaction, settled) = self.take_transaction()?;
                context.link.roll_back(transaction);
                self.consuming.unsettle(settled);
                (Method::TxRollbackOk, false)
            }
            _ => return self.change_topology(method, context, out),
        };
        if !no_wait {
            context.reply(self.number, reply, out);
        }
        Ok(())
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

    fn commit(&mut self, context: &mut Context, out: &mut Output) -> Result<(), Exception> {
        let (mut transaction, settled) = self.take_transaction()?;
        for it in &settled {
            transaction.settle(it.consumer, it.serial..it.serial + 1, it.outcome);
        }
        for message in context.link.commit(transaction)? {
            self.give_back(&message.to_draft(), context, out);
        }
        settled.iter().for_each(|it| self.consuming.note_settled(it.consumer, 1, context));
        context.reply_settled(self.number, Method::TxCommitOk, out);
        Ok(())
    }

    fn take_transaction(&mut self) -> Result<(Transaction, Vec<Settled>), Exception> {
        match &mut self.mode {
            Mode::Transactional { transaction, settled } => {
                Ok((mem::take(transaction), mem::take(settled)))
            }
            _ => {
                Err(RefusalKind::PreconditionFailed.because("channel is not transactional").into())
            }
        }
    }

    fn queue_name<'a>(&'a self, name: &'a str) -> Result<&'a str, Exception> {
        let name = if name.is_empty() { self.last_declared.as_deref() } else { Some(name) };
        name.ok_or_else(|| RefusalKind::NotFound.because("no previously declared queue").into())
    }
}

fn rejection(requeue: bool) -> Outcome {
    if requeue { Outcome::Requeue } else { Outcome::Reject }
}

/// A count of messages as a method can carry it.
fn message_count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}
