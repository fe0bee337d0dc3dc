//! Open MQ's binary protocol, which its Java client speaks over TCP and WebSocket.

mod branches;
mod browsing;
mod connected;
mod consuming;
mod handshake;
mod message;
mod packet;
mod port_mapper;
mod presence;
mod reply;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Closure;
use ferrymq_net::{Ending, Output, Peer, Pulse, Session, Wants};

use self::connected::Connected;
use self::handshake::Handshake;
use self::packet::{Packet, flag, kind};
pub use self::port_mapper::PortMapperSession;
pub(crate) use self::presence::Presences;
use self::reply::{Parting, Reply, Request, goodbye};
use crate::Service;
use crate::envelope::BodyKind;
use crate::fault::{Fault, Status};
use crate::outbox::{Outbox, Precedence};

/// What a packet may have besides its body, and before the login, in all.
const MAX_OVERHEAD: usize = 256 << 10;
/// A client answers a ping, so one that is silent for three of them is gone.
const PULSE: Pulse = Pulse {
    send_every: Some(Duration::from_secs(60)),
    silence_limit: Some(Duration::from_secs(180)),
};

/// Answers the other nodes of a cluster.
pub(crate) fn offer(service: &Arc<Service>) {
    branches::offer(service);
    presence::offer(service);
}

pub struct JmsSession {
    service: Arc<Service>,
    peer: Peer,
    phase: Phase,
    outbox: Outbox,
}

enum Phase {
    Handshake(Handshake),
    Connected(Box<Connected>),
    /// The client has said goodbye, and all that it held is free. It does the closing.
    Departed,
}

impl JmsSession {
    /// Over TCP it is also the port mapper, whose requests start differently.
    pub fn new(service: Arc<Service>, peer: Peer) -> Self {
        let handshake = Handshake::new(service.new_id());
        Self { service, peer, phase: Phase::Handshake(handshake), outbox: Outbox::default() }
    }

    /// Handles the packet that `input` starts with. Returns its length, unless it has to wait.
    fn take_packet(&mut self, input: &[u8], out: &mut Output) -> Result<Option<usize>, Fault> {
        let Some((size, mut packet)) = Packet::peek(input)? else { return Ok(None) };
        let max_body = self.connected().map_or(0, |it| it.client.service.broker.max_message_size());
        if size > max_body + MAX_OVERHEAD {
            let fault = || {
                Status::TooLarge
                    .because(format_args!("a packet may have {} bytes", max_body + MAX_OVERHEAD))
            };
            self.answer(&packet, fault().into(), Precedence::Ordinary);
            return Err(fault());
        }
        if BodyKind::from_number(packet.kind).is_some()
            && self.connected().is_some_and(|it| !it.client.link.may_publish())
        {
            out.put_off_input();
            return Ok(None);
        }
        let Some(bytes) = input.get(..size) else { return Ok(None) };
        let outcome = packet.fill(bytes);
        match &mut self.phase {
            Phase::Handshake(handshake) => {
                outcome?;
                handshake.handle(&packet, &self.service, &self.peer, out)?;
                self.finish_login();
            }
            Phase::Connected(connected) => {
                let precedence = if packet.kind == kind::ADD_CONSUMER {
                    Precedence::Gate
                } else {
                    Precedence::Ordinary
                };
                if let Some(answer) = outcome.and_then(|()| connected.handle(&packet)).transpose() {
                    if let Err(fault) = answer.as_ref()
                        && !packet.has(flag::WANTS_REPLY)
                    {
                        connected.note_untold(fault, &self.peer);
                    }
                    self.answer(&packet, answer.unwrap_or_else(Reply::from), precedence);
                }
            }
            Phase::Departed => {}
        }
        Ok(Some(size))
    }

    fn answer(&mut self, packet: &Packet, reply: Reply, precedence: Precedence) {
        if packet.has(flag::WANTS_REPLY) {
            self.queue(reply.to(Request::from(packet)), precedence);
        }
    }

    fn queue(&mut self, packet: Vec<u8>, precedence: Precedence) {
        let link = self.connected().map(|connected| &mut connected.client.link);
        let ticket = link.map(|link| link.barrier()).unwrap_or_default();
        self.outbox.push(ticket, packet, precedence);
    }

    fn finish_login(&mut self) {
        let Phase::Handshake(handshake) = &mut self.phase else { return };
        let Some((request, outcome)) = handshake.finish(&self.service, &self.peer) else { return };
        match outcome {
            Ok(client) => {
                self.queue(Reply::ok().to(request), Precedence::Ordinary);
                self.phase =
                    Phase::Connected(Box::new(Connected::new(client, self.peer.inbox.clone())));
            }
            Err(fault) => {
                let reason = fault.reason.clone();
                self.queue(Reply::from(fault).to(request), Precedence::Ordinary);
                self.fail(&reason);
            }
        }
    }

    /// The WebSocket client drops its last packet when the connection closes, so that is a goodbye.
    fn fail(&mut self, reason: &str) {
        tracing::warn!(peer = %self.peer.address, cause = ?reason, "closed a JMS connection");
        self.queue(goodbye(Parting::Error, reason), Precedence::Last);
    }

    fn connected(&mut self) -> Option<&mut Connected> {
        if let Phase::Connected(connected) = &mut self.phase { Some(connected) } else { None }
    }

    fn is_waiting(&self) -> bool {
        match &self.phase {
            Phase::Handshake(handshake) => handshake.is_logging_in(),
            Phase::Connected(connected) => connected.is_waiting(),
            Phase::Departed => false,
        }
    }
}

impl Session for JmsSession {
    fn receive(&mut self, input: &[u8], out: &mut Output) -> usize {
        if matches!(self.phase, Phase::Handshake(_))
            && !self.peer.is_websocket
            && port_mapper::is_request(input)
        {
            out.frame(|out| port_mapper::answer(&self.service, self.peer.local.port(), out));
            out.finish(Ending::Normal);
            return input.len();
        }
        let mut used = 0;
        while !self.outbox.is_ending && !self.is_waiting() {
            match self.take_packet(&input[used..], out) {
                Ok(Some(size)) => used += size,
                Ok(None) => break,
                Err(fault) => self.fail(&fault.reason),
            }
        }
        used
    }

    fn advance(&mut self, out: &mut Output) {
        self.finish_login();
        let Phase::Connected(connected) = &mut self.phase else {
            return self.outbox.send_safe(None, out);
        };
        self.outbox.send_safe(Some(&mut connected.client.link), out);
        let wants = self.outbox.wants(None);
        if !wants.to_reply && connected.has_left_safely() {
            // What the reply tells the client must be so by then: its client id is free again.
            let request = connected.departure.and_then(|(request, _)| request);
            self.phase = Phase::Departed;
            out.frame(|out| out.extend(request.map(|it| Reply::ok().to(it)).unwrap_or_default()));
        } else if wants.deliveries
            && let Err(fault) = connected.deliver(out)
        {
            self.fail(&fault.reason);
            self.peer.inbox.nudge();
        }
    }

    fn wants(&self) -> Wants {
        let Phase::Connected(connected) = &self.phase else {
            return Wants {
                input: !self.is_waiting() && !self.outbox.is_ending,
                ..Wants::ONLY_INPUT
            };
        };
        let wants = self.outbox.wants(Some(&connected.client.link));
        Wants {
            input: wants.input && !self.is_waiting(),
            to_reply: wants.to_reply || self.is_waiting(),
            ..wants
        }
    }

    fn pulse(&self) -> Option<Pulse> {
        Some(PULSE).filter(|_| !matches!(self.phase, Phase::Handshake(_)))
    }

    fn heartbeat(&mut self, out: &mut Output) {
        out.frame(|out| {
            Packet { kind: kind::PING, flags: flag::WANTS_REPLY, ..Packet::default() }.encode(out)
        });
    }

    fn close(&mut self, closure: Closure, out: &mut Output) {
        let parting = match closure {
            Closure::Shutdown => Parting::Shutdown,
            Closure::Forced(_) => Parting::Administrator,
            _ => Parting::Error,
        };
        out.frame(|out| out.extend(goodbye(parting, &closure.to_string())));
    }
}
