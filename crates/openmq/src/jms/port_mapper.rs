//! The port mapper, which tells a client of `mq://` where each service listens.

use std::io::Write;

use super::packet::PACKET_VERSION;
use crate::Service;

const VERSION: &str = "101";

/// A request is the client's version in digits, and no packet starts with one.
pub(super) fn is_request(input: &[u8]) -> bool {
    input.first().is_some_and(u8::is_ascii_digit)
}

pub(super) fn answer(service: &Service, own_port: u16, out: &mut Vec<u8>) {
    _ = writeln!(out, "{VERSION} {} {PACKET_VERSION}", service.settings.instance_name);
    // `imqcmd` waits for a shutdown until nothing answers, or the session is another.
    _ = writeln!(out, "portmapper tcp PORTMAPPER {own_port} [sessionid={}]", service.first_id);
    for listing in service.listings.lock().iter() {
        let kind = if listing.is_admin { "ADMIN" } else { "NORMAL" };
        _ = writeln!(out, "{} {} {kind} {}", listing.name, listing.protocol, listing.port);
    }
    out.extend_from_slice(b".\n");
}
