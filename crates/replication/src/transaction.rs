//! A batch that takes effect whole or not at all, however many logs it is spread over.
//!
//! One append to one log, the *home*, decides it. What the batch has for other logs goes into the
//! home's [outbox](crate::outbox) with that append. A delivery can only be settled while its queue
//! stays where it is, so other logs first take those out and hold them [in doubt](crate::in_doubt).

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ferrymq_broker::{Applied, Batch, MAX_WAIT};
use ferrymq_queue::{Outcome, QueueHandle, QueueType, RoutedRun, Settlement};
use ferrymq_store::Record;
use ferrymq_task::Promise;

use crate::catalog_log::RecordLog;
use crate::forward::{Forwarding, SplitBatch};
use crate::in_doubt::InDoubtEntry;
use crate::placement::{Location, Placement};
use crate::remote_queue::RemoteQueue;
use crate::split::{Parts, shard_of_change, shard_of_delayed, split_runs};
use crate::wire::{Commit, ForwardedRun, Request, Response, WireCondition, WireDelayed};

/// A stream keeps its messages whatever becomes of a transaction.
fn takes_messages(settlement: &Settlement) -> bool {
    settlement.outcome.removes_message() && settlement.queue.spec.queue_type() != QueueType::Stream
}

impl Forwarding {
    /// With one log, this ends without waiting.
    pub(crate) async fn transact(mut self, batch: Batch) -> Applied {
        if let Some(home) = self.choose_home(&batch) {
            self.transact_at(&home, batch).await;
        } else {
            self.send_apart(batch);
        }
        self.applied
    }

    async fn transact_at(&mut self, home: &Placement, mut batch: Batch) {
        let cluster = self.cluster.clone();
        let is_elsewhere = |queue: &QueueHandle| !cluster.is_in(queue, home);
        let goes_elsewhere = |batch: &Batch| {
            !batch.retained_changes.is_empty()
                || batch.queues.runs.iter().any(|it| it.queues.iter().any(is_elsewhere))
        };
        // They are in flight until the outbox has delivered them.
        let _retained: Vec<_> =
            batch.retained_changes.iter().map(|it| it.in_flight.clone()).collect();
        if goes_elsewhere(&batch) && !self.reserve_room(&mut batch).await {
            return self.applied.was_refused = true;
        }
        // What goes through the outbox would overtake what this node has sent those logs itself.
        let queues = batch.queues.runs.iter().flat_map(|it| it.queues.iter());
        let other_logs = queues.filter(|it| is_elsewhere(it)).map(|it| cluster.placement_of(it));
        let of_retained =
            batch.retained_changes.iter().map(|it| shard_of_change(&cluster.members, it));
        let earlier = cluster.calls.all_ended_at(other_logs.chain(of_retained));
        if earlier.is_pending() && !self.core.timers.fail_after(MAX_WAIT, &earlier).await {
            return self.fail();
        }
        let is_any_elsewhere = batch.queues.settlements.iter().any(|it| is_elsewhere(&it.queue));
        if is_any_elsewhere {
            batch.make_settlements_disjoint();
        }
        let mut later: Vec<_> =
            batch.queues.settlements.extract_if(.., |it| is_elsewhere(&it.queue)).collect();
        let transaction = cluster.committing.open(cluster.id());
        let mut commit = Commit {
            id: transaction.id,
            participants: Vec::new(),
            moves_rejected: batch.moves_rejected,
        };
        if batch.is_atomic
            && is_any_elsewhere
            && !self.prepare(home, &mut commit, &mut later, &mut batch).await
        {
            return self.fail();
        }
        let (id, awaits_outbox) = (commit.id, goes_elsewhere(&batch));
        let ends_branch = batch.condition.as_ref().is_some_and(|it| it.is_present);
        let needs_outbox =
            awaits_outbox || commit.moves_rejected || !commit.participants.is_empty();
        let Some(decided) = self.decide(home, batch, needs_outbox.then_some(commit)) else {
            return;
        };
        decided.then(move |_| drop(transaction));
        if awaits_outbox {
            // A publisher that sends again must find out what has become of the first attempt.
            self.applied.remote_accepted.get_or_insert(decided);
            let delivered = cluster.calls.call_with_retry(home, || Request::AwaitOutbox(id));
            // Later messages would overtake what is still in the outbox.
            let is_done = match delivered.await {
                Some(Response::Yes) => true,
                // A queue is down, but nothing may refuse the end of a prepared branch.
                Some(Response::No) => ends_branch,
                _ => false,
            };
            if !is_done {
                return self.applied.remote_commits.push(Promise::failed());
            }
        }
        if !later.is_empty() && self.are_commits_in_time().await {
            let mut split = SplitBatch::default();
            self.add_settlements(later, &mut split);
            self.apply(split);
        }
    }

    /// Entries stay in their own log, and delayed messages need a shard. Otherwise the home is where
    /// deliveries are settled, which spares holding them in doubt. A shard is never down for long.
    fn choose_home(&self, batch: &Batch) -> Option<Placement> {
        let (cluster, members) = (&self.cluster, &self.cluster.members);
        let of_entry = |record| match record {
            Record::Put { key, .. } | Record::Delete { key } => {
                match RecordLog::of(Some(key), members) {
                    RecordLog::Shard(number) => Some(Placement::Shard(number)),
                    RecordLog::Catalog | RecordLog::ThisNode => Some(members.own_placement()),
                }
            }
            Record::Enqueue { .. } | Record::Settle { .. } => None,
        };
        let settled = || {
            batch
                .queues
                .settlements
                .iter()
                .filter(|it| takes_messages(it))
                .map(|it| cluster.placement_of(&it.queue))
        };
        let published = || {
            batch
                .queues
                .runs
                .iter()
                .flat_map(|it| it.queues.iter())
                .map(|it| cluster.placement_of(it))
        };
        let is_shard = |it: &Placement| matches!(it, Placement::Shard(_));
        (batch.queues.records.iter().find_map(of_entry))
            .or_else(|| settled().find(is_shard))
            .or_else(|| {
                batch.delayed.first().map(|it| shard_of_delayed(members, &it.vhost, &it.exchange))
            })
            .or_else(|| settled().next())
            .or_else(|| published().find(is_shard))
            .or_else(|| batch.retained_changes.first().map(|it| shard_of_change(members, it)))
            .or_else(|| published().next())
    }

    /// No queue can refuse a message once the batch is decided, so those that may are asked first. One
    /// that is full is left out, as on one machine. Returns false if one is down that a transaction needs.
    async fn reserve_room(&mut self, batch: &mut Batch) -> bool {
        let mut needs = BTreeMap::new();
        for RoutedRun { queues, run } in batch.queues.runs.iter().filter(|it| it.run.is_refusable) {
            let bytes: u64 = run.messages.iter().map(|it| it.body().len() as u64).sum();
            for queue in queues.iter().filter(|it| it.operations().may_refuse()) {
                let need = needs.entry(queue.id).or_insert((queue.clone(), 0, 0));
                (need.1, need.2) = (need.1 + run.messages.len() as u64, need.2 + bytes);
            }
        }
        let mut full = BTreeSet::new();
        for (queue, count, bytes) in needs.into_values() {
            let has_room = match RemoteQueue::of(&queue) {
                Some(remote) => remote.ask_for_room(count, bytes).await,
                None => Some(queue.operations().has_room(count, bytes).await),
            };
            if has_room.is_none() && batch.is_atomic && queue.survives_restart() {
                return false;
            }
            full.extend((has_room == Some(false)).then_some(queue.id));
        }
        self.applied.was_refused |= !full.is_empty();
        for routed in
            batch.queues.runs.iter_mut().filter(|it| it.run.is_refusable && !full.is_empty())
        {
            routed.queues =
                routed.queues.iter().filter(|it| !full.contains(&it.id)).cloned().collect();
        }
        batch.queues.ignore_length_limits();
        true
    }

    /// Has other logs take out what `settlements` remove there, and leaves the rest in that list.
    /// Returns whether they all have.
    async fn prepare(
        &mut self,
        home: &Placement,
        commit: &mut Commit,
        settlements: &mut Vec<Settlement>,
        batch: &mut Batch,
    ) -> bool {
        let mut entries = BTreeMap::<Placement, InDoubtEntry>::new();
        let mut taking = Vec::new();
        for mut settlement in mem::take(settlements) {
            let Settlement { queue, slot, serials, outcome } = &settlement;
            let messages = queue.operations().unacked_messages(*slot, serials.clone());
            let outcome = match outcome {
                _ if !takes_messages(&settlement) => None,
                Outcome::Acknowledge => Some(Outcome::Acknowledge),
                Outcome::Reject => batch.add_dead_letters(&self.core, queue, &messages, self.now),
                _ => None,
            };
            let Some(outcome) = outcome else {
                settlements.push(settlement);
                continue;
            };
            let entry = entries
                .entry(self.cluster.placement_of(queue))
                .or_insert_with(|| InDoubtEntry::new(home.clone()));
            entry.messages.extend(messages.into_iter().map(|it| (queue.id, it)));
            settlement.outcome = outcome;
            taking.push(settlement);
        }
        let mut split = SplitBatch::default();
        if !self.add_settlements(taking, &mut split) {
            return false;
        }
        let mut own = None;
        for (placement, entry) in entries.into_iter().filter(|(_, it)| !it.messages.is_empty()) {
            match self.cluster.members.locate(&placement) {
                // This node settles in its own store even if it has just been expelled.
                _ if placement == self.cluster.members.own_placement() => {
                    entry.save(commit.id, &mut split.local.queues.records);
                    own = Some(entry);
                }
                Some(location) => {
                    // Its deliveries may be from before its node has started again.
                    let Some(part) = split.remote.get_mut(&location) else { continue };
                    entry.save(commit.id, &mut part.records);
                    part.is_durable = true;
                }
                // A node that has only just left would still settle them, with no entry to bring them back.
                None => return false,
            }
            commit.participants.push(placement);
        }
        self.apply(split);
        if let Some(entry) = own {
            self.cluster.own_log().hold(commit.id, entry);
        }
        self.are_commits_in_time().await
    }

    /// Sends the home all that is left of the batch. The promise says whether it has committed that.
    fn decide(
        &mut self,
        home: &Placement,
        mut batch: Batch,
        commit: Option<Commit>,
    ) -> Option<Promise> {
        let Some(location) = self.cluster.members.locate(home) else {
            self.applied.was_refused = true;
            self.applied
                .remote_commits
                .extend((!batch.queues.settlements.is_empty()).then(Promise::failed));
            return None;
        };
        if location == Location::Node(self.cluster.id()) {
            let applied =
                self.cluster.own_log().apply(&self.core, batch, commit.as_ref(), Parts::new());
            let committed = self.core.context.when_committed(applied.last_append);
            self.note_local(applied);
            return Some(committed);
        }
        let mut split = SplitBatch::default();
        let do_all_count =
            self.add_settlements(mem::take(&mut batch.queues.settlements), &mut split);
        let mut part = split.remote.remove(&location).unwrap_or_default();
        // Any other part is for the home's node as it was before it started again.
        if (!do_all_count && batch.is_atomic) || split.remote.values().any(|it| it.is_durable) {
            self.fail();
            return None;
        }
        // The home need not know the queues of other logs.
        for (log, messages) in split_runs(&mut batch, |it| Some(self.cluster.placement_of(it))) {
            let other_log = Some(log).filter(|it| it != home);
            part.runs.extend(
                messages
                    .runs
                    .into_iter()
                    .map(|it| ForwardedRun { other_log: other_log.clone(), ..it }),
            );
            part.is_durable |= messages.is_durable;
        }
        part.records = batch.queues.records;
        batch.retained_changes.iter().for_each(|it| it.write(&mut part.records));
        part.delayed = batch.delayed.into_iter().map(WireDelayed).collect();
        part.condition = batch.condition.map(|it| WireCondition(*it));
        part.commit = commit.map(Box::new);
        part.is_durable |=
            part.commit.is_some() || !(part.records.is_empty() && part.delayed.is_empty());
        let has_condition = part.condition.is_some();
        let sent = self.cluster.calls.forward([(location, part)]).pop()?;
        let committed = sent.committed.clone();
        if let Some(accepted) = self.note(sent) {
            let accepted = self.core.timers.fail_after(MAX_WAIT, &accepted);
            self.applied.remote_commits.extend(has_condition.then(|| accepted.clone()));
            self.applied.remote_accepted = Some(accepted);
        }
        Some(committed)
    }

    async fn are_commits_in_time(&mut self) -> bool {
        let committed = self.applied.committed(&self.core.context);
        let is_committed = self.core.timers.fail_after(MAX_WAIT, &committed).await;
        self.applied.remote_commits.extend((!is_committed).then(Promise::failed));
        is_committed
    }

    /// Nothing of the batch takes effect, and its gateway closes.
    fn fail(&mut self) {
        self.applied.was_refused = true;
        self.applied.remote_commits.push(Promise::failed());
    }
}
