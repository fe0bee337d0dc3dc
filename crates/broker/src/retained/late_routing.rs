//! A retained message for those who subscribe on another node as it is published.
//!
//! That node has yet to hear of the message, and this one of the subscription. The catalogue puts the
//! two in an order, so the message is routed once more when it has its place there.

use ferrymq_access::TopicSubject;
use ferrymq_queue::{EnqueueOptions, Queues};

use crate::batch::Batch;
use crate::core::Core;
use crate::retained::route::RetainedRoute;

impl RetainedRoute {
    /// Adds the message to `batch`, for the queues that have been bound since.
    pub fn add_new_queues(self, core: &Core, batch: &mut Batch) {
        let Self { key, message, options, publisher, client_id, queues } = self;
        let writer = TopicSubject { principal: &publisher, client_id: client_id.as_deref() };
        let found = core.catalog.find_queues(
            &key.vhost,
            &core.settings.mqtt_exchange,
            &message,
            Some(writer),
        );
        let mut new = found.map(|it| it.queues).unwrap_or_default();
        new.retain(|it| queues.handles().binary_search(it).is_err());
        if !new.is_empty() {
            batch.queues.push(
                &Queues::new(new),
                message,
                EnqueueOptions { ignores_length_limit: true, ..options },
            );
        }
    }
}
