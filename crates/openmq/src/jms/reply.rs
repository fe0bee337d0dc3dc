//! Replies. The client casts each property to an exact type, so an int and a long differ.

use ferrymq_message::{TableBuf, Value};

use super::packet::{Packet, flag, kind};
use crate::envelope::BodyKind;
use crate::error::{OpenMqError, Status};

pub(super) struct Reply {
    properties: TableBuf,
    body: Vec<u8>,
}

pub(super) type Answer = Result<Reply, OpenMqError>;

/// What a reply has to know of its request.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub kind: u16,
    pub id: u64,
    pub wants_reply: bool,
}

/// Why the broker says goodbye.
#[derive(Clone, Copy)]
pub(super) enum GoodbyeReason {
    Shutdown = 1,
    Administrator = 3,
    Error = 4,
}

impl Reply {
    pub(super) fn new(status: Status) -> Self {
        Self { properties: TableBuf::default(), body: Vec::new() }.int("JMQStatus", status as i32)
    }

    pub(super) fn ok() -> Self {
        Self::new(Status::Ok)
    }

    pub(super) fn int(mut self, name: &str, value: i32) -> Self {
        self.properties.push_number(name, b'I', Value::Integer(value.into()));
        self
    }

    pub(super) fn long(self, name: &str, value: u64) -> Self {
        self.with(name, Value::Integer(value.cast_signed()))
    }

    pub(super) fn with(mut self, name: &str, value: Value) -> Self {
        self.properties.push(name, value);
        self
    }

    pub(super) fn body(self, body: Vec<u8>) -> Self {
        Self { body, ..self }
    }

    pub(super) fn to(self, request: Request) -> Vec<u8> {
        let is_message = BodyKind::from_number(request.kind).is_some();
        self.into_packet(
            if is_message { kind::SEND_REPLY } else { request.kind.wrapping_add(1) },
            request.id,
        )
    }

    pub(super) fn into_packet(self, kind: u16, id: u64) -> Vec<u8> {
        Packet { kind, id, properties: self.properties, body: &self.body, ..Packet::default() }
            .to_vec()
    }
}

impl From<OpenMqError> for Reply {
    fn from(error: OpenMqError) -> Self {
        Self::new(error.status).with("JMQReason", Value::text(&error.reason))
    }
}

impl From<&Packet<'_>> for Request {
    fn from(packet: &Packet) -> Self {
        Self { kind: packet.kind, id: packet.id, wants_reply: packet.has(flag::WANTS_REPLY) }
    }
}

pub(super) fn goodbye(reason_code: GoodbyeReason, reason: &str) -> Vec<u8> {
    Reply::ok()
        .int("JMQGoodbyeReason", reason_code as i32)
        .with("JMQGoodbyeReasonString", Value::text(reason))
        .with("JMQExit", Value::Bool(false))
        .into_packet(kind::GOODBYE, 0)
}
