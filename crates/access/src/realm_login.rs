//! How a client has logged in to a realm.

use std::sync::Arc;

use crate::password::PasswordHash;

#[derive(Debug)]
pub struct RealmLogin {
    pub realm: Arc<str>,
    pub proof: Proof,
}

/// What a client has shown. Its login lasts as long as its realm takes that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    Anonymous,
    /// A user name, which a realm with no passwords takes unchecked.
    Name,
    /// The password of the hash whose fingerprint starts with these bytes.
    Password([u8; 8]),
    Certificate,
    /// The login is kept with what it has made, or comes from another node.
    Stored {
        is_anonymous: bool,
    },
}

impl Proof {
    pub fn of_password(hash: &PasswordHash) -> Self {
        let fingerprint = hash.fingerprint().unwrap_or_default();
        Self::Password(std::array::from_fn(|index| fingerprint[index]))
    }

    pub fn is_anonymous(self) -> bool {
        matches!(self, Self::Anonymous | Self::Stored { is_anonymous: true })
    }
}
