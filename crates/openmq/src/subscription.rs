//! Consuming from a destination. A subscription to a topic is a queue bound to it, whose name says
//! whose it is, and whose binding says what it asks for.

use ferrymq_broker::BindingSpec;
use ferrymq_catalog::{DestinationName, JMS_SHARED, TOPIC_EXCHANGE};
use ferrymq_message::{RefusalKind, SELECTOR, Table, TableBuf, Value, check_selector};
use ferrymq_queue::{ConsumerId, ConsumerSpec, DeleteConditions, QueueSpec};
use ferrymq_replication::remote_stats;

use crate::client::{Client, queue_spec};
use crate::destination::{Destination, Domain};
use crate::error::{OpenMqError, Status};
use crate::subscription_queue::{self, DURABLE, SHARED, UNNAMED};

const NO_LOCAL: &str = "x-jms-no-local";

#[derive(Default)]
pub(crate) struct SubscribeOptions<'a> {
    pub selector: Option<&'a str>,
    pub no_local: bool,
    /// With the client id, it names a subscription that is durable, shared or both.
    pub name: Option<&'a str>,
    pub is_durable: bool,
    pub is_shared: bool,
    pub acknowledges: bool,
}

/// A consumer, and the queue that it takes from.
pub(crate) struct Source {
    pub consumer: ConsumerId,
    pub destination: Destination,
    pub queue: String,
}

/// With no selector the table is empty.
pub(crate) fn selector_arguments(selector: Option<&str>) -> Result<TableBuf, OpenMqError> {
    let selector = selector.filter(|it| !it.trim().is_empty());
    selector
        .map_or(Ok(()), check_selector)
        .map_err(|refusal| Status::BadRequest.because(refusal.detail))?;
    Ok(selector.map(|it| (SELECTOR, Value::text(it))).into_iter().collect())
}

impl Client {
    /// `tag` is how operators know the consumer.
    pub(crate) async fn subscribe(
        &mut self,
        destination: Destination,
        tag: &str,
        options: &SubscribeOptions<'_>,
    ) -> Result<Source, OpenMqError> {
        let selector = selector_arguments(options.selector)?;
        self.ensure_exists(&destination).await?;
        let spec = ConsumerSpec {
            acknowledges: options.acknowledges,
            exclusive: options.is_durable && !options.is_shared,
            // A client's buffer may hold a message for as long as the application leaves it there.
            has_no_timeout: true,
            is_topic_subscriber: destination.domain == Domain::Topic,
            ..ConsumerSpec::default()
        };
        let (queue, arguments) = match destination.domain {
            Domain::Queue if options.name.is_some() => {
                return Err(
                    Status::PreconditionFailed.because("only a topic has named subscriptions")
                );
            }
            Domain::Queue => (destination.name.clone(), selector.as_table()),
            Domain::Topic => {
                (self.bind_queue(&destination, selector.clone(), options).await?, Table::default())
            }
        };
        let consumer = self.gateway.consume(&queue, tag.as_bytes(), spec, arguments).await?;
        Ok(Source { consumer, destination, queue })
    }

    /// Deletes a durable subscription, with its messages.
    pub(crate) async fn unsubscribe(&mut self, name: &str) -> Result<(), OpenMqError> {
        let queue = subscription_queue::named(DURABLE, self.client_id().unwrap_or_default(), name);
        match self.gateway.declare_queue_passive(&queue).await {
            Err(refusal) if refusal.kind == RefusalKind::Unavailable => Err(refusal.into()),
            Err(_) => {
                Err(Status::NotFound
                    .because(format_args!("there is no durable subscription '{name}'")))
            }
            Ok(counts) if counts.consumers > 0 => Err(active(name)),
            Ok(_) => self.delete_unused_queue(&queue).await,
        }
    }

    async fn bind_queue(
        &mut self,
        topic: &Destination,
        mut arguments: TableBuf,
        options: &SubscribeOptions<'_>,
    ) -> Result<String, OpenMqError> {
        if topic.is_temporary() && !self.owns_topic(topic) {
            return Err(
                Status::NotAllowed.because(format_args!("{topic} belongs to another connection"))
            );
        } else if options.is_durable && topic.is_temporary() {
            return Err(Status::PreconditionFailed
                .because("a temporary topic has no durable subscriptions"));
        } else if options.is_durable && !options.is_shared && self.client_id().is_none() {
            return Err(
                Status::PreconditionFailed.because("a durable subscription needs a client id")
            );
        }
        let key = topic.binding_key()?;
        let queue = match options.name {
            Some(name) => {
                let marks = [(NO_LOCAL, options.no_local), (JMS_SHARED, options.is_shared)];
                for (mark, is_set) in marks {
                    if is_set {
                        arguments.push(mark, Value::Bool(true));
                    }
                }
                let queue = subscription_queue::named(
                    if options.is_durable { DURABLE } else { SHARED },
                    self.client_id().unwrap_or_default(),
                    name,
                );
                self.delete_if_outdated(
                    &queue,
                    name,
                    &key,
                    arguments.as_table(),
                    options.is_shared,
                )
                .await?;
                queue
            }
            None => format!("{UNNAMED}{}", self.service.broker.ids.unique_name()),
        };
        let spec = QueueSpec {
            durable: options.is_durable,
            exclusive: options.name.is_none(),
            auto_delete: !options.is_durable,
            ..queue_spec()
        };
        let destination = DestinationName::Queue(&queue);
        let binding = BindingSpec {
            source: TOPIC_EXCHANGE,
            destination,
            key: &key,
            arguments: arguments.as_table(),
        };
        self.gateway.declare_bound_queue(spec, binding).await?;
        Ok(queue)
    }

    /// JMS replaces an idle subscription that is asked for with another topic or selector.
    async fn delete_if_outdated(
        &mut self,
        queue: &str,
        name: &str,
        key: &str,
        arguments: Table<'_>,
        is_shared: bool,
    ) -> Result<(), OpenMqError> {
        let broker = &self.service.broker;
        let vhost = self.service.vhost();
        let found = remote_stats::queues(broker, broker.catalog.queue(vhost, queue)).await;
        let Some(consumers) = found.first().map(|it| it.info.figures.consumers) else {
            return Ok(());
        };
        let mut bindings = broker.catalog.bindings_to(vhost, DestinationName::Queue(queue));
        bindings.retain(|it| *it.source == *TOPIC_EXCHANGE);
        let is_same = bindings.is_empty()
            || bindings.iter().any(|it| *it.key == *key && it.arguments == arguments.canonical());
        if consumers > 0 && !(is_shared && is_same) {
            return Err(active(name));
        } else if !is_same {
            if bindings
                .iter()
                .any(|it| it.arguments.as_table().get(JMS_SHARED).is_some() != is_shared)
            {
                return Err(Status::Conflict.because(format_args!(
                    "a shared and an unshared subscription cannot both be '{name}'"
                )));
            }
            self.delete_unused_queue(queue).await?;
        }
        Ok(())
    }

    async fn delete_unused_queue(&mut self, queue: &str) -> Result<(), OpenMqError> {
        let conditions = DeleteConditions { if_unused: true, ..DeleteConditions::default() };
        self.gateway.delete_queue(queue, conditions).await?;
        Ok(())
    }
}

fn active(name: &str) -> OpenMqError {
    Status::Conflict.because(format_args!("the subscription '{name}' has a consumer"))
}
