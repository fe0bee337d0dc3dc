//! What a bridge remembers from one start to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::memory::Remembered;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BridgeState {
    /// The ids of the two sessions. One that was made from a host's name outlasts that name.
    pub client_id: String,
    pub local_client_id: String,
    pub has_connected: bool,
    /// The far side whose session has been sent the retained messages.
    pub address: Option<String>,
    /// What that session may be subscribed to, with the QoS once it is known to be.
    pub filters: BTreeMap<String, Option<u8>>,
    /// The addresses at which a FerryMQ has answered.
    pub own_kind: BTreeSet<String>,
}

impl Remembered for BridgeState {
    const COMPONENT: &str = "mqtt-bridge-state";
}
