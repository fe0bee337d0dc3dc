//! Which command does what, and which commands may have to wait.

use ferrymq_broker::{Gateway, PublishOutcome};
use ferrymq_net::{Ending, FrameHandler, Input, Output, ReplyKind, Step};
use ferrymq_queue::Outcome;

use super::send::Sent;
use super::{Connected, receipt};
use crate::error::Error;
use crate::parser::{Frame, OwnedFrame, first_command};

/// A frame whose handling may have to wait.
pub(crate) struct Command {
    kind: CommandKind,
    frame: OwnedFrame,
}

enum CommandKind {
    DeclareAndSend,
    DeclareAndRetry,
    Confirm(PublishOutcome),
    Disconnect,
    Subscribe,
    Unsubscribe,
    Commit,
}

/// A connection, with what the frames of one read share.
struct CommandHandler<'a> {
    connected: &'a mut Connected,
    max_body: usize,
    /// Each SEND encodes its properties here.
    scratch: Vec<u8>,
}

impl FrameHandler for CommandHandler<'_> {
    type Operation = Command;

    #[inline]
    fn takes_frames(&self) -> bool {
        !self.connected.outbox.is_ending()
    }

    #[inline]
    fn publishing_gateway(&mut self, input: &[u8]) -> Option<&mut Gateway> {
        (first_command(input)? == b"SEND").then_some(&mut self.connected.gateway)
    }

    #[inline]
    fn handle_frame(&mut self, input: &mut &[u8], _: &mut Output) -> Step<Command> {
        let connected = &mut *self.connected;
        match &connected.parser.next(input, connected.version, self.max_body) {
            Ok(Some(frame)) => match connected.handle(frame, &mut self.scratch) {
                Ok(None) => {}
                Ok(Some(kind)) => {
                    return Step::Await(Command { kind, frame: OwnedFrame::copy_of(frame) });
                }
                Err(error) => connected.fail(&error, frame.get("receipt")),
            },
            Ok(None) => return Step::Stop,
            Err(error) => connected.fail(error, None),
        }
        Step::Next
    }
}

impl Connected {
    pub(crate) fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Command> {
        let max_body = (self.gateway.core().settings.max_message_size as usize)
            .min(self.settings.max_body.unwrap_or(usize::MAX));
        input.feed(&mut CommandHandler { connected: self, max_body, scratch: Vec::new() }, out)
    }

    pub(crate) async fn perform(&mut self, command: Command) {
        self.gateway.flush();
        let frame = command.frame.as_frame();
        if let Err(error) = self.perform_frame(command.kind, &frame).await {
            self.fail(&error, frame.get("receipt"));
        }
    }

    /// Handles a frame, or returns what has to be awaited for it.
    #[inline]
    fn handle(
        &mut self,
        frame: &Frame,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<CommandKind>, Error> {
        match frame.command {
            b"SEND" => {
                return Ok(match self.try_send(frame, scratch)? {
                    Sent::Done => None,
                    Sent::NeedsDeclaration | Sent::NeedsFetch => Some(CommandKind::DeclareAndSend),
                    Sent::FoundNoQueue => Some(CommandKind::DeclareAndRetry),
                    Sent::Pending(outcome) => Some(CommandKind::Confirm(outcome)),
                });
            }
            b"SUBSCRIBE" => return Ok(Some(CommandKind::Subscribe)),
            b"UNSUBSCRIBE" => return Ok(Some(CommandKind::Unsubscribe)),
            b"COMMIT" => return Ok(Some(CommandKind::Commit)),
            b"ACK" => self.acknowledge(frame, Outcome::Acknowledge)?,
            b"NACK" if frame.flag("requeue").unwrap_or(self.settings.nack_requeues) => {
                self.acknowledge(frame, Outcome::Return)?
            }
            b"NACK" => self.acknowledge(frame, Outcome::Reject)?,
            b"BEGIN" => self.transactions.begin(frame, self.gateway.core().limits())?,
            b"ABORT" => self.transactions.abort(frame, &mut self.gateway)?,
            b"DISCONNECT" => return Ok(Some(CommandKind::Disconnect)),
            b"CONNECT" | b"STOMP" => {
                return Err(Error::new("Illegal command", "You have logged in already\n").fatal());
            }
            _ => {
                return Err(Error::new(
                    "Bad command",
                    format_args!("Could not interpret command \"{}\"\n", frame.command_name()),
                ));
            }
        }
        self.push_receipt(frame, ReplyKind::Ordinary);
        Ok(None)
    }

    async fn perform_frame(&mut self, kind: CommandKind, frame: &Frame<'_>) -> Result<(), Error> {
        match kind {
            CommandKind::DeclareAndSend => self.declare_and_send(frame).await?,
            CommandKind::DeclareAndRetry => self.declare_and_retry(frame).await?,
            CommandKind::Confirm(outcome) => self.confirm_when_decided(frame, outcome).await?,
            CommandKind::Disconnect => {
                self.gateway.note_goodbye();
                // A client that has its receipt may subscribe to the same exclusive queues at once.
                self.gateway.shut_down().await;
                let receipt =
                    frame.get("receipt").map(|id| receipt(id, self.version)).unwrap_or_default();
                self.outbox.push(self.gateway.barrier(), receipt, ReplyKind::Last(Ending::Normal));
            }
            CommandKind::Subscribe => {
                self.subscribe(frame).await?;
                self.push_receipt(frame, ReplyKind::BeforeDeliveries);
            }
            CommandKind::Unsubscribe => {
                self.unsubscribe(frame).await?;
                self.push_receipt(frame, ReplyKind::Ordinary);
            }
            CommandKind::Commit => {
                let receipts = self.transactions.commit(frame, &mut self.gateway).await?;
                let ticket = self.gateway.barrier();
                for receipt in receipts {
                    self.outbox.push(ticket, receipt, ReplyKind::Ordinary);
                }
                self.push_receipt(frame, ReplyKind::Ordinary);
            }
        }
        Ok(())
    }

    /// Queues the receipt that `frame` asks for, if any.
    #[inline]
    fn push_receipt(&mut self, frame: &Frame, kind: ReplyKind) {
        if let Some(id) = frame.get("receipt") {
            let receipt = receipt(id, self.version);
            self.outbox.push(self.gateway.barrier(), receipt, kind);
        }
    }
}
