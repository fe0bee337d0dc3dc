//! Transactions between the two phases of a commit. They belong to the broker, and outlive both
//! their connection and a restart.
//!
//! Preparing moves what the transaction has acknowledged out of its queues and into its entry, in
//! one append. So either outcome can be carried out later, with no consumer left to hold anything.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_store::{Position, Records};
use parking_lot::{Mutex, MutexGuard};

use super::{Link, Transaction};
use crate::codec::{Malformed, Put};
use crate::entry::{Entry, Kind};
use crate::queue::Queues;
use crate::schedule::Postponed;
use crate::{Broker, Message, Properties, Refusal, RefusalKind, Role, Timestamp, Value};

/// Of all prepared transactions together, each of which counts as 1 KiB more than its messages.
const MAX_WEIGHT: usize = 1 << 30;
/// The header that says how often a rollback has put a message at the end of its queue.
pub const ROLLED_BACK: &str = "x-rolled-back";

type Name = (Arc<str>, Vec<u8>);

#[derive(Default)]
pub(crate) struct Prepared(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    /// By virtual host and id.
    by_name: BTreeMap<Name, Work>,
    weight: usize,
    /// The last change. That a transaction is here, or is not, is no promise until this commits.
    logged: Position,
}

struct Work {
    user: Arc<str>,
    /// What it publishes, each with no queue, and what it has taken, each with its queue.
    messages: Vec<(Arc<str>, Message)>,
}

impl Work {
    fn weight(&self) -> usize {
        1024 + self.messages.iter().map(|(_, message)| message.weight()).sum::<usize>()
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varbytes(self.user.as_bytes());
        out.put_varint(self.messages.len() as u64);
        for (queue, message) in &self.messages {
            out.put_varbytes(queue.as_bytes());
            out.put_varbytes(message.as_bytes());
        }
        out
    }
}

fn key((vhost, id): &Name) -> Vec<u8> {
    Kind::Prepared.key(&[vhost.as_bytes(), id])
}

impl Pending {
    fn insert(&mut self, name: Name, work: Work) {
        self.weight += work.weight();
        self.by_name.insert(name, work);
    }

    fn remove(&mut self, name: &Name, records: &mut Records) -> Option<Work> {
        records.delete(&key(name));
        self.by_name.remove(name).inspect(|work| self.weight -= work.weight())
    }
}

impl Prepared {
    fn lock(&self, broker: &Broker) -> MutexGuard<'_, Pending> {
        broker.patiently(|| self.0.lock())
    }

    pub(crate) fn recover(&self, mut entry: Entry) -> Result<(), Malformed> {
        let (name, user) =
            ((entry.name()?.into(), entry.key.bytes()?.to_vec()), entry.text()?.into());
        let messages = (0..entry.value.varint()?)
            .map(|_| Ok((entry.text()?.into(), Message::decode(entry.value.bytes()?)?)))
            .collect::<Result<_, _>>()?;
        self.0.lock().insert(name, Work { user, messages });
        Ok(())
    }

    pub(crate) fn forget_all(&self, broker: &Broker, vhost: &str) {
        let (mut pending, mut records) = (self.lock(broker), Records::default());
        let names: Vec<_> =
            pending.by_name.keys().filter(|(it, _)| **it == *vhost).cloned().collect();
        names.iter().for_each(|name| _ = pending.remove(name, &mut records));
        pending.logged = broker.log().append(&records).position;
    }
}

/// A [barrier](Link::barrier) covers each of these, and what other links did to make its answer true.
impl Link {
    /// If this is refused the transaction is gone, and its consumers still hold what it settled.
    pub fn prepare(&mut self, id: &[u8], transaction: Transaction) -> Result<(), Refusal> {
        self.flush();
        self.staged -= transaction.weight;
        let mut messages: Vec<_> =
            transaction.messages.into_iter().map(|(it, _)| (Arc::default(), it)).collect();
        for settled in transaction.settlements.iter() {
            if let Some(seated) = self.consumers.get(&settled.consumer) {
                let held = seated.queue.held(seated.seat, settled.serials.clone());
                messages
                    .extend(held.into_iter().map(|message| (seated.queue.name.clone(), message)));
            }
        }
        let (name, broker) = ((self.actor.vhost.clone(), id.to_vec()), self.broker().clone());
        let work = Work { user: self.actor.principal.name.clone(), messages };
        // Held until the entry is in the log, so that its deletion cannot get there first.
        let mut pending = broker.prepared.lock(&broker);
        self.commits.depend_on(pending.logged);
        if pending.by_name.contains_key(&name) {
            return Err(RefusalKind::PreconditionFailed
                .because("a transaction of that id is prepared already"));
        } else if pending.weight + work.weight() > MAX_WEIGHT {
            return Err(RefusalKind::PreconditionFailed
                .because(format_args!("prepared transactions may hold {} MiB", MAX_WEIGHT >> 20)));
        }
        self.batch.records.put(&key(&name), &work.encode());
        self.settlements = transaction.settlements;
        self.flush();
        pending.insert(name, work);
        pending.logged = self.commits.appended;
        Ok(())
    }

    /// The ids of those that this user may decide: their own, or for an administrator, all.
    pub fn prepared(&mut self) -> Vec<Vec<u8>> {
        let pending = self.actor.broker.prepared.lock(&self.actor.broker);
        self.commits.depend_on(pending.logged);
        let all = pending
            .by_name
            .iter()
            .filter(|((vhost, _), work)| *vhost == self.actor.vhost && self.may_decide(work));
        all.map(|((_, id), _)| id.clone()).collect()
    }

    /// Nothing can refuse its messages any more. Returns whether there was such a transaction.
    pub fn decide(&mut self, id: &[u8], commits: bool) -> bool {
        self.flush();
        let (name, broker, now) =
            ((self.actor.vhost.clone(), id.to_vec()), self.broker().clone(), self.now());
        let mut pending = broker.prepared.lock(&broker);
        self.commits.depend_on(pending.logged);
        if !pending.by_name.get(&name).is_some_and(|work| self.may_decide(work)) {
            return false;
        }
        let work = pending.remove(&name, &mut self.batch.records);
        for (queue, message) in work.iter().flat_map(|work| work.messages.iter().cloned()) {
            match (commits, &*queue) {
                (true, "") => self.publish_prepared(message, now),
                (true, _) | (false, "") => {}
                (false, queue) => {
                    let queue = broker
                        .catalog
                        .read()
                        .vhost(&name.0)
                        .and_then(|it| it.queue(queue).cloned());
                    let before =
                        message.properties().header(ROLLED_BACK).and_then(Value::as_integer);
                    let message = message.with_header(
                        ROLLED_BACK,
                        Value::Integer(before.unwrap_or(0).saturating_add(1)),
                    );
                    self.insist(&Queues::new(queue.into_iter().collect()), message);
                }
            }
        }
        // In a cluster its entry stays if a site fails, and the link closes. It can be decided again.
        let has_failed = self.flush_for_verdict();
        if let Some(work) = work.filter(|_| has_failed) {
            pending.insert(name, work);
        }
        pending.logged = self.commits.appended;
        true
    }

    fn publish_prepared(&mut self, message: Message, now: Timestamp) {
        let time =
            message.properties().header(Properties::DELIVERY_TIME).and_then(Value::to_integer);
        let postponed = Postponed {
            due: Timestamp(time.unwrap_or(0).cast_unsigned()),
            vhost: self.actor.vhost.clone(),
            exchange: String::from_utf8_lossy(message.exchange()).into(),
            message,
            is_delay: false,
        };
        if postponed.due > now {
            self.batch.postponed.push(postponed);
        } else {
            postponed.release(&self.actor.broker, now, true, &mut self.batch);
        }
    }

    fn may_decide(&self, work: &Work) -> bool {
        work.user == self.actor.principal.name
            || self.actor.broker.has_role(&self.actor.principal, Role::Administrator)
    }
}
