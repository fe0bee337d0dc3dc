//! The broker's figures under RabbitMQ's names.

use ferrymq_api::{ChurnRates, Depths, MessageFlow, QueueStats, Rate, TrafficStats};
use ferrymq_broker::Figure::*;
use ferrymq_broker::{Broker, Churn, Figures, QueueFacts, Reading};

use crate::json::rounded;

pub(super) fn rate(reading: Reading) -> Rate {
    Rate { rate: rounded(reading.rate) }
}

pub(super) fn sum<'a>(queues: impl IntoIterator<Item = &'a QueueFacts>) -> Figures {
    queues.into_iter().fold(Figures::default(), |sum, queue| sum + queue.figures)
}

pub(super) fn depths(figures: &Figures) -> Depths {
    let all = figures[Ready] + figures[Unacknowledged];
    Depths {
        messages: all.value,
        messages_details: rate(all),
        messages_ready: figures[Ready].value,
        messages_ready_details: rate(figures[Ready]),
        messages_unacknowledged: figures[Unacknowledged].value,
        messages_unacknowledged_details: rate(figures[Unacknowledged]),
    }
}

pub(super) fn of_queue(figures: &Figures) -> QueueStats {
    QueueStats {
        flow: flow(figures),
        rejected: figures[Rejected].value,
        rejected_details: rate(figures[Rejected]),
        expired: figures[Expired].value,
        expired_details: rate(figures[Expired]),
        maxlen: figures[Overflowed].value,
        maxlen_details: rate(figures[Overflowed]),
        delivery_limit: figures[Exhausted].value,
        delivery_limit_details: rate(figures[Exhausted]),
        dropped_qos0: figures[Shed].value,
        dropped_qos0_details: rate(figures[Shed]),
    }
}

pub(super) fn of_traffic(figures: &Figures) -> TrafficStats {
    TrafficStats {
        flow: flow(figures),
        confirm: figures[Confirmed].value,
        confirm_details: rate(figures[Confirmed]),
        drop_unroutable: figures[Unroutable].value,
        drop_unroutable_details: rate(figures[Unroutable]),
        return_unroutable: figures[Returned].value,
        return_unroutable_details: rate(figures[Returned]),
    }
}

fn flow(figures: &Figures) -> MessageFlow {
    MessageFlow {
        publish: figures[Published].value,
        publish_details: rate(figures[Published]),
        deliver: figures[Delivered].value,
        deliver_details: rate(figures[Delivered]),
        deliver_no_ack: figures[DeliveredAutoAck].value,
        deliver_no_ack_details: rate(figures[DeliveredAutoAck]),
        get: figures[Fetched].value,
        get_details: rate(figures[Fetched]),
        get_no_ack: figures[FetchedAutoAck].value,
        get_no_ack_details: rate(figures[FetchedAutoAck]),
        get_empty: figures[FetchedNothing].value,
        get_empty_details: rate(figures[FetchedNothing]),
        deliver_get: figures.handed_out().value,
        deliver_get_details: rate(figures.handed_out()),
        redeliver: figures[Redelivered].value,
        redeliver_details: rate(figures[Redelivered]),
        ack: figures[Acknowledged].value,
        ack_details: rate(figures[Acknowledged]),
    }
}

pub(super) fn churn(broker: &Broker) -> ChurnRates {
    let connection_created = broker.churn(Churn::ConnectionOpened);
    let connection_closed = broker.churn(Churn::ConnectionClosed);
    let channel_created = broker.churn(Churn::ChannelOpened);
    let channel_closed = broker.churn(Churn::ChannelClosed);
    let queue_declared = broker.churn(Churn::QueueDeclared);
    let queue_created = broker.churn(Churn::QueueCreated);
    let queue_deleted = broker.churn(Churn::QueueDeleted);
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
