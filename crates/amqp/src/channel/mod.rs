//! A channel: its mode, and the methods that it answers.

mod consumers;
mod methods;
mod publishing;
mod topology;

use std::sync::Arc;

use ferrymq_broker::Transaction;
use ferrymq_message::RefusalKind;
use ferrymq_net::Output;
use ferrymq_queue::ConsumerId;

use self::consumers::{Consumers, StagedSettlement};
pub(crate) use self::methods::Handled;
use crate::context::ConnectionContext;
use crate::exception::Exception;

pub(crate) struct Channel {
    number: u16,
    mode: Mode,
    /// A message whose frames have not all come.
    partial: Option<Box<PartialMessage>>,
    consumers: Consumers,
    /// What an empty queue name stands for.
    last_declared: Option<Arc<str>>,
    /// See [`Negotiated::refuses_in_order`](crate::handshake::Negotiated::refuses_in_order).
    pub is_refusing: bool,
}

enum Mode {
    Plain,
    Confirming { published: u64 },
    Transactional { transaction: Transaction, settled: Vec<StagedSettlement> },
}

struct PartialMessage {
    exchange: Vec<u8>,
    key: Vec<u8>,
    mandatory: bool,
    /// This is `None` until the header frame.
    properties: Option<Vec<u8>>,
    size: u64,
    /// The body grows as frames come, whatever size was announced.
    body: Vec<u8>,
}

impl Channel {
    pub(crate) fn new(number: u16) -> Self {
        Self {
            number,
            mode: Mode::Plain,
            partial: None,
            consumers: Consumers::new(number),
            last_declared: None,
            is_refusing: false,
        }
    }

    /// Rolls back the channel's transaction, and requeues what its consumers hold.
    pub(crate) fn end(mut self, context: &mut ConnectionContext) {
        self.take_partial(context);
        if let Mode::Transactional { transaction, .. } = self.mode {
            context.gateway.roll_back(transaction);
        }
        self.consumers.end(context);
        context.gateway.close_channel(self.number);
    }

    #[inline]
    pub(crate) fn deliver(
        &mut self,
        consumer: ConsumerId,
        context: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<(), Exception> {
        self.consumers.deliver(consumer, context, out)
    }

    fn take_partial(&mut self, context: &mut ConnectionContext) -> Option<Box<PartialMessage>> {
        self.partial.take().inspect(|partial| context.assembling -= partial.size)
    }
}

/// An empty name stands for the queue that the channel last declared.
fn queue_name<'a>(
    name: &'a str,
    last_declared: &'a Option<Arc<str>>,
) -> Result<&'a str, Exception> {
    let name = if name.is_empty() { last_declared.as_deref() } else { Some(name) };
    name.ok_or_else(|| RefusalKind::NotFound.because("no previously declared queue").into())
}
