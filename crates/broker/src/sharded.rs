//! Waiting for the [partitions](Partition) of a virtual host whose sessions' definitions are in shards.
//!
//! In any other virtual host, and on one machine, each call here returns at once.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_catalog::{Partition, client_of_queue};
use ferrymq_message::{Message, Refusal, RefusalKind};
use ferrymq_task::Promise;
use futures_util::future::{Either, select};

use crate::core::Core;
use crate::replication::{MAX_WAIT, wait_for_cluster};

/// This is far shorter than the time for which an unused partition stays.
const USE_INTERVAL: Duration = Duration::from_secs(1);
/// This is far longer than a publisher takes from looking for missing routes to routing.
const SHARDING_TIME: Duration = Duration::from_secs(1);

impl Core {
    /// A promise that those partitions have been loaded. They stay for a minute after each use.
    pub(crate) fn start_loading(&self, vhost: &Arc<str>, partitions: &[Partition]) -> Promise {
        Promise::all(partitions.iter().map(|it| self.replication.load(vhost, it)).collect())
    }

    pub(crate) async fn load(
        &self,
        vhost: &Arc<str>,
        partitions: &[Partition],
    ) -> Result<(), Refusal> {
        if !self.catalog.has_sharded_sessions() {
            return Ok(());
        }
        let loaded = self.start_loading(vhost, partitions);
        let check_quorum = || self.replication.check_quorum();
        if loaded.has_succeeded()
            || Box::pin(wait_for_cluster(&self.timers, check_quorum, loaded)).await? == Some(true)
        {
            return Ok(());
        }
        Err(not_loaded())
    }

    /// A promise that this node has the routes of a message.
    pub(crate) fn start_loading_routes(
        &self,
        vhost: &Arc<str>,
        exchange: &str,
        message: &Message,
    ) -> Promise {
        let found = self
            .catalog
            .has_sharded_sessions()
            .then(|| self.catalog.find_queues(vhost, exchange, message, None));
        self.start_loading(vhost, &found.and_then(Result::ok).unwrap_or_default().missing)
    }

    /// For messages that nothing can refuse any more. One whose routes do not come in time is then
    /// [scheduled](crate::Batch::retry_if_unreachable).
    pub(crate) async fn await_routes(&self, loads: Vec<Promise>) {
        self.timers.fail_after(MAX_WAIT, &Promise::all(loads)).await;
    }

    /// Fails unless a virtual host has only just become sharded. A publisher may then have looked for missing
    /// routes before that, when no subscription in a shard could have been answered yet.
    pub(crate) fn check_may_lack_routes(&self) -> Result<(), Refusal> {
        let is_recent =
            self.last_sharding.lock().is_some_and(|it| self.uptime().since(it) < SHARDING_TIME);
        if is_recent { Ok(()) } else { Err(not_loaded()) }
    }

    /// Loads the definitions of a session. A limit of queues has to count those of all others.
    pub(crate) async fn load_session(
        &self,
        vhost: &Arc<str>,
        client_id: &str,
    ) -> Result<(), Refusal> {
        if !self.catalog.has_sharded_sessions() {
            return Ok(());
        }
        let has_limit =
            self.catalog.read().vhost(vhost).is_ok_and(|it| it.spec.max_queues.is_some());
        let mut partitions = vec![Partition::Session(client_id.into())];
        partitions.extend(has_limit.then_some(Partition::AllSessions));
        self.load(vhost, &partitions).await
    }

    /// Makes the queue of that name known here, if there is one.
    pub async fn load_queue(&self, vhost: &Arc<str>, name: &str) -> Result<(), Refusal> {
        let Some(client_id) = client_of_queue(name) else { return Ok(()) };
        self.load(vhost, &[Partition::Session(client_id.into())]).await
    }

    /// Waits until all that any node has edited so far holds on every node.
    pub(crate) async fn await_edits_of_all_nodes(&self) -> Result<(), Refusal> {
        let (committed, check_quorum) =
            (self.replication.all_edits_committed(), || self.replication.check_quorum());
        let outcome = wait_for_cluster(&self.timers, check_quorum, committed).await?;
        if outcome == Some(true) { Ok(()) } else { Err(not_loaded()) }
    }

    /// Runs `work` while this node has all queues and bindings of those virtual hosts.
    pub async fn with_all_sessions<T>(
        &self,
        vhosts: &[Arc<str>],
        work: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        if !self.is_in_cluster() {
            return Ok(work.await);
        }
        for vhost in vhosts {
            self.load(vhost, &[Partition::AllSessions]).await?;
        }
        let keep_loaded = async {
            loop {
                self.timers.sleep(USE_INTERVAL).await;
                vhosts.iter().for_each(|it| _ = self.start_loading(it, &[Partition::AllSessions]));
            }
        };
        match select(pin!(work), pin!(keep_loaded)).await {
            Either::Left((outcome, _)) | Either::Right((outcome, _)) => Ok(outcome),
        }
    }
}

pub(crate) fn not_loaded() -> Refusal {
    RefusalKind::Unavailable.because("a shard with MQTT subscriptions does not answer; try again")
}
