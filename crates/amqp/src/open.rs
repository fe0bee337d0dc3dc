//! An open connection: passes each frame to its channel, and closes what an exception closes.

use std::mem;

use ferrymq_access::Credentials;
use ferrymq_broker::Gateway;
use ferrymq_message::codec::Cursor;
use ferrymq_net::{FrameHandler, Interest, LoginContext, Output, Peer, Step};
use ferrymq_task::Promise;
use hashbrown::HashMap;

use crate::channel::{Channel, Handled};
use crate::codec::{
    BASIC_PUBLISH, CONNECTION_CLASS, Fields, Frame, Frames, HEARTBEAT, METHOD, Method, MethodId,
    Side, peek_method,
};
use crate::context::ConnectionContext;
use crate::exception::{CHANNEL_ERROR, COMMAND_INVALID, Exception, NOT_ALLOWED, UNEXPECTED_FRAME};
use crate::handshake::{Handshake, Negotiated, PROTOCOL};

pub(crate) struct Open {
    context: ConnectionContext,
    peer: Peer,
    /// A channel that the broker has closed is `None` until the client agrees.
    channels: HashMap<u16, Option<Box<Channel>>>,
    /// What the client was last told.
    is_blocked: bool,
}

/// What an open connection may have to wait for.
pub(crate) enum Wait {
    Method(MethodFrame),
    /// What a message needs is fetched, while its last frame stays in the input.
    FetchMissing,
    /// A queue on another node may refuse the last message of that channel.
    Outcome(u16, Promise),
}

/// A copy of a method frame whose handling may have to wait.
pub(crate) struct MethodFrame {
    channel: u16,
    id: MethodId,
    payload: Box<[u8]>,
}

impl Open {
    pub(crate) fn new(gateway: Gateway, peer: &Peer, handshake: &Handshake) -> Self {
        Self {
            context: ConnectionContext::new(gateway, peer.inbox.clone(), handshake),
            peer: peer.clone(),
            channels: HashMap::new(),
            is_blocked: false,
        }
    }

    pub(crate) fn negotiated(&self) -> Negotiated {
        self.context.negotiated
    }

    pub(crate) fn interest(&self) -> Interest {
        self.context.interest()
    }

    pub(crate) async fn perform(&mut self, wait: Wait, out: &mut Output<'_>) {
        let frame = match wait {
            Wait::Method(frame) => frame,
            Wait::FetchMissing => {
                self.context.gateway.fetch_missing().await;
                return;
            }
            Wait::Outcome(number, accepted) => {
                if let Some(Some(channel)) = self.channels.get_mut(&number) {
                    channel.is_refusing = !accepted.await;
                }
                return;
            }
        };
        self.context.gateway.flush();
        if let Err(exception) = self.perform_method(&frame, out).await {
            self.fail(frame.channel, &exception, frame.id, out);
        }
    }

    pub(crate) fn advance(&mut self, out: &mut Output) {
        self.context.send_safe_replies(out);
        self.notify_blocked(out);
        while !self.context.is_replying()
            && out.has_room()
            && let Some(consumer) = self.context.inbox.next_ready()
        {
            if let Some(&number) = self.context.consumers.get(&consumer)
                && let Some(Some(channel)) = self.channels.get_mut(&number)
                && let Err(exception) = channel.deliver(consumer, &mut self.context, out)
            {
                self.fail(number, &exception, MethodId::default(), out);
            }
        }
    }

    /// Sets `cause` to the method that an exception would be about. Returns what the frame
    /// has to wait for, if it has not been handled.
    #[inline]
    fn handle(
        &mut self,
        frame: Frame,
        frames: &mut Frames,
        cause: &mut MethodId,
        out: &mut Output,
    ) -> Result<Option<Wait>, Exception> {
        let context = &mut self.context;
        let number = frame.channel;
        let (id, fields) = match (frame.kind, number) {
            (HEARTBEAT, 0) => return Ok(None),
            (HEARTBEAT, _) => {
                return Err(
                    UNEXPECTED_FRAME.because(format_args!("a heartbeat on channel {number}"))
                );
            }
            (METHOD, _) => Fields::of(frame.payload)?,
            _ => {
                *cause = BASIC_PUBLISH;
                return match self.channels.get_mut(&number).ok_or_else(not_open)? {
                    Some(channel) => channel.receive_content(frame, context, out).map(wait_for),
                    None => Ok(None),
                };
            }
        };
        *cause = id;
        let channel = self.channels.get_mut(&number);
        if let Some(Some(channel)) = channel {
            channel.expect_no_content()?;
            if id == BASIC_PUBLISH {
                let publish = fields.publish()?;
                return channel.begin_publishing(publish, frames, context, out).map(wait_for);
            }
        }
        let copy =
            || Wait::Method(MethodFrame { channel: number, id, payload: frame.payload.into() });
        match (fields.method(id, Side::Client)?, channel) {
            (Method::ConnectionClose(_) | Method::ConnectionUpdateSecret { .. }, _)
                if number == 0 =>
            {
                return Ok(Some(copy()));
            }
            _ if id.0 == CONNECTION_CLASS => {
                return Err(COMMAND_INVALID.because("unexpected method of the class connection"));
            }
            (Method::ChannelOpen, None) if number != 0 => self.open_channel(number, out)?,
            (Method::ChannelOpen, Some(Some(_))) => {
                return Err(CHANNEL_ERROR.because("second 'channel.open' seen"));
            }
            (Method::ChannelClose(_), Some(Some(_))) => {
                if let Some(Some(channel)) = self.channels.remove(&number) {
                    channel.end(context);
                }
                context.reply_settled(number, Method::ChannelCloseOk, out);
            }
            // The two closes crossed.
            (Method::ChannelClose(_), Some(None)) => {
                context.reply(number, Method::ChannelCloseOk, out)
            }
            (Method::ChannelCloseOk, Some(None) | None) => _ = self.channels.remove(&number),
            (_, Some(None)) => {}
            (method, Some(Some(channel))) => {
                if channel.handle(method, context, out)? == Handled::MayWait {
                    return Ok(Some(copy()));
                }
            }
            (_, None) => return Err(not_open()),
        }
        Ok(None)
    }

    fn notify_blocked(&mut self, out: &mut Output) {
        let alarm =
            self.context.gateway.blocking_alarm().filter(|_| self.context.negotiated.takes_blocked);
        if mem::replace(&mut self.is_blocked, alarm.is_some()) != alarm.is_some()
            && !out.is_finished()
        {
            out.frame(|out| match alarm {
                Some(alarm) => {
                    Method::ConnectionBlocked { reason: &alarm.to_string() }.encode(0, out)
                }
                None => Method::ConnectionUnblocked.encode(0, out),
            });
        }
    }

    async fn perform_method(
        &mut self,
        frame: &MethodFrame,
        out: &mut Output<'_>,
    ) -> Result<(), Exception> {
        match (Method::decode(&frame.payload, Side::Client)?, self.channels.get_mut(&frame.channel))
        {
            (Method::ConnectionClose(_), _) => {
                self.context.gateway.note_goodbye();
                // A client that has its answer may declare its exclusive queues again at once.
                self.context.gateway.shut_down().await;
                self.context.reply_and_close(Method::ConnectionCloseOk, out);
                Ok(())
            }
            (Method::ConnectionUpdateSecret { secret }, _) => self.renew_token(secret.0, out).await,
            (method, Some(Some(channel))) => channel.perform(method, &mut self.context, out).await,
            _ => Err(not_open()),
        }
    }

    async fn renew_token(&mut self, token: &[u8], out: &mut Output<'_>) -> Result<(), Exception> {
        let gateway = &mut self.context.gateway;
        // A password does not run out, so there is nothing to renew.
        if gateway.principal().has_token() {
            let verdict = gateway
                .core()
                .logins
                .login(Credentials::Token(token), &self.peer, LoginContext::new(PROTOCOL.label))
                .await;
            let principal = verdict.map_err(|error| NOT_ALLOWED.because(error))?;
            gateway
                .renew(principal)
                .await
                .map_err(|refusal| NOT_ALLOWED.because(refusal.detail))?;
        }
        self.context.reply(0, Method::ConnectionUpdateSecretOk, out);
        Ok(())
    }

    fn open_channel(&mut self, number: u16, out: &mut Output) -> Result<(), Exception> {
        let max = self.context.negotiated.channel_max;
        if self.channels.len() >= max.into() {
            return Err(NOT_ALLOWED.because(format_args!(
                "number of channels opened has reached the negotiated channel_max ({max})"
            )));
        }
        self.context
            .gateway
            .open_channel(number)
            .map_err(|refusal| NOT_ALLOWED.because(refusal.detail))?;
        self.channels.insert(number, Some(Box::new(Channel::new(number))));
        self.context.reply(number, Method::ChannelOpenOk, out);
        Ok(())
    }

    #[cold]
    fn fail(&mut self, number: u16, exception: &Exception, cause: MethodId, out: &mut Output) {
        let close = exception.to_close(cause);
        let confined =
            self.channels.get_mut(&number).filter(|_| exception.is_confined_to_channel());
        match confined.and_then(Option::take) {
            Some(channel) => {
                if exception.is_answer_to_probe(cause) {
                    self.context.gateway.note_failed_probe(&exception.text);
                } else {
                    self.context.gateway.note_refusal(&exception.text);
                }
                channel.end(&mut self.context);
                self.context.reply(number, Method::ChannelClose(close), out);
            }
            None => {
                self.context.gateway.note_client_error(&exception.text);
                self.context.reply_and_close(Method::ConnectionClose(close), out);
            }
        }
    }
}

impl FrameHandler for Open {
    type Operation = Wait;

    #[inline]
    fn takes_frames(&self) -> bool {
        !self.context.is_waiting()
    }

    #[inline]
    fn publishing_gateway(&mut self, input: &[u8]) -> Option<&mut Gateway> {
        (peek_method(input)? == BASIC_PUBLISH).then_some(&mut self.context.gateway)
    }

    #[inline]
    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Wait> {
        let frame_max = self.context.negotiated.frame_max;
        let mut frames = Frames { input: Cursor::new(input), frame_max };
        let mut cause = MethodId::default();
        let mut step = Step::Next;
        match frames.next_frame() {
            Ok(Some(frame)) => match self.handle(frame, &mut frames, &mut cause, out) {
                Ok(None) => {
                    if let Some(accepted) = self.context.awaited_outcome.take() {
                        step = Step::Await(Wait::Outcome(frame.channel, accepted));
                    }
                }
                Ok(Some(Wait::FetchMissing)) => return Step::Await(Wait::FetchMissing),
                Ok(Some(method)) => step = Step::Await(method),
                Err(exception) => self.fail(frame.channel, &exception, cause, out),
            },
            Ok(None) => step = Step::Stop,
            Err(error) => self.fail(0, &error.into(), cause, out),
        }
        *input = frames.input.rest();
        step
    }
}

#[inline]
fn wait_for(content: Handled) -> Option<Wait> {
    (content == Handled::MayWait).then_some(Wait::FetchMissing)
}

fn not_open() -> Exception {
    CHANNEL_ERROR.because("expected 'channel.open'")
}
