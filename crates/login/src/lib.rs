//! Logging in: from a client's credentials to a principal, on every protocol.

mod accounts;
mod cache;
mod chain;
mod history;
mod logins;
mod peer;
mod realm;
mod settings;

pub use self::cache::CachedBackend;
pub use self::chain::LoginContext;
pub use self::history::{ClientEvent, ClientEventKind, ClientHistory, ClientName};
pub use self::logins::{Attempts, Logins};
pub use self::peer::{Peer, Tls};
pub use self::settings::{Backend, BackendPair, GUEST, LoginSettings};
