//! One JMS connection, as the driver sees it.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Closure, Inbox, Link, Ticket};
use ferrymq_net::{
    AsyncSession, ControlFrames, Ending, FrameHandler, Heartbeat, Input, Outbox, Output, Peer,
    ReplyKind, Session, Step, Suspendable, Wants,
};

use super::connected::{Connected, Handled};
use super::handshake::{Authenticate, Handshake};
use super::packet::{Packet, flag, kind};
use super::port_mapper;
use super::reply::{Answer, GoodbyeReason, Reply, Request, goodbye};
use crate::Service;
use crate::client::Client;
use crate::envelope::BodyKind;
use crate::fault::{Fault, Status};

/// A packet may have this much besides its body. Before the login it is the limit for all of it.
const MAX_OVERHEAD: usize = 256 << 10;
/// A client answers a ping, so one that is silent for three of them is gone.
const HEARTBEAT: Heartbeat = Heartbeat {
    send_every: Some(Duration::from_secs(60)),
    silence_limit: Some(Duration::from_secs(180)),
};

/// Over TCP the session is also the port mapper, whose requests start differently.
pub fn jms_session(service: Arc<Service>, peer: Peer) -> impl Session {
    let phase = Phase::Handshake(Handshake::new(service.new_id()));
    Suspendable::new(JmsConnection { service, peer, phase, outbox: Outbox::default() })
}

struct JmsConnection {
    service: Arc<Service>,
    peer: Peer,
    phase: Phase,
    outbox: Outbox,
}

enum Phase {
    Handshake(Handshake),
    Connected(Box<Connected>),
    /// The client has said goodbye, and all that it held is free. It closes the socket itself.
    Closed,
}

enum Operation {
    LogIn(Authenticate),
    Packet(Request, Box<[u8]>),
}

impl JmsConnection {
    /// An error ends the connection.
    fn handle_packet(
        &mut self,
        input: &mut &[u8],
        out: &mut Output,
    ) -> Result<Step<Operation>, Fault> {
        let Some((size, mut packet)) = Packet::peek(input)? else { return Ok(Step::Stop) };
        let request = Request::from(&packet);
        let max_size = self.max_packet_size();
        if size > max_size {
            let fault =
                || Status::TooLarge.because(format_args!("a packet may have {max_size} bytes"));
            if request.wants_reply {
                self.enqueue(Reply::from(fault()).to(request), ReplyKind::Ordinary);
            }
            return Err(fault());
        }
        let Some(bytes) = input.split_off(..size) else { return Ok(Step::Stop) };
        let decoded = packet.fill(bytes);
        match &mut self.phase {
            Phase::Handshake(handshake) => {
                decoded?;
                if let Some(authenticate) = handshake.handle(&packet, out)? {
                    return Ok(Step::Await(Operation::LogIn(authenticate)));
                }
            }
            Phase::Connected(connected) => match decoded.and_then(|()| connected.handle(&packet)) {
                Ok(Handled::Reply(reply)) => self.answer(request, Ok(reply)),
                Ok(Handled::NoReply) => {}
                Ok(Handled::MayWait) => {
                    return Ok(Step::Await(Operation::Packet(request, bytes.into())));
                }
                Err(fault) => self.answer(request, Err(fault)),
            },
            Phase::Closed => {}
        }
        Ok(Step::Next)
    }

    fn max_packet_size(&self) -> usize {
        match self.phase {
            Phase::Connected(_) => MAX_OVERHEAD + self.service.broker.max_message_size(),
            Phase::Handshake(_) | Phase::Closed => MAX_OVERHEAD,
        }
    }

    fn answer(&mut self, request: Request, answer: Answer) {
        if request.wants_reply {
            // The client knows a consumer's id only from this reply.
            let kind = if request.kind == kind::ADD_CONSUMER {
                ReplyKind::BeforeDeliveries
            } else {
                ReplyKind::Ordinary
            };
            self.enqueue(answer.unwrap_or_else(Reply::from).to(request), kind);
        } else if let (Err(fault), Phase::Connected(connected)) = (answer, &mut self.phase) {
            connected.log_first_refusal(&fault, &self.peer);
        }
    }

    fn enqueue(&mut self, packet: Vec<u8>, kind: ReplyKind) {
        let ticket = self.link().map_or_else(Ticket::default, Link::barrier);
        self.outbox.push(ticket, packet, kind);
    }

    fn finish_login(&mut self, request: Request, outcome: Result<Client, Fault>) {
        match outcome {
            Ok(client) => {
                self.enqueue(Reply::ok().to(request), ReplyKind::Ordinary);
                self.phase =
                    Phase::Connected(Box::new(Connected::new(client, self.peer.inbox.clone())));
            }
            Err(fault) => {
                let reason = fault.reason.clone();
                self.enqueue(Reply::from(fault).to(request), ReplyKind::Ordinary);
                self.fail(&reason);
            }
        }
    }

    /// The WebSocket client drops its last packet when the connection closes, so that is a goodbye.
    fn fail(&mut self, reason: &str) {
        tracing::warn!(peer = %self.peer.address, cause = ?reason, "closed a JMS connection");
        self.enqueue(goodbye(GoodbyeReason::Error, reason), ReplyKind::Last(Ending::Normal));
    }

    fn link(&mut self) -> Option<&mut Link> {
        let Phase::Connected(connected) = &mut self.phase else { return None };
        Some(&mut connected.client.link)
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

    fn publishing_link(&mut self, input: &[u8]) -> Option<&mut Link> {
        let (size, packet) = Packet::peek(input).ok()??;
        // A packet that is too large is refused at once, also during an alarm.
        let is_message =
            BodyKind::from_number(packet.kind).is_some() && size <= self.max_packet_size();
        self.link().filter(|_| is_message)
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
        self.handle_packet(input, out).unwrap_or_else(|fault| {
            self.fail(&fault.reason);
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

    async fn perform(&mut self, operation: Operation, _: &mut Output<'_>) {
        match (operation, &mut self.phase) {
            (Operation::LogIn(authenticate), Phase::Handshake(handshake)) => {
                let outcome = handshake.log_in(&authenticate, &self.service, &self.peer).await;
                self.finish_login(authenticate.request, outcome);
            }
            (Operation::Packet(request, bytes), Phase::Connected(connected)) => {
                let outcome = async { connected.perform(&Packet::decode(&bytes)?).await }.await;
                if let Some(answer) = outcome.transpose() {
                    self.answer(request, answer);
                }
            }
            _ => unreachable!("an operation runs in the phase that gave it"),
        }
    }

    fn advance(&mut self, out: &mut Output) {
        let Phase::Connected(connected) = &mut self.phase else {
            return self.outbox.send_safe(None, out);
        };
        self.outbox.send_safe(Some(&mut connected.client.link), out);
        let wants = self.outbox.wants();
        if !wants.to_reply
            && let Some(request) = connected.safe_goodbye()
        {
            // What the reply tells the client must be so by then: its client id is free again.
            self.phase = Phase::Closed;
            // The link's congestion must not keep the client's close from being read.
            self.outbox = Outbox::default();
            if request.wants_reply {
                out.frame(|out| out.extend(Reply::ok().to(request)));
            }
        } else if wants.deliveries
            && let Err(fault) = connected.deliver(out)
        {
            self.fail(&fault.reason);
            self.peer.inbox.nudge();
        }
    }

    fn wants(&self) -> Wants {
        let wants = self.outbox.wants();
        let is_waiting = self.is_waiting();
        Wants {
            input: wants.input && !is_waiting,
            deliveries: wants.deliveries && matches!(self.phase, Phase::Connected(_)),
            to_reply: wants.to_reply || is_waiting,
        }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        (!matches!(self.phase, Phase::Handshake(_))).then_some(HEARTBEAT)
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

    fn write_goodbye(self, closure: Closure, out: &mut Output) {
        let reason = match closure {
            Closure::Shutdown => GoodbyeReason::Shutdown,
            Closure::Forced(_) => GoodbyeReason::Administrator,
            _ => GoodbyeReason::Error,
        };
        out.frame(|out| out.extend(goodbye(reason, &closure.to_string())));
    }
}
