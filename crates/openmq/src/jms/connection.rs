//! One JMS connection, as the driver sees it.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Gateway, Ticket};
use ferrymq_net::{
    AsyncSession, ControlFrames, Ending, FrameHandler, Heartbeat, Input, Interest, Outbox, Output,
    Peer, ReplyKind, Session, Step, Suspendable,
};
use ferrymq_queue::{CloseReason, Inbox};

use super::admin_service;
use super::connected::{Connected, Continuation, Handled};
use super::handshake::{Authenticate, Handshake};
use super::offer::Offer;
use super::open_branches::BranchRequest;
use super::packet::{Packet, flag, kind};
use super::port_mapper;
use super::reply::{Answer, GoodbyeReason, Reply, Request, goodbye};
use crate::Service;
use crate::client::Client;
use crate::envelope::BodyKind;
use crate::error::{OpenMqError, Status};
use crate::shut_down::ShutDownOnDrop;

/// A packet may have this much besides its body. Before the login it is the limit for all of it.
const MAX_OVERHEAD: usize = 256 << 10;
/// A client answers a ping, so one that is silent for three of them is gone.
const HEARTBEAT: Heartbeat = Heartbeat {
    send_every: Some(Duration::from_secs(60)),
    silence_limit: Some(Duration::from_secs(180)),
};

/// Over TCP the session is also the port mapper, whose requests start differently.
pub fn jms_session(service: Arc<Service>, offer: Offer, peer: Peer) -> impl Session {
    let phase = Phase::Handshake(Handshake::new(service.new_id()));
    Suspendable::new(JmsConnection { service, offer, peer, phase, outbox: Outbox::default() })
}

struct JmsConnection {
    service: Arc<Service>,
    offer: Offer,
    peer: Peer,
    phase: Phase,
    outbox: Outbox,
}

enum Phase {
    Handshake(Handshake),
    /// Open MQ's WebSocket client drops the packets that it has yet to read when the connection
    /// closes. A refused login therefore leaves it open until the next packet or the login deadline.
    Refused,
    Connected(ShutDownOnDrop<Connected>),
}

enum Operation {
    LogIn(Authenticate),
    Packet(Request, Box<[u8]>, Continuation),
    Branch(BranchRequest),
    /// The packet that needs it stays in the input.
    FetchMissing,
}

impl JmsConnection {
    /// An error ends the connection.
    fn handle_packet(
        &mut self,
        input: &mut &[u8],
        out: &mut Output,
    ) -> Result<Step<Operation>, OpenMqError> {
        let Some((size, mut packet)) = Packet::peek(input)? else { return Ok(Step::Stop) };
        let request = Request::from(&packet);
        let max_size = self.max_packet_size();
        if size > max_size {
            let error =
                || Status::TooLarge.because(format_args!("a packet may have {max_size} bytes"));
            if request.wants_reply {
                self.enqueue(Reply::from(error()).to(request), ReplyKind::Ordinary);
            }
            return Err(error());
        }
        let whole_input = *input;
        let Some(bytes) = input.split_off(..size) else { return Ok(Step::Stop) };
        let decoded = packet.fill(bytes);
        match &mut self.phase {
            Phase::Handshake(_) if !(self.offer.messaging || self.offer.admin) => {
                return Err(Status::BadRequest.because("this port has only the port mapper"));
            }
            Phase::Handshake(handshake) => {
                decoded?;
                if let Some(authenticate) = handshake.handle(&packet, out)? {
                    return Ok(Step::Await(Operation::LogIn(authenticate)));
                }
            }
            Phase::Refused => {
                let goodbye = goodbye(GoodbyeReason::Error, "the login was refused");
                self.enqueue(goodbye, ReplyKind::Last(Ending::Normal));
            }
            Phase::Connected(connected) if connected.is_closed() => {}
            Phase::Connected(connected) => match decoded.and_then(|()| connected.handle(&packet)) {
                Ok(Handled::Reply(reply)) => self.answer(request, Ok(reply)),
                Ok(Handled::NoReply) => {}
                Ok(Handled::NeedsFetch) => {
                    *input = whole_input;
                    return Ok(Step::Await(Operation::FetchMissing));
                }
                Ok(Handled::Await(continuation)) => {
                    return Ok(Step::Await(Operation::Packet(request, bytes.into(), continuation)));
                }
                Err(error) => self.answer(request, Err(error)),
            },
        }
        Ok(Step::Next)
    }

    fn max_packet_size(&self) -> usize {
        let max_body =
            if self.is_open() { self.service.broker.settings.max_message_size } else { 0 };
        MAX_OVERHEAD + max_body as usize
    }

    fn answer(&mut self, request: Request, answer: Answer) {
        // A send that is not persistent asks for no reply, so only the log can say that it failed.
        if let (Err(error), Some(gateway)) = (&answer, self.gateway())
            && (!request.wants_reply || error.status == Status::Forbidden)
        {
            gateway.note_refusal(&error.reason);
        }
        if request.wants_reply {
            // The client knows a consumer's id only from this reply.
            let kind = if request.kind == kind::ADD_CONSUMER {
                ReplyKind::BeforeDeliveries
            } else {
                ReplyKind::Ordinary
            };
            self.enqueue(answer.unwrap_or_else(Reply::from).to(request), kind);
        }
    }

    fn enqueue(&mut self, packet: Vec<u8>, kind: ReplyKind) {
        let ticket = self.gateway().map_or_else(Ticket::default, Gateway::barrier);
        self.outbox.push(ticket, packet, kind);
    }

    fn finish_login(&mut self, request: Request, outcome: Result<Client, OpenMqError>) {
        match outcome {
            Ok(client) => {
                self.enqueue(Reply::ok().to(request), ReplyKind::Ordinary);
                self.phase = Phase::Connected(ShutDownOnDrop::new(Connected::new(
                    client,
                    self.peer.inbox.clone(),
                    self.offer,
                )));
            }
            Err(error) => {
                let reason = error.reason.clone();
                self.enqueue(Reply::from(error).to(request), ReplyKind::Ordinary);
                if self.peer.is_websocket {
                    self.log_closing(&reason);
                    self.phase = Phase::Refused;
                } else {
                    self.fail(&reason);
                }
            }
        }
    }

    /// The WebSocket client drops its last packet when the connection closes, so that is a goodbye.
    fn fail(&mut self, reason: &str) {
        self.log_closing(reason);
        self.enqueue(goodbye(GoodbyeReason::Error, reason), ReplyKind::Last(Ending::Normal));
    }

    fn log_closing(&mut self, reason: &str) {
        match self.gateway() {
            Some(gateway) => gateway.note_client_error(reason),
            None => {
                tracing::warn!(peer = %self.peer.address, cause = ?reason, "refused a JMS connection");
                self.service
                    .broker
                    .client_history
                    .note_refused_connection(&self.peer, "jms", reason);
            }
        }
    }

    fn gateway(&mut self) -> Option<&mut Gateway> {
        let Phase::Connected(connected) = &mut self.phase else { return None };
        Some(&mut connected.client.gateway)
    }

    fn is_open(&self) -> bool {
        matches!(&self.phase, Phase::Connected(connected) if !connected.is_closed())
    }

    fn is_waiting(&self) -> bool {
        matches!(&self.phase, Phase::Connected(connected) if connected.is_waiting())
    }
}

impl FrameHandler for JmsConnection {
    type Operation = Operation;

    fn takes_frames(&self) -> bool {
        !self.outbox.is_ending() && !self.is_waiting()
    }

    fn publishing_gateway(&mut self, input: &[u8]) -> Option<&mut Gateway> {
        let (size, packet) = Packet::peek(input).ok()??;
        // A packet that is too large is refused at once, also during an alarm.
        let is_message = self.is_open()
            && BodyKind::from_number(packet.kind).is_some()
            && size <= self.max_packet_size();
        // An administrator purges and deletes in order to end an alarm.
        let is_admin_request = self.offer.admin
            && packet.kind == BodyKind::Object as u16
            && input
                .get(..size)
                .and_then(|it| Packet::decode(it).ok())
                .is_some_and(|it| admin_service::is_request(&it));
        self.gateway().filter(|_| is_message && !is_admin_request)
    }

    fn handle_frame(&mut self, input: &mut &[u8], out: &mut Output) -> Step<Operation> {
        if matches!(self.phase, Phase::Handshake(_))
            && !self.peer.is_websocket
            && port_mapper::is_request(input)
        {
            out.frame(|out| port_mapper::answer(&self.service, self.peer.local.port(), out));
            out.finish(Ending::Normal);
            return Step::Stop;
        }
        self.handle_packet(input, out).unwrap_or_else(|error| {
            self.fail(&error.reason);
            Step::Stop
        })
    }
}

impl AsyncSession for JmsConnection {
    type Operation = Operation;
    type Control = Control;

    fn receive(&mut self, input: &mut Input, out: &mut Output) -> Option<Operation> {
        input.feed(self, out)
    }

    fn take_operation(&mut self) -> Option<Operation> {
        let Phase::Connected(connected) = &self.phase else { return None };
        connected.next_branch_request().map(Operation::Branch)
    }

    async fn perform(&mut self, operation: Operation, _: &mut Output<'_>) {
        match (operation, &mut self.phase) {
            (Operation::LogIn(authenticate), Phase::Handshake(handshake)) => {
                let outcome =
                    handshake.log_in(&authenticate, &self.service, self.offer, &self.peer).await;
                self.finish_login(authenticate.request, outcome);
            }
            (Operation::Packet(request, bytes, continuation), Phase::Connected(connected)) => {
                let is_admin_request = matches!(continuation, Continuation::AdminRequest);
                let answer =
                    async { connected.perform(&Packet::decode(&bytes)?, continuation).await }.await;
                self.answer(request, answer);
                if is_admin_request {
                    // The request's answer is a delivery, which must wait for the disk as a reply does.
                    self.enqueue(Vec::new(), ReplyKind::BeforeDeliveries);
                }
            }
            (Operation::Branch(request), Phase::Connected(connected)) => {
                connected.act_on_branch(request).await;
            }
            (Operation::FetchMissing, Phase::Connected(connected)) => {
                connected.client.gateway.fetch_missing().await;
            }
            _ => unreachable!("an operation runs in the phase that gave it"),
        }
    }

    fn advance(&mut self, out: &mut Output) {
        let Phase::Connected(connected) = &mut self.phase else {
            return self.outbox.send_safe(None, out);
        };
        self.outbox.send_safe(Some(&mut connected.client.gateway), out);
        if !self.outbox.holds_deliveries()
            && !connected.is_closed()
            && let Err(error) = connected.deliver(out)
        {
            self.fail(&error.reason);
            self.peer.inbox.request_turn();
        }
    }

    fn interest(&self) -> Interest {
        let wants = self.outbox.interest();
        let is_waiting = self.is_waiting();
        Interest {
            input: wants.input && !is_waiting,
            deliveries: wants.deliveries && self.is_open(),
            to_reply: wants.to_reply || is_waiting,
        }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        matches!(self.phase, Phase::Connected(_)).then_some(HEARTBEAT)
    }

    fn control(&self) -> Control {
        Control
    }

    fn inbox(&self) -> &Arc<Inbox> {
        &self.peer.inbox
    }
}

#[derive(Clone, Copy)]
struct Control;

impl ControlFrames for Control {
    fn write_heartbeat(self, out: &mut Output) {
        let ping = Packet { kind: kind::PING, flags: flag::WANTS_REPLY, ..Packet::default() };
        out.frame(|out| ping.encode(out));
    }

    fn write_close(self, close_reason: CloseReason, out: &mut Output) {
        let reason = match close_reason {
            CloseReason::Shutdown => GoodbyeReason::Shutdown,
            CloseReason::Forced(_) => GoodbyeReason::Administrator,
            _ => GoodbyeReason::Error,
        };
        out.frame(|out| out.extend(goodbye(reason, &close_reason.to_string())));
    }
}
