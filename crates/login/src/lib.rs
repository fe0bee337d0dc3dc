//! Logging in: from a client's credentials to a principal, on every protocol.

mod logins;
mod peer;
mod settings;

pub use self::logins::{Attempts, Logins};
pub use self::peer::{Peer, Tls};
pub use self::settings::{GUEST, LoginSettings};
