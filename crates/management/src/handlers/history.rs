//! The last hour of an object's figures.

use ferrymq_access::Role;
use ferrymq_api::{History, Samples};
use ferrymq_catalog::SessionQueue;
use ferrymq_message::Timestamp;

use super::connections;
use crate::answer::{Answer, Error, document};
use crate::call::ApiCall;
use crate::charts::Charts;

/// What each node has a part of.
pub(crate) const SUMMED: &[&str] = &["samples"];

pub(crate) async fn of_broker(call: &ApiCall) -> Answer<History> {
    call.on_blocking_pool(|call| {
        let (charts, now) = (&call.state.charts, call.broker().now());
        let mut history = History::default();
        for vhost in call.vhosts()? {
            charts.read_vhost(&vhost, now, &mut history.samples);
        }
        if call.has_role(Role::Monitoring) {
            charts.read_protocols(now, &mut history.samples);
            charts.read_node(now, history.node_samples.insert(Samples::new()));
        }
        document(history)
    })
    .await
}

pub(crate) async fn of_queue(call: &ApiCall) -> Answer<History> {
    let queue = call.broker().catalog.queue_handle(call.vhost()?, call.part("name"));
    let queue = queue.ok_or_else(Error::not_found)?;
    answer(call, |charts, now, samples| charts.read_queue(&queue, now, samples))
}

pub(crate) async fn of_exchange(call: &ApiCall) -> Answer<History> {
    let (vhost, name) = (call.vhost()?, call.exchange("name"));
    call.broker().catalog.exchange(vhost, name).ok_or_else(Error::not_found)?;
    answer(call, |charts, now, samples| charts.read_exchange(vhost, name, now, samples))
}

pub(crate) async fn of_connection(call: &ApiCall) -> Answer<History> {
    let connection = connections::named(call, call.part("name"))?;
    answer(call, |charts, now, samples| {
        charts.read_connection(connection.serial(), now, samples);
        samples.retain(|time, _| *time >= connection.connected.0);
    })
}

pub(crate) async fn of_session(call: &ApiCall) -> Answer<History> {
    let (vhost, client_id) = (call.vhost()?, call.part("client_id"));
    let queue = |it: SessionQueue| call.broker().catalog.queue_handle(vhost, &it.name(client_id));
    answer(call, |charts, now, samples| {
        for queue in SessionQueue::BOTH.into_iter().filter_map(queue) {
            charts.read_queue(&queue, now, samples);
        }
    })
}

fn answer(call: &ApiCall, read: impl FnOnce(&Charts, Timestamp, &mut Samples)) -> Answer<History> {
    let mut history = History::default();
    read(&call.state.charts, call.broker().now(), &mut history.samples);
    document(history)
}
