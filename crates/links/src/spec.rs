//! The kinds of parameter that links are made from.

use ferrymq_net::ClientTls;
use serde_json::{Value, json};

use crate::amqp::uri::{AmqpUri, HIDDEN, with_hidden_passwords};
use crate::bridge::spec::{BridgeSpec, PASSWORD_KEYS};
use crate::federation::spec::{SetMember, UpstreamSpec};
use crate::shovel::spec::{Destination, ShovelSpec};

/// The set that every virtual host has, of all its upstreams.
pub(crate) const ALL_UPSTREAMS: &str = "all";
const URI_KEYS: [&str; 3] = ["src-uri", "dest-uri", "uri"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Component {
    Shovel,
    Upstream,
    UpstreamSet,
    Bridge,
}

/// What a value asks for that not every user may have.
#[derive(Default)]
pub(crate) struct Demands {
    pub uris: Vec<AmqpUri>,
    /// What is only for an administrator.
    pub privilege: Option<&'static str>,
}

impl Component {
    pub const ALL: [Self; 4] = [Self::Shovel, Self::Upstream, Self::UpstreamSet, Self::Bridge];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::Upstream => "federation-upstream",
            Self::UpstreamSet => "federation-upstream-set",
            Self::Bridge => "mqtt-bridge",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    /// The error says what is wrong with the value, and quotes none of it.
    pub(crate) fn check(self, value: &Value, vhost: &str) -> Result<Demands, String> {
        let tls = &ClientTls::default();
        let mut demands = Demands::default();
        match self {
            Self::Shovel => {
                let spec = ShovelSpec::parse(value, tls)?;
                demands.uris.extend(spec.uris().cloned());
                let keeps_address = matches!(spec.destination, Destination::QueueWithAddress(_));
                demands.privilege = keeps_address.then_some("dest-keep-address");
            }
            Self::Upstream => demands.uris = UpstreamSpec::parse(value, vhost, tls)?.uris,
            Self::UpstreamSet => {
                // The upstream itself may come later, so the member's fields are tried on any.
                let any_upstream = json!({"uri": "amqp://upstream"});
                for member in SetMember::parse_set(value)? {
                    let spec = UpstreamSpec::parse(&member.applied_to(&any_upstream), vhost, tls)?;
                    demands.uris.extend(spec.uris);
                }
            }
            Self::Bridge => {
                BridgeSpec::parse(value)?;
                demands.privilege = Some("a bridge");
            }
        }
        Ok(demands)
    }
}

/// Replaces each password in a parameter's value, whether or not that is valid.
pub fn hide_passwords(value: &mut Value) {
    match value {
        Value::Array(members) => members.iter_mut().for_each(hide_passwords),
        Value::Object(fields) => {
            for (key, value) in fields {
                if URI_KEYS.contains(&&**key) {
                    hide_in_uris(value);
                } else if PASSWORD_KEYS.contains(&&**key) {
                    *value = HIDDEN.into();
                }
            }
        }
        _ => {}
    }
}

fn hide_in_uris(value: &mut Value) {
    match value {
        Value::Array(uris) => uris.iter_mut().for_each(hide_in_uris),
        Value::String(uri) => *uri = with_hidden_passwords(uri),
        _ => {}
    }
}
