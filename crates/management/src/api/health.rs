//! Health checks. One that fails is answered with 503 and its reason.

use std::time::Duration;

use ferrymq_broker::{Address, ConsumerSpec, Draft, Properties, QueueSpec, Role};
use hyper::StatusCode;
use serde_json::json;

use super::messages::fetch;
use crate::answer::{Answer, Error, JSON, document, respond};
use crate::call::Call;
use crate::machine::MEMORY_CAUSE;
use crate::wait;

const SYNC_TIME: Duration = Duration::from_secs(5);

/// Every question of readiness comes down to whether the journal gets synced.
pub(crate) fn in_service(call: &Call) -> Answer {
    let outcome = wait::quorum(call.broker()).and_then(|()| wait::synced(call.broker(), SYNC_TIME));
    verdict(outcome.err().map(|error| error.reason))
}

pub(crate) fn alarms(call: &Call) -> Answer {
    let resources = call.management.resources();
    let memory = resources.has_memory_alarm().then(|| MEMORY_CAUSE.to_owned());
    let disk = if call.has_role(Role::Monitoring) {
        call.management.machine.disk_alarm_cause(&resources)
    } else {
        resources.disk_shortage().map(|(_, shortage)| shortage)
    };
    let unmeasured = resources.disk_free.err().map(|it| format!("cannot measure the disk: {it}"));
    let reasons: Vec<_> = [memory, unmeasured, disk].into_iter().flatten().collect();
    let place = call.broker().cluster().map(|it| format!("on {}, ", it.name())).unwrap_or_default();
    verdict((!reasons.is_empty()).then(|| format!("{place}{}", reasons.join("; "))))
}

pub(crate) fn everything(call: &Call) -> Answer {
    let response = alarms(call)?;
    if response.status().is_success() { in_service(call) } else { Ok(response) }
}

pub(crate) fn port_listener(call: &Call) -> Answer {
    let port: u16 =
        call.part("port").parse().map_err(|_| Error::bad_request("that is not a port"))?;
    let is_open = call.management.node.listeners().iter().any(|it| it.address.port() == port);
    verdict((!is_open).then(|| format!("nothing listens on port {port}")))
}

pub(crate) fn protocol_listener(call: &Call) -> Answer {
    let listeners = call.management.node.listeners();
    let is_missing = |asked: &&str| listeners.iter().all(|it| it.protocol != protocol(asked));
    let asked = call.part("protocols").to_lowercase();
    verdict(asked.split(',').find(is_missing).map(|asked| format!("nothing listens for {asked}")))
}

/// Sends a message through a queue of its own.
pub(crate) fn aliveness(call: &Call) -> Answer {
    if let Err(error) = wait::quorum(call.broker()) {
        return verdict(Some(error.reason));
    }
    let (mut link, spec) = (call.link()?, QueueSpec { exclusive: true, ..QueueSpec::default() });
    let name = format!("aliveness-test-{}", call.broker().unique_name());
    link.topology(|topology| topology.declare_queue(&name, spec))?;
    let (address, properties) =
        (Address::Exchange { name: b"", key: name.as_bytes() }, Properties::default().to_vec());
    link.publish(&Draft {
        address,
        properties: &properties,
        is_untyped: false,
        jms: &[],
        body: b"alive",
    })?;
    let fetched = fetch(call, &mut link, &name, ConsumerSpec::default())?;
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

fn verdict(failure: Option<String>) -> Answer {
    let Some(reason) = failure else { return document(json!({"status": "ok"})) };
    Ok(respond(
        StatusCode::SERVICE_UNAVAILABLE,
        JSON,
        json!({"status": "failed", "reason": reason}).to_string(),
    ))
}
