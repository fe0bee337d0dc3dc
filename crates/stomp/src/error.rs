//! ERROR frames, in RabbitMQ's words.

use std::borrow::Cow;
use std::fmt::Display;

use ferrymq_message::Refusal;
use ferrymq_net::Ending;

use crate::Version;
use crate::writer::Writer;

#[derive(Debug)]
pub struct Error {
    pub message: Cow<'static, str>,
    pub detail: Box<str>,
    /// Like RabbitMQ, the broker keeps the connection after a frame that it merely will not act on.
    pub ending: Option<Ending>,
}

impl Error {
    #[cold]
    pub(crate) fn new(message: &'static str, detail: impl Display) -> Self {
        Self { message: message.into(), detail: detail.to_string().into(), ending: None }
    }

    pub(crate) fn fatal(self) -> Self {
        Self { ending: Some(Ending::Normal), ..self }
    }

    pub(crate) fn malformed(detail: impl Display) -> Self {
        Self { ending: Some(Ending::Malformed), ..Self::new("Malformed frame", detail) }
    }

    pub(crate) fn invalid_value(header: &str, expected: &str) -> Self {
        Self::new("Processing error", format_args!("The header '{header}' must be {expected}.\n"))
    }

    /// `about` is a further header, which says what failed.
    pub(crate) fn encode(&self, about: Option<(&str, &[u8])>, version: Version, out: &mut Vec<u8>) {
        let mut frame = Writer::new("ERROR", version, out);
        frame.header("message", self.message.as_bytes());
        frame.header("content-type", b"text/plain");
        frame.header("version", b"1.0,1.1,1.2");
        if let Some((name, value)) = about {
            frame.header(name, value);
        }
        // Users' names appear here, and some clients end a frame at any NUL.
        frame.finish(self.detail.replace('\0', "\u{fffd}").as_bytes());
    }
}

impl From<Refusal> for Error {
    #[cold]
    fn from(refusal: Refusal) -> Self {
        Self {
            message: refusal.kind.name().to_lowercase().into(),
            ..Self::new("", refusal).fatal()
        }
    }
}
