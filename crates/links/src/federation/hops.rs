//! The record of a message's or a binding's hops, by which neither goes round in a circle.

use ferrymq_amqp::client::ServerIdentity;
use ferrymq_message::{Table, TableBuf, Value};

use crate::amqp::end::AmqpEnd;
use crate::link::Link;

/// The header of a message, and the argument of a binding.
pub(super) const RECEIVED_FROM: &str = "x-received-from";
pub(super) const BOUND_FROM: &str = "x-bound-from";

const NAME: &str = "cluster-name";
const ID: &str = "cluster-id";
const VHOST: &str = "vhost";

/// A virtual host of some broker.
pub(super) struct Place {
    broker: ServerIdentity,
    vhost: String,
}

impl Place {
    pub(super) fn downstream(link: &Link) -> Self {
        let catalog = &link.broker().catalog;
        let broker =
            ServerIdentity { name: Some(catalog.announced_name()), id: Some(catalog.cluster_id()) };
        Self { broker, vhost: link.key.vhost.to_string() }
    }

    pub(super) fn upstream(end: &AmqpEnd) -> Self {
        Self { broker: end.server.clone(), vhost: end.uri.vhost.clone() }
    }

    /// The fields by which an entry names the place.
    pub(super) fn fields(&self) -> TableBuf {
        let ServerIdentity { name, id } = &self.broker;
        let fields = [(NAME, name.as_ref()), (ID, id.as_ref()), (VHOST, Some(&self.vhost))];
        fields.into_iter().filter_map(|(key, text)| Some((key, Value::text(text?)))).collect()
    }

    /// Two brokers may have one name, as after an import of definitions. So the id decides where
    /// there is one.
    pub(super) fn is_named_by(&self, entry: Table) -> bool {
        let text = |key| entry.get(key).and_then(Value::as_str);
        let is_same_broker = match (text(ID), &self.broker.id) {
            (Some(id), Some(own)) => id == own,
            _ => text(NAME).is_some() && text(NAME) == self.broker.name.as_deref(),
        };
        is_same_broker && text(VHOST) == Some(&self.vhost)
    }
}
