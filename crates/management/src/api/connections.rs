//! Connections of every protocol, their channels and their consumers.
//!
//! A user without the tag `monitoring` sees only their own connections and channels.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ferrymq_broker::{ChannelMode, ConsumerFacts, Destination, Member, Role};
use serde_json::{Value, json};

use crate::answer::{Answer, Error, document, done, found};
use crate::call::Call;
use crate::json::{from_bytes, from_table, merged, readings};
use crate::listing::{list, long_list, named_list, narrowed};

pub(crate) const REASON_HEADER: &str = "x-reason";
const MAX_BINDINGS: usize = 20;

struct Channel {
    member: Arc<Member>,
    number: u16,
    mode: ChannelMode,
    consumers: Vec<ConsumerFacts>,
}

pub(super) fn visible(call: &Call) -> Result<Vec<Arc<Member>>, Error> {
    visible_among(call, call.broker().members())
}

/// Only those of the virtual host or user in the path, if it has one.
fn visible_among(call: &Call, mut members: Vec<Arc<Member>>) -> Result<Vec<Arc<Member>>, Error> {
    let vhost = call.part_if_any("vhost").map(|_| call.vhost()).transpose()?;
    let sees_all = call.has_role(Role::Monitoring);
    members.retain(|member| {
        (sees_all || member.belongs_to(&call.principal))
            && vhost.is_none_or(|vhost| *member.vhost == *vhost)
            && call.part_if_any("user").is_none_or(|user| *member.user == *user)
    });
    Ok(members)
}

fn named(call: &Call, name: &str) -> Result<Arc<Member>, Error> {
    let members = visible_among(call, Vec::from_iter(call.broker().member_named(name)))?;
    members.into_iter().next().ok_or_else(Error::not_found)
}

/// The one that the path names, or else all that it covers.
fn addressed(call: &Call) -> Result<Vec<Arc<Member>>, Error> {
    call.part_if_any("name").map_or_else(|| visible(call), |name| Ok(vec![named(call, name)?]))
}

pub(crate) fn all(call: &Call) -> Answer {
    long_list(
        call,
        visible(call)?,
        |member| member.name(),
        &["user", "protocol", "client_id", "user_provided_name"],
        |member, column| peek(call, member, column),
        |member| describe(call, member),
    )
}

fn peek(call: &Call, member: &Member, column: &str) -> Option<Value> {
    let octets = || member.octets(call.broker().now());
    Some(match column {
        "vhost" => json!(member.vhost),
        "user" => json!(member.user),
        "node" => json!(call.management.machine.node_name),
        "protocol" => member.protocol_name().into(),
        "client_id" => json!(member.introduction.client_id),
        "user_provided_name" => member.label().into(),
        "connected_at" => member.connected.0.into(),
        "recv_oct_details.rate" => octets()[0].rate.into(),
        "send_oct_details.rate" => octets()[1].rate.into(),
        _ => return None,
    })
}

pub(crate) fn one(call: &Call) -> Answer {
    let member = named(call, call.part("name"))?;
    let consumers = consumers_of(call, &member).into_iter().filter(|it| it.is_supplied);
    let consumers = consumers.map(|it| describe_subscription(call, &it));
    let details = json!({"consumer_details": consumers.collect::<Value>()});
    document(narrowed(call, merged(describe(call, &member), details)))
}

/// A consumer, and the first of the bindings that feed its queue.
fn describe_subscription(call: &Call, consumer: &ConsumerFacts) -> Value {
    let bindings = call.broker().bindings_to(&consumer.vhost, Destination::Queue(&consumer.queue));
    let bindings = bindings.iter().take(MAX_BINDINGS);
    let bindings = bindings.map(|it| json!({"source": it.source, "routing_key": it.key}));
    merged(describe_consumer(call, consumer), json!({"bindings": bindings.collect::<Value>()}))
}

pub(crate) fn close(call: &Call) -> Answer {
    // Behind local proxies, connections of two nodes can have one name.
    let is_elsewhere = |node| node != call.management.machine.node_name;
    if call.part_if_any("name").and(call.option("node")).is_some_and(is_elsewhere) {
        return Err(Error::not_found());
    }
    let members = addressed(call)?;
    if !call.has_role(Role::Administrator)
        && !members.iter().all(|it| it.belongs_to(&call.principal))
    {
        return Err(Error::unauthorized(
            "only an administrator may close another user's connection",
        ));
    }
    let reason = call.headers.get(REASON_HEADER).map(|it| String::from_utf8_lossy(it.as_bytes()));
    members
        .iter()
        .for_each(|it| it.close(reason.as_deref().unwrap_or("Closed via management plugin")));
    done()
}

pub(crate) fn channels(call: &Call) -> Answer {
    let members = addressed(call)?;
    let name = |channel: &Channel| channel_name(&channel.member, channel.number);
    named_list(call, channels_of(call, members), name, |channel| describe_channel(call, channel))
}

pub(crate) fn channel(call: &Call) -> Answer {
    let name = call.part("name");
    let member = named(call, name.rsplit_once(" (").ok_or_else(Error::not_found)?.0)?;
    let channel = channels_of(call, vec![member])
        .into_iter()
        .find(|it| channel_name(&it.member, it.number) == name);
    found(channel.map(|channel| {
        let consumers = channel.consumers.iter().filter(|it| it.is_supplied);
        let details = json!({"consumer_details": consumers.map(|it| describe_consumer(call, it)).collect::<Value>()});
        narrowed(call, merged(describe_channel(call, &channel), details))
    }))
}

pub(crate) fn consumers(call: &Call) -> Answer {
    let mut consumers = call.across(|broker, vhost| broker.consumers(vhost, None))?;
    consumers.retain(|(_, consumer)| consumer.is_supplied);
    list(call, consumers, |(_, consumer)| describe_consumer(call, consumer))
}

fn consumers_of(call: &Call, member: &Arc<Member>) -> Vec<ConsumerFacts> {
    let mut consumers = call.broker().consumers(&member.vhost, None);
    consumers.retain(|it| it.member.as_ref().is_some_and(|it| Arc::ptr_eq(it, member)));
    consumers
}

fn channels_of(call: &Call, members: Vec<Arc<Member>>) -> Vec<Channel> {
    let vhosts: BTreeSet<_> = members.iter().map(|member| &member.vhost).collect();
    let mut by_channel = HashMap::<_, Vec<_>>::new();
    for consumer in vhosts.into_iter().flat_map(|vhost| call.broker().consumers(vhost, None)) {
        let place = (consumer.member.as_ref().map(Arc::as_ptr), consumer.spec.channel);
        by_channel.entry(place).or_default().push(consumer);
    }
    let mut channels = Vec::new();
    for member in members {
        for (number, mode) in member.channels() {
            let consumers =
                by_channel.remove(&(Some(Arc::as_ptr(&member)), number)).unwrap_or_default();
            channels.push(Channel { member: member.clone(), number, mode, consumers });
        }
    }
    channels
}

fn channel_name(member: &Member, number: u16) -> String {
    format!("{} ({number})", member.name())
}

fn describe(call: &Call, member: &Member) -> Value {
    let Member { peer, introduction, .. } = member;
    let (tls, [received, sent]) = (peer.tls.as_deref(), member.octets(call.broker().now()));
    let mut properties = from_table(introduction.properties.as_table());
    let mut connection = json!({
        "vhost": member.vhost,
        "user": member.user,
        "node": call.management.machine.node_name,
        "type": "network",
        "state": match call.broker().alarm() {
            Some(_) if peer.inbox.is_held_back() => "blocked",
            Some(_) => "blocking",
            None => "running",
        },
        "protocol": member.protocol_name(),
        "auth_mechanism": introduction.mechanism,
        "host": peer.local.ip(),
        "port": peer.local.port(),
        "ssl": tls.is_some(),
        "ssl_protocol": tls.map(|it| it.version),
        "ssl_cipher": tls.map(|it| &it.cipher),
        "peer_cert_subject": peer.certificate().map(|it| &it.subject),
        "peer_cert_issuer": peer.certificate().map(|it| &it.issuer),
        "connected_at": member.connected.0,
        "timeout": introduction.heartbeat,
        "frame_max": introduction.frame_max,
        "channel_max": introduction.channel_max,
        "channels": member.channels().len(),
    });
    if let Some(client_id) = &introduction.client_id {
        (connection["client_id"], properties["client_id"]) = (json!(client_id), json!(client_id));
    }
    if let Some(label) = member.label() {
        connection["user_provided_name"] = label.into();
    }
    connection["client_properties"] = properties;
    merged(
        merged(connection, summary(member)),
        readings([("recv_oct", received), ("send_oct", sent)]),
    )
}

pub(super) fn summary(member: &Member) -> Value {
    json!({"name": member.name(), "peer_host": member.peer.address.ip(), "peer_port": member.peer.address.port()})
}

fn describe_channel(call: &Call, Channel { member, number, mode, consumers }: &Channel) -> Value {
    json!({
        "name": channel_name(member, *number),
        "number": number,
        "vhost": member.vhost,
        "user": member.user,
        "node": call.management.machine.node_name,
        "state": "running",
        "connection_details": summary(member),
        "confirm": mode.confirms,
        "transactional": mode.is_transactional,
        "prefetch_count": mode.prefetch,
        "global_prefetch_count": mode.shared_prefetch,
        "consumer_count": consumers.iter().filter(|it| it.is_supplied).count(),
        "messages_unacknowledged": consumers.iter().map(|it| it.unacknowledged).sum::<usize>(),
    })
}

pub(super) fn describe_consumer(call: &Call, consumer: &ConsumerFacts) -> Value {
    let channel = consumer.member.as_ref().map_or(json!({}), |member| {
        merged(
            summary(member),
            json!({
                "name": channel_name(member, consumer.spec.channel),
                "number": consumer.spec.channel,
                "connection_name": member.name(),
                "protocol": member.protocol_name(),
                "user": member.user,
                "node": call.management.machine.node_name,
            }),
        )
    });
    json!({
        "consumer_tag": from_bytes(&consumer.tag),
        "queue": {"name": consumer.queue, "vhost": consumer.vhost},
        "channel_details": channel,
        "ack_required": consumer.spec.acknowledges,
        "prefetch_count": consumer.spec.prefetch,
        "exclusive": consumer.spec.exclusive,
        "active": !consumer.is_standby,
        "activity_status": if consumer.is_standby { "waiting" } else { "up" },
        "arguments": from_table(consumer.arguments.as_table()),
        "messages_unacknowledged": consumer.unacknowledged,
    })
}
