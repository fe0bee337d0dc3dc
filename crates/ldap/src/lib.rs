//! The login back end for LDAP, with RabbitMQ's settings and queries.
//!
//! A login is a bind as the user. [Queries](Query) then say which tags the user has, and what they
//! may do. Whatever a client has chosen is escaped where it goes into a DN, a filter or a regular
//! expression.

mod backend;
mod evaluation;
mod pool;
mod query;
mod session;
mod settings;
mod template;

pub use self::backend::LdapBackend;
pub use self::query::{Query, SearchScope, Texts};
pub use self::settings::{Bind, Identity, Queries, Security, Settings};
pub use self::template::Template;
