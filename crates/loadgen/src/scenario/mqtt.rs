//! MQTT scenarios.

use anyhow::Result;

use super::Run;
use super::queues::Queues;
use super::stream::{CONFIRM_WINDOW, LOCKSTEP_PUBLISHERS, Load, WINDOW, measure, measure_beside};
use crate::wire::Publisher;
use crate::wire::amqp::Acks;
use crate::wire::mqtt::{Qos, Version};

pub const FANOUT_SUBSCRIBERS: usize = 100;
pub const FANOUT_WINDOW: u64 = 500;
const FANIN_PUBLISHERS: usize = 500;
const FANIN_WINDOW: u64 = 50_000;

pub fn qos0(run: &mut Run) -> Result<()> {
    one_to_many(run, Qos::AtMostOnce, 1, Load::Flood { window: WINDOW })
}

pub fn qos1(run: &mut Run) -> Result<()> {
    one_to_many(run, Qos::AtLeastOnce, 1, Load::Flood { window: CONFIRM_WINDOW })
}

pub fn qos2(run: &mut Run) -> Result<()> {
    one_to_many(run, Qos::ExactlyOnce, 1, Load::Flood { window: CONFIRM_WINDOW })
}

pub fn with_properties(run: &mut Run) -> Result<()> {
    run.mqtt_version = Version::V5;
    qos0(run)
}

pub fn fanout(run: &mut Run) -> Result<()> {
    one_to_many(run, Qos::AtMostOnce, FANOUT_SUBSCRIBERS, Load::Flood { window: FANOUT_WINDOW })
}

pub fn latency(run: &mut Run) -> Result<()> {
    one_to_many(run, Qos::AtMostOnce, 1, Load::LATENCY)
}

pub fn latency_in_flood(run: &mut Run) -> Result<()> {
    let mut pair = |index| {
        let subscriber =
            run.mqtt('s', index)?.into_subscriber(&run.topic(index), Qos::AtMostOnce)?;
        let mut engine = run.engine(vec![publisher(run, index, Qos::AtMostOnce)?], 1, WINDOW)?;
        engine.add_subscriber([subscriber]).map(|()| engine)
    };
    let bystanders = pair(0)?;
    let flood = pair(1)?;
    measure_beside(run, bystanders, flood)
}

pub fn fanin(run: &mut Run) -> Result<()> {
    many_to_one(run, Qos::AtMostOnce, FANIN_PUBLISHERS, FANIN_WINDOW)
}

pub fn lockstep(run: &mut Run) -> Result<()> {
    many_to_one(run, Qos::AtLeastOnce, LOCKSTEP_PUBLISHERS, LOCKSTEP_PUBLISHERS as u64)
}

pub fn new_topics(run: &mut Run) -> Result<()> {
    let subscriber = run.mqtt('s', 0)?.into_subscriber(&run.topic("0/+"), Qos::AtMostOnce)?;
    let publisher = run.mqtt('p', 0)?.into_publisher_to_new_topics(&run.topic(0), &run.body);
    measure(run, vec![publisher], vec![subscriber], Load::Flood { window: WINDOW })
}

pub fn to_amqp(run: &mut Run) -> Result<()> {
    let name = run.name(0);
    let mut queues = Queues::new(run.target);
    let mut connection = queues.declare(&name, "classic")?;
    connection.bind(&name, "amq.topic", std::slice::from_ref(&name))?;
    let consumer = connection.into_consumer(&name, Acks::Automatic)?;
    let publisher = publisher(run, 0, Qos::AtMostOnce)?;
    measure(run, vec![publisher], vec![consumer], Load::Flood { window: WINDOW })
}

fn one_to_many(run: &mut Run, qos: Qos, count: usize, load: Load) -> Result<()> {
    let subscribe = |index| run.mqtt('s', index)?.into_subscriber(&run.topic(0), qos);
    let subscribers = (0..count).map(subscribe).collect::<Result<_>>()?;
    let publisher = publisher(run, 0, qos)?;
    measure(run, vec![publisher], subscribers, load)
}

fn many_to_one(run: &mut Run, qos: Qos, count: usize, window: u64) -> Result<()> {
    let subscriber = run.mqtt('s', 0)?.into_subscriber(&run.topic('+'), qos)?;
    let publishers = (0..count).map(|index| publisher(run, index, qos)).collect::<Result<_>>()?;
    measure(run, publishers, vec![subscriber], Load::Flood { window })
}

/// Publishes to `run.topic(index)`.
pub fn publisher(run: &Run, index: usize, qos: Qos) -> Result<Publisher> {
    Ok(run.mqtt('p', index)?.into_publisher(&run.topic(index), qos, &run.body))
}
