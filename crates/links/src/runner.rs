//! The task of one link, which every node has: taking its turn, trying again, and cleaning up.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_api::LinkState;
use ferrymq_broker::Claim;
use ferrymq_catalog::{ClaimKind, LinkParameter};
use ferrymq_supervisor::catch_panic;
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::bridge::run::Bridge;
use crate::failure::Failure;
use crate::link::{Cleanup, Link};
use crate::memory::Remembered;
use crate::plan::{Planned, Terms, Work};
use crate::shovel::position::Progress;
use crate::spec::Component;
use crate::status::Report;
use crate::subscriptions::Subscriptions;
use crate::{bridge, federation, shovel};

/// How long a link that is asked to stop gets to finish its messages.
const STOPPING_TIME: Duration = Duration::from_secs(3);
/// After a connection that has lasted this long, the waits start again from the first.
const STABLE_TIME: Duration = Duration::from_secs(10);
/// How often a node looks whether it can run a link, if nothing tells it sooner.
const TURN_INTERVAL: Duration = Duration::from_secs(1);

struct Runner<'a> {
    link: &'a Link,
    work: &'a Work,
    claim: Option<Claim>,
    /// How many more messages a shovel moves before it deletes itself.
    remaining: Option<u64>,
    is_first_attempt: bool,
}

/// `predecessor` is the link of the same key that is stopping.
pub(crate) async fn serve(link: Arc<Link>, planned: Arc<Planned>, predecessor: Option<Arc<Link>>) {
    if let Some(predecessor) = predecessor {
        predecessor.stopped.wait().await;
    }
    Subscriptions::copy_to(&link);
    let work = &planned.work;
    let mut runner =
        Runner { link: &link, work, claim: None, remaining: None, is_first_attempt: true };
    tokio::select! {
        () = runner.run(&planned.terms) => {}
        () = async { link.stop.wait().await; sleep(STOPPING_TIME).await } => {}
    }
    _ = link.prepared.set(());
    let cleanup = *link.stop.wait().await;
    *link.status.report.lock() = None;
    if cleanup == Cleanup::Delete
        && let Err(failure) = runner.clean_up().await
    {
        link.note_error(&format_args!("cannot clean up after it yet: {failure}"));
        link.shared.sweep_wanted.notify_one();
    }
    if let Some(claim) = runner.claim {
        claim.release().await;
    }
    _ = link.stopped.set(());
}

impl Runner<'_> {
    /// Returns once the link has been asked to stop, or has nothing more to do.
    async fn run(&mut self, terms: &Terms) {
        let link = self.link;
        let mut backoff = self.work.reconnect();
        while self.wait_for_turn().await {
            if terms.is_paused {
                return link.set_state(LinkState::Paused);
            } else if let Some(refusal) = &terms.refusal {
                link.note_error(&format_args!("its maker may no longer have it: {refusal}"));
                return link.set_state(LinkState::Down);
            }
            let (started, forwarded) = (Instant::now(), link.forwarded().value);
            let outcome = catch_panic(self.attempt()).await;
            _ = link.prepared.set(());
            let Err(failure) = outcome.unwrap_or_else(|panic| Err(Failure::new(panic))) else {
                return;
            };
            if link.stop.initialized() {
                return;
            }
            let has_run = link
                .state()
                .is_some_and(|it| matches!(it, LinkState::Running | LinkState::Blocked));
            let makes_room = failure.is_refusal && link.forwarded().value > forwarded;
            if makes_room || (has_run && started.elapsed() > STABLE_TIME) {
                backoff = self.work.reconnect();
            }
            link.note_error(&failure);
            link.set_state(if failure.is_refusal { LinkState::Blocked } else { LinkState::Down });
            let Some(wait) = backoff.as_mut().map(Backoff::next_wait) else { return };
            _ = timeout(wait, link.stop.wait()).await;
        }
    }

    /// Returns false if the link is to stop.
    async fn wait_for_turn(&mut self) -> bool {
        let link = self.link;
        while !link.stop.initialized() {
            let released = pin!(link.shared.watch.claim_released.notified());
            if self.take_turn().await {
                // Another node may have let go because the link has been changed.
                tokio::select! {
                    () = link.shared.watch.caught_up() => {}
                    _ = link.stop.wait() => {}
                }
                let starting = || Report::new(LinkState::Starting, link.broker().now());
                link.status.report.lock().get_or_insert_with(starting);
                return !link.stop.initialized();
            }
            *link.status.report.lock() = None;
            _ = link.prepared.set(());
            tokio::select! {
                _ = timeout(TURN_INTERVAL, released) => {}
                _ = link.stop.wait() => {}
            }
        }
        false
    }

    /// A federated queue's link runs where its queue does, and any other where it is claimed.
    async fn take_turn(&mut self) -> bool {
        if let Work::Queue(_, queue) = self.work {
            return queue.operations().has_demand().is_some();
        }
        let (broker, id) = (self.link.broker(), &self.link.id);
        let is_free = || !broker.catalog.read().claims.contains_key(&ClaimKind::Link.key(&[id]));
        if self.claim.is_none() && is_free() {
            self.claim = Claim::take(broker, ClaimKind::Link, id).await.ok().flatten();
        }
        self.claim.is_some()
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        let (link, is_first) = (self.link, std::mem::take(&mut self.is_first_attempt));

        let name_there = link.key.upstream.as_ref().map_or("", |[_, name]| name);
        let prepared = || _ = link.prepared.set(());
        match self.work {
            Work::Shovel(spec, value) => {
                let progress = Progress::load(link, spec);
                progress.save().await?;
                if is_first {
                    shovel::run::prepare(link, spec).await?;
                }
                prepared();
                shovel::run::run(link, spec, &progress, &mut self.remaining).await?;
                if self.remaining == Some(0) {
                    self.delete_shovel(value).await?;
                }
                Ok(())
            }
            Work::Exchange(spec) => {
                prepared();
                federation::exchange::run(link, spec, name_there).await
            }
            Work::Queue(spec, queue) => {
                prepared();
                federation::queue::run(link, spec, queue, name_there).await
            }
            Work::Bridge(spec) | Work::BridgeOfFile(spec, _) => {
                let host_name =
                    if let Work::BridgeOfFile(_, it) = self.work { Some(&**it) } else { None };
                let mut bridge = Bridge::prepare(link, spec, host_name).await?;
                if is_first {
                    bridge.notify_down().await;
                }
                prepared();
                bridge.run().await
            }
        }
    }

    /// A value that has been set meanwhile is another shovel.
    async fn delete_shovel(&self, value: &str) -> Result<(), Failure> {
        let key = &self.link.key;
        let place = [&key.vhost, Component::Shovel.name(), &key.name];
        let delete =
            |current: Option<&LinkParameter>| current.filter(|it| *it.value != *value).cloned();
        self.link.broker().change_link_parameter(None, place, delete).await?;
        tracing::info!(link = ?key.to_string(), "a shovel has moved its messages, and is deleted");
        Ok(())
    }

    /// If another node has the claim, that one cleans up.
    async fn clean_up(&mut self) -> Result<(), Failure> {
        if matches!(self.work, Work::Queue(..)) || !self.take_turn().await {
            return Ok(());
        }
        let link = &Link::for_cleanup(&self.link.shared, &self.link.key);
        match self.work {
            Work::Shovel(..) => shovel::run::clean_up(link).await?,
            Work::Bridge(_) => bridge::run::clean_up(link).await?,
            Work::Exchange(_) | Work::Queue(..) | Work::BridgeOfFile(..) => {}
        }
        match Subscriptions::load(link)
            .or_else(|| Subscriptions::of(&*self.link.subscriptions.lock().take()?))
        {
            Some(subscriptions) => subscriptions.delete_unused(link, None).await,
            None => Ok(()),
        }
    }
}

impl Work {
    fn reconnect(&self) -> Option<Backoff> {
        match self {
            Self::Shovel(spec, _) => spec.transfer.reconnect,
            // RabbitMQ's federation always connects again.
            Self::Exchange(spec) | Self::Queue(spec, _) => {
                spec.transfer.reconnect.or(Some(Backoff::USUAL))
            }
            Self::Bridge(spec) | Self::BridgeOfFile(spec, _) => spec.reconnect(),
        }
    }
}
