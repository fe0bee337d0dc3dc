//! Recording whose rights a binding, a dead-letter exchange or an alternate exchange goes by.

use std::sync::Arc;

use ferrymq_access::Grantee;
use ferrymq_catalog::{Binding, Definition, Destination, LinkParameter};

use crate::edit::Edit;

impl Edit<'_> {
    /// Defines `binding` with these `creators`, unless it is there with just those.
    pub(crate) fn set_creators(
        &mut self,
        vhost: &Arc<str>,
        binding: Binding,
        creators: Vec<Grantee>,
    ) {
        let current = self.definitions.vhosts.get(vhost).and_then(|it| it.bindings.get(&binding));
        if current.is_none_or(|it| *it.creators() != creators) {
            let binding = Arc::new(binding.with_creators(creators));
            self.define(Definition::Binding { vhost: vhost.clone(), binding });
        }
    }

    /// The links of an account that is deleted have no rights, and pass to no later account of its name.
    pub(super) fn disown_links(&mut self, vhost: &Arc<str>, user: &Arc<str>) {
        let all =
            self.definitions.vhosts.get(vhost).into_iter().flat_map(|it| it.link_parameters.iter());
        let own: Vec<_> = all.filter(|it| it.maker.follows_account(user)).cloned().collect();
        for parameter in own {
            let maker = Grantee::with_scopes(user.clone(), Vec::new());
            let parameter = Arc::new(LinkParameter { maker, ..(*parameter).clone() });
            self.define(Definition::LinkParameter { vhost: vhost.clone(), parameter });
        }
    }

    /// An account's topic permissions are deleted with it. What it has made must not gain by that.
    pub(crate) fn snapshot_permissions(&mut self, vhost: &Arc<str>, user: &str) {
        let in_vhost = self.definitions.vhosts.get(vhost);
        let Some(in_vhost) = in_vhost.filter(|it| it.topic_permissions.contains_key(user)) else {
            return;
        };
        let mut changes = Vec::new();
        let snapshot = |it: &Grantee| {
            if it.follows_account(user) {
                in_vhost.with_permission_snapshot(it)
            } else {
                it.clone()
            }
        };
        for binding in &in_vhost.bindings {
            if binding.sole_account().is_none_or(|it| it == user)
                && binding.creators().iter().any(|it| it.follows_account(user))
            {
                let creators = binding.creators().iter().map(snapshot).collect();
                let binding = Arc::new(Binding::clone(binding).with_creators(creators));
                changes.push(Definition::Binding { vhost: vhost.clone(), binding });
            }
        }
        for (destination, declarer) in &in_vhost.declarers {
            if declarer.follows_account(user) {
                let destination = destination.clone();
                let declarer = snapshot(declarer);
                changes.push(Definition::Declarer { vhost: vhost.clone(), destination, declarer });
            }
        }
        for change in changes {
            self.define(change);
        }
    }

    pub(super) fn forget_declarer(&mut self, vhost: &Arc<str>, destination: Destination) {
        let declarer =
            self.definitions.vhosts.get(vhost).and_then(|it| it.declarers.get(&destination));
        if let Some(declarer) = declarer.cloned() {
            self.undefine(&Definition::Declarer { vhost: vhost.clone(), destination, declarer });
        }
    }
}
