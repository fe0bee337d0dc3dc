//! Why a request fails, with the status that Open MQ gives it. Most mean what they do in HTTP.

use std::fmt::Display;

use ferrymq_catalog::VhostError;
use ferrymq_message::codec::Malformed;
use ferrymq_message::{Refusal, RefusalKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Ok = 200,
    BadRequest = 400,
    Forbidden = 403,
    NotFound = 404,
    NotAllowed = 405,
    NotAcceptable = 406,
    Conflict = 409,
    PreconditionFailed = 412,
    InvalidLogin = 413,
    Full = 414,
    Unsupported = 415,
    TooLarge = 423,
    Error = 500,
    NotImplemented = 501,
}

impl Status {
    #[cold]
    pub(crate) fn because(self, reason: impl Display) -> OpenMqError {
        OpenMqError { status: self, reason: reason.to_string() }
    }
}

#[derive(Debug)]
pub(crate) struct OpenMqError {
    pub status: Status,
    pub reason: String,
}

impl From<Refusal> for OpenMqError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
            RefusalKind::AccessRefused => Status::Forbidden,
            RefusalKind::NotFound => Status::NotFound,
            RefusalKind::ResourceLocked => Status::NotAllowed,
            RefusalKind::PreconditionFailed => Status::PreconditionFailed,
            RefusalKind::NotImplemented => Status::NotImplemented,
            RefusalKind::Unavailable => Status::Error,
            RefusalKind::SyntaxError => Status::BadRequest,
        };
        status.because(refusal.detail)
    }
}

impl From<VhostError> for OpenMqError {
    fn from(error: VhostError) -> Self {
        Status::Forbidden.because(error)
    }
}

impl From<Malformed> for OpenMqError {
    fn from(Malformed: Malformed) -> Self {
        Status::BadRequest.because("a field is cut short, or its text is not UTF-8")
    }
}
