//! A retained message for those who subscribe on another node as it is published.
//!
//! The message has the revision of the catalogue by which it was routed. A subscription that this
//! revision has gets it as a live message, and a newer one as a retained one. So before a subscription
//! reads a shard, it waits until no node has an older message on its way there. All the subscriptions of
//! a node share one survey of the others at a time.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Core, wait_for_cluster};
use ferrymq_message::{Refusal, RefusalKind};
use ferrymq_task::Pending;
use futures_util::FutureExt;
use futures_util::future::{Shared, join_all};

use crate::cluster::Cluster;
use crate::retained_in_flight::{OldestChanges, Survey};
use crate::rpc::Rpc;

/// A request is taken only once its node has the caller's revision.
const OLDEST_CHANGES: Rpc<(), OldestChanges> = Rpc::new("retained-in-flight");

/// A change is mostly committed within the first wait, and otherwise its shard is moving.
const FIRST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(200);

pub(crate) fn register(core: &Core, cluster: &Cluster) {
    OLDEST_CHANGES.register(core, &cluster.retained_in_flight, |it, ()| async move { it.oldest() });
}

/// Waits until those shards have all that any node has routed by a revision below `revision`.
pub(crate) async fn await_changes(
    cluster: Arc<Cluster>,
    revision: u64,
    shards: Range<u16>,
) -> Result<(), Refusal> {
    let timers = &cluster.calls.timers;
    let is_in_the_way = |(shard, oldest): &(u16, u64)| shards.contains(shard) && *oldest < revision;
    let waiting = async {
        let (mut last, mut wait) = (None, FIRST_WAIT);
        loop {
            let survey = survey_after(&cluster, last.as_ref()).await;
            if survey.revision >= revision {
                if !survey.oldest.iter().any(is_in_the_way) {
                    return;
                }
                timers.sleep(wait).await;
                wait = LONGEST_WAIT.min(2 * wait);
            }
            last = Some(survey);
        }
    };
    wait_for_cluster(timers, || cluster.calls.check_quorum(), waiting).await?.ok_or_else(|| {
        RefusalKind::Unavailable.because("a retained message does not reach its shard; try again")
    })
}

/// The latest survey, or a new one if that is the `outdated` one.
fn survey_after(cluster: &Cluster, outdated: Option<&Arc<Survey>>) -> Shared<Pending<Arc<Survey>>> {
    let mut latest = cluster.retained_in_flight.last_survey.lock();
    latest.take_if(|it| it.peek().zip(outdated).is_some_and(|(it, old)| Arc::ptr_eq(it, old)));
    latest.get_or_insert_with(|| start_survey(cluster).shared()).clone()
}

/// A node that goes gives no answer, and what it had in flight was not confirmed.
fn start_survey(cluster: &Cluster) -> Pending<Arc<Survey>> {
    let revision = cluster.sender.revision();
    let answers =
        join_all(cluster.nodes().iter().map(|it| OLDEST_CHANGES.call(cluster, &it.name, &())));
    Box::pin(async move {
        Arc::new(Survey {
            revision,
            oldest: answers.await.into_iter().flatten().flatten().collect(),
        })
    })
}
