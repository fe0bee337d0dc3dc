//! Why a link cannot go on for now.

use std::fmt::Display;

use ferrymq_amqp::client::{NOT_FOUND, PRECONDITION_FAILED};
use ferrymq_catalog::VhostError;
use ferrymq_message::Refusal;
use ferrymq_net::ClientError;

/// Its text has no password, and is shown to operators.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct Failure {
    text: String,
    /// The code with which a broker has refused something.
    pub code: Option<u16>,
    /// Whether the destination is there, and has no room.
    pub is_refusal: bool,
}

/// How a failure names the end that is this broker.
pub(crate) const THIS_BROKER: &str = "this broker";

impl Failure {
    pub(crate) fn new(text: impl Display) -> Self {
        Self { text: text.to_string(), code: None, is_refusal: false }
    }

    pub(crate) fn into_refusal(self) -> Self {
        Self { is_refusal: true, ..self }
    }

    /// Both brokers have this code and this word for it.
    pub(crate) fn is_about_user_id(&self) -> bool {
        self.code == Some(PRECONDITION_FAILED) && self.text.contains("user_id property")
    }

    /// A message for a queue by its name has come back.
    pub(crate) fn no_queue_at(broker: &str) -> Self {
        Self {
            text: format!("{broker} does not have the queue that a message is for"),
            code: Some(NOT_FOUND),
            is_refusal: false,
        }
    }

    #[cold]
    pub(crate) fn of(broker: &str, error: ClientError) -> Self {
        let code = if let ClientError::Refused { code, .. } = error { Some(code) } else { None };
        Self { text: format!("{broker} {error}"), code, is_refusal: false }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(format_args!("{THIS_BROKER} says {refusal}"))
    }
}

impl From<VhostError> for Failure {
    fn from(error: VhostError) -> Self {
        Self::new(format_args!("{THIS_BROKER} says {error}"))
    }
}
