//! Keeping up the record of whose rights a binding, or a declared way onwards, goes by.

use std::sync::Arc;

use super::{Binding, Definition, Edit, Target};
use crate::access::Grantee;

impl Edit<'_> {
    /// Defines `binding` with these `makers`, unless it is there with just those.
    pub(crate) fn set_makers(&mut self, vhost: &Arc<str>, binding: &Binding, makers: Vec<Grantee>) {
        let current = self.definitions.vhosts.get(vhost).and_then(|it| it.bindings.get(binding));
        if current.is_none_or(|it| *it.makers != *makers) {
            let binding = Arc::new(binding.made_by(makers));
            self.define(Definition::Binding { vhost: vhost.clone(), binding });
        }
    }

    /// An account's topic permissions are deleted with it. What it has made must not gain by that.
    pub(super) fn freeze_rights(&mut self, vhost: &Arc<str>, user: &str) {
        let within = self.definitions.vhosts.get(vhost);
        let Some(within) = within.filter(|it| it.topic_permissions.contains_key(user)) else {
            return;
        };
        let mut changes = Vec::new();
        let freeze =
            |it: &Grantee| if it.follows_account(user) { it.frozen(within) } else { it.clone() };
        for binding in &within.bindings {
            if binding.makers.iter().any(|it| it.follows_account(user)) {
                let binding =
                    Arc::new(binding.made_by(binding.makers.iter().map(freeze).collect()));
                changes.push(Definition::Binding { vhost: vhost.clone(), binding });
            }
        }
        for (target, declarer) in &within.declarers {
            if declarer.follows_account(user) {
                let (target, declarer) = (target.clone(), freeze(declarer));
                changes.push(Definition::Declarer { vhost: vhost.clone(), target, declarer });
            }
        }
        changes.into_iter().for_each(|it| self.define(it));
    }

    pub(super) fn forget_declarer(&mut self, vhost: &Arc<str>, target: Target) {
        let declarer = self.definitions.vhosts.get(vhost).and_then(|it| it.declarers.get(&target));
        if let Some(declarer) = declarer.cloned() {
            self.undefine(&Definition::Declarer { vhost: vhost.clone(), target, declarer });
        }
    }
}
