//! The queues and sessions in which other brokers collect messages for a link.
//!
//! One that is left behind grows for ever. So each is remembered from when it is made until it is
//! deleted, which may be long after its link has gone.

use std::time::Duration;

use ferrymq_message::Refusal;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::amqp::own_queue::OwnQueue;
use crate::bridge::far_session::FarSession;
use crate::failure::Failure;
use crate::key::LinkKey;
use crate::link::Link;
use crate::memory::Remembered;
use crate::plan::Work;

const DELETING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Subscription {
    Queue(OwnQueue),
    Session(FarSession),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subscriptions {
    pub key: LinkKey,
    all: Vec<Subscription>,
    /// The second since which one of them has failed to be deleted.
    pub failing_since: Option<u64>,
}

impl Remembered for Subscriptions {
    const COMPONENT: &str = "link-subscriptions";

    fn name(link: &Link) -> &str {
        &link.id
    }
}

impl Subscription {
    pub(crate) async fn remember(self, link: &Link) -> Result<(), Refusal> {
        let add = |stored: Option<Subscriptions>| {
            let (mut all, failing_since) =
                stored.map(|it| (it.all, it.failing_since)).unwrap_or_default();
            match all.iter_mut().find(|it| it.is_same(&self)) {
                Some(known) => known.clone_from(&self),
                None => all.push(self.clone()),
            }
            Some(Subscriptions { key: link.key.clone(), all, failing_since })
        };
        Subscriptions::update(link, add).await?;
        Subscriptions::copy_to(link);
        Ok(())
    }

    pub(crate) async fn forget(&self, link: &Link) -> Result<(), Refusal> {
        let remove = |stored: Option<Subscriptions>| {
            let mut stored = stored?;
            stored.all.retain(|it| !it.is_same(self));
            stored.failing_since = None;
            (!stored.all.is_empty()).then_some(stored)
        };
        Subscriptions::update(link, remove).await?;
        Subscriptions::copy_to(link);
        Ok(())
    }

    /// The login may differ.
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Queue(one), Self::Queue(other)) => one.is_same(other),
            (Self::Session(one), Self::Session(other)) => one.is_same(other),
            _ => false,
        }
    }

    fn is_used_by(&self, work: &Work) -> bool {
        match (self, work) {
            (Self::Queue(queue), Work::Shovel(spec, _)) => {
                queue.binding.as_ref().map(|[name, key]| [&**name, key]) == spec.source.binding()
                    && queue.is_at_one_of(&spec.source_uris)
            }
            (Self::Queue(queue), Work::Exchange(spec)) => queue.is_at_one_of(&spec.uris),
            (Self::Session(session), Work::Bridge(spec)) => session.is_used_by(spec),
            _ => true,
        }
    }
}

impl Subscriptions {
    pub(crate) fn failing_from(self, second: u64) -> Self {
        Self { failing_since: Some(second), ..self }
    }

    pub(crate) fn copy_to(link: &Link) {
        *link.subscriptions.lock() = link.broker().catalog.link_parameter(
            &link.key.vhost,
            Self::COMPONENT,
            Self::name(link),
        );
    }

    /// Those that the link does not use for its present `work`. A link that is deleted has none.
    pub(crate) fn unused(self, work: Option<&Work>) -> Vec<Subscription> {
        let is_unused = |it: &Subscription| work.is_none_or(|work| !it.is_used_by(work));
        self.all.into_iter().filter(is_unused).collect()
    }

    /// Tries each that is [unused](Self::unused). The error is that of the last that fails.
    pub(crate) async fn delete_unused(
        self,
        link: &Link,
        work: Option<&Work>,
    ) -> Result<(), Failure> {
        let mut outcome = Ok(());
        for subscription in self.unused(work) {
            let deleting = async {
                match &subscription {
                    Subscription::Queue(queue) if work.is_some() => queue.retire(link).await,
                    Subscription::Queue(queue) => queue.delete(link).await,
                    Subscription::Session(session) => session.delete(link).await,
                }
            };
            match timeout(DELETING_TIME, deleting).await {
                Ok(Ok(())) => subscription.forget(link).await?,
                Ok(Err(failure)) => outcome = Err(failure),
                Err(_) => outcome = Err(Failure::new("the far side does not answer")),
            }
        }
        outcome
    }
}
