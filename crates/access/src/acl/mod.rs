//! Mosquitto's `acl_file`: which topics each user may read and write.

mod file;
mod rule;
#[cfg(test)]
mod tests;
mod user;

pub use self::file::Acl;
pub use self::rule::{AclAccess, AclRule, AclRules};
pub(crate) use self::user::AclSnapshot;
pub use self::user::{AclVerdict, UserAcl};
