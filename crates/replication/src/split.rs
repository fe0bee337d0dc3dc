//! Dividing a batch among the logs that it is for.

use std::collections::BTreeMap;

use ferrymq_broker::{Batch, RetainedChange};
use ferrymq_queue::{EnqueueOptions, QueueHandle, QueueType, RoutedRun};

use crate::members::Members;
use crate::placement::Placement;
use crate::wire::{ForwardedBatch, ForwardedRun, MessageList, WireId, WireMessage};

pub(crate) type Parts = BTreeMap<Placement, ForwardedBatch>;

/// Takes out of the runs of `batch` each queue that `log_for` names a log for.
pub(crate) fn split_runs(
    batch: &mut Batch,
    log_for: impl Fn(&QueueHandle) -> Option<Placement>,
) -> Parts {
    let mut parts = Parts::new();
    for RoutedRun { queues, run } in &mut batch.queues.runs {
        let mut ids = BTreeMap::<Placement, Vec<_>>::new();
        for (queue, log) in queues.iter().filter_map(|it| Some((it, log_for(it)?))) {
            let part = parts.entry(log.clone()).or_default();
            part.has_lasting_queue |= queue.survives_restart();
            part.is_durable |= queue.survives_restart()
                && (run.persistent || queue.spec.queue_type() != QueueType::Classic);
            ids.entry(log).or_default().push(WireId(queue.id));
        }
        if ids.is_empty() {
            continue;
        }
        // A queue must not refuse a message whose publisher has no way to hear of it.
        let options = EnqueueOptions { ignores_length_limit: !run.is_refusable, ..run.options };
        let messages: MessageList = run.messages.iter().cloned().map(WireMessage).collect();
        for (log, queues) in ids {
            parts.entry(log).or_default().runs.push(ForwardedRun {
                queues,
                other_log: None,
                messages: messages.clone(),
                options,
            });
        }
        *queues = queues.iter().filter(|it| log_for(it).is_none()).cloned().collect();
    }
    batch.queues.runs.retain(|run| !run.queues.is_empty());
    parts
}

/// Moves the changes to retained messages out of `batch`, each into the part for its shard.
pub(crate) fn split_retained(batch: &mut Batch, members: &Members, parts: &mut Parts) {
    for change in batch.retained_changes.drain(..) {
        let part = parts.entry(shard_of_change(members, &change)).or_default();
        change.write(&mut part.records);
        part.retained_in_flight.push(change.in_flight);
        part.is_durable = true;
    }
}

pub(crate) fn shard_of_change(members: &Members, change: &RetainedChange) -> Placement {
    Placement::Shard(members.shard_of_topic(&change.key.vhost, &change.key.topic))
}

/// All delayed messages of one exchange share a shard, and so keep their order.
pub(crate) fn shard_of_delayed(members: &Members, vhost: &str, exchange: &str) -> Placement {
    Placement::Shard(members.shard_of(vhost, exchange))
}
