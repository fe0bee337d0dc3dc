//! What administrators change: users, virtual hosts, permissions and global parameters.

use std::sync::Arc;

use ferrymq_access::{PasswordHash, Permissions, Principal, Role, TopicPermissions};
use ferrymq_catalog::{Definition, Definitions, PARAMETER_VALUE, User, Vhost, VhostSpec};
use ferrymq_message::{MAX_NAME_LEN, Refusal, RefusalKind, TableBuf, Value};
use ferrymq_queue::DeleteConditions;

use crate::audit::audit;
use crate::broker::Broker;
use crate::edit::Edit;

/// A virtual host with more queues than this is deleted in several edits.
const QUEUES_PER_EDIT: usize = 1024;

/// The right to administer. Each change holds for open connections when its method returns, and is
/// durable after the next [sync](crate::Core::sync). The methods that return a flag say whether the
/// thing was there before.
pub struct Administration<'a> {
    broker: &'a Broker,
    principal: Principal,
}

impl Broker {
    pub fn administer(&self, principal: &Principal) -> Result<Administration<'_>, Refusal> {
        self.catalog.read().authorize_role(principal, Role::Administrator)?;
        Ok(Administration { broker: self, principal: principal.clone() })
    }

    /// Gives an account a new password, unless its password is no longer the one with this
    /// [fingerprint](ferrymq_login::Logins::password_fingerprint). That takes no tag.
    pub async fn change_own_password(
        &self,
        principal: &Principal,
        fingerprint: [u8; 32],
        password: PasswordHash,
    ) -> Result<(), Refusal> {
        let own = Administration { broker: self, principal: principal.clone() };
        let change = |current: Option<User>| {
            let user = current.filter(|it| it.password.fingerprint() == Some(fingerprint));
            let changed =
                || RefusalKind::PreconditionFailed.because("the password has just changed");
            Ok(User { password, ..user.ok_or_else(changed)? })
        };
        own.put_user(principal.name(), change).await.map(drop)
    }

    /// Removes what lies outside the catalogue, if there is no such virtual host.
    pub async fn clean_up_vhost(&self, vhost: &str) {
        if !self.catalog.has_vhost(vhost) {
            self.sessions.end_all(vhost).await;
            self.retained.remove_all(vhost);
            self.system_topics.forget(vhost);
            self.context.discards.forget_vhost(vhost);
            match self.replication.shared_prepared() {
                Some(shared) => shared.remove_all(crate::prepared::key_prefix(vhost)),
                None => self.prepared.remove_all(vhost, self.log()),
            }
        }
        // A shard must keep its messages if the deletion is never committed.
        if let Some(committed) = self.replication.edits_committed() {
            let core = self.shared();
            self.timers.spawn(async move {
                if committed.await {
                    core.retained.remove_orphans();
                    core.replication.remove_orphans();
                }
            });
        }
    }
}

impl Administration<'_> {
    /// Adds or replaces a user. `make` is given the user as it is now.
    pub async fn put_user(
        &self,
        name: &str,
        make: impl FnOnce(Option<User>) -> Result<User, Refusal>,
    ) -> Result<bool, Refusal> {
        let name = checked_name("user", name)?;
        self.edit(|edit| {
            let current = edit.definitions.users.get(&name).cloned();
            let was_there = current.is_some();
            let user = make(current.clone())?;
            if !Role::Administrator.is_among(&user.tags) {
                self.check_is_not_last_administrator(&edit.definitions, &name)?;
            }
            self.log_user(&name, current.as_ref(), &user);
            edit.define(Definition::User { name, user });
            Ok(was_there)
        })
        .await
    }

    pub async fn delete_user(&self, name: &str) -> Result<bool, Refusal> {
        let user = Arc::from(name);
        let is_concerned =
            |it: &&Vhost| it.sharded.is_some() && it.topic_permissions.contains_key(name);
        let vhosts: Vec<_> = self
            .broker
            .catalog
            .read()
            .vhosts
            .values()
            .filter(is_concerned)
            .map(|it| it.name.clone())
            .collect();
        let deleting = async {
            if !vhosts.is_empty() {
                self.restrict_sharded_bindings(&user, &vhosts).await?;
            }
            self.edit(|edit| {
                self.check_is_not_last_administrator(&edit.definitions, name)?;
                Ok(edit.delete_user(&user))
            })
            .await
        };
        let was_there = self.broker.with_all_sessions(&vhosts, deleting).await??;
        if was_there {
            audit!(self.principal, user = ?name, "deleted a user");
        }
        Ok(was_there)
    }

    /// A user's bindings keep the topic permissions that go with the account. Shards commit apart from the
    /// catalogue, so theirs must have them on every node before the account goes, and no more may be made.
    async fn restrict_sharded_bindings(
        &self,
        user: &Arc<str>,
        vhosts: &[Arc<str>],
    ) -> Result<(), Refusal> {
        self.edit(|edit| {
            self.check_is_not_last_administrator(&edit.definitions, user)?;
            vhosts.iter().for_each(|it| edit.revoke_access(it, user));
            Ok(())
        })
        .await?;
        self.broker.await_edits_of_all_nodes().await?;
        self.edit(|edit| {
            vhosts.iter().for_each(|it| edit.snapshot_permissions(it, user));
            Ok(())
        })
        .await?;
        self.broker.await_edits_of_all_nodes().await
    }

    /// Adds or replaces a virtual host. `make` is given it as it is now.
    pub async fn put_vhost(
        &self,
        name: &str,
        make: impl FnOnce(Option<VhostSpec>) -> Result<VhostSpec, Refusal>,
    ) -> Result<bool, Refusal> {
        let name = checked_name("vhost", name)?;
        // A crash may have come between the deletion of a virtual host of this name and its
        // clean-up.
        self.broker.clean_up_vhost(&name).await;
        self.edit(|edit| {
            let current = edit.definitions.vhosts.get(&name);
            let was_there = current.is_some();
            let created = current.map_or(self.broker.now(), |it| it.created);
            let has_sharded_sessions = current.is_some_and(|it| it.spec.has_sharded_sessions);
let spec = VhostSpec { has_sharded_sessions, ..make(current.map(|it| it.spec.clone()))? };
            match current {
                None => audit!(self.principal, vhost = ?name, "added a virtual host"),
                Some(current) if current.spec == spec => {}
                Some(_) => audit!(self.principal, vhost = ?name, tags = ?spec.tags, max_connections = spec.max_connections, max_queues = spec.max_queues, protected = spec.is_protected_from_deletion, "changed a virtual host"),
            }
            edit.define(Definition::Vhost { name, spec, created });
            Ok(was_there)
        })
        .await
    }

    pub async fn delete_vhost(&self, name: &str) -> Result<bool, Refusal> {
        let name: Arc<str> = name.into();
        check_unprotected(&self.broker.catalog.read(), &name)?;
        self.delete_most_queues(&name).await?;
        let was_there = self
            .edit(|edit| {
                check_unprotected(&edit.definitions, &name)?;
                // The connections are closed first, so that clients hear this reason and not that
                // their queues have gone.
                self.broker.connections.close_all_in(&name);
                Ok(edit.delete_vhost(&name))
            })
            .await?;
        if was_there {
            audit!(self.principal, vhost = ?name, "deleted a virtual host");
        }
        self.broker.clean_up_vhost(&name).await;
        Ok(was_there)
    }

    /// `None` takes the user's access to the virtual host away.
    pub async fn set_permissions(
        &self,
        vhost: &str,
        user: &str,
        new: Option<Permissions>,
    ) -> Result<bool, Refusal> {
        self.edit(|edit| {
            edit.definitions.user(user)?;
            let current = edit.definitions.vhost(vhost)?.permissions.get(user).cloned();
            match new.as_ref().map(Permissions::patterns) {
                same if same == current.as_ref().map(Permissions::patterns) => {}
                Some([configure, write, read]) => {
                    audit!(
                        self.principal,
                        ?user,
                        ?vhost,
                        ?configure,
                        ?write,
                        ?read,
                        "set permissions"
                    );
                }
                None => audit!(self.principal, ?user, ?vhost, "cleared permissions"),
            }
            Ok(replace(edit, current, new, |permissions| Definition::Permissions {
                vhost: vhost.into(),
                user: user.into(),
                permissions,
            }))
        })
        .await
    }

    /// `None` lets the user use any key on the exchange.
    pub async fn set_topic_permissions(
        &self,
        vhost: &str,
        user: &str,
        exchange: &str,
        new: Option<TopicPermissions>,
    ) -> Result<bool, Refusal> {
        self.edit(|edit| {
            edit.definitions.user(user)?;
            let of_user = edit.definitions.vhost(vhost)?.topic_permissions.get(user);
            let current = of_user.and_then(|it| it.get(exchange)).cloned();
            match new.as_ref().map(TopicPermissions::patterns) {
                same if same == current.as_ref().map(TopicPermissions::patterns) => {}
                Some([write, read]) => {
                    audit!(
                        self.principal,
                        ?user,
                        ?vhost,
                        ?exchange,
                        ?write,
                        ?read,
                        "set topic permissions"
                    );
                }
                None => {
                    audit!(self.principal, ?user, ?vhost, ?exchange, "cleared topic permissions")
                }
            }
            Ok(replace(edit, current, new, |permissions| Definition::TopicPermissions {
                vhost: vhost.into(),
                user: user.into(),
                exchange: exchange.into(),
                permissions,
            }))
        })
        .await
    }

    pub async fn set_parameter(
        &self,
        name: &str,
        value: Option<Value<'_>>,
    ) -> Result<bool, Refusal> {
        let name = checked_name("parameter", name)?;
        let new = value.map(|value| TableBuf::from_iter([(PARAMETER_VALUE, value)]));
        self.edit(|edit| {
            let current = edit.definitions.parameters.get(&name).cloned();
            // A value may hold a secret.
            match &new {
                same if *same == current => {}
                Some(_) => audit!(self.principal, ?name, "set a global parameter"),
                None => audit!(self.principal, ?name, "cleared a global parameter"),
            }
            Ok(replace(edit, current, new, |value| Definition::Parameter { name, value }))
        })
        .await
    }

    /// The operator, a token's bearer and a back end's user do not depend on an account, and so
    /// may remove the last.
    fn check_is_not_last_administrator(
        &self,
        definitions: &Definitions,
        name: &str,
    ) -> Result<(), Refusal> {
        let is_administrator = |user: &User| Role::Administrator.is_among(&user.tags);
        let is_last = definitions.users.get(name).is_some_and(is_administrator)
            && !definitions
                .users
                .iter()
                .any(|(other, it)| **other != *name && is_administrator(it));
        if is_last && self.principal.is_plain_account() {
            return Err(RefusalKind::PreconditionFailed.because(format_args!(
                "user '{name}' is the last administrator; give another user that tag first"
            )));
        }
        Ok(())
    }

    fn log_user(&self, name: &str, old: Option<&User>, new: &User) {
        let User { password, tags, max_connections, max_channels } = new;
        let Some(old) = old else {
            return audit!(self.principal, user = ?name, ?tags, "added a user");
        };
        if old.password.as_bytes() != password.as_bytes() {
            let verb = if password.as_bytes().is_empty() { "cleared" } else { "set" };
            audit!(self.principal, user = ?name, "{verb} a user's password");
        }
        if old.tags != *tags {
            audit!(self.principal, user = ?name, ?tags, "set a user's tags");
        }
        if (old.max_connections, old.max_channels) != (*max_connections, *max_channels) {
            audit!(self.principal, user = ?name, max_connections, max_channels, "set a user's limits");
        }
    }

    /// Leaves a virtual host that is being deleted no more queues than one edit can take along
    /// without holding up the others.
    async fn delete_most_queues(&self, vhost: &str) -> Result<(), Refusal> {
        let catalog = &self.broker.catalog;
        if catalog.queue_count(vhost) <= QUEUES_PER_EDIT {
            return Ok(());
        }
        self.broker.connections.close_all_in(vhost);
        let mut remaining = catalog.queue_handles(vhost).peekable();
        while catalog.queue_count(vhost) > QUEUES_PER_EDIT && remaining.peek().is_some() {
            let queues: Vec<_> = remaining.by_ref().take(QUEUES_PER_EDIT).collect();
            self.edit(|edit| {
                check_unprotected(&edit.definitions, vhost)?;
                for queue in &queues {
                    _ = edit.delete_queue(queue, DeleteConditions::default());
                }
                Ok(())
            })
            .await?;
            // The wait lets others have the lock, and keeps the log from falling behind.
            self.broker.sync().await;
        }
        Ok(())
    }

    async fn edit<T>(
        &self,
        change: impl FnOnce(&mut Edit) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let lease = self.broker.lease_for_client().await?;
        let (result, _) = self.broker.edit_with(&lease, change);
        result
    }
}

fn replace<T>(
    edit: &mut Edit,
    current: Option<T>,
    new: Option<T>,
    wrap: impl FnOnce(T) -> Definition,
) -> bool {
    let was_there = current.is_some();
    match (current, new) {
        (_, Some(new)) => edit.define(wrap(new)),
        (Some(current), None) => _ = edit.undefine(&wrap(current)),
        (None, None) => {}
    }
    was_there
}

fn check_unprotected(definitions: &Definitions, vhost: &str) -> Result<(), Refusal> {
    if definitions.vhosts.get(vhost).is_some_and(|it| it.spec.is_protected_from_deletion) {
        return Err(RefusalKind::PreconditionFailed.because(format_args!(
            "vhost '{vhost}' is protected from deletion; disable_vhost_deletion_protection lifts that"
        )));
    }
    Ok(())
}

fn checked_name(what: &str, name: &str) -> Result<Arc<str>, Refusal> {
    // A user may be named by a certificate's subject.
    let max = if what == "user" { 4 * MAX_NAME_LEN } else { MAX_NAME_LEN };
    if !(1..=max).contains(&name.len()) {
        return Err(RefusalKind::PreconditionFailed
            .because(format_args!("the name of a {what} must have 1 to {max} bytes")));
    }
    Ok(name.into())
}
