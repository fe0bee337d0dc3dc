//! What links to other brokers are made from. The catalogue keeps these, and does not read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::Grantee;

#[derive(Clone, PartialEq)]
pub struct LinkParameter {
    /// The kind of parameter, such as `shovel`.
    pub component: Arc<str>,
    pub name: Arc<str>,
    /// The value is JSON, and may hold passwords.
    pub value: Arc<str>,
    /// The links act with the rights of this user.
    pub maker: Grantee,
    /// Whether its links wait to be started, because they still run on the broker that they came from.
    pub is_paused: bool,
}

/// The parameters of one virtual host.
#[derive(Default)]
pub struct LinkParameters(BTreeMap<(Arc<str>, Arc<str>), Arc<LinkParameter>>);

impl LinkParameters {
    pub fn get(&self, component: &str, name: &str) -> Option<&Arc<LinkParameter>> {
        self.0.get(&(component.into(), name.into()))
    }

    /// They are sorted by component, and then by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<LinkParameter>> {
        self.0.values()
    }

    pub(crate) fn insert(&mut self, parameter: Arc<LinkParameter>) {
        self.0.insert((parameter.component.clone(), parameter.name.clone()), parameter);
    }

    pub(crate) fn remove(&mut self, parameter: &LinkParameter) -> Option<Arc<LinkParameter>> {
        self.0.remove(&(parameter.component.clone(), parameter.name.clone()))
    }
}
