//! One round in one virtual host: from what both brokers have to what they need.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ferrymq_amqp::client::Depth;

use super::brokers::Brokers;
use super::shovels::Shovels;
use super::topology::{Binding, REPLIES, Side, Topology, is_own, own_name};
use crate::migrate::amqp::Connection;
use crate::migrate::target::queue_with_counts;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Following,
    /// The mirrors run empty, and all is taken down.
    Ending,
}

/// What the source has, in queues that are not exclusive.
#[derive(Default)]
pub(super) struct Left {
    pub messages: u64,
    /// How many queues have any of those.
    pub queues: u64,
    pub consumers: u64,
    pub has_own_objects: bool,
}

pub(super) struct Vhost<'a> {
    brokers: Brokers<'a>,
    name: String,
    connection: Option<Connection>,
    /// The bindings that both brokers had after the last round. One that has since gone from either
    /// was removed by a client, where any other that only one has is new.
    common: BTreeSet<Binding>,
}

struct Round<'a> {
    brokers: Brokers<'a>,
    vhost: &'a str,
    phase: Phase,
    connection: &'a mut Connection,
    source: &'a Topology<'a>,
    here: &'a Topology<'a>,
    shovels: Shovels<'a>,
    /// The names of the mirrors and exchanges that stay.
    needed: BTreeSet<String>,
    /// What goes wrong with one queue does not hold up the others.
    first_error: Option<anyhow::Error>,
    has_lost_source: bool,
}

impl<'a> Vhost<'a> {
    pub(super) fn new(brokers: Brokers<'a>, name: String, connection: Connection) -> Self {
        Self { brokers, name, connection: Some(connection), common: BTreeSet::new() }
    }

    pub(super) fn align(&mut self, phase: Phase, left: &mut Left) -> Result<()> {
        let (brokers, vhost) = (self.brokers, &*self.name);
        let mut connection = match self.connection.take() {
            Some(open) => open,
            None => {
                // A broker that has restarted may have lost bindings that no client has removed.
                self.common.clear();
                brokers.source.open(brokers.amqp, vhost)?
            }
        };
        let mut round = Round {
            brokers,
            vhost,
            phase,
            connection: &mut connection,
            source: &Topology::read(brokers, Side::Source, vhost)?,
            here: &Topology::read(brokers, Side::Here, vhost)?,
            shovels: Shovels::read(brokers, vhost)?,
            needed: BTreeSet::new(),
            first_error: None,
            has_lost_source: false,
        };
        round.share_bindings(&mut self.common);
        round.return_replies(Side::Source)?;
        round.return_replies(Side::Here)?;
        round.follow_consumers(left)?;
        round.keep_mirrors(Side::Source);
        round.keep_mirrors(Side::Here);
        round.shovels.apply()?;
        left.has_own_objects |= round.remove_unneeded()? || round.shovels.has_any();
        let outcome = round.first_error.map_or(Ok(()), Err);
        self.connection = (!round.has_lost_source).then_some(connection);
        outcome
    }
}

impl Drop for Vhost<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close();
        }
    }
}

impl<'a> Round<'a> {
    fn note<T>(&mut self, name: &str, outcome: Result<T>) -> Option<T> {
        let outcome = outcome.with_context(|| format!("{name} in {}", self.vhost));
        outcome.map_err(|error| _ = self.first_error.get_or_insert(error)).ok()
    }

    /// Whether clients of both brokers can use the queue.
    fn is_shared(&self, queue: &str) -> bool {
        let has = |it: &Topology| it.queues.contains(queue) && !it.exclusive.contains(queue);
        !is_own(queue) && has(self.source) && has(self.here)
    }

    fn share_bindings(&mut self, common: &mut BTreeSet<Binding>) {
        let (source, here) = (self.source, self.here);
        let is_shared = |it: &&Binding| {
            !is_own(&it.source) && (!it.is_to_queue || self.is_shared(&it.destination))
        };
        let all: BTreeSet<_> =
            source.bindings.keys().chain(here.bindings.keys()).filter(is_shared).collect();
        common.retain(|it| all.contains(it));
        for binding in all {
            let is_on_both =
                source.bindings.contains_key(binding) && here.bindings.contains_key(binding);
            let has_ends = |it: &Topology| it.has_exchange(&binding.source);
            if !is_on_both && common.contains(binding) && has_ends(source) && has_ends(here) {
                self.note(&binding.destination, source.unbind(binding).and(here.unbind(binding)));
            } else if is_on_both {
                common.insert(binding.clone());
            } else {
                self.note(
                    &binding.destination,
                    source.bind(binding, here).and(here.bind(binding, source)),
                );
            }
        }
    }

    /// Messages go to this broker if it has consumers, and else to the source if that has.
    fn follow_consumers(&mut self, left: &mut Left) -> Result<()> {
        let consumed_here = self.shovels.consumed_queues()?;
        let source = self.source;
        for queue in source.queues.difference(&source.exclusive).filter(|it| !is_own(it)) {
            let depth = self.connection.depth(queue);
            self.has_lost_source |= depth.is_err();
            let Some(Depth { ready, consumers }) = self.note(queue, depth) else { continue };
            let consumers = consumers.saturating_sub(self.shovels.pulls_from(queue).into());
            left.messages += u64::from(ready);
            left.queues += u64::from(ready > 0);
            left.consumers += u64::from(consumers);
            let outcome = match self.phase {
                Phase::Following if self.is_shared(queue) && consumed_here.contains(queue) => {
                    self.shovels.pull(queue, queue)
                }
                Phase::Following if self.is_shared(queue) && consumers > 0 => {
                    self.push(queue, queue)
                }
                _ => Ok(()),
            };
            self.note(queue, outcome);
        }
        Ok(())
    }

    fn push(&mut self, from: &str, to: &str) -> Result<()> {
        let exchange = own_name("to", to);
        self.needed.insert(exchange.clone());
        self.source.bind(&Binding::of_all(&exchange, to), self.here)?;
        self.shovels.push(from, &exchange, self.source.refusing.contains(to))
    }

    /// Looks after the replies that are published on `side`, for clients of the other broker.
    fn return_replies(&mut self, side: Side) -> Result<()> {
        let (own, opposite) = match side {
            Side::Source => (self.source, Side::Here),
            Side::Here => (self.here, Side::Source),
        };
        if self.phase == Phase::Ending
            && (!own.queues.contains(REPLIES) || self.is_empty(opposite, REPLIES)?)
        {
            return Ok(());
        }
        own.declare_queue(REPLIES)?;
        own.bind(&Binding::of_all(REPLIES, REPLIES), own)?;
        self.needed.insert(REPLIES.to_owned());
        self.needed.extend(own.queues.iter().filter(|it| it.starts_with(REPLIES)).cloned());
        let may_refuse = self.source.refusing.iter().any(|it| self.source.exclusive.contains(it));
        self.shovels.return_replies(side, may_refuse)
    }

    /// Looks after the mirrors of the queues that are on `side`.
    fn keep_mirrors(&mut self, side: Side) {
        let own = if side == Side::Source { self.source } else { self.here };
        for queue in own.queues.iter().filter(|it| !is_own(it)) {
            let outcome = self.keep_mirror(side, queue);
            self.note(queue, outcome);
        }
    }

    fn keep_mirror(&mut self, side: Side, queue: &str) -> Result<()> {
        let (own, other, role) = match side {
            Side::Source => (self.source, self.here, "for-source"),
            Side::Here => (self.here, self.source, "for-target"),
        };
        let mirror = &own_name(role, queue);
        let is_wanted = |it: &&Binding| {
            self.phase == Phase::Following && !self.is_shared(queue) && !is_own(&it.source)
        };
        let mirrored = |it: &Binding| Binding { destination: mirror.clone(), ..it.clone() };
        let wanted: BTreeSet<_> = own.bindings_to(queue).filter(is_wanted).map(mirrored).collect();
        if wanted.is_empty() && !other.queues.contains(mirror) {
            return Ok(());
        }
        self.needed.insert(mirror.clone());
        other.declare_queue(mirror)?;
        wanted.iter().try_for_each(|it| other.bind(it, own))?;
        other
            .bindings_to(mirror)
            .filter(|it| !wanted.contains(it))
            .try_for_each(|it| other.unbind(it))?;
        if wanted.is_empty() && self.is_empty(side, mirror)? {
            // Its shovel goes first, and gives back whatever it could not deliver.
            if !self.shovels.pulls_from(mirror) && !self.shovels.pushes_from(mirror) {
                self.needed.remove(mirror);
            }
            return Ok(());
        }
        if side == Side::Source {
            self.push(mirror, queue)
        } else {
            self.shovels.pull(mirror, queue)
        }
    }

    /// Whether no message is ready in the mirror of a queue on `side`.
    fn is_empty(&mut self, side: Side, mirror: &str) -> Result<bool> {
        Ok(match side {
            Side::Source => {
                queue_with_counts(self.brokers.here, self.vhost, mirror)?.depths.messages == 0
            }
            Side::Here => self.connection.depth(mirror)?.ready == 0,
        })
    }

    /// Returns whether there was any mirror or exchange. A mirror whose queue has gone takes its
    /// messages along, as that did.
    fn remove_unneeded(&self) -> Result<bool> {
        let mut has_any = false;
        for side in [self.source, self.here] {
            for queue in side.queues.iter().filter(|it| is_own(it)) {
                has_any = true;
                if !self.needed.contains(queue) {
                    side.delete_queue(queue)?;
                }
            }
            for exchange in side.own_exchanges() {
                has_any = true;
                if !self.needed.contains(exchange) {
                    side.delete_exchange(exchange)?;
                }
            }
        }
        Ok(has_any)
    }
}
