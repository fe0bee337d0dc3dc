//! Taking dead letters from their queue to where they go. They leave it in one append with
//! their arrival, or with an entry that sees them to another log.

pub(crate) mod held;
pub(crate) mod rejected;
mod router;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_queue::{DeadLetterMove, DeferredEffects};
use ferrymq_store::Id;
use ferrymq_task::Promise;

use crate::batch::Batch;
use crate::core::Core;
use crate::dead_letter::held::Holding;
use crate::dead_letter::router::{DeadLetterRouter, route_dead_letters};
use crate::replication::RETRY_AFTER;

/// Routes dead letters and enqueues them. What that causes in the log of their queue goes to
/// `deferred`.
pub(crate) fn move_dead_letters(
    core: Arc<Core>,
    moving: DeadLetterMove,
    deferred: &mut DeferredEffects,
) {
    if !core.catalog.has_sharded_sessions() {
        return move_now(&core, moving, deferred);
    }
    let routes = DeadLetterRouter::new(&core, &moving, core.now())
        .start_loading_routes(&moving.dead_letters);
    let queue = moving.queue.id;
    match core.held_dead_letters.hold(moving, routes) {
        Holding::No(moving) => move_now(&core, moving, deferred),
        Holding::First => core.timers.spawn_later(move_held(core.clone(), queue)),
        Holding::Behind => {}
    }
}

async fn move_held(core: Arc<Core>, queue: Id) {
    while let Some((moving, routes)) = core.held_dead_letters.next(queue) {
        core.await_routes(vec![routes]).await;
        let mut deferred = DeferredEffects::default();
        move_now(&core, moving, &mut deferred);
        deferred.execute();
    }
}

fn move_now(core: &Arc<Core>, mut moving: DeadLetterMove, deferred: &mut DeferredEffects) {
    let now = core.now();
    if DeadLetterRouter::new(core, &moving, now).lacks_dead_message_queue(&moving.dead_letters) {
        let ensured = ensure_dead_message_queue(core, moving.queue.vhost.clone());
        if !ensured.has_succeeded() {
            return ensured.then(|is_there| {
                moving.retry_after(if is_there { Duration::ZERO } else { RETRY_AFTER })
            });
        }
    }
    let (mut batch, context) = (Batch::default(), moving.queue.context().clone());
    route_dead_letters(core, &mut moving, now, &mut batch);
    batch.queues.moves.push(moving);
    batch.apply_at_source(&context, core, now, deferred);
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
