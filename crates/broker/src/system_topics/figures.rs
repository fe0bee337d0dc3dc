//! From what has been measured to topics and their values.

use std::time::Duration;

use ferrymq_message::{Message, MessageParts, Timestamp};

/// The periods of the load averages, in minutes.
const LOAD_MINUTES: [u32; 3] = [1, 5, 15];

/// One virtual host at one moment.
#[derive(Default, Clone, Copy)]
pub(crate) struct Measurement {
    pub uptime: Duration,
    pub memory: u64,
    pub connected: u64,
    pub most_connected: u64,
    pub offline: u64,
    pub expired: u64,
    pub subscriptions: u64,
    pub shared_subscriptions: u64,
    pub retained: u64,
    pub stored: u64,
    pub stored_bytes: u64,
    pub connections: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub published: u64,
    pub published_bytes: u64,
    pub delivered: u64,
    pub delivered_bytes: u64,
    pub dropped: u64,
}

/// A message for each topic, always in the same order.
pub(crate) type Figures = [Message];

/// What the figures need of earlier measurements.
#[derive(Default)]
pub(super) struct History {
    last: Measurement,
    most_memory: u64,
    /// For each of [`Measurement::loads`] and each period, the moving average for a minute.
    averages: [[f64; LOAD_MINUTES.len()]; 9],
}

impl Measurement {
    fn loads(&self) -> [(&'static str, u64); 9] {
        [
            ("bytes/received", self.bytes_received),
            ("bytes/sent", self.bytes_sent),
            ("connections", self.connections),
            ("messages/received", self.published),
            ("messages/sent", self.delivered),
            ("publish/dropped", self.dropped),
            ("publish/received", self.published),
            ("publish/sent", self.delivered),
            ("sockets", self.connections),
        ]
    }
}

impl History {
    pub(super) fn add(&mut self, mut new: Measurement, now: Timestamp) -> Vec<Message> {
        // A connection that closes during a measurement is missed by it.
        new.bytes_received = new.bytes_received.max(self.last.bytes_received);
        new.bytes_sent = new.bytes_sent.max(self.last.bytes_sent);
        self.most_memory = self.most_memory.max(new.memory);
        let mut values = vec![
            ("version".to_owned(), format!("ferrymq version {}", env!("CARGO_PKG_VERSION"))),
            ("uptime".to_owned(), format!("{} seconds", new.uptime.as_secs())),
        ];
        let counts = self.counts(&new);
        values.extend(counts.map(|(topic, count)| (topic.to_owned(), count.to_string())));
        self.update_averages(&new);
        for ((name, _), averages) in new.loads().iter().zip(&self.averages) {
            for (minutes, average) in LOAD_MINUTES.iter().zip(averages) {
                values.push((format!("load/{name}/{minutes}min"), format!("{average:.2}")));
            }
        }
        self.last = new;
        values.iter().map(|(topic, value)| message(topic, value, now)).collect()
    }

    fn counts(&self, new: &Measurement) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("clients/total", new.connected + new.offline),
            ("clients/maximum", new.most_connected),
            ("clients/connected", new.connected),
            ("clients/active", new.connected),
            ("clients/disconnected", new.offline),
            ("clients/inactive", new.offline),
            ("clients/expired", new.expired),
            ("heap/current", new.memory),
            ("heap/maximum", self.most_memory),
            ("messages/stored", new.stored),
            ("store/messages/count", new.stored),
            ("store/messages/bytes", new.stored_bytes),
            ("subscriptions/count", new.subscriptions),
            ("shared_subscriptions/count", new.shared_subscriptions),
            ("retained messages/count", new.retained),
            ("messages/received", new.published),
            ("messages/sent", new.delivered),
            ("publish/messages/received", new.published),
            ("publish/messages/sent", new.delivered),
            ("publish/messages/dropped", new.dropped),
            ("publish/bytes/received", new.published_bytes),
            ("publish/bytes/sent", new.delivered_bytes),
            ("bytes/received", new.bytes_received),
            ("bytes/sent", new.bytes_sent),
        ]
        .into_iter()
    }

    /// The time since the last measurement may be long, and counts as having had an even load.
    fn update_averages(&mut self, new: &Measurement) {
        let minutes = new.uptime.saturating_sub(self.last.uptime).as_secs_f64() / 60.0;
        if minutes == 0.0 {
            return;
        }
        let totals = new.loads().into_iter().zip(self.last.loads());
        for (((_, total), (_, before)), averages) in totals.zip(&mut self.averages) {
            let rate = total.saturating_sub(before) as f64 / minutes;
            for (period, average) in LOAD_MINUTES.into_iter().zip(averages) {
                *average = rate + (*average - rate) * (-minutes / f64::from(period)).exp();
            }
        }
    }
}

fn message(topic: &str, value: &str, published: Timestamp) -> Message {
    Message::new(&MessageParts {
        retain: true,
        published,
        properties: &[0, 0],
        mqtt_topic: format!("$SYS/broker/{topic}").as_bytes(),
        body: value.as_bytes(),
        ..MessageParts::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_average_does_not_depend_on_how_often_it_is_measured() {
        let average_after_a_minute = |steps: u64| {
            let mut history = History::default();
            let figures = (1..=steps).map(|step| {
                let uptime = Duration::from_secs(60 * step / steps);
                let published = 600 * step / steps;
                history.add(Measurement { uptime, published, ..Default::default() }, Timestamp(0))
            });
            let last = figures.fold(Vec::new(), |_, it| it);
            let is_wanted = |it: &&Message| it.topic() == "$SYS/broker/load/publish/received/1min";
            last.iter().find(is_wanted).unwrap().body().to_vec()
        };
        // That is 600 × (1 − 1/e).
        assert_eq!([1, 6].map(average_after_a_minute), [b"379.27"; 2]);
    }
}
