//! AMQP's channels.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_api::{self as api, ChannelDetails, Listing};
use ferrymq_broker::{Broker, ChannelInfo, ConnectionInfo};

use super::connections::{addressed, channel_name, consumers_of, named, summary};
use super::stats;
use crate::answer::{Answer, Error};
use crate::call::ApiCall;
use crate::json::date;
use crate::listing::{Item, Listed, list, narrowed};

pub(crate) struct Channel {
    pub connection: Arc<ConnectionInfo>,
    pub info: ChannelInfo,
    pub consumers: usize,
    pub unacked: usize,
}

pub(crate) async fn all(call: &ApiCall) -> Answer<Listing<api::ChannelInfo>> {
    list(call, |call| Ok(channels_of(call.broker(), addressed(call)?))).await
}

pub(crate) async fn one(call: &ApiCall) -> Answer<ChannelDetails> {
    call.on_blocking_pool(|call| {
        let name = call.part("name");
        let (connection_name, _) = name.rsplit_once(" (").ok_or_else(Error::not_found)?;
        let channels = channels_of(call.broker(), [named(call, connection_name)?]);
        let channel = channels.iter().find(|it| it.name() == name).ok_or_else(Error::not_found)?;
        let consumers = consumers_of(call, &channel.connection).into_iter();
        let consumers =
            consumers.filter(|it| it.is_active && it.spec.channel == channel.info.number);
        let consumer_details = consumers.map(|it| it.describe(call)).collect();
        narrowed(call, ChannelDetails { channel: channel.describe(call), consumer_details })
    })
    .await
}

pub(crate) fn channels_of(
    broker: &Broker,
    connections: impl IntoIterator<Item = Arc<ConnectionInfo>>,
) -> Vec<Channel> {
    let now = broker.now();
    let mut channels = BTreeMap::new();
    let mut vhosts = BTreeSet::new();
    for connection in connections {
        for info in connection.channels(now) {
            vhosts.insert(connection.vhost.clone());
            let connection = connection.clone();
            let place = (Some(connection.serial()), info.number);
            channels.insert(place, Channel { connection, info, consumers: 0, unacked: 0 });
        }
    }
    for consumer in vhosts.iter().flat_map(|vhost| broker.catalog.iter_consumers(vhost)) {
        if let Some(channel) = channels.get_mut(&(consumer.connection, consumer.spec.channel)) {
            channel.consumers += usize::from(consumer.is_active);
            channel.unacked += consumer.unacked;
        }
    }
    channels.into_values().collect()
}

impl Listed for Channel {
    fn name(&self) -> String {
        channel_name(&self.connection, self.info.number)
    }
}

impl Item for Channel {
    type Info = api::ChannelInfo;

    fn describe(&self, call: &ApiCall) -> api::ChannelInfo {
        let Self { connection, info, consumers, unacked } = self;
        let status = &info.status;
        api::ChannelInfo {
            name: self.name(),
            number: info.number,
            vhost: connection.vhost.clone(),
            user: connection.user.clone(),
            node: call.node_name().clone(),
            state: "running",
            idle_since: info.idle_since.and_then(date),
            connection_details: summary(connection),
            confirm: status.confirms,
            transactional: status.is_transactional,
            prefetch_count: status.prefetch,
            global_prefetch_count: status.shared_prefetch,
            consumer_count: *consumers,
            messages_unacknowledged: *unacked,
            messages_unconfirmed: info.unconfirmed(),
            messages_uncommitted: status.uncommitted_messages,
            acks_uncommitted: status.uncommitted_settlements,
            message_stats: stats::of_traffic(&info.stats),
        }
    }
}
