//! Realms: the passwords and the ACL that Mosquitto's files give to some listeners.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::acl::{Acl, UserAcl};
use crate::password::PasswordHash;
use crate::password_file::PasswordFile;
use crate::principal::{PermissionSource, Principal, TopicSubject};
use crate::realm_login::{Proof, RealmLogin};

#[derive(Debug, Default)]
pub struct Realm {
    pub allows_anonymous: bool,
    pub passwords: Option<(PathBuf, Arc<PasswordFile>)>,
    /// With none, every topic may be read and written.
    pub acl: Option<(PathBuf, Arc<Acl>)>,
}

impl Realm {
    pub fn password_of(&self, user: &str) -> Option<&PasswordHash> {
        self.passwords.as_ref()?.1.get(user)
    }

    /// Whether a client with this `proof` would be let in now.
    pub fn admits(&self, user: &str, proof: Proof) -> bool {
        match proof {
            Proof::Anonymous => self.allows_anonymous,
            Proof::Name => self.allows_anonymous && self.passwords.is_none(),
            Proof::Password(_) => self.password_of(user).map(Proof::of_password) == Some(proof),
            Proof::Certificate | Proof::Stored { .. } => true,
        }
    }

    fn acl(&self) -> Option<&Arc<Acl>> {
        self.acl.as_ref().map(|(_, acl)| acl)
    }
}

#[derive(Debug, Default)]
pub struct Realms {
    /// The one virtual host that their users may enter.
    pub vhost: Arc<str>,
    /// There is only the [shared](Self::SHARED) one, or else one for each listener.
    pub by_name: BTreeMap<Arc<str>, Realm>,
}

impl Realms {
    /// The name of the realm that all listeners have, and which holds on other protocols too.
    pub const SHARED: &str = "";

    pub fn shared(&self) -> Option<&Realm> {
        self.by_name.get(Self::SHARED)
    }

    /// A stored login may be of a listener whose realm has since become the shared one.
    fn of(&self, login: &RealmLogin) -> Option<&Realm> {
        self.by_name.get(&login.realm).or_else(|| self.shared())
    }

    /// Whether `principal` has logged in to a realm that still takes that login.
    pub fn admits(&self, principal: &Principal) -> bool {
        let Some(login) = principal.realm_login() else { return false };
        self.of(login).is_some_and(|realm| realm.admits(principal.name(), login.proof))
    }

    /// The rules that hold for `subject`. An account has those of its name, if the shared realm's
    /// files know that.
    pub fn acl_of<'a>(&'a self, subject: TopicSubject<'a>) -> Option<UserAcl<'a>> {
        let TopicSubject { principal, client_id } = subject;
        let name = principal.name();
        match &principal.permission_source {
            PermissionSource::Realm(login) => {
                let user = (!login.proof.is_anonymous()).then_some(name);
                Some(self.of(login)?.acl()?.of(user, client_id))
            }
            PermissionSource::Account { .. } => {
                let realm = self.shared()?;
                let acl = realm.acl()?;
                let is_known = acl.users.contains_key(name) || realm.password_of(name).is_some();
                is_known.then(|| acl.of(Some(name), client_id))
            }
            _ => None,
        }
    }
}
