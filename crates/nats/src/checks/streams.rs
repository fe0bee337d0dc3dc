//! Whether the streams still have the settings that they were founded with, where those matter.
//! An operator's tools can change them, and a restored backup may have others.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::connection::Nats;
use crate::stream::{JetStream, REPLICAS};

const AT_ONCE: usize = 32;
/// A start waits no longer for streams that have no leader.
const START_TIME: Duration = Duration::from_secs(5);
/// A running node looks at one stream after another, so the cost is the same for any number.
const INTERVAL: Duration = Duration::from_secs(1);

/// At any of these NATS deletes records of a log, or refuses them.
const LIMITS: [&str; 5] =
    ["max_age", "max_bytes", "max_msgs", "max_msgs_per_subject", "max_msg_size"];
/// With any of these a log cannot be written or shortened.
const SWITCHES: [&str; 3] = ["sealed", "no_ack", "deny_purge"];

pub(super) async fn check_all(nats: &Nats, shards: u16) -> Result<(), Error> {
    let checks = stream::iter(all(nats, shards)).map(check).buffer_unordered(AT_ONCE);
    timeout(START_TIME, checks.try_collect()).await.unwrap_or(Ok(()))
}

pub(super) async fn watch(nats: &Nats, shards: u16) -> Result<Infallible, Error> {
    loop {
        for stream in all(nats, shards) {
            sleep(INTERVAL).await;
            check(stream).await?;
        }
    }
}

fn all(nats: &Nats, shards: u16) -> Vec<JetStream> {
    let logs = (0..shards).map(|number| JetStream::shard(nats, number));
    [JetStream::catalog(nats), JetStream::quorum_probes(nats)].into_iter().chain(logs).collect()
}

/// A stream that does not answer stores nothing either, so its check can wait for the next round.
async fn check(stream: JetStream) -> Result<(), Error> {
    let Ok(info) = stream.try_info().await else { return Ok(()) };
    let is_log = stream.name != JetStream::quorum_probes(&stream.nats).name;
    match fault(&info.config, is_log) {
        Some(fault) => Err(Error::UnsafeStream { stream: stream.name, fault }),
        None => Ok(()),
    }
}

fn fault(config: &Value, is_log: bool) -> Option<String> {
    let needs =
        |key: &str, wanted: &str| Some(format!("has {key} = {}, and needs {wanted}", config[key]));
    if config["num_replicas"].as_u64() < Some(REPLICAS) {
        needs("num_replicas", &format!("at least {REPLICAS}"))
    } else if !is_log {
        None
    } else if config["storage"] != "file" {
        needs("storage", "\"file\"")
    } else if config["retention"] != "limits" {
        needs("retention", "\"limits\"")
    } else if let Some(key) = LIMITS.into_iter().find(|key| config[key].as_i64() > Some(0)) {
        needs(key, "no such limit")
    } else {
        needs(SWITCHES.into_iter().find(|key| config[key] == true)?, "false")
    }
}
