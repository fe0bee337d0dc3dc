//! Fetching what an operation needs and cannot wait for: the answers of a user's login back end, and
//! the routes that a cluster keeps in its shards.
//!
//! The gateway's `async` operations do that themselves. [`ExternalPermissions`] describes the
//! attempts. Where there is neither, each call here returns at once.

use std::sync::Arc;

use ferrymq_access::ExternalPermissions;
use ferrymq_message::Draft;
use ferrymq_task::Pending;

use crate::gateway::Gateway;
use crate::gateway::route_cache::Routes;

impl Gateway {
    /// If not, [`must_fetch`](Self::must_fetch) is always false.
    #[inline]
    pub fn may_have_to_fetch(&self) -> bool {
        self.principal().is_external() || self.core().catalog.has_sharded_sessions()
    }

    /// Whether anything must be fetched before `draft` is published or staged. If so, await
    /// [`fetch_missing`](Self::fetch_missing), and call this again.
    #[inline]
    pub fn must_fetch_to_publish(&mut self, draft: &Draft) -> bool {
        self.may_have_to_fetch() && self.must_fetch(|it| _ = it.check_publish(draft))
    }

    /// As [`must_fetch_to_publish`](Self::must_fetch_to_publish), for any `checks`.
    #[inline(never)]
    pub fn must_fetch(&mut self, checks: impl FnOnce(&mut Self)) -> bool {
        // After a load has failed the operation goes ahead, and is refused.
        if !self.may_have_to_fetch()
            || self.routes.take_load().is_some_and(|it| it.outcome() == Some(false))
        {
            return false;
        }
        let permissions = self.begin_attempt();
        checks(self);
        permissions.is_some_and(|it| it.has_missing()) || self.routes.load().is_some()
    }

    /// Asks for what the last attempt has missed. Returns whether it has missed anything.
    pub async fn fetch_missing(&mut self) -> bool {
        let Some(fetching) = self.start_fetching() else { return false };
        self.flush();
        fetching.await;
        true
    }

    /// As [`fetch_missing`](Self::fetch_missing), for a caller who cannot keep the gateway meanwhile.
    pub(crate) fn start_fetching(&self) -> Option<Pending<()>> {
        let permissions =
            self.principal().external_permissions().filter(|it| it.has_missing()).cloned();
        let load = self.routes.load().cloned();
        (permissions.is_some() || load.is_some()).then(|| -> Pending<()> {
            Box::pin(async {
                if let Some(permissions) = permissions {
                    permissions.fetch_missing().await;
                }
                if let Some(load) = load {
                    load.await;
                }
            })
        })
    }

    /// Asks for all that `checks` need. They must change nothing.
    pub async fn prefetch(&mut self, mut checks: impl FnMut(&mut Self)) {
        while self.must_fetch(&mut checks) {
            self.fetch_missing().await;
        }
    }

    pub async fn prefetch_to_publish(&mut self, draft: &Draft<'_>) {
        self.prefetch(|it| _ = it.check_publish(draft)).await;
    }

    /// Waits once for the routes of `draft`, and returns whether it had to. It asks no back end.
    pub async fn lacks_routes_for(&mut self, draft: &Draft<'_>) -> bool {
        if self.core().catalog.has_sharded_sessions() {
            _ = self.check_publish(draft);
        }
        let Some(load) = self.routes.take_load() else { return false };
        load.await;
        true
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
            self.fetch_missing().await;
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
