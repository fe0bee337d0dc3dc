//! A log that this node writes, with what ties it to other logs: its own store, or a shard's.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};

use ferrymq_broker::{Applied, Batch, Core};
use ferrymq_queue::{QueueContext, QueueHandle};
use parking_lot::Mutex;

use crate::calls::Calls;
use crate::in_doubt::{InDoubt, in_doubt_key};
use crate::outbox::{NewItem, Outbox};
use crate::placement::Placement;
use crate::remote_queue::{RemoteQueue, placement_of};
use crate::split::{Parts, split_retained, split_runs};
use crate::wire::{Commit, TransactionId};

pub(crate) struct OpenLog {
    pub placement: Placement,
    pub context: Arc<QueueContext>,
    pub outbox: Arc<Outbox>,
    pub in_doubt: Mutex<BTreeMap<TransactionId, InDoubt>>,
    pub calls: Arc<Calls>,
    pub core: Weak<Core>,
}

impl OpenLog {
    /// The `epoch` is above that of all who have run the log before.
    pub(crate) fn new(
        core: &Arc<Core>,
        calls: &Arc<Calls>,
        context: Arc<QueueContext>,
        epoch: u64,
    ) -> Arc<Self> {
        let placement =
            context.shard.map_or_else(|| calls.members.own_placement(), Placement::Shard);
        Arc::new(Self {
            outbox: Outbox::new(placement.clone(), epoch, context.clone(), calls.clone()),
            placement,
            context,
            in_doubt: Mutex::default(),
            calls: calls.clone(),
            core: Arc::downgrade(core),
        })
    }

    /// Applies a batch whose messages may be for any queues. `parts` has more that are for other logs.
    pub(crate) fn apply(
        &self,
        core: &Core,
        mut batch: Batch,
        commit: Option<&Commit>,
        parts: Parts,
    ) -> Applied {
        let now = core.now();
        if commit.is_some_and(|it| it.moves_rejected) {
            batch.add_rejected(core, now);
        }
        let _item = self.move_to_outbox(&mut batch, commit, parts);
        batch.apply_in(&self.context, core, now)
    }

    /// Leaves in `batch` only the queues that run on this log.
    pub(crate) fn move_to_outbox(
        &self,
        batch: &mut Batch,
        commit: Option<&Commit>,
        mut parts: Parts,
    ) -> Option<NewItem> {
        let other_log = |queue: &QueueHandle| {
            Some(placement_of(queue, &self.calls.members)).filter(|it| *it != self.placement)
        };
        for (log, mut more) in split_runs(batch, other_log) {
            let part = parts.entry(log).or_default();
            part.runs.append(&mut more.runs);
            part.is_durable |= more.is_durable;
        }
        // Only a shard's dispatcher changes its retained messages, so even those for this log go round.
        split_retained(batch, &self.calls.members, &mut parts);
        keep_running_queues(batch, &self.context);
        if let Some(Commit { id, participants, .. }) = commit {
            let by_shard = mem::take(&mut batch.queues.records)
                .sorted(|key| self.calls.members.shard_of_retained(key?));
            for (shard, mut records) in by_shard {
                match shard {
                    Some(shard) => parts
                        .entry(Placement::Shard(shard))
                        .or_default()
                        .records
                        .append(&mut records),
                    None => batch.queues.records = records,
                }
            }
            for participant in participants {
                let part = parts.entry(participant.clone()).or_default();
                part.records.delete(&in_doubt_key(*id));
                part.is_durable = true;
            }
        }
        let id = commit.map(|it| it.id);
        (!parts.is_empty()).then(|| self.outbox.add(id, parts, &mut batch.queues.progress))
    }
}

/// Replaces each handle of the runs by its queue, if that runs in `context`, and drops the others.
pub(crate) fn keep_running_queues(batch: &mut Batch, context: &QueueContext) {
    let running = |queue: &QueueHandle| {
        let local = RemoteQueue::of(queue)
            .map_or_else(|| queue.as_local().cloned(), RemoteQueue::running_here)?;
        Arc::ptr_eq(&local.context().log, &context.log).then_some(QueueHandle::Local(local))
    };
    for run in &mut batch.queues.runs {
        run.queues = run.queues.iter().filter_map(running).collect();
    }
    batch.queues.runs.retain(|run| !run.queues.is_empty());
}
