//! One of Open MQ's clients, on any of its services: its link, its client id, and its sending.

use std::collections::BTreeSet;
use std::sync::Arc;

use ferrymq_broker::{
    DEAD_MESSAGE_QUEUE, JMS_PRIORITIES, Link, QueueSpec, Routing, TableBuf, Tenure, Transaction,
    Value,
};

use crate::Service;
use crate::client_id::ClientId;
use crate::destination::{Destination, Domain};
use crate::envelope::{Envelope, fingerprint};
use crate::fault::{Fault, Status};
use crate::message_id::MessageId;

/// Names that start so are the broker's, and no client's use makes one.
const RESERVED: &str = "mq.";
const MAX_TEMPORARY_TOPICS: usize = 10_000;

pub(crate) struct Client {
    pub link: Link,
    pub service: Arc<Service>,
    /// Of its connection.
    pub id: u64,
    /// See [`Envelope::origin`].
    pub origin: u64,
    temporary_topics: BTreeSet<String>,
    messages_named: u64,
    /// Last, so that it is free only once all that the link held is.
    client_id: Option<ClientId>,
}

impl Client {
    pub(crate) fn new(link: Link, service: Arc<Service>, id: u64) -> Self {
        Self {
            link,
            service,
            id,
            origin: id,
            temporary_topics: BTreeSet::new(),
            messages_named: 0,
            client_id: None,
        }
    }

    pub(crate) fn client_id(&self) -> Option<&str> {
        self.client_id.as_ref().map(|it| &*it.name)
    }

    pub(crate) fn set_client_id(&mut self, client_id: Option<ClientId>) {
        self.origin = client_id.as_ref().map_or(self.id, |it| fingerprint(&*it.name));
        self.client_id = client_id;
    }

    /// For a front whose clients do not name their messages.
    pub(crate) fn new_message_id(&mut self) -> MessageId {
        self.messages_named += 1;
        MessageId::new(self.link.now(), self.id, self.messages_named)
    }

    pub(crate) fn exists(&self, destination: &Destination) -> bool {
        let (broker, vhost) = (&self.service.broker, self.service.vhost());
        match destination.domain {
            Domain::Queue => broker.has_queue(vhost, &destination.name),
            Domain::Topic => broker.has_topic(vhost, &destination.name),
        }
    }

    /// Whether using it would make it.
    pub(crate) fn would_create(&self, destination: &Destination) -> bool {
        let settings = &self.service.settings;
        let is_on = if destination.domain == Domain::Queue {
            settings.creates_queues
        } else {
            settings.creates_topics
        };
        is_on && !destination.is_temporary() && !destination.name.starts_with(RESERVED)
    }

    /// Sees that a destination is there, and makes it if the settings say so.
    pub(crate) fn provide(&mut self, destination: &Destination) -> Result<(), Fault> {
        match destination.domain {
            _ if self.exists(destination) => Ok(()),
            Domain::Topic if destination.is_pattern() => destination.binding_key().map(drop),
            Domain::Queue if destination.is_pattern() => {
                Err(Status::Unsupported.because("a queue's name has no wildcards"))
            }
            Domain::Queue if destination.name == DEAD_MESSAGE_QUEUE => {
                self.link.topology(|topology| topology.provide_dead_message_queue());
                Ok(())
            }
            _ if self.would_create(destination) => self.create(destination),
            _ if destination.is_temporary() || destination.name.starts_with(RESERVED) => {
                Err(Status::NotFound.because(format_args!("there is no {destination}")))
            }
            domain => Err(Status::NotFound.because(format_args!(
                "there is no {destination}, and imq.autocreate.{} is false",
                domain.name()
            ))),
        }
    }

    /// Makes a temporary destination, which lasts as long as this client.
    pub(crate) fn own(&mut self, destination: &Destination) -> Result<(), Fault> {
        if destination.domain == Domain::Queue {
            return self.create(destination);
        } else if self.owns_topic(destination) {
            return Ok(());
        } else if self.temporary_topics.len() == MAX_TEMPORARY_TOPICS {
            return Err(Status::Full.because(format_args!(
                "a connection may have {MAX_TEMPORARY_TOPICS} temporary topics"
            )));
        } else if self.link.topology(|it| it.declare_topic(&destination.name, Tenure::Temporary))? {
            return Err(Status::NotAllowed
                .because(format_args!("{destination} belongs to another connection")));
        }
        self.temporary_topics.insert(destination.name.clone());
        Ok(())
    }

    /// Deletes one.
    pub(crate) fn disown(&mut self, destination: &Destination) -> Result<(), Fault> {
        let name = &destination.name;
        match destination.domain {
            Domain::Queue if destination.is_temporary() => {
                _ = self.link.delete_queue(name, false, false)?
            }
            Domain::Topic if self.temporary_topics.remove(name) => {
                self.link.topology(|it| it.delete_topic(name, Tenure::Temporary))?;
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
    pub(crate) fn admit_producer(&mut self, to: &Destination) -> Result<(), Fault> {
        to.check_is_single()?;
        self.link.check_address(&to.address())?;
        self.provide(to)
    }

    /// Adds a message to the link's batch, or to `transaction`.
    pub(crate) fn send(
        &mut self,
        to: &Destination,
        mut envelope: Envelope,
        transaction: Option<&mut Transaction>,
    ) -> Result<(), Fault> {
        to.check_is_single()?;
        let size = self.service.broker.check_message_size(envelope.java_body().len() as u64);
        size.map_err(|refusal| Status::TooLarge.because(refusal.detail))?;
        envelope.origin = self.origin;
        let encoded = envelope.encode(self.link.now());
        let draft = envelope.draft(&encoded, to);
        if to.domain == Domain::Topic || transaction.is_some() {
            self.provide(to)?;
        }
        if let Some(transaction) = transaction {
            return Ok(self.link.stage(transaction, &draft, false)?);
        }
        // Trying first costs nothing while the queue is there.
        let mut routing = self.link.publish(&draft)?;
        if routing == Routing::Unrouted && to.domain == Domain::Queue {
            self.link.note_retry();
            self.provide(to)?;
            routing = self.link.publish(&draft)?;
        }
        if routing == Routing::Refused {
            return Err(Status::Full
                .because(format_args!("a queue that is full refused a message for {to}")));
        }
        Ok(())
    }

    fn create(&mut self, destination: &Destination) -> Result<(), Fault> {
        let (name, is_temporary) = (&*destination.name, destination.is_temporary());
        let spec = QueueSpec { durable: !is_temporary, exclusive: is_temporary, ..queue_spec() };
        Ok(self.link.topology(|topology| match destination.domain {
            // Another client may just have made it, as it wants it.
            Domain::Queue if topology.has_queue(name) => topology.check_queue(name).map(drop),
            Domain::Queue => topology.declare_queue(name, spec).map(drop),
            Domain::Topic => topology.declare_topic(name, Tenure::Automatic).map(drop),
        })?)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        for name in &self.temporary_topics {
            _ = self.link.topology(|topology| topology.delete_topic(name, Tenure::Temporary));
        }
    }
}

/// What all the queues that are made for JMS have in common.
pub(crate) fn queue_spec() -> QueueSpec {
    QueueSpec {
        arguments: TableBuf::from_iter([(JMS_PRIORITIES, Value::Bool(true))]),
        ..QueueSpec::default()
    }
}
