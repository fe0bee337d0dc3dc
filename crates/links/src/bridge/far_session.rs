//! A bridge's session at the far side, with all that it takes to end that once the bridge has gone.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::far_side::Dialler;
use super::spec::BridgeSpec;
use super::state::BridgeState;
use crate::failure::Failure;
use crate::link::Link;
use crate::memory::Remembered;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FarSession {
    /// The value of the bridge's parameter.
    pub(super) bridge: Value,
    pub(super) address: String,
    pub(super) client_id: String,
}

impl FarSession {
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.address == other.address && self.client_id == other.client_id
    }

    pub(crate) fn is_used_by(&self, bridge: &BridgeSpec) -> bool {
        // Nothing tells whether two addresses are one broker, so only the id counts.
        bridge.client_id.as_ref().is_none_or(|it| *it == self.client_id)
    }

    /// A session that another bridge has taken over stays.
    pub(crate) async fn delete(&self, link: &Link) -> Result<(), Failure> {
        let catalog = &link.broker().catalog;
        let parameters =
            catalog.vhosts().into_iter().flat_map(|it| catalog.link_parameters(&it.name));
        let mut bridges = parameters
            .filter(|it| *it.component == *BridgeState::COMPONENT)
            .filter_map(|it| BridgeState::of(&it));
        if bridges.any(|it| {
            it.client_id == self.client_id && it.address.is_none_or(|it| it == self.address)
        }) {
            return Ok(());
        }
        let spec = BridgeSpec::parse(&self.bridge).map_err(Failure::new)?;
        for endpoint in spec.endpoints().iter().filter(|it| it.to_string() == self.address) {
            Dialler::new(link, &spec, None).clear(endpoint, &self.client_id).await?;
        }
        Ok(())
    }
}
