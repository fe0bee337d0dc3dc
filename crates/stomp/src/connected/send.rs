//! SEND. Nearly every one is published at once, and the others first await what they declare.

use ferrymq_broker::PublishOutcome;
use ferrymq_message::{Address, Draft, Refusal, RefusalKind};
use ferrymq_net::ReplyKind;

use super::{Connected, receipt};
use crate::destination::{self, Destination, Prefix, TEMP_QUEUE};
use crate::error::Error;
use crate::mapping::{QueueHeaders, encode_properties};
use crate::parser::Frame;

/// A connection forgets which queues it has declared when there are this many.
const MAX_DECLARED: usize = 10_000;

pub(super) enum Sent {
    Done,
    /// Nothing has been done, and the frame is one for [`Connected::declare_and_send`].
    NeedsDeclaration,
    /// The same, since permissions or routes have to be fetched.
    NeedsFetch,
    /// Its `/queue` is not there, and the frame is one for [`Connected::declare_and_retry`].
    FoundNoQueue,
    /// Another node decides, and the frame is one for [`Connected::confirm_when_decided`].
    Pending(PublishOutcome),
}

impl Connected {
    #[inline]
    pub(super) fn try_send(
        &mut self,
        frame: &Frame,
        properties: &mut Vec<u8>,
    ) -> Result<Sent, Error> {
        let (destination, text) = Destination::of(frame)?;
        let is_transacted = self.transactions.named_by(frame)?.is_some();
        let reply_queue = temp_reply_queue(frame).map(|name| self.temp_queues.get(name));
        let lacks_reply_queue =
            reply_queue.is_some_and(|it| it.is_none_or(|it| it.subscribers == 0));
        let lacks_queue = match &destination {
            Destination::TempQueue(name) => self.temp_queues.get(name).is_none(),
            // A transaction is routed only at its commit, too late to notice a missing queue.
            Destination::Queue(name) => {
                self.describes_new_queue(frame, name)
                    || (is_transacted && !self.gateway.core().catalog.has_queue(&self.vhost, name))
            }
            _ => false,
        };
        if lacks_reply_queue || lacks_queue {
            return Ok(Sent::NeedsDeclaration);
        }
        self.encode_properties(frame, properties)?;
        self.publish(frame, &destination, text, properties)
    }

    pub(super) async fn declare_and_send(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        let (destination, text) = Destination::of(frame)?;
        if let Some(name) = temp_reply_queue(frame) {
            self.subscribe_to_replies(name).await?;
        }
        let mut properties = Vec::new();
        self.encode_properties(frame, &mut properties)?;
        match &destination {
            Destination::TempQueue(name) => {
                _ = self.temp_queues.ensure(name, &mut self.gateway).await?
            }
            Destination::Queue(name) if self.describes_new_queue(frame, name) => {
                self.declare_queue(name, frame).await?;
                if self.declared.len() == MAX_DECLARED {
                    self.declared.clear();
                }
                self.declared.insert(name.as_ref().into());
            }
            Destination::Queue(name) if frame.get("transaction").is_some() => {
                self.ensure_queue(name, frame).await?
            }
            _ => {}
        }
        loop {
            match self.publish(frame, &destination, text, &properties)? {
                Sent::NeedsFetch => _ = self.gateway.fetch_missing().await,
                Sent::FoundNoQueue => return self.declare_and_retry(frame).await,
                Sent::Pending(outcome) => return self.confirm_when_decided(frame, outcome).await,
                Sent::Done | Sent::NeedsDeclaration => return Ok(()),
            }
        }
    }

    /// Trying first costs nothing while the queue is there, and notices when it has been deleted.
    pub(super) async fn declare_and_retry(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        let (destination, _) = Destination::of(frame)?;
        if let Destination::Queue(name) = &destination {
            self.ensure_queue(name, frame).await?;
        }
        let mut properties = Vec::new();
        self.encode_properties(frame, &mut properties)?;
        let draft =
            draft(destination.route(&self.settings.topic_exchange), &properties, frame.body);
        self.gateway.prefetch_to_publish(&draft).await;
        let outcome = self.gateway.publish(&draft)?;
        self.confirm_when_decided(frame, outcome).await
    }

    /// A refusal ends the connection, so no later frame may be handled before the outcome.
    pub(super) async fn confirm_when_decided(
        &mut self,
        frame: &Frame<'_>,
        outcome: PublishOutcome,
    ) -> Result<(), Error> {
        if outcome.is_refused().await {
            return Err(queue_is_full(Destination::of(frame)?.1));
        }
        self.confirm(frame);
        Ok(())
    }

    /// Declares a `/queue` as the frame describes it, and fails if it exists with other properties.
    pub(super) async fn declare_queue(
        &mut self,
        name: &str,
        frame: &Frame<'_>,
    ) -> Result<(), Error> {
        let spec = QueueHeaders::of(frame).for_named_queue();
        self.gateway.declare_named_queue(name, spec).await?;
        Ok(())
    }

    /// Declares a `/queue` as the frame describes it, unless it exists.
    pub(super) async fn ensure_queue(
        &mut self,
        name: &str,
        frame: &Frame<'_>,
    ) -> Result<(), Error> {
        if self.gateway.view_topology(|view| view.has_queue(name)).await {
            return Ok(());
        }
        self.gateway
            .topology(|topology| {
                if !topology.has_queue(name) {
                    topology.declare_queue(name, QueueHeaders::of(frame).for_named_queue())?;
                }
                Ok::<_, Refusal>(())
            })
            .await?;
        Ok(())
    }

    #[inline]
    fn describes_new_queue(&self, frame: &Frame, name: &str) -> bool {
        QueueHeaders::are_in(frame) && !self.declared.contains(name)
    }

    /// A `reply-to` that names a temporary queue becomes that queue's real name.
    #[inline]
    fn encode_properties(&self, frame: &Frame, out: &mut Vec<u8>) -> Result<(), Error> {
        let has_temp_queues = !self.temp_queues.is_empty();
        let reply_queue = has_temp_queues.then(|| self.temp_queues.get(temp_reply_queue(frame)?));
        encode_properties(frame, reply_queue.flatten().map(|it| it.queue.as_bytes()), out)
    }

    /// `text` is the destination as the client wrote it.
    #[inline]
    fn publish(
        &mut self,
        frame: &Frame,
        destination: &Destination,
        text: &str,
        properties: &[u8],
    ) -> Result<Sent, Error> {
        let route = match destination {
            Destination::TempQueue(name) if let Some(it) = self.temp_queues.get(name) => {
                ("", &*it.queue)
            }
            other => other.route(&self.settings.topic_exchange),
        };
        let draft = draft(route, properties, frame.body);
        if self.gateway.must_fetch_to_publish(&draft) {
            return Ok(Sent::NeedsFetch);
        }
        let explain = |refusal: Refusal| match (refusal.kind, destination) {
            (RefusalKind::NotFound, Destination::Exchange { prefix: Prefix::Omitted, .. }) => {
                destination::unknown(text)
            }
            _ => refusal.into(),
        };
        if let Some(open) = self.transactions.named_by(frame)? {
            let mandatory = false;
            self.gateway.stage(&mut open.transaction, &draft, mandatory).map_err(explain)?;
            if let Some(id) = frame.get("receipt") {
                open.defer(receipt(id, self.version))?;
            }
            return Ok(Sent::Done);
        }
        match self.gateway.publish(&draft).map_err(explain)? {
            PublishOutcome::Unroutable if matches!(destination, Destination::Queue(_)) => {
                self.gateway.note_retry(draft.body);
                Ok(Sent::FoundNoQueue)
            }
            PublishOutcome::Routed | PublishOutcome::Unroutable => {
                self.confirm(frame);
                Ok(Sent::Done)
            }
            PublishOutcome::Refused => Err(queue_is_full(text)),
            outcome @ PublishOutcome::Pending(_) => Ok(Sent::Pending(outcome)),
        }
    }

    #[inline]
    fn confirm(&mut self, frame: &Frame) {
        if let Some(id) = frame.get("receipt") {
            let receipt = receipt(id, self.version);
            let ticket = self.gateway.confirm_ticket(&PublishOutcome::Routed);
            self.outbox.push(ticket, receipt, ReplyKind::Ordinary);
        }
    }
}

fn queue_is_full(destination: &str) -> Error {
    RefusalKind::PreconditionFailed
        .because(format_args!("a queue that is full refused a message for '{destination}'"))
        .into()
}

#[inline]
fn draft<'a>(
    (exchange, key): (&'a str, &'a str),
    properties: &'a [u8],
    body: &'a [u8],
) -> Draft<'a> {
    Draft {
        address: Address::Exchange { name: exchange.as_bytes(), key: key.as_bytes() },
        properties,
        has_text_headers: true,
        jms: &[],
        body,
    }
}

/// The connection's name for the temporary queue in a frame's `reply-to`.
#[inline]
fn temp_reply_queue<'a>(frame: &'a Frame) -> Option<&'a str> {
    str::from_utf8(frame.get("reply-to")?).ok()?.strip_prefix(TEMP_QUEUE)
}
