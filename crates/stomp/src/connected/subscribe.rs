//! SUBSCRIBE and UNSUBSCRIBE, and the queues that subscriptions to exchanges get.

use std::collections::HashMap;

use base64::prelude::*;
use ferrymq_broker::codec::Put;
use ferrymq_broker::{BindingSpec, ConsumerId, ConsumerSpec, MAX_NAME_LEN};
use md5::{Digest, Md5};

use super::Connected;
use crate::destination::{self, Destination, TEMP_QUEUE};
use crate::error::Error;
use crate::mapping::{QueueHeaders, consumer_arguments, selector};
use crate::parser::Frame;
use crate::writer::escape;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    /// An acknowledgement covers the subscription's earlier messages too.
    Client,
    ClientIndividual,
}

/// Names a subscription within its connection, and starts the id of each of its messages.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Tag(pub Vec<u8>);

impl Tag {
    pub(super) fn with_id(id: &[u8]) -> Self {
        Self([b"T_", id].concat())
    }

    /// STOMP 1.0 needs no id, and then the destination serves.
    fn of(frame: &Frame) -> Option<Self> {
        frame
            .get("id")
            .map(Self::with_id)
            .or_else(|| Some(Self([b"Q_", frame.get("destination")?].concat())))
    }

    pub(super) fn id(&self) -> Option<&[u8]> {
        self.0.strip_prefix(b"T_")
    }
}

/// Where a subscription's messages come from, as far as that matters afterwards.
pub(super) enum Origin {
    Other,
    Topic {
        queue: String,
        has_slashes: bool,
    },
    TempQueue(Box<str>),
    /// A temporary queue that the client named in `reply-to` and has not subscribed to.
    Replies(Box<str>),
}

pub(super) struct Subscription {
    pub tag: Tag,
    pub mode: AckMode,
    pub origin: Origin,
    /// Its `subscription` header line, and its message ids up to the number, both escaped.
    pub header_line: Vec<u8>,
    pub id_prefix: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    pub by_consumer: hashbrown::HashMap<ConsumerId, Subscription>,
    pub by_tag: HashMap<Tag, ConsumerId>,
}

impl Connected {
    pub(super) fn subscribe(&mut self, frame: &Frame, topic_exchange: &str) -> Result<(), Error> {
        let (destination, text) = Destination::of(frame)?;
        let mode = match frame.get("ack") {
            None | Some(b"auto") => AckMode::Auto,
            Some(b"client") => AckMode::Client,
            Some(b"client-individual") => AckMode::ClientIndividual,
            Some(_) => return Err(Error::unusable("ack", "auto, client or client-individual")),
        };
        let prefetch = frame.number("prefetch-count")?.unwrap_or(0);
        let spec = ConsumerSpec {
            acknowledges: mode != AckMode::Auto,
            prefetch,
            ..ConsumerSpec::default()
        };
        let tag = Tag::of(frame).unwrap_or_else(|| Tag::with_id(b""));
        // It is in every MESSAGE up to three times.
        if tag.id().is_some_and(|id| id.len() > MAX_NAME_LEN) {
            return Err(Error::unusable("id", "of at most 255 bytes"));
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

        let (queue, origin, binding) = match &destination {
            Destination::Queue(name) => {
                self.provide_queue(name, frame, QueueHeaders::are_in(frame))?;
                (name.to_string(), Origin::Other, None)
            }
            Destination::ExistingQueue(name) => (name.to_string(), Origin::Other, None),
            Destination::TempQueue(name) => {
                (self.temp_queue(name)?.to_string(), Origin::TempQueue((*name).into()), None)
            }
            &Destination::Topic { ref key, has_slashes } => {
                let queue = self.bind_queue(topic_exchange, key, frame, false)?;
                (queue.clone(), Origin::Topic { queue, has_slashes }, Some((topic_exchange, key)))
            }
            Destination::Exchange { name, key, has_prefix } => {
                if !has_prefix
                    && self.link.topology(|topology| topology.check_exchange(name)).is_err()
                {
                    return Err(destination::unknown(text));
                }
                (self.bind_queue(name, key, frame, true)?, Origin::Other, Some((&**name, key)))
            }
        };
        // With a binding, the selector keeps what does not match out of the queue altogether.
        if binding.is_none() {
            selector(frame).as_table().iter().for_each(|(name, value)| arguments.push(name, value));
        }
        let spec = ConsumerSpec { is_subscription: binding.is_some(), ..spec };
        let consumer = self.link.consume(&queue, &tag.0, spec, arguments.as_table())?;
        self.add_subscription(consumer, tag, mode, origin);
        replaced.into_iter().for_each(|replaced| _ = self.end_subscription(replaced));
        if let Some((exchange, key)) = binding.filter(|_| frame.flag("x-retained") == Some(true)) {
            let arguments = selector(frame);
            self.scans.extend(
                self.link
                    .scan_retained(exchange, key, arguments.as_table())?
                    .map(|scan| (consumer, scan)),
            );
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, frame: &Frame) -> Result<(), Error> {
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
            let (header, name) = (
                if tag.id().is_some() { "id" } else { "destination" },
                String::from_utf8_lossy(&tag.0[2..]),
            );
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
            self.link.delete_queue(&queue, false, false)?;
        }
        Ok(())
    }

    pub(super) fn add_subscription(
        &mut self,
        consumer: ConsumerId,
        tag: Tag,
        mode: AckMode,
        origin: Origin,
    ) {
        let (mut header_line, mut id_prefix) = (Vec::new(), Vec::new());
        if let Some(id) = tag.id() {
            header_line.extend_from_slice(b"subscription:");
            escape(id, self.version, false, &mut header_line);
            header_line.push(b'\n');
        }
        escape(
            &[&tag.0, &b"@@"[..], self.session.as_bytes(), b"@@"].concat(),
            self.version,
            false,
            &mut id_prefix,
        );
        if let Origin::TempQueue(name) | Origin::Replies(name) = &origin {
            self.temp_queues.note_subscriber(name);
        }
        self.subscriptions.by_tag.insert(tag.clone(), consumer);
        self.subscriptions
            .by_consumer
            .insert(consumer, Subscription { tag, mode, origin, header_line, id_prefix });
    }

    /// What it holds goes back to the queue, once no open transaction could still acknowledge it.
    pub(super) fn end_subscription(&mut self, consumer: ConsumerId) -> Option<Subscription> {
        let subscription = self.subscriptions.by_consumer.remove(&consumer)?;
        if self.subscriptions.by_tag.get(&subscription.tag) == Some(&consumer) {
            self.subscriptions.by_tag.remove(&subscription.tag);
        }
        if let Origin::TempQueue(name) | Origin::Replies(name) = &subscription.origin {
            self.temp_queues.note_departure(name);
        }
        self.scans.retain(|(owner, _)| *owner != consumer);
        self.transactions.release_when_idle(consumer, &mut self.link);
        Some(subscription)
    }

    /// Declares a subscription's queue, binds it, and returns its name.
    fn bind_queue(
        &mut self,
        exchange: &str,
        key: &str,
        frame: &Frame,
        exclusive: bool,
    ) -> Result<String, Error> {
        let spec = QueueHeaders::of(frame).for_subscription(exclusive);
        let no_id =
            || Error::new("Missing Header", "Header 'id' is required for durable subscriptions");
        let queue = match frame.text("x-queue-name")? {
            Some(name) if (1..=MAX_NAME_LEN).contains(&name.len()) => name.to_owned(),
            Some(_) => return Err(Error::unusable("x-queue-name", "of 1 to 255 bytes")),
            None if spec.durable => durable_queue_name(key, frame.get("id").ok_or_else(no_id)?),
            None => format!("stomp-subscription-{}", self.link.broker().unique_name()),
        };
        let destination = ferrymq_broker::Destination::Queue(&queue);
        let arguments = selector(frame);
        let binding =
            BindingSpec { source: exchange, destination, key, arguments: arguments.as_table() };
        self.link.topology(|topology| topology.declare_bound_queue(spec, binding))?;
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
    format!("stomp-subscription-{}", BASE64_URL_SAFE_NO_PAD.encode(Md5::digest(pair)))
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
