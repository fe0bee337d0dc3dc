//! What an import has made of one definition, found by comparing it before and after.

use ferrymq_broker::Broker;
use ferrymq_catalog::{Vhost, VhostSpec};
use ferrymq_queue::PolicyKind;
use serde_json::Value;

use crate::answer::{Error, to_json};
use crate::handlers::limits::Limited;
use crate::handlers::policies;
use crate::json::from_value;

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Added,
    Replaced,
    /// It was there already and stays as it is, or it is left out.
    Unchanged,
}

impl Outcome {
    pub(super) fn between<T: PartialEq>(before: Option<T>, after: Option<T>) -> Self {
        match before {
            _ if before == after => Self::Unchanged,
            Some(_) => Self::Replaced,
            None => Self::Added,
        }
    }

    /// What `store` makes of the definition that `read` gives.
    pub(super) async fn of<T: PartialEq, R>(
        read: impl Fn() -> Option<T>,
        store: impl Future<Output = Result<R, Error>>,
    ) -> Result<Self, Error> {
        let before = read();
        store.await?;
        Ok(Self::between(before, read()))
    }
}

/// The definitions that are there. Tables are given as JSON, in which their order does not count.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a>(pub &'a Broker);

impl Stored<'_> {
    /// It has the type of queue that holds, as an export has.
    pub(super) fn vhost(self, name: &str) -> Option<VhostSpec> {
        let mut spec = self.in_vhost(name, |it| Some(it.spec.clone()))?;
        spec.default_queue_type.get_or_insert(self.0.settings.default_queue_type);
        Some(spec)
    }

    pub(super) fn limits(self, vhost: &str) -> Option<ferrymq_api::Limits> {
        Some(self.vhost(vhost)?.describe_limits()).filter(|it| !it.is_empty())
    }

    pub(super) fn permissions(self, vhost: &str, user: &str) -> Option<[String; 3]> {
        self.in_vhost(vhost, |it| Some(it.permissions.get(user)?.patterns().map(Into::into)))
    }

    pub(super) fn topic_permissions(
        self,
        vhost: &str,
        user: &str,
        exchange: &str,
    ) -> Option<[String; 2]> {
        self.in_vhost(vhost, |it| {
            Some(it.topic_permissions.get(user)?.get(exchange)?.patterns().map(Into::into))
        })
    }

    pub(super) fn global_parameter(self, name: &str) -> Option<Value> {
        self.0.catalog.parameter(name, |it| Some(from_value(it)))
    }

    pub(super) fn policy(self, vhost: &str, kind: PolicyKind, name: &str) -> Option<Value> {
        self.in_vhost(vhost, |it| Some(to_json(&policies::rule(it.policies.get(kind, name)?))))
    }

    pub(super) fn link_parameter(self, vhost: &str, component: &str, name: &str) -> Option<Value> {
        serde_json::from_str(&self.0.catalog.link_parameter(vhost, component, name)?.value).ok()
    }

    fn in_vhost<T>(self, name: &str, read: impl FnOnce(&Vhost) -> Option<T>) -> Option<T> {
        read(self.0.catalog.read().vhosts.get(name)?)
    }
}
