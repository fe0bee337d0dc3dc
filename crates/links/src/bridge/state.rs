//! What a bridge remembers from one start to the next. It is a parameter that no user sees.

use std::collections::BTreeSet;

use ferrymq_access::{Grantee, Principal};
use ferrymq_broker::Broker;
use ferrymq_catalog::LinkParameter;
use ferrymq_message::Refusal;
use serde::{Deserialize, Serialize};

use crate::key::LinkKey;

pub(crate) const COMPONENT: &str = "mqtt-bridge-state";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BridgeState {
    /// The ids of the two sessions. One that was made from a host's name outlasts that name.
    pub client_id: String,
    pub local_client_id: String,
    /// The far side whose session has been sent the retained messages.
    pub address: Option<String>,
    /// What that session may be subscribed to.
    pub filters: BTreeSet<String>,
    /// The addresses at which a FerryMQ has answered.
    pub own_kind: BTreeSet<String>,
}

impl BridgeState {
    pub(crate) fn load(broker: &Broker, key: &LinkKey) -> Option<Self> {
        let stored = broker.catalog.link_parameter(&key.vhost, COMPONENT, &key.name)?;
        serde_json::from_str(&stored.value).ok()
    }

    /// Writes nothing if nothing has changed.
    pub(super) async fn save(&self, broker: &Broker, key: &LinkKey) -> Result<(), Refusal> {
        let parameter = LinkParameter {
            component: COMPONENT.into(),
            name: key.name.clone(),
            value: serde_json::json!(self).to_string().into(),
            maker: Grantee::new(&Principal::operator(), None, |_| false),
            is_paused: false,
        };
        replace(broker, key, Some(parameter)).await
    }

    pub(super) async fn forget(broker: &Broker, key: &LinkKey) -> Result<(), Refusal> {
        replace(broker, key, None).await
    }
}

async fn replace(
    broker: &Broker,
    key: &LinkKey,
    new: Option<LinkParameter>,
) -> Result<(), Refusal> {
    broker.change_link_parameter(None, [&key.vhost, COMPONENT, &key.name], |_| new).await.map(drop)
}
