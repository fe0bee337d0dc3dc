//! How much of its time to live a message has used at the source.
//!
//! No protocol tells when a message entered its queue, so that is read from the times that it
//! carries. An age that is too high would expire it early, so a doubtful time is not believed.

use std::collections::HashMap;
use std::time::Duration;

use ferrymq_api::{QueueSettings, QueueSummary};
use ferrymq_message::{Properties, Table, Timestamp, Value as Field};
use ferrymq_task::{Clock, SystemClock};
use indicatif::ProgressBar;
use serde_json::Value;

use super::amqp::Delivery;
use super::target::{is_stream, limit, setting, vhost};
use crate::http::{if_found, path};
use crate::output::remark;
use crate::{Control, Error};

/// The header of RabbitMQ's `set_header_timestamp` interceptor.
const RECEIVED: &str = "timestamp_in_ms";
/// Allows for two clocks that differ, and for the time that a message spends on its way here.
const SLACK: Duration = Duration::from_secs(5);

/// Finds the ages of one queue's messages.
#[derive(Default)]
pub(super) struct Ages {
    /// The routes of the queues that messages were dead-lettered from, by name.
    dead_letter_routes: HashMap<String, Option<DeadLetterRoute>>,
    has_warned: bool,
}

struct DeadLetterRoute {
    exchange: String,
    key: Option<String>,
}

impl DeadLetterRoute {
    fn of(queue: &QueueSettings) -> Option<Self> {
        let text = |key| setting(queue, key).find_map(Value::as_str);
        Some(Self {
            exchange: text("dead-letter-exchange")?.to_owned(),
            key: text("dead-letter-routing-key").map(str::to_owned),
        })
    }

    fn has_brought(&self, delivery: &Delivery, death: Table) -> bool {
        let has_key = match (&self.key, death.get("routing-keys")) {
            (Some(key), _) => *key == delivery.key,
            (None, Some(Field::Array(keys))) => {
                keys.iter().any(|key| key.as_str() == Some(&delivery.key))
            }
            (None, _) => false,
        };
        has_key && self.exchange == delivery.exchange
    }
}

impl Ages {
    /// `summary` is of the queue here. An age that is unknown counts as zero, and
    /// the first of those gets the queue named.
    pub(super) fn of(
        &mut self,
        deliveries: &[Delivery],
        summary: &QueueSummary,
        broker: &Control,
        progress: &ProgressBar,
    ) -> Result<Vec<Duration>, Error> {
        let queue = &summary.settings;
        let queue_ttl = limit(queue, "message-ttl").map(Duration::from_millis);
        let mut ages = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            let properties = Properties::decode(&delivery.properties).unwrap_or_default();
            let ttl = properties.time_to_live().into_iter().chain(queue_ttl).min();
            let Some(ttl) = ttl.filter(|_| !is_stream(summary)) else {
                ages.push(Duration::ZERO);
                continue;
            };
            let arrival = self.arrival(delivery, &properties, queue, broker)?;
            let age = arrival.and_then(|it| plausible_age(it, ttl, SystemClock.now()));
            if age.is_none() && !std::mem::replace(&mut self.has_warned, true) {
                progress.suspend(|| {
                    remark(format_args!(
                        "Warning: {} in {} has messages of unknown age, whose time to live of {} s \
                         starts anew",
                        queue.definition.name,
                        vhost(queue),
                        ttl.as_secs_f64()
                    ));
                });
            }
            ages.push(age.unwrap_or_default());
        }
        Ok(ages)
    }

    fn arrival(
        &mut self,
        delivery: &Delivery,
        properties: &Properties,
        queue: &QueueSettings,
        broker: &Control,
    ) -> Result<Option<Timestamp>, Error> {
        // Its other times are from before it died.
        if let Some(Field::Array(deaths)) = properties.header("x-death") {
            let Some(Field::Table(latest)) = deaths.iter().next() else { return Ok(None) };
            return self.time_of_death(delivery, latest, queue, broker);
        }
        if let Some(millis) = properties.header(RECEIVED).and_then(Field::as_integer) {
            return Ok(millis.try_into().ok().map(Timestamp));
        }
        // A publisher may give the time of an earlier event, so nothing is destroyed on its word.
        let is_kept_at_expiry = DeadLetterRoute::of(queue).is_some();
        Ok(properties.timestamp.filter(|_| is_kept_at_expiry).map(end_of_second))
    }

    /// Gives `None` unless that death brought it to `queue`. A client may have published it again with
    /// its old headers, and of repeated deaths RabbitMQ gives the time of the first.
    fn time_of_death(
        &mut self,
        delivery: &Delivery,
        death: Table,
        queue: &QueueSettings,
        broker: &Control,
    ) -> Result<Option<Timestamp>, Error> {
        let (Some(died_in), Some(Field::Timestamp(seconds)), Some(1)) = (
            death.get("queue").and_then(Field::as_str).filter(|it| !it.is_empty()),
            death.get("time"),
            death.get("count").and_then(Field::as_integer),
        ) else {
            return Ok(None);
        };
        if !self.dead_letter_routes.contains_key(died_in) {
            let path = path!("/api/queues/{}/{}", vhost(queue), died_in);
            let route = if_found(broker.read(path))?.as_ref().and_then(DeadLetterRoute::of);
            self.dead_letter_routes.insert(died_in.to_owned(), route);
        }
        let route = self.dead_letter_routes[died_in].as_ref();
        let is_cause = *queue.definition.name != *died_in
            && route.is_some_and(|it| it.has_brought(delivery, death));
        Ok(is_cause.then(|| end_of_second(seconds)))
    }
}

fn end_of_second(seconds: u64) -> Timestamp {
    Timestamp(seconds.saturating_add(1).saturating_mul(1000))
}

/// The source delivers nothing that has expired, so a time that says otherwise is not its arrival.
fn plausible_age(arrival: Timestamp, ttl: Duration, now: Timestamp) -> Option<Duration> {
    (arrival <= now + SLACK && now <= arrival + ttl + SLACK).then(|| now.since(arrival))
}

/// Tells the operator of these while there is still time to let them run empty at the source.
pub(super) fn name_queues_with_ttl(broker: &Control) -> anyhow::Result<()> {
    let path =
        "/api/queues?columns=vhost,name,durable,auto_delete,arguments,effective_policy_definition";
    let queues: Vec<QueueSettings> = broker.read(path)?;
    for queue in queues.iter().filter(|queue| limit(queue, "message-ttl").is_some()) {
        remark(format_args!(
            "Warning: {} in {} has a time to live, which starts anew for moved messages of unknown age",
            queue.definition.name,
            vhost(queue)
        ));
    }
    Ok(())
}
