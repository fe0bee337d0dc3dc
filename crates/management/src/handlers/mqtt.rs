//! MQTT sessions and retained messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_api::{Listing, MqttSessionInfo, MqttSubscription, RetainedMessage};
use ferrymq_broker::{Broker, RetainedTopic, SessionInfo};
use ferrymq_message::{Message, MessageParts, topic};
use ferrymq_queue::{QueueHandle, QueueInfo, Stat, Stats};
use ferrymq_replication::Cluster;
use ferrymq_replication::remote_stats::{self, QueueStatus, RemoteQueueStats};
use serde_json::Value;
use tokio::runtime;
use tokio::time::timeout;

use super::{connections, message, stats};
use crate::answer::{Answer, Error, deleted, found};
use crate::call::ApiCall;
use crate::listing::{Handle, Item, Listed, list, list_with_stats, narrowed};
use crate::wait;

/// Unless the query says otherwise, a list shows no more of each body.
const DEFAULT_TRUNCATE: usize = 4096;

/// In a cluster a session's queues may run on another node.
pub(crate) struct Session {
    info: SessionInfo,
    queues: Vec<QueueStatus>,
}

/// The message is read only if it is shown.
struct Retained {
    topic: RetainedTopic,
    truncate: Option<usize>,
    /// All items of a list share this. After one read has timed out, the list is not given.
    has_timed_out: Arc<AtomicBool>,
}

pub(crate) async fn sessions(call: &ApiCall) -> Answer<Listing<MqttSessionInfo>> {
    list_with_stats::<SessionInfo>(call, |call, found| {
        for vhost in call.vhosts()? {
            call.broker().sessions.list(&vhost).into_iter().for_each(&mut *found);
        }
        Ok(())
    })
    .await
}

pub(crate) async fn session(call: &ApiCall) -> Answer<MqttSessionInfo> {
    let info = call.broker().sessions.get(call.vhost()?, call.part("client_id"));
    let info = info.ok_or_else(Error::not_found)?;
    let queues = remote_stats::queues(call.broker(), queues_of(call.broker(), &info)).await;
    narrowed(call, Session { info, queues }.describe(call))
}

pub(crate) async fn end_session(call: &ApiCall) -> Answer {
    let mut gateway = call.gateway()?;
    deleted(call.broker().sessions.delete(&mut gateway, call.part("client_id")).await?)
}

pub(crate) async fn retained(call: &ApiCall) -> Answer<Listing<RetainedMessage>> {
    let truncate = call.number("truncate")?.or(Some(DEFAULT_TRUNCATE));
    let has_timed_out = Arc::<AtomicBool>::default();
    let shared = has_timed_out.clone();

    let listing = list(call, move |call| {
        let topics = retained_topics(call, call.option("filter"))?;
        let item = |topic| Retained { topic, truncate, has_timed_out: shared.clone() };
        Ok(topics.into_iter().map(item).collect())
    })
    .await;
    if has_timed_out.load(Ordering::Relaxed) {
        return Err(wait::too_slow(wait::DISK_TIMEOUT));
    }
    listing
}

pub(crate) async fn one_retained(call: &ApiCall) -> Answer<RetainedMessage> {
    call.on_blocking_pool(|call| {
        let topic = retained_topics(call, Some(exact_topic(call)?))?.pop();
        let message = read_retained(call, &topic.ok_or_else(Error::not_found)?)?;
        found(message.map(|message| describe_retained(&message, None)))
    })
    .await
}

pub(crate) async fn clear_retained(call: &ApiCall) -> Answer {
    let mut gateway = call.gateway()?;
    let topic = exact_topic(call)?;
    let was_there = gateway.forget_retained(topic).await?;
    wait::finish(&mut gateway).await?;
    deleted(was_there)
}

fn exact_topic(call: &ApiCall) -> Result<&str, Error> {
    Some(call.part("topic"))
        .filter(|it| topic::is_valid(it))
        .ok_or_else(|| Error::bad_request("a topic has no + or #"))
}

/// This may look at every topic, so it is for the blocking pool.
fn retained_topics(call: &ApiCall, filter: Option<&str>) -> Result<Vec<RetainedTopic>, Error> {
    if let Some(filter) = filter.filter(|it| !topic::is_valid_filter(it)) {
        return Err(Error::bad_request(format_args!("'{filter}' is not a topic filter")));
    }
    Ok(runtime::Handle::current().block_on(call.gateway()?.retained_topics(filter))?)
}

/// This waits for the disk or a shard, so it is for the blocking pool.
fn read_retained(call: &ApiCall, topic: &RetainedTopic) -> Result<Option<Message>, Error> {
    let reading = call.broker().retained.message(&call.vhost()?.into(), &topic.topic);
    let read =
        runtime::Handle::current().block_on(async { timeout(wait::DISK_TIMEOUT, reading).await });
    Ok(read.map_err(|_| wait::too_slow(wait::DISK_TIMEOUT))??)
}

fn describe_retained(message: &Message, truncate: Option<usize>) -> RetainedMessage {
    RetainedMessage {
        message: message::describe(message, truncate),
        qos: message.qos() as u8,
        expires_at: message.expires().map(|it| it.0),
    }
}

impl Retained {
    fn read(&self, call: &ApiCall) -> Option<Message> {
        if self.has_timed_out.load(Ordering::Relaxed) {
            return None;
        }
        read_retained(call, &self.topic).unwrap_or_else(|_| {
            self.has_timed_out.store(true, Ordering::Relaxed);
            None
        })
    }
}

impl Listed for Retained {
    fn name(&self) -> String {
        self.topic.topic.clone()
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        match column {
            "payload_bytes" => Some(self.topic.body_size.into()),
            "published_at" => Some(self.topic.published.0.into()),
            _ => None,
        }
    }
}

impl Item for Retained {
    type Info = RetainedMessage;

    fn describe(&self, call: &ApiCall) -> RetainedMessage {
        // A topic that has been cleared since the list was made shows as MQTT has that: empty.
        let cleared = || {
            let mqtt_topic = self.topic.topic.as_bytes();
            Message::new(&MessageParts { retain: true, mqtt_topic, ..MessageParts::default() })
        };
        describe_retained(&self.read(call).unwrap_or_else(cleared), self.truncate)
    }
}

fn queues_of(broker: &Broker, session: &SessionInfo) -> Vec<QueueInfo> {
    session.queues.iter().filter_map(|name| broker.catalog.queue(&session.vhost, name)).collect()
}

impl Session {
    fn stats(&self) -> Stats {
        stats::sum(self.queues.iter().map(|queue| &queue.info))
    }
}

impl Listed for SessionInfo {
    fn name(&self) -> String {
        self.client_id.to_string()
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        (column == "vhost").then(|| (*self.vhost).into())
    }
}

impl Handle for SessionInfo {
    type Item = Session;

    fn queues(&self, broker: &Broker) -> Vec<QueueHandle> {
        self.queues
            .iter()
            .filter_map(|name| broker.catalog.queue_handle(&self.vhost, name))
            .collect()
    }

    fn load(self, broker: &Broker, remote: &RemoteQueueStats) -> Session {
        let queues = queues_of(broker, &self).into_iter().map(|it| remote.status_of(it)).collect();
        Session { info: self, queues }
    }
}

impl Listed for Session {
    fn name(&self) -> String {
        self.info.client_id.to_string()
    }

    fn quick_column(&self, _: &ApiCall, column: &str) -> Option<Value> {
        match column {
            "vhost" => Some((*self.info.vhost).into()),
            "connected" => Some(self.info.connection.is_some().into()),
            "messages_in_flight" => Some(self.info.in_flight.into()),
            "messages_ready" => Some(self.stats()[Stat::Ready].value.into()),
            _ => None,
        }
    }
}

impl Item for Session {
    type Info = MqttSessionInfo;

    fn describe(&self, call: &ApiCall) -> MqttSessionInfo {
        let session = &self.info;
        let stats = self.stats();
        let subscriptions =
            session.subscriptions.iter().map(|(filter, options)| MqttSubscription {
                filter: filter.clone(),
                qos: options.qos as u8,
                no_local: options.no_local,
                retain_as_published: options.retain_as_published,
                identifier: options.identifier,
            });
        MqttSessionInfo {
            client_id: session.client_id.clone(),
            vhost: session.vhost.clone(),
            node: Cluster::of(call.broker()).map(|it| it.name().clone()),
            connected: session.connection.is_some(),
            connection_details: session.connection.as_deref().map(connections::summary),
            user: session.connection.as_ref().map(|connection| connection.user.clone()),
            expiry_interval: session.expiry,
            expires_at: session.expires_at.map(|it| it.0),
            subscriptions: subscriptions.collect(),
            queues: self.queues.iter().map(|queue| queue.info.name.clone()).collect(),
            messages_ready: stats[Stat::Ready].value,
            messages_in_flight: session.in_flight,
            messages_dropped: stats[Stat::DroppedWhenStalled].value,
            will_topic: session.will_topic.clone(),
        }
    }
}
