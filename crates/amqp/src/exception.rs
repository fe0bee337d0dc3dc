//! The errors that close a channel or a connection.

use std::fmt::Display;

use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, RefusalKind};

use crate::codec::{
    Close, DecodeError, EXCHANGE_DECLARE, MAX_SHORT_STRING, MethodId, QUEUE_DECLARE,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code(pub u16, &'static str);

const NOT_FOUND: u16 = 404;

pub(crate) const CONNECTION_FORCED: Code = Code(320, "CONNECTION_FORCED");
pub(crate) const FRAME_ERROR: Code = Code(501, "FRAME_ERROR");
pub(crate) const COMMAND_INVALID: Code = Code(503, "COMMAND_INVALID");
pub(crate) const CHANNEL_ERROR: Code = Code(504, "CHANNEL_ERROR");
pub(crate) const UNEXPECTED_FRAME: Code = Code(505, "UNEXPECTED_FRAME");
pub(crate) const NOT_ALLOWED: Code = Code(530, "NOT_ALLOWED");
pub(crate) const INTERNAL_ERROR: Code = Code(541, "INTERNAL_ERROR");

impl Code {
    #[cold]
    pub(crate) fn because(self, detail: impl Display) -> Exception {
        Exception { code: self.0, text: format!("{} - {detail}", self.1).into() }
    }
}

#[derive(Debug)]
pub(crate) struct Exception {
    pub code: u16,
    pub text: Box<str>,
}

impl Exception {
    /// A passive declaration is how a client asks whether something is there.
    pub(crate) fn is_answer_to_probe(&self, cause: MethodId) -> bool {
        self.code == NOT_FOUND && [EXCHANGE_DECLARE, QUEUE_DECLARE].contains(&cause)
    }

    /// Any other exception closes the whole connection.
    pub(crate) fn is_confined_to_channel(&self) -> bool {
        (400..500).contains(&self.code)
    }

    pub(crate) fn to_close(&self, cause: MethodId) -> Close<'_> {
        let text = &self.text.as_bytes()[..self.text.floor_char_boundary(MAX_SHORT_STRING)];
        Close { code: self.code, text, cause }
    }
}

impl From<Refusal> for Exception {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::AccessRefused => 403,
            RefusalKind::NotFound => NOT_FOUND,
            RefusalKind::ResourceLocked => 405,
            RefusalKind::PreconditionFailed => 406,
            RefusalKind::SyntaxError => 502,
            RefusalKind::Unavailable => 506,
            RefusalKind::NotImplemented => 540,
        };
        Code(code, refusal.kind.name()).because(refusal.detail)
    }
}

impl From<Malformed> for Exception {
    fn from(Malformed: Malformed) -> Self {
        DecodeError::MalformedField.into()
    }
}

impl From<DecodeError> for Exception {
    #[cold]
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::NotAClientMethod { .. } => COMMAND_INVALID.because(error),
            _ => FRAME_ERROR.because(error),
        }
    }
}
