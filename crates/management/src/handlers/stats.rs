//! The broker's stats under RabbitMQ's names.

use ferrymq_api::{ChurnRates, Depths, MessageFlow, QueueStats, Rate, TrafficStats};
use ferrymq_broker::Broker;
use ferrymq_queue::Stat::*;
use ferrymq_queue::{Churn, QueueInfo, Reading, Stats};

use crate::json::rounded;

pub(super) fn rate(reading: Reading) -> Rate {
    Rate { rate: rounded(reading.rate) }
}

pub(super) fn sum<'a>(queues: impl IntoIterator<Item = &'a QueueInfo>) -> Stats {
    queues.into_iter().fold(Stats::default(), |sum, queue| sum + queue.stats)
}

pub(super) fn depths(stats: &Stats) -> Depths {
    let all = stats.depth();
    Depths {
        messages: all.value,
        messages_details: rate(all),
        messages_ready: stats[Ready].value,
        messages_ready_details: rate(stats[Ready]),
        messages_unacknowledged: stats[Unacked].value,
        messages_unacknowledged_details: rate(stats[Unacked]),
    }
}

pub(super) fn of_queue(stats: &Stats) -> QueueStats {
    QueueStats {
        flow: flow(stats),
        rejected: stats[Rejected].value,
        rejected_details: rate(stats[Rejected]),
        expired: stats[Expired].value,
        expired_details: rate(stats[Expired]),
        maxlen: stats[Overflowed].value,
        maxlen_details: rate(stats[Overflowed]),
        delivery_limit: stats[OverDeliveryLimit].value,
        delivery_limit_details: rate(stats[OverDeliveryLimit]),
        dropped_qos0: stats[DroppedWhenStalled].value,
        dropped_qos0_details: rate(stats[DroppedWhenStalled]),
    }
}

pub(super) fn of_traffic(stats: &Stats) -> TrafficStats {
    TrafficStats {
        flow: flow(stats),
        confirm: stats[Confirmed].value,
        confirm_details: rate(stats[Confirmed]),
        drop_unroutable: stats[Unroutable].value,
        drop_unroutable_details: rate(stats[Unroutable]),
        return_unroutable: stats[Returned].value,
        return_unroutable_details: rate(stats[Returned]),
    }
}

fn flow(stats: &Stats) -> MessageFlow {
    MessageFlow {
        publish: stats[Published].value,
        publish_details: rate(stats[Published]),
        deliver: stats[Delivered].value,
        deliver_details: rate(stats[Delivered]),
        deliver_no_ack: stats[DeliveredAutoAck].value,
        deliver_no_ack_details: rate(stats[DeliveredAutoAck]),
        get: stats[Fetched].value,
        get_details: rate(stats[Fetched]),
        get_no_ack: stats[FetchedAutoAck].value,
        get_no_ack_details: rate(stats[FetchedAutoAck]),
        get_empty: stats[FetchedNothing].value,
        get_empty_details: rate(stats[FetchedNothing]),
        deliver_get: stats.deliver_get().value,
        deliver_get_details: rate(stats.deliver_get()),
        redeliver: stats[Redelivered].value,
        redeliver_details: rate(stats[Redelivered]),
        ack: stats[Acknowledged].value,
        ack_details: rate(stats[Acknowledged]),
    }
}

pub(super) fn churn(broker: &Broker) -> ChurnRates {
    let connection_created = broker.connections.churn(Churn::ConnectionOpened);
    let connection_closed = broker.connections.churn(Churn::ConnectionClosed);
    let channel_created = broker.connections.churn(Churn::ChannelOpened);
    let channel_closed = broker.connections.churn(Churn::ChannelClosed);
    let queue_declared = broker.connections.churn(Churn::QueueDeclared);
    let queue_created = broker.connections.churn(Churn::QueueCreated);
    let queue_deleted = broker.connections.churn(Churn::QueueDeleted);
    ChurnRates {
        connection_created: connection_created.value,
        connection_created_details: rate(connection_created),
        connection_closed: connection_closed.value,
        connection_closed_details: rate(connection_closed),
        channel_created: channel_created.value,
        channel_created_details: rate(channel_created),
        channel_closed: channel_closed.value,
        channel_closed_details: rate(channel_closed),
        queue_declared: queue_declared.value,
        queue_declared_details: rate(queue_declared),
        queue_created: queue_created.value,
        queue_created_details: rate(queue_created),
        queue_deleted: queue_deleted.value,
        queue_deleted_details: rate(queue_deleted),
    }
}
