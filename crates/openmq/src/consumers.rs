//! A connection's consumers, what each holds, and which of that a transaction has acknowledged.
//!
//! Open MQ's clients settle messages by name, and may do so after closing their consumer. So a
//! consumer that is closed stays until it holds nothing.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::ops::RangeBounds;

use ferrymq_broker::{Gateway, Transaction};
use ferrymq_message::Message;
use ferrymq_message::Refusal;
use ferrymq_queue::{ConsumerId, ConsumerStatus, Delivery, Outcome};
use smallvec::SmallVec;

use crate::client::Client;
use crate::destination::{Destination, Domain};
use crate::envelope::{Envelope, delivery_count};
use crate::subscription::{Source, SubscribeOptions};

/// `N` names a message, and `X` is what else the front keeps for a consumer.
pub(crate) struct Consumers<N, X>(HashMap<ConsumerId, Consumer<N, X>>);

pub(crate) struct Consumer<N, X> {
    pub front: X,
    pub is_closed: bool,
    source: Source,
    acknowledges: bool,
    no_local: bool,
    /// The messages by serial, each with the transaction that has acknowledged it.
    unacked: BTreeMap<u64, (N, Option<u64>)>,
    /// Dead-lettering can bring one message to a queue twice.
    serials: HashMap<N, SmallVec<[u64; 1]>>,
}

/// A message on its way to a client.
pub(crate) struct Outgoing<'a> {
    /// The envelope's bodies are borrowed from this.
    pub message: &'a Message,
    pub envelope: Envelope<'a>,
    /// For a wildcard, this is the topic that the message was sent to.
    pub destination: &'a Destination,
    pub count: u32,
}

/// A transaction, and the messages that it has acknowledged.
pub(crate) struct JmsTransaction {
    pub id: u64,
    /// What the core will apply at the commit.
    pub staged: Transaction,
    acknowledged: Vec<(ConsumerId, u64)>,
}

/// What a rollback does with the messages that the transaction has acknowledged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rollback {
    Requeue,
    /// They stay with their consumers, unacknowledged again.
    Keep,
}

impl JmsTransaction {
    pub(crate) fn new(id: u64) -> Self {
        Self { id, staged: Transaction::default(), acknowledged: Vec::new() }
    }
}

impl<N, X> Default for Consumers<N, X> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<N: Hash + Eq + Clone, X> Consumer<N, X> {
    /// The serial of the oldest message of that name that it holds.
    pub(crate) fn find(&self, name: &N) -> Option<u64> {
        // A consumer may hold one message twice, and a transaction then acknowledges each in turn.
        let serials = self.serials.get(name)?;
        let is_open = |serial: &&u64| self.unacked.get(serial).is_some_and(|(_, it)| it.is_none());
        serials.iter().find(is_open).or(serials.first()).copied()
    }

    /// Returns the held serials that no transaction has acknowledged.
    pub(crate) fn unacknowledged(&self, serials: impl RangeBounds<u64>) -> Vec<u64> {
        self.unacked
            .range(serials)
            .filter(|(_, (_, transaction))| transaction.is_none())
            .map(|(serial, _)| *serial)
            .collect()
    }

    fn forget(&mut self, serial: u64) {
        if let Some((name, _)) = self.unacked.remove(&serial)
            && let Some(serials) = self.serials.get_mut(&name)
        {
            serials.retain(|it| *it != serial);
            if serials.is_empty() {
                self.serials.remove(&name);
            }
        }
    }
}

impl<N: Hash + Eq + Clone, X> Consumers<N, X> {
    pub(crate) fn add(
        &mut self,
        source: Source,
        options: &SubscribeOptions,
        front: X,
    ) -> ConsumerId {
        let consumer = source.consumer;
        let entry = Consumer {
            front,
            is_closed: false,
            acknowledges: options.acknowledges,
            no_local: options.no_local && source.destination.domain == Domain::Topic,
            source,
            unacked: BTreeMap::new(),
            serials: HashMap::new(),
        };
        self.0.insert(consumer, entry);
        consumer
    }

    pub(crate) fn get(&mut self, consumer: ConsumerId) -> Option<&mut Consumer<N, X>> {
        self.0.get_mut(&consumer)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConsumerId, &Consumer<N, X>)> {
        self.0.iter().map(|(consumer, entry)| (*consumer, entry))
    }

    /// Lets `send` write up to `limit` messages, and say their names. Returns false if the
    /// consumer's queue has been deleted.
    pub(crate) fn deliver(
        &mut self,
        client: &mut Client,
        consumer: ConsumerId,
        limit: usize,
        mut send: impl FnMut(&mut X, &Outgoing) -> N,
    ) -> bool {
        let Some(entry) = self.0.get_mut(&consumer).filter(|it| !it.is_closed) else {
            return true;
        };
        let collected = client.gateway.collect(consumer, limit);
        let source = &entry.source;
        let is_pattern =
            source.destination.domain == Domain::Topic && source.destination.is_pattern();
        let now = client.gateway.now();
        let mut has_skipped = false;
        for (serial, delivery) in (collected.first_serial..).zip(&collected.deliveries.into_vec()) {
            let envelope = Envelope::of(delivery, &source.queue);
            let is_local = entry.no_local && envelope.origin == client.origin;
            if is_local || envelope.has_expired(delivery, now) {
                let outcome = if is_local { Outcome::Acknowledge } else { Outcome::Expire };
                client.gateway.settle(consumer, serial..serial + 1, outcome);
                has_skipped = true;
                continue;
            }
            let topic = is_pattern.then(|| topic_of(delivery));
            let destination = topic.as_ref().unwrap_or(&source.destination);
            let name = send(
                &mut entry.front,
                &Outgoing {
                    message: &delivery.message,
                    envelope,
                    destination,
                    count: delivery_count(delivery),
                },
            );
            if entry.acknowledges {
                entry.serials.entry(name.clone()).or_default().push(serial);
                entry.unacked.insert(serial, (name, None));
            }
        }
        if has_skipped {
            // They took none of the client's window.
            client.gateway.resume_consumers();
            client.gateway.flush();
        }
        collected.status == ConsumerStatus::Active
    }

    pub(crate) fn settle(
        &mut self,
        gateway: &mut Gateway,
        consumer: ConsumerId,
        serials: &[u64],
        outcome: Outcome,
    ) {
        let Some(entry) = self.0.get_mut(&consumer) else { return };
        for &serial in serials {
            entry.forget(serial);
            gateway.settle(consumer, serial..serial + 1, outcome);
        }
        self.close_if_done(gateway, consumer);
    }

    /// The acknowledgements take effect when the transaction commits.
    pub(crate) fn acknowledge_in(
        &mut self,
        transaction: &mut JmsTransaction,
        consumer: ConsumerId,
        serials: &[u64],
    ) {
        let Some(entry) = self.0.get_mut(&consumer) else { return };
        for &serial in serials {
            if let Some((_, acknowledged_in @ None)) = entry.unacked.get_mut(&serial) {
                *acknowledged_in = Some(transaction.id);
                transaction.acknowledged.push((consumer, serial));
            }
        }
    }

    /// The consumer is sent nothing more. What it holds from `first` on goes back, unless a transaction has it.
    pub(crate) fn close(
        &mut self,
        gateway: &mut Gateway,
        consumer: ConsumerId,
        first: u64,
        outcome: Outcome,
    ) {
        let Some(entry) = self.0.get_mut(&consumer) else { return };
        if !std::mem::replace(&mut entry.is_closed, true) {
            gateway.cancel(consumer);
        }
        let serials = entry.unacknowledged(first..);
        self.settle(gateway, consumer, &serials, outcome);
    }

    /// Fails if a queue has taken back a message that the transaction acknowledges.
    pub(crate) fn check_acknowledgements(
        &self,
        gateway: &Gateway,
        transaction: &JmsTransaction,
    ) -> Result<(), Refusal> {
        for (consumer, serial) in self.still_unacked(transaction) {
            gateway.check_settleable(consumer, serial..serial + 1)?;
        }
        Ok(())
    }

    /// If the commit fails, what the transaction acknowledged is requeued.
    pub(crate) async fn commit(
        &mut self,
        gateway: &mut Gateway,
        mut transaction: JmsTransaction,
    ) -> Result<(), Refusal> {
        let acknowledged = self.stage_acknowledgements(&mut transaction);
        let outcome = gateway.commit_all_or_none(transaction.staged).await;
        self.finish_transaction(gateway, acknowledged, outcome)
    }

    /// Hands an XA branch to the core. If that fails, what it acknowledged is requeued.
    pub(crate) async fn prepare(
        &mut self,
        gateway: &mut Gateway,
        xid: &[u8],
        mut transaction: JmsTransaction,
    ) -> Result<(), Refusal> {
        let acknowledged = self.stage_acknowledgements(&mut transaction);
        let outcome = gateway.prepare(xid, transaction.staged).await;
        self.finish_transaction(gateway, acknowledged, outcome)
    }

    /// The messages of a closed consumer are requeued, whatever `rollback` says.
    pub(crate) fn roll_back(
        &mut self,
        gateway: &mut Gateway,
        transaction: JmsTransaction,
        rollback: Rollback,
    ) {
        for (consumer, serial) in self.still_unacked(&transaction) {
            match self.0.get_mut(&consumer) {
                Some(entry) if rollback == Rollback::Keep && !entry.is_closed => {
                    entry
                        .unacked
                        .entry(serial)
                        .and_modify(|(_, acknowledged_in)| *acknowledged_in = None);
                }
                _ => self.settle(gateway, consumer, &[serial], Outcome::Requeue),
            }
        }
        gateway.roll_back(transaction.staged);
    }

    fn stage_acknowledgements(&self, transaction: &mut JmsTransaction) -> Vec<(ConsumerId, u64)> {
        let acknowledged = self.still_unacked(transaction);
        for &(consumer, serial) in &acknowledged {
            transaction.staged.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
        }
        acknowledged
    }

    fn finish_transaction(
        &mut self,
        gateway: &mut Gateway,
        acknowledged: Vec<(ConsumerId, u64)>,
        outcome: Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        for (consumer, serial) in acknowledged {
            if outcome.is_err() {
                self.settle(gateway, consumer, &[serial], Outcome::Requeue);
            } else if let Some(entry) = self.0.get_mut(&consumer) {
                entry.forget(serial);
            }
            self.close_if_done(gateway, consumer);
        }
        outcome
    }

    fn still_unacked(&self, transaction: &JmsTransaction) -> Vec<(ConsumerId, u64)> {
        let is_unacked = |(consumer, serial): &&(ConsumerId, u64)| {
            self.0.get(consumer).is_some_and(|it| it.unacked.contains_key(serial))
        };
        transaction.acknowledged.iter().filter(is_unacked).copied().collect()
    }

    fn close_if_done(&mut self, gateway: &mut Gateway, consumer: ConsumerId) {
        if self.0.get(&consumer).is_some_and(|it| it.is_closed && it.unacked.is_empty()) {
            self.0.remove(&consumer);
            gateway.close_consumer(consumer);
        }
    }
}

fn topic_of(delivery: &Delivery) -> Destination {
    Destination {
        domain: Domain::Topic,
        name: String::from_utf8_lossy(delivery.message.routing_key()).into_owned(),
    }
}
