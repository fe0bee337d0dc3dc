//! The port mapper, which tells a client of `mq://` where each service listens.

use std::io::Write;
use std::sync::Arc;

use ferrymq_net::{Ending, Heartbeat, Interest, Output, Peer, Session};
use ferrymq_queue::CloseReason;

use super::packet::PACKET_VERSION;
use crate::Service;

const VERSION: &str = "101";

/// A request is the client's version in digits, and no packet starts with one.
pub(super) fn is_request(input: &[u8]) -> bool {
    input.first().is_some_and(u8::is_ascii_digit)
}

pub(super) fn answer(service: &Service, own_port: u16, out: &mut Vec<u8>) {
    _ = writeln!(out, "{VERSION} {} {PACKET_VERSION}", service.settings.instance_name);
    _ = writeln!(out, "portmapper tcp PORTMAPPER {own_port}");
    for listing in service.listings.lock().iter() {
        _ = writeln!(out, "{} {} NORMAL {}", listing.name, listing.protocol, listing.port);
    }
    out.extend_from_slice(b".\n");
}

/// The port mapper on a port where JMS is not served.
pub struct PortMapperSession {
    service: Arc<Service>,
    port: u16,
}

impl PortMapperSession {
    pub fn new(service: Arc<Service>, peer: &Peer) -> Self {
        Self { service, port: peer.local.port() }
    }
}

impl Session for PortMapperSession {
    fn receive(&mut self, input: &[u8], out: &mut Output) -> usize {
        if is_request(input) {
            out.frame(|out| answer(&self.service, self.port, out));
            out.finish(Ending::Normal);
        } else if !input.is_empty() {
            out.finish(Ending::Malformed);
        }
        input.len()
    }

    fn advance(&mut self, _: &mut Output) {}

    fn interest(&self) -> Interest {
        Interest::ONLY_INPUT
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        None
    }

    fn close(&mut self, _: CloseReason, _: &mut Output) {}
}
