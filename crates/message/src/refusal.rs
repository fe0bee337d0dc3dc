//! Why the broker will not do something, in the words that RabbitMQ's clients match on.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    AccessRefused,
    NotFound,
    ResourceLocked,
    PreconditionFailed,
    NotImplemented,
    SyntaxError,
    /// The same request may succeed later.
    Unavailable,
}

impl RefusalKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::Unavailable => "RESOURCE_ERROR",
        }
    }

    #[cold]
    pub fn because(self, detail: impl fmt::Display) -> Refusal {
        Refusal { kind: self, detail: detail.to_string().into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} - {detail}", kind.name())]
pub struct Refusal {
    pub kind: RefusalKind,
    pub detail: Box<str>,
}

/// What operators and permissions call the default exchange, whose name is empty.
const DEFAULT_EXCHANGE_ALIAS: &str = "amq.default";

/// The name of the exchange that somebody has called `written`. No other can be called `amq.default`.
pub fn exchange_name(written: &str) -> &str {
    if written == DEFAULT_EXCHANGE_ALIAS { "" } else { written }
}

/// An exchange or queue, as a refusal names it.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub vhost: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name, vhost }
    }

    pub fn exchange(vhost: &'a str, name: &'a str) -> Self {
        Self {
            kind: "exchange",
            name: if name.is_empty() { DEFAULT_EXCHANGE_ALIAS } else { name },
            vhost,
        }
    }

    pub fn not_found(self) -> Refusal {
        RefusalKind::NotFound.because(format_args!("no {self}"))
    }

    /// Refuses a redeclaration that differs in `field`.
    pub fn expect_same<T: PartialEq + fmt::Display>(
        self,
        field: &str,
        received: Option<T>,
        current: Option<T>,
    ) -> Result<(), Refusal> {
        if received == current {
            return Ok(());
        }
        let [received, current] =
            [received, current].map(|value| value.map_or("none".into(), |it| format!("'{it}'")));
        Err(RefusalKind::PreconditionFailed.because(format_args!(
            "inequivalent arg '{field}' for {self}: received {received} but current is {current}"
        )))
    }

    pub fn invalid_argument(self, name: &str, cause: impl fmt::Display) -> Refusal {
        RefusalKind::PreconditionFailed
            .because(format_args!("invalid arg '{name}' for {self}: {cause}"))
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}
