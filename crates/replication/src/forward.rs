//! A batch in a cluster, where each location commits its part alone.
//!
//! That will do for what only has to arrive. A batch whose parts belong together is a
//! [transaction](crate::transaction).

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use ferrymq_broker::{Applied, ApplyResult, Batch, Core, MAX_WAIT, RoomCheck};
use ferrymq_message::Timestamp;
use ferrymq_queue::{Outcome, QueueHandle, Settlement};
use ferrymq_task::Promise;

use crate::calls::Forwarded;
use crate::cluster::Cluster;
use crate::placement::Location;
use crate::remote_queue::RemoteQueue;
use crate::split::{shard_of_delayed, split_retained, split_runs};
use crate::wire::{ForwardedBatch, WireDelayed};

/// What a batch has for each other location, and for this node's own store.
#[derive(Default)]
pub(crate) struct SplitBatch {
    pub remote: BTreeMap<Location, ForwardedBatch>,
    pub local: Batch,
}

/// A batch on its way, and what has come of it so far.
pub(crate) struct Forwarding {
    pub cluster: Arc<Cluster>,
    pub core: Arc<Core>,
    pub now: Timestamp,
    pub has_strict_settlements: bool,
    pub applied: Applied,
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
    let mut forwarding = Forwarding {
        cluster: cluster.shared(),
        core: cluster.core(),
        now,
        has_strict_settlements: batch.has_strict_settlements,
        applied: Applied::default(),
    };
    if batch.is_atomic || !batch.queues.records.is_empty() {
        return ApplyResult::InStages(Box::pin(forwarding.transact(batch)));
    }
    forwarding.send_apart(batch);
    ApplyResult::Done(forwarding.applied)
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
    /// Sends each location its own part of a batch that has no entries.
    pub(crate) fn send_apart(&mut self, mut batch: Batch) {
        let settlements = mem::take(&mut batch.queues.settlements);
        let mut split = self.split_messages(batch);
        self.add_settlements(settlements, &mut split);
        self.apply(split);
    }

    /// Returns whether all of them still count, or need not.
    pub(crate) fn add_settlements(
        &mut self,
        settlements: Vec<Settlement>,
        split: &mut SplitBatch,
    ) -> bool {
        let mut has_lost_any = false;
        for settlement in settlements {
            let Some(queue) = RemoteQueue::of(&settlement.queue) else {
                split.local.queues.settlements.push(settlement);
                continue;
            };
            let consumer = queue.consumer(settlement.slot);
            let mut consumer = consumer.lock();
            let batch = split.remote.entry(consumer.location()).or_default();
            let is_strict = self.has_strict_settlements && settlement.outcome.removes_message();
            if is_strict && consumer.has_lost(settlement.serials.clone()) {
                has_lost_any = true;
            } else if is_strict && let Some(epoch) = consumer.epoch_of_stored_deliveries() {
                batch.restrict_to_epoch(epoch);
            }
            let settled = consumer.settle(settlement.serials, settlement.outcome, is_strict, batch);
            if settlement.outcome == Outcome::Acknowledge {
                self.applied.acknowledged[settlement.queue.spec.queue_type() as usize] += settled;
            }
        }
        self.applied.remote_commits.extend(has_lost_any.then(Promise::failed));
        !has_lost_any
    }

    pub(crate) fn apply(&mut self, SplitBatch { mut remote, local }: SplitBatch) {
        remote.retain(|_, part| !part.is_empty());
        let sent = if remote.is_empty() { Vec::new() } else { self.cluster.calls.forward(remote) };
        let acceptances: Vec<_> = sent.into_iter().filter_map(|it| self.note(it)).collect();
        if !acceptances.is_empty() {
            // A location that does not answer in time counts as refusing.
            self.applied.remote_accepted =
                Some(self.core.timers.fail_after(MAX_WAIT, &Promise::all(acceptances)));
        }
        if !local.is_empty() {
            self.note_local(local.apply_in(&self.core.context, &self.core, self.now));
        }
    }

    pub(crate) fn note_local(&mut self, here: Applied) {
        let applied = &mut self.applied;
        applied.last_append = applied.last_append.max(here.last_append);
        applied.durable = applied.durable.max(here.durable);
        applied.congested_until = applied.congested_until.max(here.congested_until);
        applied.was_refused |= here.was_refused;
        for (sum, count) in applied.acknowledged.iter_mut().zip(here.acknowledged) {
            *sum += count;
        }
    }

    /// Returns the promise that the location takes its part, if it may refuse.
    pub(crate) fn note(
        &mut self,
        Forwarded { committed, is_congested, accepted }: Forwarded,
    ) -> Option<Promise> {
        if is_congested {
            self.applied.remote_congestion = Some(committed.clone());
        }
        self.applied.remote_commits.push(committed);
        accepted
    }

    fn split_messages(&mut self, mut batch: Batch) -> SplitBatch {
        let members = &self.cluster.members;
        let log_for = |queue: &QueueHandle| Some(RemoteQueue::of(queue)?.placement.clone());
        let mut parts = split_runs(&mut batch, log_for);
        split_retained(&mut batch, members, &mut parts);
        for alike in
            mem::take(&mut batch.delayed).chunk_by(|one, next| one.exchange == next.exchange)
        {
            let part = parts
                .entry(shard_of_delayed(members, &alike[0].vhost, &alike[0].exchange))
                .or_default();
            part.delayed.extend(alike.iter().cloned().map(WireDelayed));
            part.is_durable = true;
        }
        let mut remote = BTreeMap::new();
        for (placement, part) in parts {
            match members.locate(&placement) {
                Some(location) => _ = remote.insert(location, part),
                // The node of its queues is down.
                None if part.may_be_refused() => self.applied.was_refused |= part.has_lasting_queue,
                None if part.is_durable => self.applied.remote_commits.push(Promise::failed()),
                None => {}
            }
        }
        SplitBatch { remote, local: batch }
    }
}
