//! One of Open MQ's clients, on any of its services: its gateway, its client id, and its sending.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_broker::{Gateway, PublishOutcome, Topology, Transaction};
use ferrymq_catalog::TopicLifetime;
use ferrymq_message::{TableBuf, Value};
use ferrymq_queue::arguments::JMS_PRIORITIES;
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, DeleteConditions, QueueSpec};

use crate::Service;
use crate::client_id::ClientId;
use crate::destination::{Destination, Domain};
use crate::envelope::{Envelope, fingerprint};
use crate::error::{OpenMqError, Status};
use crate::message_id::MessageId;

/// Names that start so are the broker's, and no client's use makes one.
pub(crate) const RESERVED: &str = "mq.";
const MAX_TEMPORARY_TOPICS: usize = 10_000;

pub(crate) struct Client {
    pub gateway: Gateway,
    pub service: Arc<Service>,
    /// The id of its connection.
    pub id: u64,
    /// See [`Envelope::origin`].
    pub origin: u64,
    temporary_topics: BTreeSet<String>,
    message_ids_issued: u64,

    client_id: Option<ClientId>,
}

/// What a send still has to wait for.
pub(crate) enum UnfinishedSend {
    /// The message has not been published, because its destination has to be created first, or
    /// the user's back end asked about it.
    Unpublished,
    /// The message has been published, and a queue on another node may yet refuse it.
    Pending(PublishOutcome),
}

impl Client {
    pub(crate) fn new(gateway: Gateway, service: Arc<Service>, id: u64) -> Self {
        Self {
            gateway,
            service,
            id,
            origin: id,
            temporary_topics: BTreeSet::new(),
            message_ids_issued: 0,
            client_id: None,
        }
    }

    pub(crate) fn client_id(&self) -> Option<&str> {
        self.client_id.as_ref().map(|it| &*it.name)
    }

    pub(crate) fn set_client_id(&mut self, client_id: ClientId) {
        self.origin = fingerprint(&*client_id.name);
        self.client_id = Some(client_id);
    }

    pub(crate) async fn release_client_id(&mut self) {
        self.origin = self.id;
        if let Some(client_id) = self.client_id.take() {
            client_id.release().await;
        }
    }

    /// Names a message, for a protocol whose clients do not.
    pub(crate) fn new_message_id(&mut self) -> MessageId {
        self.message_ids_issued += 1;
        MessageId::new(self.gateway.now(), self.id, self.message_ids_issued)
    }

    pub(crate) fn exists(&self, destination: &Destination) -> bool {
        let broker = &self.service.broker;
        let vhost = self.service.vhost();
        match destination.domain {
            Domain::Queue => broker.catalog.has_queue(vhost, &destination.name),
            Domain::Topic => broker.catalog.topic(vhost, &destination.name).is_some(),
        }
    }

    /// Whether using the destination would create it.
    pub(crate) fn would_create(&self, destination: &Destination) -> bool {
        let settings = &self.service.settings;
        let is_on = if destination.domain == Domain::Queue {
            settings.creates_queues
        } else {
            settings.creates_topics
        };
        is_on && !destination.is_temporary() && !destination.name.starts_with(RESERVED)
    }

    /// Creates the destination if it is missing and the settings allow that.
    pub(crate) async fn ensure_exists(
        &mut self,
        destination: &Destination,
    ) -> Result<(), OpenMqError> {
        if !self.must_create(destination)? {
            Ok(())
        } else if destination.domain == Domain::Queue && destination.name == DEAD_MESSAGE_QUEUE {
            let ensure = |topology: &mut Topology| {
                topology.ensure_dead_message_queue();
                Ok(())
            };
            self.gateway.topology(ensure).await
        } else {
            self.create(destination).await
        }
    }

    /// Fails if the destination is missing and may not be created.
    fn must_create(&self, destination: &Destination) -> Result<bool, OpenMqError> {
        match destination.domain {
            _ if self.exists(destination) => Ok(false),
            Domain::Topic if destination.is_pattern() => destination.binding_key().map(|_| false),
            Domain::Queue if destination.is_pattern() => {
                Err(Status::Unsupported.because("a queue's name has no wildcards"))
            }
            Domain::Queue if destination.name == DEAD_MESSAGE_QUEUE => Ok(true),
            _ if self.would_create(destination) => Ok(true),
            _ if destination.is_temporary() || destination.name.starts_with(RESERVED) => {
                Err(Status::NotFound.because(format_args!("there is no {destination}")))
            }
            domain => Err(Status::NotFound.because(format_args!(
                "there is no {destination}, and imq.autocreate.{} is false",
                domain.name()
            ))),
        }
    }

    /// Creates a destination that lasts as long as this client.
    pub(crate) async fn create_temporary(
        &mut self,
        destination: &Destination,
    ) -> Result<(), OpenMqError> {
        if destination.domain == Domain::Queue {
            return self.create(destination).await;
        } else if self.owns_topic(destination) {
            return Ok(());
        } else if self.temporary_topics.len() == MAX_TEMPORARY_TOPICS {
            return Err(Status::Full.because(format_args!(
                "a connection may have {MAX_TEMPORARY_TOPICS} temporary topics"
            )));
        } else if self
            .gateway
            .topology(|it| it.declare_topic(&destination.name, TopicLifetime::Temporary))
            .await?
        {
            return Err(Status::NotAllowed
                .because(format_args!("{destination} belongs to another connection")));
        }
        self.temporary_topics.insert(destination.name.clone());
        Ok(())
    }

    pub(crate) async fn delete_temporary(
        &mut self,
        destination: &Destination,
    ) -> Result<(), OpenMqError> {
        let name = &destination.name;
        match destination.domain {
            Domain::Queue if destination.is_temporary() => {
                self.gateway.delete_queue(name, DeleteConditions::default()).await?;
            }
            Domain::Topic if self.temporary_topics.contains(name) => {
                self.gateway.topology(|it| it.delete_topic(name, TopicLifetime::Temporary)).await?;
                self.temporary_topics.remove(name);
            }
            _ => {
                return Err(Status::NotAllowed
                    .because(format_args!("{destination} is not this connection's own")));
            }
        }
        Ok(())
    }

    pub(crate) fn owns_topic(&self, topic: &Destination) -> bool {
        self.temporary_topics.contains(&topic.name)
    }

    /// A send that is not persistent hears of no failure, so its producer is told beforehand.
    pub(crate) async fn check_producer(&mut self, to: &Destination) -> Result<(), OpenMqError> {
        to.check_is_single()?;
        self.gateway.with_permissions(|it| it.check_address(&to.address())).await?;
        self.ensure_exists(to).await
    }

    /// Adds a message to the gateway's batch, or to `transaction`. Returns what is left to wait for.
    pub(crate) fn try_send(
        &mut self,
        to: &Destination,
        envelope: &mut Envelope,
        transaction: Option<&mut Transaction>,
    ) -> Result<Option<UnfinishedSend>, OpenMqError> {
        to.check_is_single()?;
        let size =
            self.service.broker.settings.check_message_size(envelope.java_body().len() as u64);
        size.map_err(|refusal| Status::TooLarge.because(refusal.detail))?;
        if ((to.domain == Domain::Topic || transaction.is_some()) && self.must_create(to)?)
            || self.must_fetch_to_send(to, envelope)
        {
            return Ok(Some(UnfinishedSend::Unpublished));
        }
        // Trying first costs nothing while a queue is there.
        match self.publish(to, envelope, transaction)? {
            PublishOutcome::Unroutable if to.domain == Domain::Queue => {
                let encoded = envelope.encode(self.gateway.now());
                self.gateway.note_retry(envelope.draft(&encoded, to).body);
                Ok(Some(UnfinishedSend::Unpublished))
            }
            PublishOutcome::Routed | PublishOutcome::Unroutable => Ok(None),
            PublishOutcome::Refused => Err(queue_is_full(to)),
            outcome @ PublishOutcome::Pending(_) => Ok(Some(UnfinishedSend::Pending(outcome))),
        }
    }

    /// Awaits what [`Self::try_send`] has left to do.
    pub(crate) async fn finish_send(
        &mut self,
        unfinished: UnfinishedSend,
        to: &Destination,
        envelope: &mut Envelope<'_>,
        transaction: Option<&mut Transaction>,
    ) -> Result<(), OpenMqError> {
        let outcome = match unfinished {
            UnfinishedSend::Unpublished => {
                self.ensure_exists(to).await?;
                while self.must_fetch_to_send(to, envelope) {
                    self.gateway.fetch_missing().await;
                }
                self.publish(to, envelope, transaction)?
            }
            UnfinishedSend::Pending(outcome) => outcome,
        };
        if outcome.is_refused().await { Err(queue_is_full(to)) } else { Ok(()) }
    }

    pub(crate) async fn send(
        &mut self,
        to: &Destination,
        envelope: &mut Envelope<'_>,
        mut transaction: Option<&mut Transaction>,
    ) -> Result<(), OpenMqError> {
        match self.try_send(to, envelope, transaction.as_deref_mut())? {
            Some(unfinished) => self.finish_send(unfinished, to, envelope, transaction).await,
            None => Ok(()),
        }
    }

    /// Deletes the client's temporary destinations, requeues what it holds, and then frees its
    /// client id. Dropping a client does not delete its temporary topics.
    pub(crate) async fn shut_down(&mut self) {
        // Nobody else would delete them, so this tries again if the cluster takes too long.
        while !self.temporary_topics.is_empty() {
            let delete_all = |topology: &mut Topology| {
                for name in &self.temporary_topics {
                    _ = topology.delete_topic(name, TopicLifetime::Temporary);
                }
                Ok::<_, OpenMqError>(())
            };
            if self.gateway.topology(delete_all).await.is_ok() {
                self.temporary_topics.clear();
            }
        }
        self.gateway.shut_down().await;
        self.release_client_id().await;
    }

    #[inline]
    fn must_fetch_to_send(&mut self, to: &Destination, envelope: &mut Envelope) -> bool {
        self.gateway.may_have_to_fetch() && {
            let encoded = envelope.encode(self.gateway.now());
            self.gateway.must_fetch_to_publish(&envelope.draft(&encoded, to))
        }
    }

    /// A message that joins a transaction counts as routed.
    fn publish(
        &mut self,
        to: &Destination,
        envelope: &mut Envelope,
        transaction: Option<&mut Transaction>,
    ) -> Result<PublishOutcome, OpenMqError> {
        envelope.origin = self.origin;
        let encoded = envelope.encode(self.gateway.now());
        let draft = envelope.draft(&encoded, to);
        if let Some(transaction) = transaction {
            let mandatory = false;
            self.gateway.stage(transaction, &draft, mandatory)?;
            return Ok(PublishOutcome::Routed);
        }
        Ok(self.gateway.publish(&draft)?)
    }

    async fn create(&mut self, destination: &Destination) -> Result<(), OpenMqError> {
        let name = destination.name.as_str();
        let is_temporary = destination.is_temporary();
        let spec = QueueSpec { durable: !is_temporary, exclusive: is_temporary, ..queue_spec() };
        Ok(self
            .gateway
            .topology(|topology| match destination.domain {
                // Another client may just have made it, as it wants it.
                Domain::Queue if topology.has_queue(name) => topology.view().check_queue(name),
                Domain::Queue => topology.declare_queue(name, spec).map(drop),
                Domain::Topic => topology.declare_topic(name, TopicLifetime::Automatic).map(drop),
            })
            .await?)
    }
}

fn queue_is_full(to: &Destination) -> OpenMqError {
    Status::Full.because(format_args!("a queue that is full refused a message for {to}"))
}

/// What all the queues that are made for JMS have in common.
pub(crate) fn queue_spec() -> QueueSpec {
    QueueSpec {
        arguments: TableBuf::from_iter([(JMS_PRIORITIES, Value::Bool(true))]),
        ..QueueSpec::default()
    }
}
