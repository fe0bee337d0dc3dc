//! How much of its storage the nodes' account in NATS has used, if it has a limit.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use tokio::time::sleep;

use crate::connection::{Nats, Retry};
use crate::storage::{Limiter, Usage};
use crate::stream::REPLICAS;
use crate::timeouts::RECHECK_PAUSE;

/// An account that has no limit may be given one.
const UNLIMITED_INTERVAL: Duration = Duration::from_secs(10);

/// The answer to `$JS.API.INFO`.
#[derive(Deserialize)]
struct Account {
    #[serde(flatten)]
    whole: Tier,
    #[serde(default)]
    tiers: HashMap<String, Tier>,
}

#[derive(Deserialize)]
struct Tier {
    /// Every replica counts.
    storage: u64,
    limits: Limits,
}

#[derive(Deserialize)]
struct Limits {
    /// The value is negative for no limit, and zero for the whole of an account that has tiers.
    max_storage: i64,
}

impl Account {
    /// NATS takes the limit of a tier once for each replica.
    fn usage(&self) -> Option<Usage> {
        let (tier, copies) = match self.tiers.get(&format!("R{REPLICAS}")) {
            Some(tier) => (tier, REPLICAS),
            None => (&self.whole, 1),
        };
        let limit = u64::try_from(tier.limits.max_storage).ok().filter(|it| *it > 0)?;
        Some(Usage { used: tier.storage / copies, limit })
    }
}

pub(super) async fn watch(nats: &Nats) -> Infallible {
    let mut retry = Retry::new();
    loop {
        match nats.request::<Account>("$JS.API.INFO", None, Bytes::new(), &mut retry).await {
            Ok(account) => {
                nats.storage.note_reading(Limiter::Account, account.usage());
                match account.usage() {
                    Some(_) => nats.storage.until_reading_is_due().await,
                    None => sleep(UNLIMITED_INTERVAL).await,
                }
                retry = Retry::new();
            }
            Err(error) => {
                nats.storage.note_reading(Limiter::Account, None);
                retry.pause("read the account's limits", error).await;
                sleep(RECHECK_PAUSE).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tier_limits_each_replica_and_a_plain_account_their_sum() {
        let usage = |answer| {
            let account: Account = serde_json::from_value(answer).unwrap();
            account.usage().map(|it| (it.used, it.limit))
        };
        let tier = |limit| json!({"storage": 30, "limits": {"max_storage": limit}});
        let mut tiered = tier(0);
        tiered["tiers"] = json!({"R1": tier(5), "R3": tier(100)});
        assert_eq!(usage(tier(-1)), None);
        assert_eq!(usage(tier(100)), Some((30, 100)));
        assert_eq!(usage(tiered), Some((10, 100)));
    }
}
