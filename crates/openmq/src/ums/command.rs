//! What a caller asks and is answered, whichever API carries it.

use std::time::Duration;

use bytes::Bytes;
use ferrymq_access::Credentials;

use super::UmsSettings;
use crate::destination::{Destination, Domain};
use crate::error::{OpenMqError, Status};

/// The one provider of messaging that a request may name.
const MOM: &str = "openmq";

/// Names and values. Of a name that is repeated, the last counts.
#[derive(Default)]
pub(super) struct Fields(pub Vec<(String, String)>);

impl Fields {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(it, _)| it == name).map(|(_, value)| &**value)
    }

    pub(super) fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    pub(super) fn credentials(&self) -> Result<Option<Credentials<'_>>, OpenMqError> {
        let Some(user) = self.get("user") else { return Ok(None) };
        let missing = || Status::InvalidLogin.because("the field password is missing");
        let password = self.get("password").ok_or_else(missing)?.as_bytes();
        Ok(Some(Credentials::Password { user, password }))
    }

    /// Whatever is not called a topic is a queue.
    pub(super) fn destination(&self) -> Result<Option<Destination>, OpenMqError> {
        let is_topic = self.get("domain") == Some(Domain::Topic.name());
        let domain = if is_topic { Domain::Topic } else { Domain::Queue };
        self.get("destination").map(|name| Destination::new(domain, name)).transpose()
    }

    /// Returns `None` also if the wait is out of range, as zero is.
    pub(super) fn wait(&self) -> Option<Duration> {
        let wait = Duration::from_millis(self.get("timeout")?.parse().ok()?);
        Some(wait).filter(|it| !it.is_zero() && *it <= UmsSettings::MAX_RECEIVE_TIME)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Login,
    Send,
    Receive,
    Commit,
    Rollback,
    Close,
}

impl Verb {
    pub(super) fn of(fields: &Fields) -> Option<Self> {
        [Self::Login, Self::Send, Self::Receive, Self::Commit, Self::Rollback, Self::Close]
            .into_iter()
            .find(|it| fields.get("service") == Some(it.name()))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Login => "login",
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Commit => "commit",
            Self::Rollback => "rollback",
            Self::Close => "close",
        }
    }
}

pub(super) struct Command {
    pub verb: Verb,
    pub fields: Fields,
    /// Only a send or a receive has a destination.
    pub destination: Option<Destination>,
    /// The body to store.
    pub message: Bytes,
}

impl Command {
    pub(super) fn new(verb: Verb, fields: Fields, message: Bytes) -> Result<Self, OpenMqError> {
        if fields.get("mom").is_some_and(|it| it != MOM) {
            return Err(Status::BadRequest.because(format_args!("mom must be {MOM}")));
        }
        let has_destination = matches!(verb, Verb::Send | Verb::Receive);
        let destination = if has_destination { fields.destination()? } else { None };
        Ok(Self { verb, fields, destination, message })
    }
}

pub(super) struct Reply {
    verb: Verb,
    destination: Option<Destination>,
    pub sid: Option<String>,
    /// The body as it was stored.
    pub message: Option<Bytes>,
}

impl Reply {
    pub(super) fn new(verb: Verb, destination: Option<Destination>) -> Self {
        Self { verb, destination, sid: None, message: None }
    }

    /// Returns all fields but the sid.
    pub(super) fn fields(&self) -> Vec<(&'static str, String)> {
        let has_timed_out = self.verb == Verb::Receive && self.message.is_none();
        let mut fields = vec![
            ("service", format!("{}_reply", self.verb.name())),
            ("status", if has_timed_out { "404" } else { "200" }.to_owned()),
            ("mom", MOM.to_owned()),
        ];
        if let Some(Destination { domain, name }) = &self.destination {
            fields.extend([("destination", name.clone()), ("domain", domain.name().to_owned())]);
        }
        fields
    }
}
