//! SEND.

use ferrymq_broker::{Address, Draft, Refusal, RefusalKind, Routing};

use super::Connected;
use crate::destination::{self, Destination};
use crate::error::Error;
use crate::mapping::{QueueHeaders, encode_properties};
use crate::parser::Frame;

/// A connection forgets which queues it has declared when there are this many.
const MAX_DECLARED: usize = 10_000;

impl Connected {
    #[inline]
    pub(super) fn send(
        &mut self,
        frame: &Frame,
        topic_exchange: &str,
        properties: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (destination, text) = Destination::of(frame)?;
        let is_transacted = self.transactions.named_by(frame)?.is_some();
        let reply_to = self.reply_address(frame)?;
        encode_properties(frame, reply_to.as_deref().map(str::as_bytes), properties)?;
        let temp_queue;
        let (exchange, key) = match &destination {
            Destination::TempQueue(name) => {
                temp_queue = self.temp_queue(name)?;
                ("", &*temp_queue)
            }
            other => other.route(topic_exchange),
        };
        let draft = Draft {
            address: Address::Exchange { name: exchange.as_bytes(), key: key.as_bytes() },
            properties,
            is_untyped: true,
            jms: &[],
            body: frame.body,
        };

        let declares = matches!(destination, Destination::Queue(_));
        if declares && QueueHeaders::are_in(frame) && !self.declared.contains(key) {
            self.provide_queue(key, frame, true)?;
            if self.declared.len() == MAX_DECLARED {
                self.declared.clear();
            }
            self.declared.insert(key.into());
        } else if declares && is_transacted {
            self.provide_queue(key, frame, false)?;
        }
        let is_short_form = matches!(destination, Destination::Exchange { has_prefix: false, .. });
        let explain = |refusal: Refusal| match refusal.kind {
            RefusalKind::NotFound if is_short_form => destination::unknown(text),
            _ => refusal.into(),
        };

        let receipt = frame.get("receipt").map(|id| self.receipt(id));
        if let Some(open) = self.transactions.named_by(frame)? {
            self.link.stage(&mut open.transaction, &draft, false).map_err(explain)?;
            return receipt.map_or(Ok(()), |receipt| open.defer(receipt));
        }
        // Trying first costs nothing while the queue is there, and notices when it has been deleted.
        let mut routing = self.link.publish(&draft).map_err(explain)?;
        if routing == Routing::Unrouted && declares {
            self.link.note_retry();
            self.provide_queue(key, frame, false)?;
            routing = self.link.publish(&draft)?;
        }
        if routing == Routing::Refused {
            return Err(RefusalKind::PreconditionFailed
                .because(format_args!("a queue that is full refused a message for '{text}'"))
                .into());
        }
        if let Some(receipt) = receipt {
            let ticket = self.link.confirmation();
            self.queue(ticket, receipt, false, None);
        }
        Ok(())
    }

    /// Declares a `/queue` as the frame describes it. One that exists is compared only if `strictly`.
    pub(super) fn provide_queue(
        &mut self,
        name: &str,
        frame: &Frame,
        strictly: bool,
    ) -> Result<(), Error> {
        self.link.topology(|topology| {
            if strictly || !topology.has_queue(name) {
                topology.declare_queue(name, QueueHeaders::of(frame).for_named_queue())?;
            }
            Ok(())
        })
    }
}
