//! One thing that a user wants to do, as a login back end is asked about it.

use serde::{Deserialize, Serialize};

use crate::right::Right;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccessRequest {
    pub vhost: String,
    /// With none, the user wants to enter the virtual host.
    pub resource: Option<ResourceAccess>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ResourceAccess {
    /// `queue` or `exchange`, or `topic` for a key on the exchange `name`.
    pub kind: String,
    pub name: String,
    pub right: Right,
    /// Only a topic has one. It is a binding key if the right is to read.
    pub routing_key: Option<String>,
}

impl AccessRequest {
    pub fn vhost(vhost: &str) -> Self {
        Self { vhost: vhost.to_owned(), resource: None }
    }

    pub fn resource(resource: ferrymq_message::Resource, right: Right) -> Self {
        let (kind, name) = (resource.kind.to_owned(), resource.name.to_owned());
        let access = ResourceAccess { kind, name, right, routing_key: None };
        Self { vhost: resource.vhost.to_owned(), resource: Some(access) }
    }

    pub fn topic(vhost: &str, exchange: &str, routing_key: &str, right: Right) -> Self {
        let access = ResourceAccess {
            kind: "topic".to_owned(),
            name: exchange.to_owned(),
            right,
            routing_key: Some(routing_key.to_owned()),
        };
        Self { vhost: vhost.to_owned(), resource: Some(access) }
    }

    pub fn is_about_topic(&self) -> bool {
        self.resource.as_ref().is_some_and(|it| it.routing_key.is_some())
    }

    /// The request under the names that RabbitMQ gives its back ends.
    pub fn parameters(&self) -> Vec<(&'static str, &str)> {
        let mut all = vec![("vhost", self.vhost.as_str())];
        if let Some(ResourceAccess { kind, name, right, routing_key }) = &self.resource {
            all.extend([("resource", &**kind), ("name", name), ("permission", right.name())]);
            all.extend(routing_key.as_deref().map(|it| ("routing_key", it)));
        }
        all
    }

    /// Those, and what RabbitMQ adds about the user. Only MQTT has a client id.
    pub fn parameters_for<'a>(
        &'a self,
        user: &'a str,
        client_id: Option<&'a str>,
    ) -> Vec<(&'static str, &'a str)> {
        let mut all = self.parameters();
        if self.is_about_topic() {
            all.extend([("variable_map.username", user), ("variable_map.vhost", &self.vhost)]);
            all.extend(client_id.map(|it| ("variable_map.client_id", it)));
        } else {
            all.extend(client_id.map(|it| ("client_id", it)));
        }
        all
    }

    /// About how many bytes of memory it takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.parameters().iter().map(|(_, it)| it.len()).sum::<usize>()
    }
}
