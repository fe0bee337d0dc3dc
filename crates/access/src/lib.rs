//! Who is acting and what they may do: principals, passwords, tokens and permission patterns.
//!
//! The broker keeps the accounts, and decides when to check.

mod filter;
mod grantee;
mod hashing;
mod key;
mod levels;
mod password;
mod pattern;
mod permissions;
mod principal;
mod right;
mod rule;
mod scope;
mod throttle;

pub use self::filter::ReadFilter;
pub use self::grantee::Grantee;
pub use self::hashing::HashingThreads;
pub use self::key::TopicKey;
pub use self::levels::Variables;
pub use self::password::{HashAlgorithm, PasswordHash};
pub use self::pattern::{KeyPattern, NamePattern};
pub use self::permissions::{Permissions, TopicPermissions};
pub use self::principal::{Authority, Identity, Principal, Token};
pub use self::right::{Right, Role};
pub use self::rule::{KeyRule, ScopedKeys, TopicAccess};
pub use self::scope::{Glob, GlobPart, Scope};
pub use self::throttle::{Attempt, Throttle};
