//! An open connection: passes each frame to its channel, and closes what an exception closes.

use std::mem;

use ferrymq_broker::codec::Cursor;
use ferrymq_broker::{Credentials, Link};
use ferrymq_net::{Output, Peer, Wants};
use hashbrown::HashMap;

use crate::channel::Channel;
use crate::codec::{
    BASIC_PUBLISH, CONNECTION_CLASS, Fields, Frame, Frames, HEARTBEAT, METHOD, Method, MethodId,
    Sender, UPDATE_SECRET,
};
use crate::context::Context;
use crate::exception::{CHANNEL_ERROR, COMMAND_INVALID, Exception, NOT_ALLOWED, UNEXPECTED_FRAME};
use crate::handshake::Terms;

pub(crate) struct Open {
    context: Context,
    peer: Peer,
    /// `None` for a channel that the broker has closed, until the client agrees.
    channels: HashMap<u16, Option<Box<Channel>>>,
    /// What the client was last told.
    is_blocked: bool,
}

impl Open {
    pub(crate) fn new(link: Link, peer: &Peer, terms: Terms) -> Self {
        Self {
            context: Context::new(link, peer.inbox.clone(), terms),
            peer: peer.clone(),
            channels: HashMap::new(),
            is_blocked: false,
        }
    }

    pub(crate) fn terms(&self) -> Terms {
        self.context.terms
    }

    pub(crate) fn wants(&self) -> Wants {
        let context = &self.context;
        Wants {
            input: !context.is_waiting() && !context.is_backed_up(),
            deliveries: !context.is_replying,
            to_reply: context.owes_replies(),
        }
    }

    pub(crate) fn receive(&mut self, input: &mut Cursor, out: &mut Output) {
        let mut frames = Frames { input: *input, frame_max: self.context.terms.frame_max };
        while !self.context.is_waiting() {
            let (mut cause, unread) = (MethodId::default(), frames.input);
            match frames.next_frame() {
                Ok(Some(frame)) if is_publish(frame) && !self.context.link.may_publish() => {
                    frames.input = unread;
                    out.put_off_input();
                    break;
                }
                Ok(Some(frame)) => {
                    if let Err(exception) = self.handle(frame, &mut frames, &mut cause, out) {
                        self.fail(frame.channel, &exception, cause, out);
                    }
                }
                Ok(None) => break,
                Err(error) => self.fail(0, &error.into(), cause, out),
            }
        }
        *input = frames.input;
        self.context.link.flush();
    }

    pub(crate) fn advance(&mut self, out: &mut Output) {
        self.finish_renewal(out);
        self.context.send_safe_replies(out);
        self.tell_of_alarm(out);
        while !self.context.is_replying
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

    #[inline]
    fn handle(
        &mut self,
        frame: Frame,
        frames: &mut Frames,
        cause: &mut MethodId,
        out: &mut Output,
    ) -> Result<(), Exception> {
        let (context, number) = (&mut self.context, frame.channel);
        let (id, fields) = match (frame.kind, number) {
            (HEARTBEAT, 0) => return Ok(()),
            (HEARTBEAT, _) => {
                return Err(
                    UNEXPECTED_FRAME.because(format_args!("a heartbeat on channel {number}"))
                );
            }
            (METHOD, _) => Fields::of(frame.payload)?,
            _ => {
                *cause = BASIC_PUBLISH;
                return match self.channels.get_mut(&number) {
                    Some(Some(channel)) => channel.receive_content(frame, context, out),
                    Some(None) => Ok(()),
                    None => Err(not_open()),
                };
            }
        };
        *cause = id;
        let channel = self.channels.get_mut(&number);
        if let Some(Some(channel)) = channel {
            channel.expect_no_content()?;
            if id == BASIC_PUBLISH {
                return channel.begin_publishing(fields.publish()?, frames, context, out);
            }
        }
        match (fields.method(id, Sender::Client)?, channel) {
            (Method::ConnectionClose(_), _) if number == 0 => {
                context.reply_and_close(Method::ConnectionCloseOk, out)
            }
            (Method::ConnectionUpdateSecret { secret }, _) if number == 0 => {
                // A password does not run out, so there is nothing to renew.
                if context.link.principal().has_token() {
                    context.renewal =
                        Some(context.link.broker().login(Credentials::Token(secret.0), &self.peer));
                } else {
                    context.reply(0, Method::ConnectionUpdateSecretOk, out);
                }
            }
            _ if id.0 == CONNECTION_CLASS => {
                return Err(COMMAND_INVALID.because("unexpected method of the class connection"));
            }
            (Method::ChannelOpen, None) if number != 0 => self.open_channel(number, out)?,
            (Method::ChannelOpen, Some(Some(_))) => {
                return Err(CHANNEL_ERROR.because("second 'channel.open' seen"));
            }
            (Method::ChannelClose(_), Some(Some(_))) => {
                self.channels
                    .remove(&number)
                    .flatten()
                    .into_iter()
                    .for_each(|channel| channel.end(context));
                context.link.close_channel(number);
                context.reply_settled(number, Method::ChannelCloseOk, out);
            }
            // The two closes crossed.
            (Method::ChannelClose(_), Some(None)) => {
                context.reply(number, Method::ChannelCloseOk, out)
            }
            (Method::ChannelCloseOk, Some(None) | None) => _ = self.channels.remove(&number),
            (_, Some(None)) => {}
            (method, Some(Some(channel))) => channel.handle(method, context, out)?,
            (_, None) => return Err(not_open()),
        }
        Ok(())
    }

    fn tell_of_alarm(&mut self, out: &mut Output) {
        let alarm = self.context.link.held_back().filter(|_| self.context.terms.takes_blocked);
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

    fn finish_renewal(&mut self, out: &mut Output) {
        let Some(verdict) = self.context.renewal.as_ref().and_then(|login| login.verdict()) else {
            return;
        };
        self.context.renewal = None;
        let renewed = verdict.map_err(|error| NOT_ALLOWED.because(error)).and_then(|it| {
            self.context.link.renew(it).map_err(|it| NOT_ALLOWED.because(it.detail))
        });
        match renewed {
            Ok(()) => self.context.reply(0, Method::ConnectionUpdateSecretOk, out),
            Err(exception) => self.fail(0, &exception, UPDATE_SECRET, out),
        }
    }

    fn open_channel(&mut self, number: u16, out: &mut Output) -> Result<(), Exception> {
        let max = self.context.terms.channel_max;
        if self.channels.len() >= max.into() {
            return Err(NOT_ALLOWED.because(format_args!(
                "number of channels opened has reached the negotiated channel_max ({max})"
            )));
        }
        self.context
            .link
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
                channel.end(&mut self.context);
                self.context.link.close_channel(number);
                self.context.reply(number, Method::ChannelClose(close), out);
            }
            None => {
                tracing::warn!(peer = %self.peer.address, cause = ?exception.text, "closed an AMQP connection");
                self.context.reply_and_close(Method::ConnectionClose(close), out);
            }
        }
    }
}

#[inline]
fn is_publish(frame: Frame) -> bool {
    frame.kind == METHOD && Fields::of(frame.payload).is_ok_and(|(id, _)| id == BASIC_PUBLISH)
}

fn not_open() -> Exception {
    CHANNEL_ERROR.because("expected 'channel.open'")
}
