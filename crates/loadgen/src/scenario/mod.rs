//! The scenarios, by name.

mod amqp;
mod backlog;
mod ceiling;
mod churn;
mod devices;
mod fleet;
mod idle;
mod many;
mod mqtt;
mod phase;
mod queues;
mod run;
mod stomp;
mod storm;
mod stream;

use anyhow::Result;

use crate::options::Options;
use crate::report::Report;
use run::Run;

#[derive(Clone, Copy)]
pub struct Scenario {
    name: &'static str,
    body: fn(&mut Run) -> Result<()>,
}

/// The scenarios that one argument names.
pub type Selection = Vec<Scenario>;

const fn scenario(name: &'static str, body: fn(&mut Run) -> Result<()>) -> Scenario {
    Scenario { name, body }
}

const ALL: &[Scenario] = &[
    scenario("amqp-transient", amqp::transient),
    scenario("amqp-acked", amqp::acked),
    scenario("amqp-durable", amqp::durable),
    scenario("amqp-fanout", amqp::fanout),
    scenario("amqp-1k", |run| amqp::transient(run.with_size(1 << 10))),
    scenario("amqp-64k", |run| amqp::transient(run.with_size(64 << 10))),
    scenario("amqp-lockstep", amqp::lockstep),
    scenario("amqp-queues", amqp::parallel_queues),
    scenario("amqp-tls", |run| amqp::transient(run.with_tls()?)),
    scenario("stomp-queue", stomp::queue),
    scenario("stomp-topic", stomp::topic),
    scenario("webstomp-fanout", stomp::web_fanout),
    scenario("mqtt-qos0", mqtt::qos0),
    scenario("mqtt-qos1", mqtt::qos1),
    scenario("mqtt-qos2", mqtt::qos2),
    scenario("mqtt-fanout", mqtt::fanout),
    scenario("mqtt-fanin", mqtt::fanin),
    scenario("mqtt-to-amqp", mqtt::to_amqp),
    scenario("mqtt-1k", |run| mqtt::qos0(run.with_size(1 << 10))),
    scenario("mqtt-64k", |run| mqtt::qos0(run.with_size(64 << 10))),
    scenario("mqtt-lockstep", mqtt::lockstep),
    scenario("mqtt-topics", mqtt::new_topics),
    scenario("mqtt-properties", mqtt::with_properties),
    scenario("mqtt-tls", |run| mqtt::qos0(run.with_tls()?)),
    scenario("mqtt-fleet", fleet::pairs),
    scenario("mqtt-churn", churn::during_fanout),
    scenario("mqtt-storm", storm::reconnect),
    scenario("latency-amqp", amqp::latency),
    scenario("latency-mqtt", mqtt::latency),
    scenario("latency-flood", mqtt::latency_in_flood),
    scenario("backlog", backlog::fill_and_drain),
    scenario("backlog-fill", backlog::fill_only),
    scenario("backlog-drain", backlog::drain_only),
    scenario("many-queues", many::queues),
    scenario("many-bindings", many::bindings),
    scenario("many-retained", many::retained),
    scenario("ceiling", ceiling::one_to_one),
    scenario("ceiling-fanout", ceiling::fanout),
    scenario("ceiling-latency", ceiling::latency),
    // Last, because a broker may take minutes to get over it.
    scenario("idle-connections", idle::connections),
];

impl Scenario {
    /// A failure is part of the report, after whatever was measured before it.
    pub fn run(&self, options: &Options) -> Report {
        let mut run = Run::new(options);
        if let Some(peer) = &options.peer {
            run.report.set("peer", peer.as_str());
        }
        run.report.set("scenario", self.name);
        run.report.set("size", options.size);
        if let Err(error) = run.await_quiet_broker().and_then(|()| (self.body)(&mut run)) {
            run.report.set_error(&error);
        }
        run.report
    }
}

/// The scenario called `name`, or else those whose first word it is.
pub fn select(name: &str) -> Result<Selection, &'static str> {
    if let Some(exact) = ALL.iter().find(|scenario| scenario.name == name) {
        return Ok(vec![*exact]);
    }
    let in_group = |s: &&Scenario| name == "all" || s.name.split('-').next() == Some(name);
    let group: Selection = ALL.iter().filter(in_group).copied().collect();
    if group.is_empty() { Err("no such scenario") } else { Ok(group) }
}

pub fn help() -> String {
    ALL.iter().fold("Scenarios:".to_owned(), |text, scenario| text + "\n  " + scenario.name)
}
