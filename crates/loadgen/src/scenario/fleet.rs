//! Thousands of devices that each send or get one small message now and then.

use anyhow::Result;

use super::Run;
use super::devices::Devices;
use super::stream::{Load, drive};
use crate::engine::{BATCHES_PER_WINDOW, Engine};
use crate::wire::mqtt::Qos;

const CONNECTIONS: usize = 10_000;
const RATE: u64 = 20_000;

pub fn pairs(run: &mut Run) -> Result<()> {
    let pairs = run.connections(CONNECTIONS).div_ceil(2);
    let devices = Devices::new(run);
    let subscribers = devices.subscribe_in_groups(0..pairs, Qos::AtLeastOnce)?;
    let publisher = |number| {
        let topic = devices.topic(number);
        Ok(run.mqtt('p', number)?.into_publisher(&topic, Qos::AtLeastOnce, &run.body))
    };
    let publishers = (0..pairs).map(publisher).collect::<Result<_>>()?;
    // With this window, each write is one message.
    let mut engine = run.engine(publishers, 1, BATCHES_PER_WINDOW * pairs as u64)?;
    engine.add_subscriber(subscribers)?;
    drive(run, engine, Load::Paced { rate: RATE }, Engine::run_until)
}
