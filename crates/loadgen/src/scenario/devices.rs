//! Many MQTT clients that each have a topic of their own.

use std::ops::Range;

use anyhow::{Context, Result};

use super::Run;
use crate::engine::{Engine, Pace};
use crate::link::Target;
use crate::wire::Client;
use crate::wire::mqtt::{Connection, Qos, Version};

/// Handshakes under way at once; below the listen backlog of common brokers.
pub const AT_ONCE: usize = 50;

/// This borrows nothing from its run, so that another thread can use it.
pub struct Devices<'a> {
    target: Target<'a>,
    id_prefix: String,
    topic_prefix: String,
}

impl<'a> Devices<'a> {
    pub fn new(run: &Run<'a>) -> Self {
        Self {
            target: run.target,
            id_prefix: run.client_id('d', ""),
            topic_prefix: run.topic("device/"),
        }
    }

    pub fn client_id(&self, number: usize) -> String {
        format!("{}{number}", self.id_prefix)
    }

    pub fn topic(&self, number: usize) -> String {
        format!("{}{number}", self.topic_prefix)
    }

    /// Connects them side by side with clean sessions, and subscribes each to its topic.
    pub fn subscribe(&self, numbers: Range<usize>, qos: Qos) -> Result<Vec<Connection>> {
        let connect =
            |number| Connection::send_connect(self.target, &self.client_id(number), Version::V3);
        let mut group = numbers.clone().map(connect).collect::<Result<Vec<_>>>()?;
        for (connection, number) in group.iter_mut().zip(numbers) {
            connection.await_connack()?;
            connection.send_subscribe(&self.topic(number), qos)?;
        }
        for connection in &mut group {
            connection.await_suback(qos)?;
        }
        Ok(group)
    }

    /// Does what [`subscribe`](Self::subscribe) does, [`AT_ONCE`] at a time.
    pub fn subscribe_in_groups(&self, numbers: Range<usize>, qos: Qos) -> Result<Vec<Client>> {
        let mut clients = Vec::with_capacity(numbers.len());
        for first in numbers.clone().step_by(AT_ONCE) {
            let group = self
                .subscribe(first..numbers.end.min(first + AT_ONCE), qos)
                .with_context(|| format!("after {first} connections"))?;
            clients.extend(group.into_iter().map(Connection::into_client));
        }
        Ok(clients)
    }
}

/// Sends `subscriber` one message on `topic`, and returns whether that arrived.
pub fn is_reached(run: &Run, subscriber: Client, topic: &str) -> Result<bool> {
    let publisher = run.mqtt('p', 0)?.into_publisher(topic, Qos::AtMostOnce, &run.body);
    let mut engine = Engine::new(vec![publisher], 1, run.body.len())?;
    engine.add_subscriber([subscriber])?;
    engine.pace = Pace::UpTo(1);
    engine.finish(run.target.deadline)?;
    Ok(engine.ledger.missing() == 0)
}
