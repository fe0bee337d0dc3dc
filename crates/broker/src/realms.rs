//! Putting new passwords and ACLs in force while clients are connected.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_access::{Realms, TopicSubject};

use crate::core::Core;

impl Core {
    /// Returns how many connections are closed, since their logins no longer hold. This looks at
    /// every connection.
    pub fn set_realms(&self, new: &Arc<Realms>) -> usize {
        let (old, _) = self.edit_locally(|edit| {
            let old = edit.definitions.realms().cloned();
            edit.definitions.set_realms(new.clone());
            edit.invalidate_routes();
            old
        });
        self.catalog.raise_permissions_generation();
        // A subscriber that is reviewed has each message checked from then on, so most are spared.
        let mut affected = BTreeSet::new();
        let mut closed = 0;
        for connection in self.connections.iter().filter(|it| it.vhost == new.vhost) {
            let principal = &connection.principal();
            let subject = TopicSubject { principal, client_id: None };
            let rules = |realms: &Realms| realms.acl_of(subject).map(|it| it.snapshot());
            let is_refused = principal.realm_login().is_some() && !new.admits(principal);
            closed += usize::from(is_refused);
            if !affected.contains(&connection.user)
                && (is_refused || old.as_deref().and_then(rules) != rules(new))
            {
                affected.insert(connection.user.clone());
            }
        }
        self.connections.recheck_users(&affected, &self.catalog);
        closed
    }
}
