//! What administrators change: users, virtual hosts, permissions, global parameters and nodes.

use std::sync::Arc;

use crate::catalog::{Definition, Edit};
use crate::cluster::Home;
use crate::{
    Broker, MAX_NAME_LEN, Permissions, Principal, Refusal, RefusalKind, Role, TableBuf,
    TopicPermissions, User, Value, VhostSpec,
};

/// The field of the table in which a parameter's value is kept.
const VALUE: &str = "value";

/// Each change holds for open connections when its method returns, and is durable after the next
/// [sync](Broker::sync). Those that return a flag say whether the thing was there before.
pub struct Administration<'a>(&'a Arc<Broker>);

impl Broker {
    pub fn administer(
        self: &Arc<Self>,
        principal: &Principal,
    ) -> Result<Administration<'_>, Refusal> {
        self.catalog.read().allow_role(principal, Role::Administrator)?;
        Ok(Administration(self))
    }

    /// Gives `read` the value of a global parameter.
    pub fn parameter<T>(&self, name: &str, read: impl FnOnce(Value) -> Option<T>) -> Option<T> {
        read(self.catalog.read().parameters.get(name)?.as_table().get(VALUE)?)
    }

    pub fn cluster_name(&self) -> String {
        let set = self.parameter("cluster_name", |value| value.as_str().map(str::to_owned));
        set.or_else(|| self.settings.cluster_name.clone()).unwrap_or_else(|| "ferrymq".to_owned())
    }

    pub(crate) fn close_members_of(&self, vhost: &str) {
        for member in self.members().iter().filter(|member| *member.vhost == *vhost) {
            member.close(&format!("vhost '{vhost}' is deleted"));
        }
    }

    /// Removes what lies outside the catalogue, if there is no such virtual host.
    pub(crate) fn clear_up(self: &Arc<Self>, vhost: &str) {
        if !self.catalog.read().vhosts.contains_key(vhost) {
            self.sessions.end_all(self, vhost);
            self.forget_all_retained(vhost);
            self.prepared.forget_all(self, vhost);
        }
    }
}

impl Administration<'_> {
    /// `make` is given the user as it is now.
    pub fn put_user(
        &self,
        name: &str,
        make: impl FnOnce(Option<User>) -> Result<User, Refusal>,
    ) -> Result<bool, Refusal> {
        let name = checked_name("user", name)?;
        self.edit(|edit| {
            let current = edit.definitions.users.get(&name).cloned();
            let was_there = current.is_some();
            edit.define(Definition::User { name, user: make(current)? });
            Ok(was_there)
        })
    }

    pub fn delete_user(&self, name: &str) -> bool {
        self.edit(|edit| edit.delete_user(&name.into()))
    }

    /// `make` is given the virtual host as it is now.
    pub fn put_vhost(
        &self,
        name: &str,
        make: impl FnOnce(Option<VhostSpec>) -> Result<VhostSpec, Refusal>,
    ) -> Result<bool, Refusal> {
        let name = checked_name("vhost", name)?;
        // A crash may have come between the deletion of a namesake and its clearing up.
        self.0.clear_up(&name);
        self.edit(|edit| {
            let current = edit.definitions.vhosts.get(&name);
            let was_there = current.is_some();
            let created = current.map_or(self.0.now(), |it| it.created);
            let spec = make(current.map(|it| it.spec.clone()))?;
            edit.define(Definition::Vhost { name, spec, created });
            Ok(was_there)
        })
    }

    pub fn delete_vhost(&self, name: &str) -> bool {
        let name: Arc<str> = name.into();
        let was_there = self.edit(|edit| {
            // First, so that clients hear this and not that their queues have gone.
            self.0.close_members_of(&name);
            edit.delete_vhost(&name)
        });
        self.0.clear_up(&name);
        was_there
    }

    /// `None` takes the user's access to the virtual host away.
    pub fn set_permissions(
        &self,
        vhost: &str,
        user: &str,
        new: Option<Permissions>,
    ) -> Result<bool, Refusal> {
        self.edit(|edit| {
            edit.definitions.user(user)?;
            let current = edit.definitions.vhost(vhost)?.permissions.get(user).cloned();
            Ok(replace(edit, current, new, |permissions| Definition::Permissions {
                vhost: vhost.into(),
                user: user.into(),
                permissions,
            }))
        })
    }

    /// `None` lets the user use any key on the exchange.
    pub fn set_topic_permissions(
        &self,
        [vhost, user, exchange]: [&str; 3],
        new: Option<TopicPermissions>,
    ) -> Result<bool, Refusal> {
        self.edit(|edit| {
            edit.definitions.user(user)?;
            let of_user = edit.definitions.vhost(vhost)?.topic_permissions.get(user);
            let current = of_user.and_then(|it| it.get(exchange)).cloned();
            Ok(replace(edit, current, new, |permissions| Definition::TopicPermissions {
                vhost: vhost.into(),
                user: user.into(),
                exchange: exchange.into(),
                permissions,
            }))
        })
    }

    pub fn set_parameter(&self, name: &str, value: Option<Value>) -> Result<bool, Refusal> {
        let name = checked_name("parameter", name)?;
        let new = value.map(|value| TableBuf::from_iter([(VALUE, value)]));
        self.edit(|edit| {
            let current = edit.definitions.parameters.get(&name).cloned();
            Ok(replace(edit, current, new, |value| Definition::Parameter { name, value }))
        })
    }

    /// Takes a stopped node off the roll. One that has queues stays, since they hold messages.
    pub fn forget_node(&self, name: &str) -> Result<bool, Refusal> {
        let refuse = |why| {
            Err(RefusalKind::PreconditionFailed.because(format_args!("the node {name} {why}")))
        };
        self.edit(|edit| {
            let Some(id) = edit.definitions.nodes.get(name).copied() else { return Ok(false) };
            let home = Home::Node(name.into());
            let queue =
                edit.definitions.queues_at(&home).next().map(|it| it.resource().to_string());
            match (id, queue) {
                (Some(_), _) => refuse("is running; stop it first".to_owned()),
                (None, Some(queue)) => refuse(format!("has {queue}; delete its queues first")),
                (None, None) => Ok(edit.undefine(&Definition::Node { name: name.into(), id })),
            }
        })
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> T) -> T {
        self.0.edit(change).0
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

fn checked_name(what: &str, name: &str) -> Result<Arc<str>, Refusal> {
    // A user may be named by a certificate's subject.
    let max = if what == "user" { 4 * MAX_NAME_LEN } else { MAX_NAME_LEN };
    if !(1..=max).contains(&name.len()) {
        return Err(RefusalKind::PreconditionFailed
            .because(format_args!("the name of a {what} must have 1 to {max} bytes")));
    }
    Ok(name.into())
}
