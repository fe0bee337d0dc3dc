//! A connection's consumers, what each holds, and which of that a transaction has acknowledged.
//!
//! Open MQ's clients settle messages by name, and may do so after closing their consumer. So a
//! consumer that is closed stays until it holds nothing.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::ops::RangeBounds;

use ferrymq_broker::{ConsumerId, Delivery, Link, Outcome, Supply, Transaction};
use smallvec::SmallVec;

use crate::client::Client;
use crate::destination::{Destination, Domain};
use crate::envelope::{Envelope, delivery_count};
use crate::subscription::{Source, Terms};

/// `N` names a message, and `X` is what else the front keeps for a consumer.
pub(crate) struct Receivers<N, X>(HashMap<ConsumerId, Receiver<N, X>>);

pub(crate) struct Receiver<N, X> {
    pub front: X,
    pub is_closed: bool,
    source: Source,
    acknowledges: bool,
    no_local: bool,
    /// By serial, each with the transaction that has acknowledged it.
    held: BTreeMap<u64, (N, Option<u64>)>,
    /// Dead-lettering can bring one message to a queue twice.
    serials: HashMap<N, SmallVec<[u64; 1]>>,
}

/// A message on its way to a client.
pub(crate) struct Arrival<'a> {
    pub envelope: Envelope<'a>,
    /// For a wildcard, the topic that it was sent to.
    pub destination: &'a Destination,
    pub count: u32,
}

/// A transaction, and the messages that it has acknowledged.
pub(crate) struct Work {
    pub id: u64,
    pub transaction: Transaction,
    acknowledged: Vec<(ConsumerId, u64)>,
}

impl Work {
    pub(crate) fn new(id: u64) -> Self {
        Self { id, transaction: Transaction::default(), acknowledged: Vec::new() }
    }
}

impl<N, X> Default for Receivers<N, X> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<N: Hash + Eq + Clone, X> Receiver<N, X> {
    /// The serial of the oldest message of that name that it holds.
    pub(crate) fn find(&self, name: &N) -> Option<u64> {
        self.serials.get(name)?.first().copied()
    }

    /// Those that no transaction has acknowledged.
    pub(crate) fn unacknowledged(&self, serials: impl RangeBounds<u64>) -> Vec<u64> {
        self.held
            .range(serials)
            .filter(|(_, (_, work))| work.is_none())
            .map(|(serial, _)| *serial)
            .collect()
    }

    fn forget(&mut self, serial: u64) {
        if let Some((name, _)) = self.held.remove(&serial)
            && let Some(serials) = self.serials.get_mut(&name)
        {
            serials.retain(|it| *it != serial);
            if serials.is_empty() {
                self.serials.remove(&name);
            }
        }
    }
}

impl<N: Hash + Eq + Clone, X> Receivers<N, X> {
    pub(crate) fn add(&mut self, source: Source, terms: &Terms, front: X) -> ConsumerId {
        let (consumer, no_local) =
            (source.consumer, terms.no_local && source.destination.domain == Domain::Topic);
        let (held, serials, acknowledges) = (BTreeMap::new(), HashMap::new(), terms.acknowledges);
        self.0.insert(
            consumer,
            Receiver { front, is_closed: false, source, acknowledges, no_local, held, serials },
        );
        consumer
    }

    pub(crate) fn get(&mut self, consumer: ConsumerId) -> Option<&mut Receiver<N, X>> {
        self.0.get_mut(&consumer)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (ConsumerId, &Receiver<N, X>)> {
        self.0.iter().map(|(consumer, receiver)| (*consumer, receiver))
    }

    /// Has `send` write up to `limit` messages, and say their names. Returns false if the
    /// consumer's queue has been deleted.
    pub(crate) fn deliver(
        &mut self,
        client: &mut Client,
        consumer: ConsumerId,
        limit: usize,
        mut send: impl FnMut(&mut X, &Arrival) -> N,
    ) -> bool {
        let Some(receiver) = self.0.get_mut(&consumer).filter(|it| !it.is_closed) else {
            return true;
        };
        let (collected, source) = (client.link.collect(consumer, limit), &receiver.source);
        let is_pattern =
            source.destination.domain == Domain::Topic && source.destination.is_pattern();
        let (now, mut has_skipped) = (client.link.now(), false);
        for (serial, delivery) in (collected.first_serial..).zip(&collected.deliveries) {
            let envelope = Envelope::of(delivery, &source.queue);
            let is_local = receiver.no_local && envelope.origin == client.origin;
            if is_local || envelope.is_stale(delivery, now) {
                let outcome = if is_local { Outcome::Acknowledge } else { Outcome::Expire };
                client.link.settle(consumer, serial..serial + 1, outcome);
                has_skipped = true;
                continue;
            }
            let topic = is_pattern.then(|| topic_of(delivery));
            let destination = topic.as_ref().unwrap_or(&source.destination);
            let name = send(
                &mut receiver.front,
                &Arrival { envelope, destination, count: delivery_count(delivery) },
            );
            if receiver.acknowledges {
                receiver.serials.entry(name.clone()).or_default().push(serial);
                receiver.held.insert(serial, (name, None));
            }
        }
        if has_skipped {
            // They took none of the client's window.
            client.link.feed_starved();
            client.link.flush();
        }
        collected.supply == Supply::Open
    }

    pub(crate) fn settle(
        &mut self,
        link: &mut Link,
        consumer: ConsumerId,
        serials: &[u64],
        outcome: Outcome,
    ) {
        let Some(receiver) = self.0.get_mut(&consumer) else { return };
        for &serial in serials {
            receiver.forget(serial);
            link.settle(consumer, serial..serial + 1, outcome);
        }
        self.release_if_done(link, consumer);
    }

    /// Acknowledges at the commit.
    pub(crate) fn promise(&mut self, work: &mut Work, consumer: ConsumerId, serials: &[u64]) {
        let Some(receiver) = self.0.get_mut(&consumer) else { return };
        for &serial in serials {
            if let Some((_, promised @ None)) = receiver.held.get_mut(&serial) {
                *promised = Some(work.id);
                work.acknowledged.push((consumer, serial));
            }
        }
    }

    /// It is sent nothing more. What it holds from `first` on goes back, unless a transaction has it.
    pub(crate) fn close(
        &mut self,
        link: &mut Link,
        consumer: ConsumerId,
        first: u64,
        outcome: Outcome,
    ) {
        let Some(receiver) = self.0.get_mut(&consumer) else { return };
        if !std::mem::replace(&mut receiver.is_closed, true) {
            link.cancel(consumer);
        }
        let serials = receiver.unacknowledged(first..);
        self.settle(link, consumer, &serials, outcome);
    }

    /// Has `finish` commit or prepare the work. If that fails, what it acknowledged is requeued.
    pub(crate) fn conclude<T, E>(
        &mut self,
        link: &mut Link,
        mut work: Work,
        finish: impl FnOnce(&mut Link, Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let acknowledged = self.still_held(&work);
        for &(consumer, serial) in &acknowledged {
            work.transaction.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
        }
        let result = finish(link, work.transaction);
        for (consumer, serial) in acknowledged {
            match &result {
                Ok(_) => self.0.get_mut(&consumer).into_iter().for_each(|it| it.forget(serial)),
                Err(_) => self.settle(link, consumer, &[serial], Outcome::Requeue),
            }
            self.release_if_done(link, consumer);
        }
        result
    }

    /// What it acknowledged is requeued if `requeues` or if its consumer is closed, and otherwise
    /// is unacknowledged again.
    pub(crate) fn roll_back(&mut self, link: &mut Link, work: Work, requeues: bool) {
        for (consumer, serial) in self.still_held(&work) {
            match self.0.get_mut(&consumer).filter(|it| !requeues && !it.is_closed) {
                Some(receiver) => {
                    _ = receiver.held.entry(serial).and_modify(|(_, promised)| *promised = None)
                }
                None => self.settle(link, consumer, &[serial], Outcome::Requeue),
            }
        }
        link.roll_back(work.transaction);
    }

    fn still_held(&self, work: &Work) -> Vec<(ConsumerId, u64)> {
        let is_held = |(consumer, serial): &&(ConsumerId, u64)| {
            self.0.get(consumer).is_some_and(|it| it.held.contains_key(serial))
        };
        work.acknowledged.iter().filter(is_held).copied().collect()
    }

    fn release_if_done(&mut self, link: &mut Link, consumer: ConsumerId) {
        if self.0.get(&consumer).is_some_and(|it| it.is_closed && it.held.is_empty()) {
            self.0.remove(&consumer);
            link.release(consumer);
        }
    }
}

fn topic_of(delivery: &Delivery) -> Destination {
    Destination {
        domain: Domain::Topic,
        name: String::from_utf8_lossy(delivery.message.routing_key()).into_owned(),
    }
}
