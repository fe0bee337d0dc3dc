//! The kinds of parameter that links are made from.

use ferrymq_access::Principal;
use ferrymq_net::ClientTls;
use serde_json::{Value, json};

use crate::amqp::uri::{HIDDEN, with_hidden_passwords};
use crate::bridge::spec::{BridgeSpec, PASSWORD_KEYS};
use crate::federation::spec::{SetMember, UpstreamSpec};
use crate::rights::Demands;
use crate::shovel::spec::ShovelSpec;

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
    pub(crate) fn check(
        self,
        value: &Value,
        vhost: &str,
        maker: &Principal,
    ) -> Result<Demands, String> {
        let tls = &ClientTls::default();
        Ok(match self {
            Self::Shovel => Demands::of_shovel(&ShovelSpec::parse(value, tls)?, maker),
            Self::Upstream => {
                Demands::of_uris(&UpstreamSpec::parse(value, vhost, tls)?.uris, maker)
            }
            Self::UpstreamSet => {
                // The upstream itself may come later, so the member's fields are tried on any.
                let any_upstream = json!({"uri": "amqp://upstream"});
                let mut uris = Vec::new();
                for member in SetMember::parse_set(value)? {
                    uris.extend(
                        UpstreamSpec::parse(&member.applied_to(&any_upstream), vhost, tls)?.uris,
                    );
                }
                Demands::of_uris(&uris, maker)
            }
            Self::Bridge => BridgeSpec::parse(value).map(|_| Demands::of_bridge())?,
        })
    }

    /// Each link of an upstream may have a copy of it, so that is the smallest.
    pub(crate) fn max_value_bytes(self) -> usize {
        if self == Self::Upstream { 16 << 10 } else { 256 << 10 }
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
