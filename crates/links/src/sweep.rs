//! Deleting the subscriptions that links have left behind, until that works.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_api::LinkState;
use ferrymq_broker::Claim;
use ferrymq_catalog::ClaimKind;
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::bridge;
use crate::failure::Failure;
use crate::key::{LinkKey, LinkKind};
use crate::link::Link;
use crate::links::{Links, Standing};
use crate::memory::Remembered;
use crate::subscriptions::Subscriptions;

const REST: Duration = Duration::from_secs(1);
/// Another node may have gone with its sweep unfinished.
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A broker that has been out of reach for so long is taken to have gone for good.
const PATIENCE: Duration = Duration::from_hours(7 * 24);

struct Retry {
    due: Instant,
    backoff: Backoff,
}

pub(crate) async fn keep_sweeping(links: &Arc<Links>) {
    let mut retries = BTreeMap::<LinkKey, Retry>::new();
    loop {
        sleep(REST).await;
        let keys = with_unused_subscriptions(links).await;
        retries.retain(|key, _| keys.contains(key));
        for key in keys {
            if retries.get(&key).is_some_and(|it| it.due > Instant::now()) {
                continue;
            }
            let link = Link::for_cleanup(&links.shared, &key);
            let now = Instant::now();
            let retry = retries.entry(key).or_insert(Retry { due: now, backoff: Backoff::USUAL });
            if let Err(failure) = sweep(links, &link).await {
                link.note_error(&format_args!("cannot clean up after it yet: {failure}"));
            }
            retry.due = Instant::now() + retry.backoff.next_wait();
        }
        let next =
            retries.values().map(|it| it.due.saturating_duration_since(Instant::now())).min();
        _ = timeout(next.unwrap_or(LONGEST_REST), links.shared.sweep_wanted.notified()).await;
    }
}

async fn with_unused_subscriptions(links: &Links) -> BTreeSet<LinkKey> {
    let catalog = &links.shared.broker.catalog;
    let parameters: Vec<_> =
        catalog.vhosts().iter().flat_map(|it| catalog.link_parameters(&it.name)).collect();
    // Each of these was stored after its link was made, so the plan now knows that link.
    links.shared.watch.caught_up().await;
    let of_links = parameters.iter().filter(|it| *it.component == *Subscriptions::COMPONENT);
    let key_if_unused = |stored: Subscriptions| {
        let key = stored.key.clone();
        let unused = match links.standing(&key) {
            Standing::Current(handle) if handle.runs_here() => {
                stored.unused(Some(&handle.planned.work))
            }
            Standing::Deleted => stored.unused(None),
            Standing::Current(_) | Standing::LeftOut => return None,
        };
        (!unused.is_empty()).then_some(key)
    };
    of_links.filter_map(|it| key_if_unused(Subscriptions::of(it)?)).collect()
}

async fn sweep(links: &Links, link: &Link) -> Result<(), Failure> {
    let mut claim = None;
    if matches!(links.standing(&link.key), Standing::Deleted) {
        // No node starts a new link of that name meanwhile.
        claim = Claim::take(link.broker(), ClaimKind::Link, &link.id).await?;
        links.shared.watch.caught_up().await;
    }
    let planned = match links.standing(&link.key) {
        // Only a link that consumes shows which queue is its present one.
        Standing::Current(it) if it.link.state() == Some(LinkState::Running) => Some(it.planned),
        Standing::Deleted if claim.is_some() => None,
        _ => return Ok(()),
    };
    let work = planned.as_ref().map(|it| &it.work);
    let Some(subscriptions) = Subscriptions::load(link) else { return Ok(()) };
    if work.is_none() && link.key.kind == LinkKind::Bridge {
        bridge::run::clean_up(link).await?;
    }
    let Err(failure) = subscriptions.clone().delete_unused(link, work).await else { return Ok(()) };
    let now = link.broker().now().as_secs();
    let since = subscriptions.failing_since.unwrap_or(now);
    if now.saturating_sub(since) < PATIENCE.as_secs() {
        Subscriptions::update(link, |stored| Some(stored?.failing_from(since))).await?;
        return Err(failure);
    }
    tracing::warn!(link = ?link.to_string(), cause = ?failure.to_string(), "a link's queue or session at the far side is left there");
    for subscription in subscriptions.unused(work) {
        subscription.forget(link).await?;
    }
    Ok(())
}
