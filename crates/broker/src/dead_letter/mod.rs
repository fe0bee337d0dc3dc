//! Taking dead letters from their queue to where they go. In one log that is one append.

pub(crate) mod rejected;
mod router;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_message::Timestamp;
use ferrymq_queue::{DeadLetterMove, DeferredEffects};
use ferrymq_task::Promise;

use crate::batch::Batch;
use crate::core::Core;
use crate::dead_letter::router::{DeadLetterRouter, route_dead_letters};
use crate::replication::RETRY_AFTER;

/// Routes dead letters and enqueues them. What that causes in the log of their queue goes to
/// `deferred`.
pub(crate) fn move_dead_letters(
    core: Arc<Core>,
    moving: DeadLetterMove,
    deferred: &mut DeferredEffects,
) {
    let now = core.now();
    if DeadLetterRouter::new(&core, &moving, now).lacks_dead_message_queue(&moving.dead_letters) {
        let ensured = ensure_dead_message_queue(&core, moving.queue.vhost.clone());
        if !ensured.has_succeeded() {
            return ensured.then(|is_there| {
                moving.retry_after(if is_there { Duration::ZERO } else { RETRY_AFTER })
            });
        }
    }
    if let Some(batch) = route_or_forward(&core, moving, now) {
        batch.apply_deferring(&core.context, &core, now, deferred);
    }
}

/// Returns a batch that makes the whole move, unless the letters are on their way to another log.
fn route_or_forward(core: &Core, mut moving: DeadLetterMove, now: Timestamp) -> Option<Batch> {
    let mut batch = Batch::default();
    route_dead_letters(core, &mut moving, now, &mut batch);
    let Some(arrival) = core.replication.forward_dead_letters(&moving.queue, &mut batch, now)
    else {
        batch.queues.moves.push(moving);
        return Some(batch);
    };
    arrival.then(
        |has_arrived| if has_arrived { moving.finish() } else { moving.retry_after(RETRY_AFTER) },
    );
    None
}

/// A promise that the virtual host has its dead message queue, on every node.
fn ensure_dead_message_queue(core: &Arc<Core>, vhost: Arc<str>) -> Promise {
    let (promise, resolver) = Promise::pending();
    let own = core.clone();
    core.timers.spawn(async move {
        own.edit(|edit| edit.ensure_dead_message_queue(&vhost)).await;
        match own.replication.edits_committed() {
            Some(committed) => committed.then(|is_committed| resolver.resolve(is_committed)),
            None => resolver.succeed(),
        }
    });
    promise
}
