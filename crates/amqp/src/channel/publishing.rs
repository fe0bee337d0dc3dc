//! Putting a published message together from its frames, and handing it to the broker.

use std::time::Duration;

use ferrymq_broker::PublishOutcome;
use ferrymq_catalog::DIRECT_REPLY_TO;
use ferrymq_message::{Address, Draft, Properties, Refusal, RefusalKind};
use ferrymq_net::Output;

use super::{Channel, Handled, Mode, PartialMessage};
use crate::codec::{BODY, Frame, Frames, HEADER, Method, Publish, content_header, put_content};
use crate::context::ConnectionContext;
use crate::exception::{Exception, FRAME_ERROR, UNEXPECTED_FRAME};

/// No further message may begin while a connection's channels have this much announced and unfinished.
const MAX_ASSEMBLING: u64 = 256 << 20;
/// A bit in the first byte of the property flags.
const HAS_REPLY_TO: u8 = 0x02;
/// The reply code of a mandatory message that reached no queue.
const NO_ROUTE: u16 = 312;

impl PartialMessage {
    fn properties_if_completed_by<'a>(
        &'a self,
        frame: Frame<'a>,
    ) -> Result<Option<&'a [u8]>, Exception> {
        let (missing, properties) = match &self.properties {
            Some(it) => (self.size.abs_diff((self.body.len() + frame.payload.len()) as u64), &**it),
            None => content_header(frame.payload)?,
        };
        Ok((missing == 0).then_some(properties))
    }

    fn draft<'a>(&'a self, properties: &'a [u8]) -> Draft<'a> {
        let address = Address::Exchange { name: &self.exchange, key: &self.key };
        Draft { address, properties, has_text_headers: false, jms: &[], body: &self.body }
    }
}

impl Channel {
    #[inline]
    pub(crate) fn expect_no_content(&self) -> Result<(), Exception> {
        match &self.partial {
            Some(_) => {
                Err(UNEXPECTED_FRAME.because("expected the content of a message, got a method"))
            }
            None => Ok(()),
        }
    }

    /// If the message has to wait for permissions or routes, nothing has been done.
    #[inline]
    pub(crate) fn begin_publishing(
        &mut self,
        publish: Publish,
        frames: &mut Frames,
        context: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<Handled, Exception> {
        let Publish { exchange, key, mandatory, immediate } = publish;
        if immediate {
            return Err(RefusalKind::NotImplemented.because("immediate=true").into());
        }
        if let Some((properties, body)) = frames.whole_content(self.number) {
            let draft = Draft {
                address: Address::Exchange { name: exchange, key },
                properties,
                has_text_headers: false,
                jms: &[],
                body,
            };
            if context.gateway.must_fetch_to_publish(&draft) {
                return Ok(Handled::MayWait);
            }
            return self.publish(&draft, mandatory, context, out).map(|()| Handled::Done);
        }
        self.partial = Some(Box::new(PartialMessage {
            exchange: exchange.to_vec(),
            key: key.to_vec(),
            mandatory,
            properties: None,
            size: 0,
            body: Vec::new(),
        }));
        Ok(Handled::Done)
    }

    /// If the message has to wait for permissions or routes, nothing has been done with the frame.
    pub(crate) fn receive_content(
        &mut self,
        frame: Frame,
        context: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<Handled, Exception> {
        let expected = |partial: &&mut Box<PartialMessage>| {
            frame.kind == if partial.properties.is_some() { BODY } else { HEADER }
        };
        let partial = self.partial.as_mut().filter(expected);
        let partial = partial
            .ok_or_else(|| UNEXPECTED_FRAME.because("a content frame is out of sequence"))?;
        if context.gateway.may_have_to_fetch()
            && let Some(properties) = partial.properties_if_completed_by(frame)?
            && context.gateway.must_fetch_to_publish(&partial.draft(properties))
        {
            return Ok(Handled::MayWait);
        }
        if frame.kind == HEADER {
            let (size, properties) = content_header(frame.payload)?;
            context.gateway.core().settings.check_message_size(size)?;
            if context.assembling > MAX_ASSEMBLING {
                let cause = format_args!(
                    "over {} MiB of this connection's messages are unfinished",
                    MAX_ASSEMBLING >> 20
                );
                return Err(RefusalKind::PreconditionFailed.because(cause).into());
            }
            context.assembling += size;
            partial.size = size;
            partial.properties = Some(properties.to_vec());
        } else if (partial.body.len() + frame.payload.len()) as u64 > partial.size {
            return Err(FRAME_ERROR.because(format_args!(
                "a body is longer than the {} bytes announced",
                partial.size
            )));
        } else {
            partial.body.extend_from_slice(frame.payload);
        }
        if partial.body.len() as u64 == partial.size
            && let Some(whole) = self.take_partial(context)
        {
            let draft = whole.draft(whole.properties.as_deref().unwrap_or_default());
            self.publish(&draft, whole.mandatory, context, out)?;
        }
        Ok(Handled::Done)
    }

    #[inline]
    fn publish(
        &mut self,
        draft: &Draft,
        mandatory: bool,
        context: &mut ConnectionContext,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let readdressed = self.with_reply_address(draft.properties)?;
        let draft =
            &Draft { properties: readdressed.as_deref().unwrap_or(draft.properties), ..*draft };
        if let Mode::Transactional { transaction, .. } = &mut self.mode {
            context.gateway.stage(transaction, draft, mandatory)?;
            self.describe_transaction(context);
            return Ok(());
        }
        context.gateway.publish_on_channel(self.number);
        let outcome = if self.is_refusing {
            PublishOutcome::Refused
        } else if context.sole_queue.is_some() {
            enqueue_in_sole_queue(draft, context)?
        } else {
            context.gateway.publish(draft)?
        };
        if mandatory && matches!(outcome, PublishOutcome::Unroutable) {
            context.gateway.note_return();
            self.write_return(draft, context, out);
        }
        if let Mode::Confirming { published } = &mut self.mode {
            *published += 1;
            match &outcome {
                _ if !context.negotiated.refuses_in_order => {}
                PublishOutcome::Refused => self.is_refusing = true,
                PublishOutcome::Pending(accepted) => {
                    context.awaited_outcome = Some(accepted.clone())
                }
                PublishOutcome::Routed | PublishOutcome::Unroutable => {}
            }
            context.confirm(self.number, *published, outcome);
        }
        Ok(())
    }

    /// Returns the properties of a request by direct reply-to, with this channel's address filled in.
    #[inline]
    fn with_reply_address(&self, properties: &[u8]) -> Result<Option<Vec<u8>>, Exception> {
        if properties.first().is_none_or(|flags| flags & HAS_REPLY_TO == 0) {
            return Ok(None);
        }
        let properties = Properties::decode(properties)?;
        if properties.reply_to != Some(DIRECT_REPLY_TO.as_bytes()) {
            return Ok(None);
        }
        let address = self.consumers.reply_address();
        let address = address.ok_or_else(|| {
            RefusalKind::PreconditionFailed.because("fast reply consumer does not exist")
        })?;
        Ok(Some(Properties { reply_to: Some(address.as_bytes()), ..properties }.to_vec()))
    }

    pub(super) fn write_return(
        &self,
        draft: &Draft,
        context: &ConnectionContext,
        out: &mut Output,
    ) {
        let Address::Exchange { name: exchange, key } = draft.address else { return };
        out.frame(|out| {
            Method::BasicReturn { code: NO_ROUTE, text: "NO_ROUTE", exchange, key }
                .encode(self.number, out);
            put_content(
                out,
                self.number,
                context.negotiated.frame_max,
                draft.properties,
                draft.body,
            );
        });
    }
}

#[cold]
fn enqueue_in_sole_queue(
    draft: &Draft,
    context: &mut ConnectionContext,
) -> Result<PublishOutcome, Refusal> {
    let queue = context.sole_queue.as_deref().unwrap_or_default();
    context.gateway.enqueue_migrated(queue, &[(*draft, Duration::ZERO)])?;
    Ok(PublishOutcome::Routed)
}
