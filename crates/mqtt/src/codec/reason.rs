//! MQTT 5's reason codes, and the faults that end a connection.

use std::fmt::Display;

use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, RefusalKind};

use super::kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reason(pub u8);

pub(crate) const SUCCESS: Reason = Reason(0x00);
pub(crate) const NO_MATCHING_SUBSCRIBERS: Reason = Reason(0x10);
pub(crate) const NO_SUBSCRIPTION_EXISTED: Reason = Reason(0x11);
pub(crate) const UNSPECIFIED_ERROR: Reason = Reason(0x80);
pub(crate) const MALFORMED_PACKET: Reason = Reason(0x81);
pub(crate) const PROTOCOL_ERROR: Reason = Reason(0x82);
pub(crate) const IMPLEMENTATION_SPECIFIC_ERROR: Reason = Reason(0x83);
pub(crate) const UNSUPPORTED_PROTOCOL_VERSION: Reason = Reason(0x84);
pub(crate) const CLIENT_IDENTIFIER_NOT_VALID: Reason = Reason(0x85);
pub(crate) const BAD_USER_NAME_OR_PASSWORD: Reason = Reason(0x86);
pub(crate) const NOT_AUTHORIZED: Reason = Reason(0x87);
pub(crate) const SERVER_UNAVAILABLE: Reason = Reason(0x88);
pub(crate) const SERVER_BUSY: Reason = Reason(0x89);
pub(crate) const SERVER_SHUTTING_DOWN: Reason = Reason(0x8b);
pub(crate) const BAD_AUTHENTICATION_METHOD: Reason = Reason(0x8c);
pub(crate) const KEEP_ALIVE_TIMEOUT: Reason = Reason(0x8d);
pub(crate) const SESSION_TAKEN_OVER: Reason = Reason(0x8e);
pub(crate) const TOPIC_FILTER_INVALID: Reason = Reason(0x8f);
pub(crate) const TOPIC_NAME_INVALID: Reason = Reason(0x90);
pub(crate) const PACKET_IDENTIFIER_NOT_FOUND: Reason = Reason(0x92);
pub(crate) const RECEIVE_MAXIMUM_EXCEEDED: Reason = Reason(0x93);
pub(crate) const TOPIC_ALIAS_INVALID: Reason = Reason(0x94);
pub(crate) const PACKET_TOO_LARGE: Reason = Reason(0x95);
pub(crate) const QUOTA_EXCEEDED: Reason = Reason(0x97);
pub(crate) const ADMINISTRATIVE_ACTION: Reason = Reason(0x98);
pub(crate) const RETAIN_NOT_SUPPORTED: Reason = Reason(0x9a);
pub(crate) const QOS_NOT_SUPPORTED: Reason = Reason(0x9b);
pub(crate) const MAXIMUM_CONNECT_TIME: Reason = Reason(0xa0);

impl Reason {
    pub(crate) fn is_error(self) -> bool {
        self.0 >= UNSPECIFIED_ERROR.0
    }

    /// Whether the standard lists it for a DISCONNECT or an acknowledgement of this `kind`.
    #[inline]
    pub(super) fn belongs_in(self, kind: u8) -> bool {
        match kind {
            kind::PUBACK | kind::PUBREC => {
                matches!(self.0, 0x00 | 0x10 | 0x80 | 0x83 | 0x87 | 0x90 | 0x91 | 0x97 | 0x99)
            }
            kind::PUBREL | kind::PUBCOMP => matches!(self, SUCCESS | PACKET_IDENTIFIER_NOT_FOUND),
            _ => {
                matches!(self.0, 0x00 | 0x04 | 0x80..=0x83 | 0x87 | 0x89 | 0x8b..=0x90 | 0x93..=0xa2)
            }
        }
    }

    #[cold]
    pub(crate) fn because(self, detail: impl Display) -> MqttError {
        MqttError { reason: self, detail: detail.to_string().into() }
    }

    pub(crate) fn from_return_code(code: u8) -> Self {
        match code {
            1 => UNSUPPORTED_PROTOCOL_VERSION,
            2 => CLIENT_IDENTIFIER_NOT_VALID,
            3 => SERVER_UNAVAILABLE,
            4 => BAD_USER_NAME_OR_PASSWORD,
            5 => NOT_AUTHORIZED,
            _ => Self(code),
        }
    }

    /// MQTT 3's return code for a CONNACK. A malformed CONNECT gets none.
    pub(crate) fn as_return_code(self) -> Option<u8> {
        match self {
            SUCCESS => Some(0),
            UNSUPPORTED_PROTOCOL_VERSION => Some(1),
            CLIENT_IDENTIFIER_NOT_VALID => Some(2),
            IMPLEMENTATION_SPECIFIC_ERROR | SERVER_UNAVAILABLE | SERVER_BUSY => Some(3),
            BAD_USER_NAME_OR_PASSWORD => Some(4),
            NOT_AUTHORIZED | QUOTA_EXCEEDED => Some(5),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct MqttError {
    pub reason: Reason,
    pub detail: Box<str>,
}

impl From<Malformed> for MqttError {
    fn from(Malformed: Malformed) -> Self {
        MALFORMED_PACKET.because("a packet ends in the middle of a field")
    }
}

impl From<Refusal> for MqttError {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        match refusal.kind {
            RefusalKind::AccessRefused => NOT_AUTHORIZED,
            RefusalKind::Unavailable => SERVER_BUSY,
            _ => IMPLEMENTATION_SPECIFIC_ERROR,
        }
        .because(refusal)
    }
}
