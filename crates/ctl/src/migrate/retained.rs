//! Copying retained MQTT messages, by subscribing to them.
//!
//! RabbitMQ sends one only to a subscriber of its exact topic, and cannot list them. So the topics come
//! from the bindings of its subscribers, and from the operator.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_api::MovedRetained;
use ferrymq_message::{Qos, topic};
use ferrymq_mqtt::client::{
    AckKind, Client, ConnectOptions, Event, Publication, Subscription, Version,
};
use ferrymq_task::{Clock, SystemClock};
use tokio::time::{Instant, timeout_at};

use super::address::Address;
use super::amqp::{LARGEST_BODY, of_source, wait};
use super::source::Source;
use crate::Control;
use crate::http::{items, path, text};
use crate::output::{print, remark};
use crate::wait::RUNTIME;

/// Nothing says that the last retained message has come. Silence does.
const QUIET: Duration = Duration::from_secs(1);
/// A session subscribes to so many topics, and then makes room for another.
const FILTERS_PER_SESSION: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Retained<'a> {
    source: &'a Source,
    broker: &'a Control,
    /// The topics that the operator has named.
    named: &'a [String],
    /// What the first call has copied, by virtual host, and between which times.
    earlier: HashMap<String, BTreeSet<String>>,
    earlier_times: Option<[u64; 2]>,
    /// The topics that have been read in the present virtual host.
    seen: BTreeSet<String>,
    batch: Vec<MovedRetained>,
    batch_bytes: usize,
}

impl<'a> Retained<'a> {
    pub(super) fn new(source: &'a Source, broker: &'a Control, named: &'a [String]) -> Self {
        let (earlier, seen, batch) = Default::default();
        Self { source, broker, named, earlier, earlier_times: None, seen, batch, batch_bytes: 0 }
    }

    /// Whatever a client has retained or cleared here stays so. A second call brings the rest up to date.
    /// A failure gets a warning, since the source may not let its administrator use MQTT.
    pub(super) fn copy(&mut self, vhost: Option<&str>) -> Result<()> {
        if !self.source.serves_mqtt()? {
            return Ok(());
        }
        let (start, mut count) = (SystemClock.now().0, 0);
        for vhost in self.source.vhosts(vhost)? {
            let outcome = self.copy_vhost(&vhost);
            self.store(&vhost)?;
            if let Err(error) = outcome {
                remark(format_args!(
                    "Warning: not all retained MQTT messages in {vhost} are copied: {error:#}"
                ));
            }
            count += self.seen.len();
            self.earlier.insert(vhost, mem::take(&mut self.seen));
        }
        self.earlier_times = Some([start, SystemClock.now().0]);
        _ = print(format_args!(
            "Copied {count} retained MQTT message(s). RabbitMQ gives only those whose exact topic has a \
             subscriber, or is named with --retained."
        ));
        Ok(())
    }

    fn copy_vhost(&mut self, vhost: &str) -> Result<()> {
        let listener = self.source.listener(["mqtt", "mqtt/ssl"])?;
        let bindings = self.source.get(path!("/api/bindings/{}", vhost))?;
        let bound = items(&bindings)
            .iter()
            .filter(|it| it["source"] != "")
            .map(|it| text(&it["routing_key"]));
        let exact = bound
            .filter(|it| !it.contains('*'))
            .map(topic::from_key)
            .filter(|it| topic::is_valid(it));
        let earlier = self.earlier.get(vhost).cloned().unwrap_or_default();
        let all = ["#".to_owned()].into_iter().chain(self.named.iter().cloned());
        let filters: Vec<_> = all
            .chain(exact)
            .chain(earlier.iter().cloned())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        for filters in filters.chunks(FILTERS_PER_SESSION) {
            let mut client = self.connect(&listener, vhost)?;
            self.read(&mut client, vhost, filters)?;
            RUNTIME.block_on(client.close());
        }
        for topic in &earlier - &self.seen {
            self.add(vhost, &topic, None)?;
        }
        Ok(())
    }

    /// RabbitMQ has had MQTT 5 since 3.13.
    fn connect(&self, listener: &Address, vhost: &str) -> Result<Client> {
        let (user, password) = self.source.login();
        let options = ConnectOptions {
            version: Version::V5,
            is_bridge: false,
            client_id: "",
            user: Some(&format!("{vhost}:{user}")),
            password: Some(password),
            clean_start: true,
            session_expiry: 0,
            keep_alive: 0,
            receive_maximum: u16::MAX,
            max_payload_size: LARGEST_BODY as usize,
            will: None,
        };
        let connect = |version| {
            wait(Client::connect(
                self.source.connect(listener)?,
                &ConnectOptions { version, ..options },
            ))
        };
        Ok(connect(Version::V5).or_else(|_| connect(Version::V3_1_1))?.0)
    }

    fn read(&mut self, client: &mut Client, vhost: &str, filters: &[String]) -> Result<()> {
        for (filter, id) in filters.iter().zip(1..) {
            ensure!(topic::is_valid_filter(filter), "'{filter}' is not a topic");
            client.subscribe(
                id,
                &Subscription { filter, qos: Qos::AtLeastOnce, is_for_bridge: false },
            );
        }
        let (mut unanswered, mut last_news) = (filters.len(), Instant::now());
        loop {
            match client.next_event().map_err(of_source)? {
                Some(Event::SubAck { .. }) => {
                    (unanswered, last_news) = (unanswered.saturating_sub(1), Instant::now());
                }
                Some(Event::Publish(message)) => {
                    let id = (message.qos > Qos::AtMostOnce).then_some(message.id);
                    if message.retain && self.seen.insert(message.topic.to_owned()) {
                        self.add(
                            vhost,
                            message.topic,
                            Some(Publication { retain: true, ..message }.to_packet()),
                        )?;
                        last_news = Instant::now();
                    }
                    if let Some(id) = id {
                        client.acknowledge(AckKind::PubAck, id);
                    }
                }
                Some(_) => {}
                None if unanswered > 0 => {
                    wait(client.stream.exchange(true))?;
                }
                None if last_news.elapsed() >= QUIET => return Ok(()),
                None => wait(async {
                    timeout_at(last_news + QUIET, client.stream.exchange(true))
                        .await
                        .unwrap_or(Ok(()))
                })?,
            }
        }
    }

    fn add(&mut self, vhost: &str, topic: &str, packet: Option<Vec<u8>>) -> Result<()> {
        let was_copied = self.earlier.get(vhost).is_some_and(|it| it.contains(topic));
        self.batch_bytes += topic.len() + packet.as_ref().map_or(0, Vec::len);
        self.batch.push(MovedRetained {
            topic: topic.to_owned(),
            packet: packet.map(|it| BASE64_STANDARD.encode(it)),
            copied_between: self.earlier_times.filter(|_| was_copied),
        });
        if self.batch_bytes < BATCH_BYTES { Ok(()) } else { self.store(vhost) }
    }

    fn store(&mut self, vhost: &str) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.batch_bytes = 0;
        self.broker.post(path!("/control/retained/{}", vhost), &mem::take(&mut self.batch))?;
        Ok(())
    }
}
