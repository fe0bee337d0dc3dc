//! Health checks. One that fails is answered with 503 and its reason.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrymq_access::{NamePattern, Role};
use ferrymq_api::{Health, HealthStatus};
use ferrymq_message::{Address, Draft, Properties, Resource};
use ferrymq_queue::{ConsumerSpec, QueueSpec, QueueType};
use ferrymq_replication::Cluster;
use hyper::StatusCode;

use super::messages::fetch;
use super::nodes;
use crate::answer::{Answer, Error, Typed, document, respond_json};
use crate::call::ApiCall;
use crate::json::date;
use crate::wait;

const SYNC_TIMEOUT: Duration = Duration::from_secs(5);

/// Every question of readiness comes down to whether the journal gets synced.
pub(crate) async fn in_service(call: &ApiCall) -> Answer<Health> {
    if let Err(error) = wait::check_quorum(call.broker()) {
        return verdict(Some(error.reason));
    }
    let down = Cluster::of(call.broker()).map(Cluster::shards_down).unwrap_or_default();
    if !down.is_empty() {
        return verdict(Some(format!("the shards {down:?} of this node are down")));
    }
    verdict(wait::synced(call.broker(), SYNC_TIMEOUT).await.err().map(|error| error.reason))
}

pub(crate) async fn alarms(call: &ApiCall) -> Answer<Health> {
    let resources = call.on_blocking_pool(|call| Ok(call.state.node.resources())).await?;
    let sees_all = call.has_role(Role::Monitoring);
    let disk = resources.disk_alarm.map(|it| if sees_all { it.cause } else { it.shortage });
    let unmeasured = resources.disk_free.err().map(|it| format!("cannot measure the disk: {it}"));
    let reasons: Vec<_> =
        [resources.memory_alarm, unmeasured, disk].into_iter().flatten().collect();
    let place =
        Cluster::of(call.broker()).map(|it| format!("on {}, ", it.name())).unwrap_or_default();
    verdict((!reasons.is_empty()).then(|| format!("{place}{}", reasons.join("; "))))
}

pub(crate) async fn everything(call: &ApiCall) -> Answer<Health> {
    let answer = alarms(call).await?;
    if answer.response.status().is_success() { in_service(call).await } else { Ok(answer) }
}

pub(crate) async fn port_listener(call: &ApiCall) -> Answer<Health> {
    let port: u16 =
        call.part("port").parse().map_err(|_| Error::bad_request("that is not a port"))?;
    let is_open = call.state.node.listeners().iter().any(|it| it.address.port() == port);
    let failure = (!is_open).then(|| format!("nothing listens on port {port}"));
    verdict_with(Health { port: Some(port), ..Health::default() }, failure)
}

pub(crate) async fn protocol_listener(call: &ApiCall) -> Answer<Health> {
    let listeners = call.state.node.listeners();
    let is_missing = |asked: &&str| listeners.iter().all(|it| it.protocol != protocol(asked));
    let asked = call.part("protocols").to_lowercase();
    let failure = asked.split(',').find(is_missing).map(|it| format!("nothing listens for {it}"));
    let protocols = listeners.iter().map(|it| it.protocol.to_owned()).collect();
    verdict_with(Health { protocols: Some(protocols), ..Health::default() }, failure)
}

pub(crate) async fn connection_limit(call: &ApiCall) -> Answer<Health> {
    let full = call.state.node.listeners().into_iter().find(|it| it.is_full);
    verdict(full.map(|it| format!("{} has as many connections as it may", it.protocol)))
}

pub(crate) async fn certificate_expiration(call: &ApiCall) -> Answer<Health> {
    let (within, unit) = (call.part("within"), call.part("unit"));
    let count: u32 =
        within.parse().map_err(|_| Error::bad_request("the time must be a whole number"))?;
    let days = match unit {
        "days" => 1,
        "weeks" => 7,
        "months" => 31,
        "years" => 366,
        _ => return Err(Error::bad_request("the unit must be days, weeks, months or years")),
    };
    let horizon = call.broker().now() + Duration::from_hours(24 * days) * count;
    let certificates = call.on_blocking_pool(|call| Ok(call.state.node.certificates())).await?;
    let expiring = certificates.into_iter().filter(|it| it.not_after < horizon).map(|it| {
        let end = date(it.not_after).unwrap_or_default();
        format!("the certificate of {} in {} ends at {end}", it.subject, it.file.display())
    });
    let expiring: BTreeSet<_> = expiring.collect();
    verdict((!expiring.is_empty()).then(|| Vec::from_iter(expiring).join("; ")))
}

/// Each quorum queue, or each that the path's virtual host and pattern cover, must have a node.
pub(crate) async fn queue_leaders(call: &ApiCall) -> Answer<Health> {
    let pattern = call.part_if_any("pattern").map(NamePattern::new).transpose()?;
    call.on_blocking_pool(move |call| {
        let vhosts = call.vhosts()?;
        let mut queues = vhosts.iter().flat_map(|vhost| call.broker().catalog.iter_queues(vhost));
        let leaderless = queues.find(|queue| {
            queue.spec.queue_type() == QueueType::Quorum
                && !queue.is_here
                && queue.node.is_none()
                && pattern.as_ref().is_none_or(|it| it.matches(&queue.name))
        });
        verdict(
            leaderless.map(|it| format!("no node runs {}", Resource::queue(&it.vhost, &it.name))),
        )
    })
    .await
}

/// It is not found unless the path names this node.
pub(crate) async fn of_node(call: &ApiCall) -> Answer<Health> {
    if nodes::named(call)? != *call.node_name() {
        return Err(Error::not_found());
    }
    everything(call).await
}

/// Sends a message through a queue of its own.
pub(crate) async fn aliveness(call: &ApiCall) -> Answer<Health> {
    if let Err(error) = wait::check_quorum(call.broker()) {
        return verdict(Some(error.reason));
    }
    let mut gateway = call.gateway()?;
    let spec = QueueSpec { exclusive: true, ..QueueSpec::default() };
    let name = format!("aliveness-test-{}", call.broker().ids.unique_name());
    gateway.topology(|topology| topology.declare_queue(&name, spec)).await?;
    let draft = Draft {
        address: Address::Exchange { name: b"", key: name.as_bytes() },
        properties: &Properties::default().to_vec(),
        has_text_headers: false,
        jms: &[],
        body: b"alive",
    };
    gateway.prefetch_to_publish(&draft).await;
    gateway.publish(&draft)?;
    let fetched = fetch(call, &mut gateway, &name, ConsumerSpec::default()).await?;
    gateway.shut_down().await;
    verdict(fetched.is_none().then(|| "the test message did not arrive".to_owned()))
}

/// RabbitMQ takes several names for each.
fn protocol(name: &str) -> &str {
    match name {
        "amqp091" | "amqp0-9-1" | "amqp0.9.1" => "amqp",
        "amqps" | "amqp/tls" => "amqp/ssl",
        "mqtt3.1" | "mqtt3.1.1" | "mqtt31" | "mqtt311" | "mqtt3_1" | "mqtt3_1_1" => "mqtt",
        "stomp1.0" | "stomp1.1" | "stomp1.2" | "stomp10" | "stomp11" | "stomp12" | "stomp1_0"
        | "stomp1_1" | "stomp1_2" => "stomp",
        "mqtts" | "mqtt/tls" => "mqtt/ssl",
        "stomps" | "stomp/tls" => "stomp/ssl",
        "web-mqtt" | "web_mqtt" => "http/web-mqtt",
        "web-stomp" | "web_stomp" => "http/web-stomp",
        "prometheus" => "http/prometheus",
        "management" | "http_api" => "http",
        other => other,
    }
}

fn verdict(failure: Option<String>) -> Answer<Health> {
    verdict_with(Health::default(), failure)
}

fn verdict_with(health: Health, failure: Option<String>) -> Answer<Health> {
    if failure.is_none() {
        return document(health);
    }
    let failed = Health { status: HealthStatus::Failed, reason: failure, ..health };
    Ok(Typed::new(respond_json(StatusCode::SERVICE_UNAVAILABLE, &failed)))
}
