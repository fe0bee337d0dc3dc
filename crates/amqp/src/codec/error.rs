//! Why some bytes are not AMQP 0-9-1.

use ferrymq_message::codec::Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("unknown frame type {0}")]
    UnknownFrameType(u8),
    #[error("a frame of {size} bytes is larger than frame_max {max}")]
    FrameTooLarge { size: u32, max: u32 },
    #[error("invalid frame end marker {0}")]
    InvalidFrameEnd(u8),
    #[error(
        "a field is truncated, is not UTF-8, or is a table that is malformed or nested too deep"
    )]
    MalformedField,
    #[error("a client does not send method {method} of class {class}")]
    NotAClientMethod { class: u16, method: u16 },
    #[error("a server does not send method {method} of class {class}")]
    NotAServerMethod { class: u16, method: u16 },
}

impl From<Malformed> for DecodeError {
    fn from(Malformed: Malformed) -> Self {
        Self::MalformedField
    }
}
