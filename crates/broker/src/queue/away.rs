//! The handle of a queue that does not run in this node's own store.
//!
//! Its own state stays empty, and only holds the rules. A replicated queue is away even on the node
//! that runs its shard, so that no connection has to know when that changes.

use std::sync::{Arc, mpsc};

use ferrymq_store::Records;
use parking_lot::Mutex;
use slab::Slab;

use super::proxy::Proxy;
use super::{
    Bell, Conditions, ConsumerFacts, Identity, QueueCounts, QueueHandle, Seat, Shard, Stored, Terms,
};
use crate::access::ReadFilter;
use crate::cluster::{Answer, Cluster, Home, Question, Request, Site};
use crate::{Broker, Inbox, Refusal, RefusalKind};

pub(crate) struct Away {
    pub home: Home,
    pub(super) cluster: Arc<Cluster>,
    /// The queue itself, while its shard runs here.
    running: Mutex<Option<QueueHandle>>,
    proxies: Mutex<Slab<Proxy>>,
}

impl Broker {
    /// With the catalogue locked for writing. `home` is `None` on a single machine.
    pub(crate) fn new_queue(
        &self,
        identity: Identity,
        home: Option<Home>,
        stored: Stored,
    ) -> QueueHandle {
        let elsewhere = self.cluster.clone().zip(home);
        let elsewhere = elsewhere.filter(|(it, home)| *home != Home::Node(it.name().clone()));
        let Some((cluster, home)) = elsewhere else {
            return QueueHandle::new(identity, stored, self.shard.clone(), None);
        };
        let shard = if let Home::Shard(number) = home { cluster.hosted(number) } else { None };
        let away = Away { home, cluster, running: Mutex::default(), proxies: Mutex::default() };
        let queue = QueueHandle::new(identity, Stored::default(), self.shard.clone(), Some(away));
        shard.into_iter().for_each(|shard| queue.start_here(Stored::default(), shard));
        queue
    }
}

impl QueueHandle {
    /// The queue itself, if this node runs it.
    pub(crate) fn running_here(&self) -> Option<Self> {
        self.away().map_or_else(|| Some(self.clone()), |away| away.running.lock().clone())
    }

    pub(crate) fn start_here(&self, stored: Stored, shard: Arc<Shard>) {
        let Some(away) = self.away() else { return };
        let queue = Self::new(Identity::clone(self), stored, shard, None);
        queue.set_rules(self.inspect(|it| it.rules.clone()));
        *away.running.lock() = Some(queue);
    }

    /// Drops what it has in memory. Its log is closed, and stays as it is.
    pub(crate) fn stop_here(&self) {
        if let Some(queue) = self.away().and_then(|away| away.running.lock().take()) {
            _ = queue.delete(Conditions::default(), &mut Records::default());
        }
    }

    /// Whether a message that has no publisher to go back to has to wait before it goes there.
    pub(crate) fn is_out_of_reach(&self) -> bool {
        let is_out = |away: &Away| away.site().is_none_or(|site| away.cluster.is_jammed(site));
        self.away().is_some_and(|away| self.is_stored() && is_out(away))
    }

    /// Runs `work` unless the seat is empty.
    pub(super) fn with_proxy<T>(
        &self,
        seat: Seat,
        work: impl FnOnce(&mut Proxy, &Cluster) -> T,
    ) -> Option<T> {
        let away = self.away()?;
        away.proxies.lock().get_mut(seat.0).map(|proxy| work(proxy, &away.cluster))
    }
}

impl Away {
    pub(crate) fn is_down(&self) -> bool {
        self.site().is_none()
    }

    pub(super) fn site(&self) -> Option<Site> {
        self.cluster.site(&self.home)
    }

    /// Waits to hear that it is seated, unless it is a get.
    pub(super) fn add_consumer(
        &self,
        queue: &QueueHandle,
        bell: Bell,
        terms: Terms,
        first_serial: u64,
    ) -> Result<Seat, Refusal> {
        let site = self.site().ok_or_else(|| self.out_of_reach(queue))?;
        let (sender, receiver) = mpsc::channel();
        let (sender, mut proxies) = ((!terms.is_get).then_some(sender), self.proxies.lock());
        let seat = Seat(proxies.insert(Proxy::new(bell, terms, first_serial, site)));
        proxies[seat.0].seat(queue, seat, sender, &self.cluster);
        drop(proxies);
        // With no answer it is seated by the shard's next owner, or its supply ends.
        match self.cluster.wait(&receiver).flatten() {
            Some(Answer::Refused(refusal)) => {
                self.leave(seat, true);
                return Err(refusal);
            }
            Some(Answer::Seated { offset }) => self.proxies.lock()[seat.0].start_at(offset),
            _ => {}
        }
        Ok(seat)
    }

    pub(super) fn leave(&self, seat: Seat, for_good: bool) {
        let mut proxies = self.proxies.lock();
        proxies[seat.0].leave(for_good, &self.cluster);
        if for_good {
            proxies.remove(seat.0);
        }
    }

    pub(super) fn restrict(&self, inbox: &Arc<Inbox>, filter: Option<Arc<ReadFilter>>) {
        for (_, proxy) in self.proxies.lock().iter_mut() {
            if proxy.is_subscription_of(inbox) {
                proxy.restrict(filter.clone(), &self.cluster);
            }
        }
    }

    pub(super) fn consumers(&self, queue: &QueueHandle) -> Vec<ConsumerFacts> {
        self.proxies.lock().iter().map(|(_, proxy)| proxy.facts(queue)).collect()
    }

    /// Waits for the queue's answer, so the catalogue must not be locked.
    pub(crate) fn ask(&self, queue: &Identity, question: Question) -> Result<Answer, Refusal> {
        match self.cluster.consult(&self.home, || Request::Question { queue: queue.id, question }) {
            Some(Answer::Refused(it)) if it.kind == RefusalKind::NotFound => {
                Err(queue.resource().not_found())
            }
            Some(Answer::Refused(refusal)) => Err(refusal),
            answer => answer.ok_or_else(|| self.out_of_reach(queue)),
        }
    }

    /// As [`ask`](Self::ask), for a question whose answer is a count.
    pub(crate) fn count(
        &self,
        queue: &Identity,
        question: Question,
    ) -> Result<QueueCounts, Refusal> {
        match self.ask(queue, question)? {
            Answer::Counts(counts) => Ok(counts),
            _ => Err(self.out_of_reach(queue)),
        }
    }

    pub(super) fn renew(&self, queue: &Identity) {
        let request = Request::Question { queue: queue.id, question: Question::Renew };
        self.site().map(|site| self.cluster.tell(site, request));
    }

    /// Only the node that runs a queue can tell whether conditions hold.
    pub(super) fn delete(
        &self,
        queue: &Identity,
        conditions: Conditions,
    ) -> Result<QueueCounts, Refusal> {
        let Some(running) = self.running.lock().clone() else {
            let is_conditional = conditions != Conditions::default();
            return if is_conditional {
                Err(self.out_of_reach(queue))
            } else {
                Ok(QueueCounts::default())
            };
        };
        let mut records = Records::default();
        let counts = running.delete(conditions, &mut records)?;
        running.shard().log.append(&records);
        Ok(counts)
    }

    fn out_of_reach(&self, queue: &Identity) -> Refusal {
        let queue = queue.resource();
        RefusalKind::NotFound.because(match &self.home {
            Home::Node(node) => {
                format!("home node '{node}' of durable {queue} is down or inaccessible")
            }
            Home::Shard(shard) => format!("shard {shard} of {queue} has no owner that answers"),
        })
    }
}
