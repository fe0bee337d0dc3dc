//! The MQTT QoS 0 scenarios with the relay in place of a broker.

use anyhow::Result;

use super::Run;
use super::mqtt::{FANOUT_SUBSCRIBERS, FANOUT_WINDOW};
use super::stream::{Load, WINDOW, measure};
use crate::relay::Relay;
use crate::wire::mqtt::{Connection, Qos};

pub fn one_to_one(run: &mut Run) -> Result<()> {
    relayed(run, 1, Load::Flood { window: WINDOW })
}

pub fn fanout(run: &mut Run) -> Result<()> {
    relayed(run, FANOUT_SUBSCRIBERS, Load::Flood { window: FANOUT_WINDOW })
}

pub fn latency(run: &mut Run) -> Result<()> {
    relayed(run, 1, Load::LATENCY)
}

fn relayed(run: &mut Run, outputs: usize, load: Load) -> Result<()> {
    let relay = Relay::start(outputs, run.options.relay_cpu, run.target.deadline)?;
    run.broker = Some(relay.probe);
    let source = Connection::assume(relay.input);
    let publisher = source.into_publisher(&run.topic(0), Qos::AtMostOnce, &run.body);
    let subscribers = relay.outputs.into_iter().map(|link| Connection::assume(link).into_client());
    let outcome = measure(run, vec![publisher], subscribers.collect(), load);
    // The relay is a thread, so the memory measured was this program's.
    run.report.unset_memory();
    outcome
}
