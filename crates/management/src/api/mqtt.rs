//! MQTT sessions and retained messages.

use ferrymq_api::{Listing, MqttSessionInfo, MqttSubscription, RetainedMessage};
use ferrymq_broker::session::SessionFacts;
use ferrymq_broker::{Broker, Figure, Figures, Message, QueueFacts, topic};
use ferrymq_net::nodes::census;
use serde_json::Value;

use super::{connections, message, stats};
use crate::answer::{Answer, Error, deleted, found};
use crate::call::Call;
use crate::listing::{Item, WithQueues, list, list_with_census, narrowed};

/// Unless the query says otherwise, a list shows no more of each body.
const DEFAULT_TRUNCATE: usize = 4096;

/// In a cluster a session's queues may run on another node.
struct Session {
    facts: SessionFacts,
    queues: Vec<(QueueFacts, bool)>,
}

struct Retained {
    message: Message,
    truncate: Option<usize>,
}

pub(crate) async fn sessions(call: &Call) -> Answer<Listing<MqttSessionInfo>> {
    list_with_census(call, |call| {
        let sessions = call.across(|broker, vhost| broker.mqtt_sessions(vhost))?;
        Ok(sessions.into_iter().map(|(_, facts)| Session { facts, queues: Vec::new() }).collect())
    })
    .await
}

pub(crate) async fn session(call: &Call) -> Answer<MqttSessionInfo> {
    let facts = call.broker().mqtt_session(call.vhost()?, call.part("client_id"));
    let facts = facts.ok_or_else(Error::not_found)?;
    let queues = census::queues(call.broker(), queues_of(call.broker(), &facts)).await;
    narrowed(call, Session { facts, queues }.describe(call))
}

pub(crate) async fn end_session(call: &Call) -> Answer {
    deleted(call.link()?.end_mqtt_session(call.part("client_id"))?)
}

pub(crate) async fn retained(call: &Call) -> Answer<Listing<RetainedMessage>> {
    let truncate = call.number("truncate")?.or(Some(DEFAULT_TRUNCATE));
    list(call, move |call| {
        let messages = scan(call, call.option("filter"))?;
        Ok(messages.into_iter().map(|message| Retained { message, truncate }).collect())
    })
    .await
}

pub(crate) async fn one_retained(call: &Call) -> Answer<RetainedMessage> {
    call.on_blocking_pool(|call| {
        let message = scan(call, Some(exact_topic(call)?))?.into_iter().next();
        found(message.map(|message| Retained { message, truncate: None }.describe(call)))
    })
    .await
}

pub(crate) async fn clear_retained(call: &Call) -> Answer {
    deleted(call.link()?.forget_retained(exact_topic(call)?)?)
}

fn exact_topic(call: &Call) -> Result<&str, Error> {
    Some(call.part("topic"))
        .filter(|it| topic::is_valid(it))
        .ok_or_else(|| Error::bad_request("a topic has no + or #"))
}

fn scan(call: &Call, filter: Option<&str>) -> Result<Vec<Message>, Error> {
    if let Some(filter) = filter.filter(|it| !topic::is_valid_filter(it)) {
        return Err(Error::bad_request(format_args!("'{filter}' is not a topic filter")));
    }
    let link = call.link()?;
    let mut messages = Vec::new();
    let mut scan = link.scan_topics(filter)?;
    while let Some(scan) = scan.as_mut().filter(|scan| !scan.is_finished()) {
        messages.extend(link.next_retained(scan, usize::MAX));
    }
    Ok(messages)
}

impl Item for Retained {
    type Info = RetainedMessage;

    fn name(&self) -> String {
        self.message.topic().into_owned()
    }

    fn quick_column(&self, _: &Call, column: &str) -> Option<Value> {
        match column {
            "payload_bytes" => Some(self.message.body().len().into()),
            "published_at" => Some(self.message.published().0.into()),
            _ => None,
        }
    }

    fn describe(&self, _: &Call) -> RetainedMessage {
        RetainedMessage {
            message: message::describe(&self.message, self.truncate),
            qos: self.message.qos() as u8,
            expires_at: self.message.expires().map(|it| it.0),
        }
    }
}

fn queues_of(broker: &Broker, session: &SessionFacts) -> Vec<QueueFacts> {
    session.queues.iter().filter_map(|name| broker.queue(&session.vhost, name)).collect()
}

impl Session {
    fn figures(&self) -> Figures {
        stats::sum(self.queues.iter().map(|(queue, _)| queue))
    }
}

impl WithQueues for Session {
    fn find_queues(&mut self, broker: &Broker) {
        self.queues = queues_of(broker, &self.facts).into_iter().map(|it| (it, false)).collect();
    }

    fn queues(&mut self) -> &mut [(QueueFacts, bool)] {
        &mut self.queues
    }
}

impl Item for Session {
    type Info = MqttSessionInfo;

    fn name(&self) -> String {
        self.facts.client_id.to_string()
    }

    fn quick_column(&self, _: &Call, column: &str) -> Option<Value> {
        match column {
            "vhost" => Some((*self.facts.vhost).into()),
            "connected" => Some(self.facts.member.is_some().into()),
            "messages_in_flight" => Some(self.facts.in_flight.into()),
            "messages_ready" => Some(self.figures()[Figure::Ready].value.into()),
            _ => None,
        }
    }

    fn describe(&self, call: &Call) -> MqttSessionInfo {
        let session = &self.facts;
        let figures = self.figures();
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
            node: call.broker().cluster().map(|it| it.name().clone()),
            connected: session.member.is_some(),
            connection_details: session.member.as_deref().map(connections::summary),
            user: session.member.as_ref().map(|member| member.user.clone()),
            expiry_interval: session.expiry,
            expires_at: session.ends.map(|it| it.0),
            subscriptions: subscriptions.collect(),
            queues: self.queues.iter().map(|(queue, _)| queue.name.clone()).collect(),
            messages_ready: figures[Figure::Ready].value,
            messages_in_flight: session.in_flight,
            messages_dropped: figures[Figure::Shed].value,
            will_topic: session.will_topic.clone(),
        }
    }
}
