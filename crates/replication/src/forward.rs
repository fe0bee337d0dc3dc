//! A batch in a cluster, where each location commits its part alone.
//!
//! What one append would have made atomic is put in order instead: messages, then the entries that
//! say that they were taken, then the settlements that let go of what they came from. A crash in
//! between can then repeat a message, but not lose one.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use ferrymq_broker::{Applied, ApplyResult, Batch, Core, MAX_WAIT, RoomCheck};
use ferrymq_message::Timestamp;
use ferrymq_queue::{
    DeferredEffects, EnqueueOptions, Outcome, QueueHandle, QueueOperations, QueueType, RoutedRun,
    Settlement,
};
use ferrymq_store::Records;
use ferrymq_task::Promise;

use crate::calls::{Calls, Forwarded};
use crate::catalog_log::RecordLog;
use crate::cluster::Cluster;
use crate::placement::Location;
use crate::remote_queue::RemoteQueue;
use crate::wire::{ForwardedBatch, ForwardedRun, MessageList, WireId, WireMessage};

/// One stage of a batch: what it has for each other location, and for this node's own store.
#[derive(Default)]
struct Stage {
    remote: BTreeMap<Location, ForwardedBatch>,
    local: Batch,
}

impl Stage {
    fn at(&mut self, location: Location) -> &mut ForwardedBatch {
        self.remote.entry(location).or_default()
    }

    fn is_empty(&self) -> bool {
        self.remote.is_empty() && self.local.is_empty()
    }

    /// `later` has only entries and settlements.
    fn append(&mut self, mut later: Self) {
        for (location, batch) in later.remote {
            self.at(location).append(batch);
        }
        self.local.queues.records.append(&mut later.local.queues.records);
        self.local.queues.settlements.append(&mut later.local.queues.settlements);
    }
}

/// A batch on its way, and what has come of it so far.
struct Forwarding {
    core: Arc<Core>,
    calls: Arc<Calls>,
    now: Timestamp,
    has_strict_settlements: bool,
    waits_without_limit: bool,
    applied: Applied,
}

pub(crate) fn has_remote_queues(batch: &Batch) -> bool {
    let settled = batch.queues.settlements.iter().map(|it| &it.queue);
    let mut queues = batch.queues.runs.iter().flat_map(|run| run.queues.iter()).chain(settled);
    queues.any(|queue| queue.as_local().is_none())
}

pub(crate) fn forward_batch(cluster: &Cluster, mut batch: Batch, now: Timestamp) -> ApplyResult {
    if let Some(check) = batch.room_check.take() {
        return ApplyResult::InStages(Box::pin(forward_if_room(
            cluster.shared(),
            *check,
            batch,
            now,
        )));
    }
    let mut forwarding = Forwarding::new(cluster, cluster.core(), &batch, now);
    let mut settlements = mem::take(&mut batch.queues.settlements);
    let entries = forwarding.split_entries(mem::take(&mut batch.queues.records));
    let retained = mem::take(&mut batch.retained);
    let is_atomic = |routed: &RoutedRun| {
        routed.run.options.after_sync || routed.run.options.ignores_length_limit
    };
    let has_atomic_runs = batch.queues.runs.iter().any(is_atomic);
    let mut messages = forwarding.split_messages(batch);
    // A queue's node is down. What a transaction has consumed must not go without what it has published.
    if forwarding.applied.was_refused && has_atomic_runs {
        settlements.clear();
    }
    let settlements = forwarding.split_settlements(settlements);
    let needs_order = !entries.is_empty() || (!settlements.is_empty() && has_atomic_runs);
    if !retained.is_empty() {
        let shared = cluster.retained.share(retained, forwarding.core.clone());
        forwarding.note(shared);
    }
    if needs_order && forwarding.count_logs([&messages, &entries, &settlements]) > 1 {
        return ApplyResult::InStages(Box::pin(forwarding.apply_in_stages(
            messages,
            entries,
            settlements,
        )));
    }
    messages.append(entries);
    messages.append(settlements);
    forwarding.apply(messages);
    ApplyResult::Done(forwarding.applied)
}

/// For dead letters, which nobody takes back. The promise says whether they have arrived.
pub(crate) fn forward_dead_letters(
    cluster: &Cluster,
    core: &Arc<Core>,
    batch: Batch,
    now: Timestamp,
) -> Promise {
    let mut forwarding = Forwarding::new(cluster, core.clone(), &batch, now);
    let Stage { remote, local } = forwarding.split_messages(batch);
    forwarding.send(remote);
    let mut deferred = DeferredEffects::default();
    local.apply_deferring(&core.context, core, now, &mut deferred);
    forwarding.applied.last_append = deferred.execute_later(&core.timers);
    // A refusal here means that a node has gone down since they were routed.
    if forwarding.applied.was_refused {
        Promise::failed()
    } else {
        forwarding.applied.committed(&core.context)
    }
}

async fn forward_if_room(
    cluster: Arc<Cluster>,
    check: RoomCheck,
    batch: Batch,
    now: Timestamp,
) -> Applied {
    for queue in &check.queues {
        if !queue.operations().has_room(1, check.bytes).await {
            return Applied { was_refused: true, ..Applied::default() };
        }
    }
    forward_batch(&cluster, batch, now).finish().await
}

impl Forwarding {
    fn new(cluster: &Cluster, core: Arc<Core>, batch: &Batch, now: Timestamp) -> Self {
        Self {
            core,
            calls: cluster.calls.clone(),
            now,
            has_strict_settlements: batch.has_strict_settlements,
            waits_without_limit: batch.waits_without_limit,
            applied: Applied::default(),
        }
    }

    fn split_settlements(&mut self, settlements: Vec<Settlement>) -> Stage {
        let mut stage = Stage::default();
        for settlement in settlements {
            let Some(consumer) =
                RemoteQueue::of(&settlement.queue).map(|it| it.consumer(settlement.slot))
            else {
                stage.local.queues.settlements.push(settlement);
                continue;
            };
            let mut consumer = consumer.lock();
            let batch = stage.at(consumer.location());
            if self.has_strict_settlements && settlement.outcome.removes_message() {
                if consumer.has_lost(settlement.serials.clone()) {
                    self.applied.remote_commits.push(Promise::failed());
                } else if let Some(epoch) = consumer.epoch_of_stored_deliveries() {
                    batch.restrict_to_epoch(epoch);
                }
            }
            let settled = consumer.settle(settlement.serials, settlement.outcome, batch);
            if settlement.outcome == Outcome::Acknowledge {
                self.applied.acknowledged[settlement.queue.spec.queue_type() as usize] += settled;
            }
        }
        stage.remote.retain(|_, batch| !batch.settlements.is_empty());
        stage
    }

    fn split_entries(&self, records: Records) -> Stage {
        let mut stage = Stage::default();
        for (log, mut records) in records.sorted(|key| RecordLog::of(key, &self.calls.members)) {
            match log {
                RecordLog::Shard(shard) => {
                    *stage.at(Location::Shard(shard)) = ForwardedBatch::of_records(records)
                }
                RecordLog::Catalog | RecordLog::ThisNode => {
                    stage.local.queues.records.append(&mut records)
                }
            }
        }
        stage
    }

    fn split_messages(&mut self, mut batch: Batch) -> Stage {
        let mut stage = Stage::default();
        let is_local = |queue: &QueueHandle| queue.as_local().is_some();
        for RoutedRun { queues, run } in
            batch.queues.runs.iter_mut().filter(|it| !it.queues.iter().all(is_local))
        {
            let mut by_location = BTreeMap::<Location, Vec<_>>::new();
            for queue in queues.iter().filter_map(RemoteQueue::of) {
                let identity = queue.identity();
                let is_durable = identity.survives_restart()
                    && (run.persistent || identity.spec.queue_type() != QueueType::Classic);
                match queue.location() {
                    Some(location) => {
                        by_location.entry(location).or_default().push(WireId(identity.id));
                        stage.at(location).is_durable |= is_durable;
                    }
                    // The queue's node is down.
                    None if run.is_refusable => {
                        self.applied.was_refused |= identity.survives_restart()
                    }
                    None if is_durable => self.applied.remote_commits.push(Promise::failed()),
                    None => {}
                }
            }
            // A queue must not refuse a message whose publisher has no way to hear of it.
            let options = EnqueueOptions { ignores_length_limit: !run.is_refusable, ..run.options };
            let messages: MessageList = run.messages.iter().cloned().map(WireMessage).collect();
            for (location, queues) in by_location {
                stage.at(location).runs.push(ForwardedRun {
                    queues,
                    messages: messages.clone(),
                    options,
                });
            }
            *queues = queues.iter().filter(|it| is_local(it)).cloned().collect();
        }
        batch.queues.runs.retain(|run| !run.queues.is_empty());
        stage.local = batch;
        stage
    }

    /// How many logs the batch is spread over. Each pending remote commit counts as another log.
    fn count_logs(&self, stages: [&Stage; 3]) -> usize {
        let remote: BTreeSet<_> = stages.iter().flat_map(|it| it.remote.keys()).collect();
        let is_local = stages.iter().any(|it| !it.local.is_empty());
        remote.len() + usize::from(is_local) + self.applied.remote_commits.len()
    }

    async fn apply_in_stages(
        mut self,
        messages: Stage,
        mut entries: Stage,
        mut settlements: Stage,
    ) -> Applied {
        self.apply(messages);
        self.applied.was_refused = !self.applied.accepted().await;
        self.applied.remote_accepted = None;
        if !self.wait_for_commits().await {
            return self.applied;
        }
        if !self.applied.was_refused {
            // A session's entry and the settlement in its own queue stay one append.
            let remote = settlements
                .remote
                .extract_if(.., |at, _| entries.remote.contains_key(at))
                .collect();
            entries.append(Stage { remote, ..Stage::default() });
            self.apply(entries);
        }
        if !settlements.is_empty() && self.wait_for_commits().await {
            self.apply(settlements);
        }
        self.applied
    }

    /// Returns whether all so far is committed. If not, the rest of the batch must be left undone.
    async fn wait_for_commits(&mut self) -> bool {
        let mut committed = self.applied.committed(&self.core.context);
        if !self.waits_without_limit {
            committed = self.core.timers.fail_after(MAX_WAIT, &committed);
        }
        let is_committed = committed.await;
        if !is_committed {
            self.applied.remote_commits.push(Promise::failed());
            self.applied.was_refused = true;
            self.applied.has_failed = true;
        }
        is_committed
    }

    fn apply(&mut self, Stage { remote, local }: Stage) {
        let acceptances = self.send(remote);
        let applied = &mut self.applied;
        if !acceptances.is_empty() {
            // A location that does not answer in time counts as refusing.
            applied.remote_accepted =
                Some(self.core.timers.fail_after(MAX_WAIT, &Promise::all(acceptances)));
        }
        if !local.is_empty() {
            let here = local.apply_in(&self.core.context, &self.core, self.now);
            applied.last_append = applied.last_append.max(here.last_append);
            applied.durable = applied.durable.max(here.durable);
            applied.congested_until = applied.congested_until.max(here.congested_until);
            applied.was_refused |= here.was_refused;
            for (sum, count) in applied.acknowledged.iter_mut().zip(here.acknowledged) {
                *sum += count;
            }
        }
    }

    /// Returns a promise for each part that a queue may refuse.
    fn send(&mut self, parts: BTreeMap<Location, ForwardedBatch>) -> Vec<Promise> {
        if parts.is_empty() {
            return Vec::new();
        }
        self.calls.forward(parts).into_iter().filter_map(|it| self.note(it)).collect()
    }

    fn note(
        &mut self,
        Forwarded { committed, is_congested, accepted }: Forwarded,
    ) -> Option<Promise> {
        if is_congested {
            self.applied.remote_congestion = Some(committed.clone());
        }
        self.applied.remote_commits.push(committed);
        accepted
    }
}
