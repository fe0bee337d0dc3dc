//! The SASL mechanisms by which a client logs in.

use ferrymq_access::Credentials;
use ferrymq_message::Table;
use ferrymq_message::codec::utf8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    Anonymous,
    /// The client's certificate is its login. This is offered only to a client that has shown one.
    External,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let all = [Self::Plain, Self::AmqPlain, Self::Anonymous, Self::External];
        all.into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }

    /// Returns `None` if the client's response is malformed.
    pub(crate) fn credentials(self, response: &[u8]) -> Option<Credentials<'_>> {
        let (user, password) = match self {
            // RFC 4616: an identity to act as, the user and the password, with NULs between.
            Self::Plain => {
                let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
                (utf8(parts.next()?).ok()?, parts.next()?)
            }
            Self::AmqPlain => {
                let fields = Table::parse(response).ok()?;
                (fields.get("LOGIN")?.as_str()?, fields.get("PASSWORD")?.as_str()?.as_bytes())
            }
            Self::Anonymous => return Some(Credentials::Anonymous),
            Self::External => return Some(Credentials::Certificate),
        };
        Some(Credentials::Password { user, password })
    }
}
