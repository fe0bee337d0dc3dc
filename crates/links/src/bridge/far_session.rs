//! A bridge's session at the far side, with all that it takes to end that once the bridge has gone.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::far_side::Dialler;
use super::spec::BridgeSpec;
use crate::failure::Failure;
use crate::link::Link;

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

    pub(crate) async fn delete(&self, link: &Link) -> Result<(), Failure> {
        let spec = BridgeSpec::parse(&self.bridge).map_err(Failure::new)?;
        for endpoint in spec.endpoints().iter().filter(|it| it.to_string() == self.address) {
            Dialler::new(link, &spec, None).clear(endpoint, &self.client_id).await?;
        }
        Ok(())
    }
}
