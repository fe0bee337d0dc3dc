//! What a queue counts, and what it tells operators of itself and its consumers.

use std::sync::Arc;

use ferrymq_store::Id;

use super::consumer::{Consumer, Role};
use super::effects::Effects;
use super::state::{Contents, Queue};
use super::{ConsumerSpec, QueueHandle, QueueSpec};
use crate::cluster::Home;
use crate::figures::{FIGURES, Traffic};
use crate::meter::Window;
use crate::{Figure, Figures, Member, Policy, TableBuf, Timestamp};

pub struct QueueFacts {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub spec: QueueSpec,
    /// The policy and the operator policy that apply.
    pub policies: [Option<Arc<Policy>>; 2],
    pub figures: Figures,
    /// Of bodies. Unless the queue `is_measured`, it is the larger size of the stored messages.
    pub ready_bytes: u64,
    pub is_measured: bool,
    /// Dead letters that wait for a route. They are not among its other messages.
    pub waiting_dead_letters: u64,
    /// Of those letters, with their properties.
    pub waiting_bytes: u64,
    pub unacknowledged_bytes: u64,
    pub memory: u64,
    pub consumers: u32,
    /// How many of them could take another message now.
    pub hungry_consumers: u32,
    /// In a cluster: the node that runs it now, and its shard if it is replicated.
    pub node: Option<Arc<str>>,
    pub shard: Option<u16>,
    /// If not, its figures are all zero.
    pub is_here: bool,
    pub(crate) owner: Option<Id>,
}

pub struct ConsumerFacts {
    pub vhost: Arc<str>,
    pub queue: Arc<str>,
    /// `None` for a request over HTTP.
    pub member: Option<Arc<Member>>,
    pub tag: Box<[u8]>,
    pub spec: ConsumerSpec,
    pub arguments: TableBuf,
    /// If not, it is a get, or it was cancelled and still holds messages.
    pub is_supplied: bool,
    /// Whether it waits to become the single active consumer.
    pub is_standby: bool,
    pub unacknowledged: usize,
}

#[derive(Default)]
pub(super) struct Meter {
    totals: [u64; FIGURES],
    window: Window<FIGURES>,
}

impl Queue {
    /// Starts every command.
    #[inline]
    pub(super) fn catch_up(&mut self, now: Timestamp) {
        if self.meter.as_ref().is_some_and(|meter| meter.window.is_behind(now)) {
            let values = self.values();
            self.meter.iter_mut().for_each(|meter| meter.window.catch_up(now, values));
        }
    }

    /// Ends it.
    #[inline]
    pub(super) fn record(&mut self, effects: &Effects, totals: &Traffic) {
        if self.meter.is_none() && !effects.counts.is_empty() {
            self.meter = Some(Box::default());
            self.catch_up(effects.now);
        }
        let Some(meter) = &mut self.meter else { return };
        for &(figure, amount) in &effects.counts {
            meter.totals[figure as usize] += u64::from(amount);
            if figure.is_summed_over_queues() {
                totals.add(effects.now, [(figure as usize, amount.into())]);
            }
        }
    }

    fn values(&self) -> [u64; FIGURES] {
        let mut values = self.meter.as_ref().map_or([0; FIGURES], |meter| meter.totals);
        values[Figure::Ready as usize] = self.counts().messages;
        // What a stream's readers hold is still among its ready messages.
        if let Contents::Backlog(_) = self.contents {
            values[Figure::Unacknowledged as usize] =
                self.consumers.iter().map(Consumer::held_len).sum::<usize>() as u64;
        }
        values
    }

    /// Of the ready messages, and of those that consumers hold.
    fn bytes(&self) -> [u64; 2] {
        match &self.contents {
            Contents::Backlog(backlog) => {
                let held = self.consumers.iter().flat_map(Consumer::held);
                [
                    backlog.estimated_bytes(),
                    held.map(|delivery| delivery.message.body().len() as u64).sum(),
                ]
            }
            Contents::Stream(stream) => [stream.bytes, 0],
        }
    }
}

impl QueueHandle {
    pub(crate) fn facts(&self) -> QueueFacts {
        let (now, running) = (self.shard().clock.now(), self.running_here());
        let broker = self.shard().broker.upgrade();
        let home = broker.as_ref().and_then(|it| it.home(self));
        let node = home.as_ref().and_then(|home| broker.as_ref()?.cluster()?.runner(home));
        let handle = running.as_ref().unwrap_or(self);
        let facts = handle.inspect(|queue| {
            let window = queue.meter.as_ref().map(|meter| meter.window).unwrap_or_default();
            let [ready_bytes, unacknowledged_bytes] = queue.bytes();
            let hungry =
                queue.consumers.iter().filter(|it| it.role == Role::Subscriber && it.is_hungry());
            QueueFacts {
                vhost: self.vhost.clone(),
                name: self.name.clone(),
                spec: self.spec.clone(),
                policies: queue.rules.policies.clone(),
                figures: Figures(window.read(now, queue.values())),
                ready_bytes,
                is_measured: queue.unmeasured_bytes() == 0,
                waiting_dead_letters: queue.waiting_dead_letters(),
                waiting_bytes: queue.waiting_bytes(),
                unacknowledged_bytes,
                memory: (size_of::<Queue>() + queue.resident()) as u64 + unacknowledged_bytes,
                consumers: queue.consumers.subscribers(),
                hungry_consumers: hungry.count() as u32,
                node,
                shard: if let Some(Home::Shard(number)) = home { Some(number) } else { None },
                is_here: running.is_some(),
                owner: self.owner,
            }
        });
        if !facts.is_measured {
            handle.measure_soon();
        }
        facts
    }

    /// Those of this node's connections.
    pub(crate) fn consumers(&self) -> Vec<ConsumerFacts> {
        if let Some(away) = self.away() {
            return away.consumers(self);
        }
        let facts = |consumer: &Consumer| ConsumerFacts {
            vhost: self.vhost.clone(),
            queue: self.name.clone(),
            member: consumer.label.member.clone(),
            tag: consumer.label.tag.clone(),
            spec: consumer.spec,
            arguments: consumer.label.arguments.clone(),
            is_supplied: matches!(consumer.role, Role::Subscriber | Role::Standby),
            is_standby: consumer.role == Role::Standby,
            unacknowledged: consumer.unsettled().len(),
        };
        self.inspect(|queue| {
            queue.consumers.iter().filter(|it| !it.label.is_envoy).map(facts).collect()
        })
    }
}
