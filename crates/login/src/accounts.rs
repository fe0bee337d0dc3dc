//! The internal back end: the catalogue's users and their passwords.

use std::sync::Arc;

use ferrymq_access::{HashingThreads, LoginError, PasswordHash, Realms};
use ferrymq_catalog::Catalog;

pub(crate) struct Accounts {
    catalog: Arc<Catalog>,
    /// If the chain does not take accounts, none has a password.
    are_passwords_used: bool,
    hashers: HashingThreads,
}

impl Accounts {
    pub(crate) fn new(catalog: Arc<Catalog>, are_passwords_used: bool) -> Self {
        Self { catalog, are_passwords_used, hashers: HashingThreads::default() }
    }

    pub(crate) fn contains(&self, user: &str) -> bool {
        self.catalog.read().users.contains_key(user)
    }

    pub(crate) fn tags_of(&self, user: &str) -> Vec<String> {
        self.catalog.read().users.get(user).map(|it| it.tags.clone()).unwrap_or_default()
    }

    /// A client with no password has shown a certificate with that name.
    pub(crate) async fn accept(
        &self,
        user: &str,
        password: Option<&[u8]>,
    ) -> Result<bool, LoginError> {
        let Some(password) = password else { return Ok(self.contains(user)) };
        self.verify(self.password_of(user), password).await
    }

    pub(crate) async fn verify(
        &self,
        hash: PasswordHash,
        password: &[u8],
    ) -> Result<bool, LoginError> {
        match hash.verify_quickly(password) {
            Some(is_right) => Ok(is_right),
            None => self.hashers.verify(hash, password).await.ok_or(LoginError::Busy),
        }
    }

    pub(crate) fn realms(&self) -> Option<Arc<Realms>> {
        self.catalog.read().realms().cloned()
    }

    pub(crate) fn password_of(&self, user: &str) -> PasswordHash {
        let definitions = self.catalog.read();
        let user = definitions.users.get(user).filter(|_| self.are_passwords_used);
        user.map(|user| user.password.clone()).unwrap_or_default()
    }
}
