//! SUBSCRIBE and UNSUBSCRIBE, and the queues that subscriptions to exchanges get.

use base64::prelude::*;
use ferrymq_broker::{BindingSpec, Gateway};
use ferrymq_catalog::{DestinationName, STOMP_SUBSCRIPTION};
use ferrymq_message::codec::Put;
use ferrymq_message::{MAX_NAME_LEN, Table};
use ferrymq_queue::{ConsumerId, ConsumerSpec, DeleteConditions, QueueSpec};
use md5::{Digest, Md5};

use super::Connected;
use super::subscriptions::{AckMode, Origin, Subscription, Tag};
use crate::destination::{self, Destination, Prefix, TEMP_QUEUE};
use crate::error::Error;
use crate::mapping::{QueueHeaders, consumer_arguments, selector};
use crate::parser::Frame;
use crate::writer::escape;

impl Connected {
    pub(super) async fn subscribe(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        let (destination, text) = Destination::of(frame)?;
        let mode = match frame.get("ack") {
            None | Some(b"auto") => AckMode::Auto,
            Some(b"client") => AckMode::Client,
            Some(b"client-individual") => AckMode::ClientIndividual,
            Some(_) => {
                return Err(Error::invalid_value("ack", "auto, client or client-individual"));
            }
        };
        let prefetch = frame.number("prefetch-count")?.unwrap_or(0);
        let spec = ConsumerSpec {
            acknowledges: mode != AckMode::Auto,
            prefetch,
            ..ConsumerSpec::default()
        };
        let tag = Tag::of(frame).unwrap_or_else(|| Tag::with_id(b""));
        // The id is in every MESSAGE up to three times.
        if tag.id().is_some_and(|id| id.len() > MAX_NAME_LEN) {
            return Err(Error::invalid_value("id", "of at most 255 bytes"));
        }
        let mut arguments = consumer_arguments(frame)?;

        // The client's own subscription to a temporary queue replaces the one made for it.
        let replaced = self.subscriptions.by_tag.get(&Tag::with_id(text.as_bytes())).copied();
        let replaced = replaced
            .filter(|it| matches!(self.subscriptions.by_consumer[it].origin, Origin::Replies(_)));
        if self.subscriptions.by_tag.get(&tag).is_some_and(|it| Some(*it) != replaced) {
            let detail = format!(
                "A subscription identified by '{}' already exists.",
                String::from_utf8_lossy(&tag.0)
            );
            return Err(Error::new("Duplicated subscription identifier", detail).fatal());
        }
        if tag.id().is_some_and(|id| id.starts_with(TEMP_QUEUE.as_bytes()) && id != text.as_bytes())
        {
            return Err(Error::new(
                "Invalid id",
                "SUBSCRIBE 'id' may not start with /temp-queue/\n",
            ));
        }

        let settings = self.settings.clone();
        let topic_exchange = settings.topic_exchange.as_str();
        let before_binding = self.gateway.catalog_revision();
        let (queue, origin, binding) = match &destination {
            Destination::Queue(name) => {
                if QueueHeaders::are_in(frame) {
                    self.declare_queue(name, frame).await?;
                } else {
                    self.ensure_queue(name, frame).await?;
                }
                (name.to_string(), Origin::Other, None)
            }
            Destination::ExistingQueue(name) => (name.to_string(), Origin::Other, None),
            Destination::TempQueue(name) => {
                let temp_queue = self.temp_queues.ensure(name, &mut self.gateway).await?;
                (temp_queue.queue.to_string(), Origin::TempQueue((*name).into()), None)
            }
            &Destination::Topic { ref key, has_slashes } => {
                let spec = QueueHeaders::of(frame).for_topic_subscription();
                let queue = self.bind_queue(topic_exchange, key, spec, frame).await?;
                (queue.clone(), Origin::Topic { queue, has_slashes }, Some((topic_exchange, key)))
            }
            Destination::Exchange { name, key, prefix } => {
                if *prefix == Prefix::Omitted
                    && self.gateway.view_topology(|view| view.check_exchange(name)).await.is_err()
                {
                    return Err(destination::unknown(text));
                }
                let spec = QueueHeaders::of(frame).for_exchange_subscription();
                let queue = self.bind_queue(name, key, spec, frame).await?;
                (queue, Origin::Other, Some((&**name, key)))
            }
        };
        // With a binding, the selector keeps what does not match out of the queue altogether.
        if binding.is_none() {
            for (name, value) in selector(frame).as_table().iter() {
                arguments.push(name, value);
            }
        }
        let spec = ConsumerSpec { is_topic_subscriber: binding.is_some(), ..spec };
        let consumer = self.gateway.consume(&queue, &tag.0, spec, arguments.as_table()).await?;
        self.add_subscription(consumer, tag, mode, origin);
        if let Some(replaced) = replaced {
            self.end_subscription(replaced);
        }
        if let Some((exchange, key)) = binding.filter(|_| frame.flag("x-retained") == Some(true)) {
            let arguments = selector(frame);
            let scan = |it: &mut Gateway| {
                it.scan_retained(before_binding, exchange, key, arguments.as_table())
            };
            let scan = self.gateway.with_permissions(scan).await?;
            self.scans.extend(scan.map(|scan| (consumer, scan)));
        }
        Ok(())
    }

    /// Replies to a temporary queue that the client has not subscribed to arrive under a
    /// subscription whose id is the `reply-to`.
    pub(super) async fn subscribe_to_replies(&mut self, name: &str) -> Result<(), Error> {
        let temp_queue = self.temp_queues.ensure(name, &mut self.gateway).await?;
        if temp_queue.subscribers == 0 {
            let id = [TEMP_QUEUE, name].concat().into_bytes();
            let consumer = self
                .gateway
                .consume(&temp_queue.queue, &id, ConsumerSpec::default(), Table::default())
                .await?;
            self.add_subscription(
                consumer,
                Tag::with_id(&id),
                AckMode::Auto,
                Origin::Replies(name.into()),
            );
        }
        Ok(())
    }

    pub(super) async fn unsubscribe(&mut self, frame: &Frame<'_>) -> Result<(), Error> {
        let missing = || {
            Error::new(
                "Missing destination or id",
                "UNSUBSCRIBE must include a 'destination' or 'id' header",
            )
        };
        let tag = Tag::of(frame).ok_or_else(missing)?;
        let consumer = self.subscriptions.by_tag.get(&tag).copied();
        let consumer = consumer
            .filter(|it| !matches!(self.subscriptions.by_consumer[it].origin, Origin::Replies(_)));
        let Some(consumer) = consumer else {
            let header = if tag.id().is_some() { "id" } else { "destination" };
            let name = String::from_utf8_lossy(&tag.0[2..]);
            if header == "id" && name.starts_with(TEMP_QUEUE) {
                return Err(Error::new(
                    "Invalid id",
                    "UNSUBSCRIBE 'id' may not start with /temp-queue/\n",
                ));
            }
            let detail = format!(
                "UNSUBSCRIBE must refer to an existing subscription.\nSubscription to \"{header}='{name}'\" not found.\n"
            );
            return Err(Error::new("No subscription found", detail));
        };
        if let Some(Subscription { origin: Origin::Topic { queue, .. }, .. }) =
            self.end_subscription(consumer)
            && QueueHeaders::of(frame).durable == Some(true)
        {
            self.gateway.delete_queue(&queue, DeleteConditions::default()).await?;
        }
        Ok(())
    }

    fn add_subscription(&mut self, consumer: ConsumerId, tag: Tag, mode: AckMode, origin: Origin) {
        let mut header_line = Vec::new();
        let mut id_prefix = Vec::new();
        if let Some(id) = tag.id() {
            header_line.extend_from_slice(b"subscription:");
            escape(id, self.version, &mut header_line);
            header_line.push(b'\n');
        }
        escape(
            &[&tag.0, &b"@@"[..], self.session.as_bytes(), b"@@"].concat(),
            self.version,
            &mut id_prefix,
        );
        if let Origin::TempQueue(name) | Origin::Replies(name) = &origin {
            self.temp_queues.add_subscriber(name);
        }
        self.subscriptions.by_tag.insert(tag.clone(), consumer);
        self.subscriptions
            .by_consumer
            .insert(consumer, Subscription { tag, mode, origin, header_line, id_prefix });
    }

    /// What the subscription holds goes back to the queue, once no open transaction could still acknowledge it.
    pub(super) fn end_subscription(&mut self, consumer: ConsumerId) -> Option<Subscription> {
        let subscription = self.subscriptions.by_consumer.remove(&consumer)?;
        if self.subscriptions.by_tag.get(&subscription.tag) == Some(&consumer) {
            self.subscriptions.by_tag.remove(&subscription.tag);
        }
        if let Origin::TempQueue(name) | Origin::Replies(name) = &subscription.origin {
            self.temp_queues.remove_subscriber(name);
        }
        self.scans.retain(|(owner, _)| *owner != consumer);
        self.transactions.close_when_idle(consumer, &mut self.gateway);
        Some(subscription)
    }

    /// Declares a subscription's queue, binds it, and returns its name.
    async fn bind_queue(
        &mut self,
        exchange: &str,
        key: &str,
        spec: QueueSpec,
        frame: &Frame<'_>,
    ) -> Result<String, Error> {
        let no_id =
            || Error::new("Missing Header", "Header 'id' is required for durable subscriptions");
        let queue = match frame.text("x-queue-name")? {
            Some(name) if (1..=MAX_NAME_LEN).contains(&name.len()) => name.to_owned(),
            Some(_) => return Err(Error::invalid_value("x-queue-name", "of 1 to 255 bytes")),
            None if spec.durable => durable_queue_name(key, frame.get("id").ok_or_else(no_id)?),
            None => format!("{STOMP_SUBSCRIPTION}{}", self.gateway.core().ids.unique_name()),
        };
        let destination = DestinationName::Queue(&queue);
        let arguments = selector(frame);
        let binding =
            BindingSpec { source: exchange, destination, key, arguments: arguments.as_table() };
        self.gateway.declare_bound_queue(spec, binding).await?;
        Ok(queue)
    }
}

/// RabbitMQ's name, so that a migrated subscription is found again. It hashes the two texts as
/// Erlang serialises a pair of strings.
fn durable_queue_name(key: &str, id: &[u8]) -> String {
    let mut pair = vec![0x83, 0x68, 2];
    for text in [key.as_bytes(), id] {
        pair.push(if text.is_empty() { 0x6a } else { 0x6b });
        if !text.is_empty() {
            pair.put_bytes16(text);
        }
    }
    format!("{STOMP_SUBSCRIPTION}{}", BASE64_URL_SAFE_NO_PAD.encode(Md5::digest(pair)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_durable_subscription_has_the_queue_name_that_rabbitmq_gives_it() {
        assert_eq!(
            super::durable_queue_name("x", b"1234"),
            "stomp-subscription-3GvEUCsuGXcgIUnOgS5w2w"
        );
    }
}
