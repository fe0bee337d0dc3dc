//! An expired queue whose deletion has to wait, as it does for the write lease in a cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ferrymq_queue::{
    DeadLetterMove, DeferredEffects, LocalQueue, QueueContext, QueueHost, QueueIdentity,
    QueueOperations, QueueRules, QueueSpec, StoredQueue,
};
use ferrymq_store::Id;

use crate::rig::Rig;

/// It is asked to delete queues, and never comes to it.
#[derive(Default)]
struct WaitingHost {
    requests: AtomicUsize,
}

impl QueueHost for WaitingHost {
    fn move_dead_letters(self: Arc<Self>, _: DeadLetterMove, _: &mut DeferredEffects) {}

    fn delete_expired(self: Arc<Self>, _: LocalQueue) {
        assert_eq!(self.requests.fetch_add(1, Ordering::Relaxed), 0, "the queue has asked again");
    }

    fn routes_generation(&self) -> u64 {
        0
    }
}

#[test]
fn an_expired_queue_asks_once_to_be_deleted() {
    let mut rig = Rig::new();
    let host = Arc::new(WaitingHost::default());
    let context = QueueContext::new(
        rig.broker.context.log.clone(),
        rig.broker.timers.clone(),
        Arc::<WaitingHost>::downgrade(&host),
    );
    let id = Id { boot: 9, serial: 1 };
    let identity = QueueIdentity::new(id, "/".into(), "q".into(), QueueSpec::default(), None);
    let queue = LocalQueue::new(identity, StoredQueue::default(), Arc::new(context));
    let mut rules = QueueRules::default();
    rules.expires = Some(Duration::from_secs(1));
    queue.set_rules(Arc::new(rules));
    rig.pass(5000);
    assert_eq!(host.requests.load(Ordering::Relaxed), 1);
}
