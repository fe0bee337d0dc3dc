//! Logging in to a realm, by Mosquitto's rules.

use std::sync::Arc;

use ferrymq_access::{LoginError, Principal, Proof, Realm, Realms};

use crate::accounts::Accounts;

/// One login on its way into the realm of that name.
pub(crate) struct RealmEntry<'a> {
    pub name: &'a Arc<str>,
    pub realm: &'a Realm,
}

impl<'a> RealmEntry<'a> {
    pub(crate) fn find(realms: Option<&'a Realms>, name: &str) -> Option<Self> {
        let (name, realm) = realms?.by_name.get_key_value(name)?;
        Some(Self { name, realm })
    }

    /// For a client whose name no password file has to vouch for.
    pub(crate) fn without_password(&self, user: Option<&str>) -> Result<Principal, LoginError> {
        let proof = if user.is_some() { Proof::Name } else { Proof::Anonymous };
        match &self.realm.passwords {
            _ if self.realm.admits(user.unwrap_or_default(), proof) => Ok(self.admit(user, proof)),
            Some(_) => Err(LoginError::AnonymousNotAllowed),
            None => Err(LoginError::NoPasswordFile),
        }
    }

    /// Gives `None` if the password is not that of `user` in the realm's file.
    pub(crate) async fn with_password(
        &self,
        user: &str,
        password: &[u8],
        accounts: &Accounts,
    ) -> Result<Option<Principal>, LoginError> {
        let Some(hash) = self.realm.password_of(user) else { return Ok(None) };
        let is_right = accounts.verify(hash.clone(), password).await?;
        Ok(is_right.then(|| self.admit(Some(user), Proof::of_password(hash))))
    }

    pub(crate) fn admit(&self, user: Option<&str>, proof: Proof) -> Principal {
        Principal::in_realm(self.name.clone(), user, proof)
    }
}
