//! Asking a user's login back end before an operation whose checks cannot wait for it.
//!
//! The gateway's `async` operations do that themselves. [`ExternalPermissions`] describes the
//! attempts. For any other user each call here returns at once.

use std::sync::Arc;

use ferrymq_access::ExternalPermissions;
use ferrymq_message::Draft;

use crate::gateway::Gateway;
use crate::gateway::route_cache::Routes;

impl Gateway {
    /// Whether the back end must be asked before `draft` is published or staged. If so, await
    /// [`fetch_permissions`](Self::fetch_permissions), and call this again.
    #[inline]
    pub fn must_fetch_to_publish(&mut self, draft: &Draft) -> bool {
        self.principal().is_external() && self.must_fetch(|it| _ = it.check_publish(draft))
    }

    /// As [`must_fetch_to_publish`](Self::must_fetch_to_publish), for any `checks`.
    #[inline(never)]
    pub fn must_fetch(&mut self, checks: impl FnOnce(&mut Self)) -> bool {
        let Some(permissions) = self.begin_attempt() else { return false };
        checks(self);
        permissions.has_missing()
    }

    /// Asks for what the last attempt has missed. Returns whether it has missed anything.
    pub async fn fetch_permissions(&mut self) -> bool {
        let permissions = self.principal().external_permissions().filter(|it| it.has_missing());
        let Some(permissions) = permissions.cloned() else { return false };
        self.flush();
        Box::pin(permissions.fetch_missing()).await
    }

    /// Asks for all that `checks` need. They must change nothing.
    pub async fn prefetch(&mut self, mut checks: impl FnMut(&mut Self)) {
        while self.must_fetch(&mut checks) {
            self.fetch_permissions().await;
        }
    }

    pub async fn prefetch_to_publish(&mut self, draft: &Draft<'_>) {
        self.prefetch(|it| _ = it.check_publish(draft)).await;
    }

    /// Runs `attempt` until it succeeds or misses no answer. It must change nothing if it fails.
    pub async fn with_permissions<T, E>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            self.begin_attempt();
            match attempt(self) {
                Ok(value) => return Ok(value),
                Err(error) if !self.has_missing_permissions() => return Err(error),
                Err(_) => {}
            }
            self.fetch_permissions().await;
        }
    }

    pub(super) fn has_missing_permissions(&self) -> bool {
        self.principal().external_permissions().is_some_and(|it| it.has_missing())
    }

    /// A cached route stands for its checks, so it goes when their answers do.
    pub(super) fn begin_attempt(&mut self) -> Option<Arc<ExternalPermissions>> {
        let permissions = self.principal().external_permissions()?.clone();
        if permissions.begin_attempt() {
            self.routes = Routes::default();
        }
        Some(permissions)
    }
}
