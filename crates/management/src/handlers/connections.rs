//! Connections of every protocol, and their consumers.
//!
//! A user without the tag `monitoring` sees only their own connections and channels.

use std::cmp::Ordering;
use std::sync::Arc;

use ferrymq_access::Role;
use ferrymq_api::{
    self as api, BindingSource, ConnectionDetails, ConnectionIdentity, ConnectionSummary,
    ConsumerChannel, ConsumerWithBindings, Listing, QueueName,
};
use ferrymq_broker::ConnectionInfo;
use ferrymq_catalog::{BindingInfo, DestinationName};
use ferrymq_queue::ByteCounts;
use ferrymq_queue::ConsumerInfo;
use serde_json::Value;

use super::stats::{self, rate};
use crate::answer::{Answer, Error, done};
use crate::call::{ApiCall, REASON_HEADER};
use crate::json::{date, from_bytes, from_table};
use crate::listing::{Item, Listed, list_each, narrowed};

/// How many of the bindings of a consumer's queue are shown.
const MAX_BINDINGS: usize = 20;

pub(super) fn visible(call: &ApiCall) -> Result<impl Iterator<Item = Arc<ConnectionInfo>>, Error> {
    Ok(call.broker().connections.iter().filter(is_visible(call)?))
}

/// A test that also keeps to the virtual host or user in the path, if it has one.
fn is_visible(call: &ApiCall) -> Result<impl Fn(&Arc<ConnectionInfo>) -> bool, Error> {
    let vhost = call.part_if_any("vhost").map(|_| call.vhost()).transpose()?;
    let user = call.part_if_any("user");
    let sees_all = call.has_role(Role::Monitoring);
    Ok(move |connection: &Arc<ConnectionInfo>| {
        (sees_all || connection.belongs_to(&call.principal))
            && vhost.is_none_or(|vhost| *connection.vhost == *vhost)
            && user.is_none_or(|user| *connection.user == *user)
    })
}

pub(super) fn named(call: &ApiCall, name: &str) -> Result<Arc<ConnectionInfo>, Error> {
    call.broker().connections.by_name(name).filter(is_visible(call)?).ok_or_else(Error::not_found)
}

/// The connection that the path names, or else all that it covers.
pub(super) fn addressed(call: &ApiCall) -> Result<Vec<Arc<ConnectionInfo>>, Error> {
    match call.part_if_any("name") {
        Some(name) => Ok(vec![named(call, name)?]),
        None => Ok(visible(call)?.collect()),
    }
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<api::ConnectionInfo>> {
    list_each(call, |call, found| {
        visible(call)?.for_each(found);
        Ok(())
    })
    .await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<ConnectionDetails> {
    call.on_blocking_pool(|call| {
        let connection = named(call, call.part("name"))?;
        let consumers = consumers_of(call, &connection).into_iter().filter(|it| it.is_active);
        let consumer_details = consumers.map(|it| with_bindings(call, &it)).collect();
        narrowed(
            call,
            ConnectionDetails { connection: connection.describe(call), consumer_details },
        )
    })
    .await
}

fn with_bindings(call: &ApiCall, consumer: &ConsumerInfo) -> ConsumerWithBindings {
    let bindings =
        call.broker().catalog.bindings_to(&consumer.vhost, DestinationName::Queue(&consumer.queue));
    let source = |BindingInfo { source, key, filter, .. }| BindingSource {
        source,
        routing_key: key,
        filter,
    };
    ConsumerWithBindings {
        consumer: consumer.describe(call),
        binding_count: bindings.len(),
        bindings: bindings.into_iter().take(MAX_BINDINGS).map(source).collect(),
    }
}

pub(crate) async fn close(call: &ApiCall) -> Answer {
    // Behind local proxies, connections of two nodes can have one name.
    let is_elsewhere = |node| node != &**call.node_name();
    if call.part_if_any("name").and(call.option("node")).is_some_and(is_elsewhere) {
        return Err(Error::not_found());
    }
    let connections = call.on_blocking_pool(addressed).await?;
    if !call.has_role(Role::Administrator)
        && !connections.iter().all(|it| it.belongs_to(&call.principal))
    {
        return Err(Error::unauthorized(
            "only an administrator may close another user's connection",
        ));
    }
    let reason = call.headers.get(REASON_HEADER).map(|it| String::from_utf8_lossy(it.as_bytes()));
    for connection in &connections {
        connection.close(reason.as_deref().unwrap_or("Closed via management plugin"));
    }
    if let Some(user) = call.part_if_any("user").filter(|_| call.has_role(Role::Administrator)) {
        call.state.sessions.close_external_of(user);
    }
    done()
}

pub(crate) async fn consumers(call: &ApiCall) -> Answer<Listing<api::ConsumerInfo>> {
    list_each(call, |call, found| {
        for vhost in call.vhosts()? {
            let consumers = call.broker().catalog.iter_consumers(&vhost);
            consumers.filter(|it| it.is_active).for_each(&mut *found);
        }
        Ok(())
    })
    .await
}

pub(super) fn consumers_of(call: &ApiCall, connection: &ConnectionInfo) -> Vec<ConsumerInfo> {
    let consumers = call.broker().catalog.iter_consumers(&connection.vhost);
    let mut own: Vec<_> =
        consumers.filter(|it| it.connection == Some(connection.serial())).collect();
    own.sort_by(Listed::compare);
    own
}

pub(super) fn channel_name(connection: &ConnectionInfo, number: u16) -> String {
    format!("{} ({number})", connection.name())
}

pub(super) fn summary(connection: &ConnectionInfo) -> ConnectionSummary {
    let address = connection.address();
    ConnectionSummary {
        name: connection.name(),
        peer_host: address.ip(),
        peer_port: address.port(),
    }
}

impl Listed for Arc<ConnectionInfo> {
    const SEARCHED: &[&str] = &["user", "protocol", "client_id", "user_provided_name"];

    fn name(&self) -> String {
        ConnectionInfo::name(self)
    }

    fn quick_column(&self, call: &ApiCall, column: &str) -> Option<Value> {
        let bytes = || self.bytes(call.broker().now());
        Some(match column {
            "vhost" => (*self.vhost).into(),
            "user" => (*self.user).into(),
            "node" => (**call.node_name()).into(),
            "protocol" => self.protocol_name().into(),
            "client_id" => self.client_id.as_deref().into(),
            "user_provided_name" => self.client_provided_name().into(),
            "connected_at" => self.connected.0.into(),
            "recv_oct_details.rate" => bytes().received.rate.into(),
            "send_oct_details.rate" => bytes().sent.rate.into(),
            _ => return None,
        })
    }
}

impl Item for Arc<ConnectionInfo> {
    type Info = api::ConnectionInfo;

    fn describe(&self, call: &ApiCall) -> api::ConnectionInfo {
        let tls = self.tls();
        let certificate = tls.and_then(|it| it.certificate.as_ref());
        let now = call.broker().now();
        let ByteCounts { received, sent } = self.bytes(now);
        let calls = self.inbox.bytes.calls();
        let mut client_properties = from_table(self.properties());
        if let Some(client_id) = self.client_id.as_deref() {
            client_properties.insert("client_id".to_owned(), client_id.into());
        }
        api::ConnectionInfo {
            identity: ConnectionIdentity {
                name: self.name(),
                node: call.node_name().clone(),
                user: self.user.clone(),
                vhost: self.vhost.clone(),
            },
            kind: "network",
            state: match call.broker().alarms.current() {
                Some(_) if self.inbox.is_blocked() => "blocked",
                Some(_) => "blocking",
                None => "running",
            },
            protocol: self.protocol_name(),
            auth_mechanism: self.mechanism,
            host: self.listener().ip(),
            port: self.listener().port(),
            peer_host: self.address().ip(),
            peer_port: self.address().port(),
            ssl: tls.is_some(),
            ssl_protocol: tls.map(|it| it.version),
            ssl_cipher: tls.map(|it| it.cipher.clone()),
            peer_cert_subject: certificate.map(|it| it.subject.clone()),
            peer_cert_issuer: certificate.map(|it| it.issuer.clone()),
            peer_cert_validity: certificate
                .and_then(|it| Some(format!("{} - {}", date(it.not_before)?, date(it.not_after)?))),
            connected_at: self.connected.0,
            timeout: self.heartbeat,
            frame_max: self.frame_max,
            channel_max: self.channel_max,
            channels: self.channel_count(),
            client_id: self.client_id.clone(),
            user_provided_name: self.client_provided_name().map(str::to_owned),
            client_properties,
            recv_oct: received.value,
            recv_oct_details: rate(received),
            send_oct: sent.value,
            send_oct_details: rate(sent),
            recv_cnt: calls.received,
            send_cnt: calls.sent,
            message_stats: stats::of_traffic(&self.stats(now)),
        }
    }
}

impl Listed for ConsumerInfo {
    fn compare(&self, other: &Self) -> Ordering {
        (&self.vhost, &self.queue).cmp(&(&other.vhost, &other.queue))
    }
}

impl Item for ConsumerInfo {
    type Info = api::ConsumerInfo;

    fn describe(&self, call: &ApiCall) -> api::ConsumerInfo {
        let connection = self.connection.and_then(|it| call.broker().connections.by_serial(it));
        let channel_details = match &connection {
            Some(connection) => ConsumerChannel::Connected {
                name: channel_name(connection, self.spec.channel),
                number: self.spec.channel,
                connection_name: connection.name(),
                peer_host: connection.address().ip(),
                peer_port: connection.address().port(),
                protocol: connection.protocol_name(),
                user: connection.user.clone(),
                node: call.node_name().clone(),
            },
            None => ConsumerChannel::Unconnected {},
        };
        api::ConsumerInfo {
            consumer_tag: from_bytes(&self.tag),
            queue: QueueName { name: self.queue.clone(), vhost: self.vhost.clone() },
            channel_details,
            ack_required: self.spec.acknowledges,
            prefetch_count: self.spec.prefetch,
            exclusive: self.spec.exclusive,
            active: !self.is_standby,
            activity_status: if self.is_standby { "waiting" } else { "up" },
            arguments: from_table(self.arguments.as_table()),
            consumer_timeout: self.timeout.map(|it| it.as_millis() as u64),
            messages_unacknowledged: self.unacked,
        }
    }
}
