//! Holding a name that nobody else may have, such as a JMS client id.

use std::sync::Arc;

use ferrymq_catalog::ClaimKind;
use ferrymq_message::Refusal;

use crate::core::Core;
use crate::edit::Edit;

/// Nobody else gets the name until this is released or dropped, or its node is gone.
pub struct Claim {
    core: Arc<Core>,
    /// This is `None` once the claim is released.
    key: Option<Vec<u8>>,
}

impl Claim {
    /// Claims `name`, or gives `None` if it is taken.
    pub async fn take(core: &Core, kind: ClaimKind, name: &str) -> Result<Option<Self>, Refusal> {
        let key = kind.key(&[name]);
        let take = |edit: &mut Edit| {
            let is_free = !edit.definitions.claims.contains_key(&key);
            if is_free {
                edit.claim(key.clone(), core.replication.node_id());
            }
            is_free
        };
        let (is_taken, _) = core.edit_with(&core.lease_for_client().await?, take);
        Ok(is_taken.then(|| Self { core: core.shared(), key: Some(key) }))
    }

    /// The name is free when this returns, unless that would take too long. Dropping a claim frees it in the background.
    pub async fn release(mut self) {
        if let Ok(lease) = self.core.lease_for_client().await
            && let Some(key) = self.key.take()
        {
            self.core.edit_with(&lease, |edit| edit.release_claim(key));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(key) = self.key.take() {
            self.core.spawn_edit(|edit| _ = edit.release_claim(key));
        }
    }
}
