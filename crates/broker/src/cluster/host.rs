//! One site, on the node that runs it: its queues do what any node asks, this one included.
//!
//! What speaks for the log leaves in order, each frame once all before it is committed.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ferrymq_store::{Id, Position, Records, Replay};

use super::frame::Order;
use super::{Answer, Cluster, Event, Frame, Home, NodeId, Question, Request, ShardLog, Site};
use crate::catalog::Recovery;
use crate::codec::{Cursor, Malformed};
use crate::entry::{Entry, Kind};
use crate::queue::{Batch, Conditions, Envoy, QueueHandle, Queues, Shard, Treatment};
use crate::{Broker, Message, Peek, QueueCounts, QueueType, Refusal, RefusalKind, UnreadableEntry};

/// Whom a request is from.
pub(super) struct Caller {
    pub cluster: Arc<Cluster>,
    pub node: NodeId,
    pub site: Site,
    pub call: u64,
}

impl Caller {
    pub(super) fn answer(self, answer: Answer) {
        let Self { cluster, node, site, call } = self;
        if call > 0 {
            cluster.send(node, Frame::Answer { site, call, answer });
        }
    }

    /// For what has changed the catalogue.
    pub(super) fn answer_once_settled(self, answer: Answer) {
        self.cluster
            .settled()
            .then(|is_kept| self.answer(if is_kept { answer } else { Answer::No }));
    }
}

pub(super) struct Host {
    broker: Arc<Broker>,
    cluster: Arc<Cluster>,
    site: Site,
    pub epoch: u64,
    shard: Arc<Shard>,
    /// `None` for the node's own store.
    replicated: Option<Arc<dyn ShardLog>>,
    /// The last work of each node that earlier owners logged.
    inherited: HashMap<NodeId, u64>,
    envoys: HashMap<(NodeId, u64), Envoy>,
    outgoing: VecDeque<(Position, Outgoing)>,
    /// The last position that the log was asked to announce.
    watched: Position,
}

enum Outgoing {
    Done(NodeId, u64),
    Frame(NodeId, Frame),
    Answer(Caller, Answer),
    Entries(Caller, Vec<Vec<u8>>),
}

fn progress_key(node: NodeId) -> Vec<u8> {
    Kind::Progress.key(&[&node.0.to_be_bytes()])
}

/// A node, and the number of its last work.
fn read_progress(mut entry: Entry) -> Result<(NodeId, u64), Malformed> {
    Ok((NodeId(Cursor::new(entry.key.bytes()?).u64()?), entry.value.u64()?))
}

fn counts(outcome: Result<QueueCounts, Refusal>) -> Answer {
    outcome.map_or_else(Answer::Refused, Answer::Counts)
}

impl Host {
    pub(super) fn of_node(broker: &Arc<Broker>, cluster: &Arc<Cluster>) -> Self {
        Self {
            broker: broker.clone(),
            cluster: cluster.clone(),
            site: Site::Node(cluster.id),
            epoch: 0,
            shard: broker.shard.clone(),
            replicated: None,
            inherited: HashMap::new(),
            envoys: HashMap::new(),
            outgoing: VecDeque::new(),
            watched: Position::default(),
        }
    }

    /// Rebuilds the shard's queues, as a restart would.
    pub(super) fn of_shard(
        broker: &Arc<Broker>,
        cluster: &Arc<Cluster>,
        number: u16,
        epoch: u64,
        log: Arc<dyn ShardLog>,
        replay: Replay,
    ) -> Result<Self, UnreadableEntry> {
        let shard = Arc::new(broker.shard.beside(log.clone()));
        let (mut recovery, mut outdated) =
            (Recovery::new(broker, replay.backlogs), Records::default());
        let mut inherited = HashMap::new();
        let definitions = broker.catalog.read();
        for (key, value) in replay.entries {
            let read = |entry: Entry| match entry.kind {
                Kind::Lifetimes | Kind::Attempts => recovery.read_queue_state(entry),
                Kind::Progress => {
                    let (node, done) = read_progress(entry)?;
                    if cluster.is_member(node) {
                        inherited.insert(node, done);
                    } else {
                        outdated.delete(&progress_key(node));
                    }
                    Ok(())
                }
                // A session's entries are read by the node that takes the session.
                _ => Ok(()),
            };
            Entry::new(&key, &value).and_then(read).map_err(|Malformed| UnreadableEntry { key })?;
        }
        *cluster.hosted[usize::from(number)].lock() = Some(shard.clone());
        for queue in definitions.queues_at(&Home::Shard(number)) {
            queue.start_here(recovery.take_stored(queue.id), shard.clone());
        }
        drop(definitions);
        recovery.discard_the_rest(&mut outdated);
        log.append(&outdated);
        let site = Site::Shard(number);
        Ok(Self {
            site,
            epoch,
            shard,
            replicated: Some(log),
            inherited,
            ..Self::of_node(broker, cluster)
        })
    }

    pub(super) fn close(self) {
        let Site::Shard(number) = self.site else { return };
        let definitions = self.broker.catalog.read();
        *self.cluster.hosted[usize::from(number)].lock() = None;
        definitions.queues_at(&Home::Shard(number)).for_each(QueueHandle::stop_here);
    }

    pub(super) fn announce(&self, to: NodeId) {
        if let Site::Shard(shard) = self.site {
            let done = self.inherited.get(&to).copied().unwrap_or(0);
            self.cluster.send(to, Frame::Opened { shard, epoch: self.epoch, done });
        }
    }

    /// Only a write shows whether another node has taken the shard.
    pub(super) fn test_fence(&self) {
        if let Some(log) = &self.replicated {
            let mut records = Records::default();
            records.delete(&Kind::Progress.key(&[]));
            log.append(&records);
        }
    }

    /// Requeues what a node's consumers held.
    pub(super) fn lose(&mut self, node: NodeId) {
        let lost: Vec<_> = self.envoys.extract_if(|(of, _), _| *of == node).collect();
        lost.iter().for_each(|(_, envoy)| envoy.strand());
        lost.iter().for_each(|(_, envoy)| self.after_leaving(envoy, envoy.leave(u64::MAX, true)));
    }

    pub(super) fn take(&mut self, caller: Caller, request: Request) {
        let node = caller.node;
        match request {
            Request::Seat { consumer, queue, spec, is_get, arguments, filter } => {
                let (cluster, site) = (self.cluster.clone(), self.site);
                let ring = move || cluster.post(Event::Rung(site, (node, consumer)));
                let envoy = (self.queue(queue)).and_then(|queue| {
                    Envoy::seat(
                        queue,
                        spec,
                        is_get,
                        &arguments,
                        filter.as_deref(),
                        &self.broker,
                        ring,
                    )
                });
                match envoy {
                    Ok(envoy) => {
                        caller.answer(Answer::Seated { offset: envoy.start });
                        self.envoys.insert((node, consumer), envoy);
                        self.serve((node, consumer));
                    }
                    Err(refusal) if caller.call > 0 => caller.answer(Answer::Refused(refusal)),
                    Err(_) => self
                        .cluster
                        .send(node, Frame::Share { consumer, share: Envoy::last_share() }),
                }
            }
            Request::Next { consumer, shares, allowance, put_back } => {
                if let Some(envoy) = self.envoys.get_mut(&(node, consumer)) {
                    envoy.allow(shares, allowance, put_back);
                    self.serve((node, consumer));
                }
            }
            Request::Restrict { consumer, filter } => {
                if let Some(envoy) = self.envoys.get(&(node, consumer)) {
                    envoy.restrict(filter.as_deref());
                    self.serve((node, consumer));
                }
            }
            Request::Stall { consumer } => {
                self.envoys.get(&(node, consumer)).into_iter().for_each(Envoy::stall)
            }
            Request::Leave { consumer, unseen, for_good } => {
                if let Some(envoy) = self.envoys.remove(&(node, consumer)) {
                    self.after_leaving(&envoy, envoy.leave(unseen, for_good));
                    self.envoys.extend((!for_good).then_some(((node, consumer), envoy.retired())));
                }
            }
            Request::Question { queue, question } => match self.queue(queue) {
                Ok(queue) => self.answer(caller, queue, question),
                Err(refusal) => caller.answer(Answer::Refused(refusal)),
            },
            Request::Entries(prefixes) => {
                self.enqueue(self.end(), Outgoing::Entries(caller, prefixes))
            }
            Request::Surrender { .. } | Request::Ask { .. } => caller.answer(Answer::No),
        }
    }

    /// Sends a consumer its next share, if it has one and is ready for it.
    pub(super) fn serve(&mut self, (node, consumer): (NodeId, u64)) {
        let Some(envoy) = self.envoys.get_mut(&(node, consumer)) else { return };
        let Some(share) = envoy.next_share() else { return };
        let frame = Frame::Share { consumer, share };
        // A message that the log might yet lose would come again, and not as redelivered. Queues of
        // the other types deal only what is committed.
        if self.replicated.is_some() && envoy.queue.spec.queue_type() == QueueType::Classic {
            self.enqueue(self.end(), Outgoing::Frame(node, frame));
        } else {
            self.cluster.send(node, frame);
        }
    }

    pub(super) fn send_committed(&mut self) {
        let (committed, site, mut done) = (self.shard.log.committed(), self.site, HashMap::new());
        while let Some((_, next)) =
            self.outgoing.pop_front_if(|(position, _)| *position <= committed)
        {
            match next {
                Outgoing::Done(node, number) => _ = done.insert(node, number),
                Outgoing::Frame(node, frame) => self.cluster.send(node, frame),
                Outgoing::Answer(caller, answer) => caller.answer(answer),
                Outgoing::Entries(caller, prefixes) => {
                    let logs = self.replicated.iter();
                    let entries =
                        logs.flat_map(|log| prefixes.iter().flat_map(|it| log.entries(it)));
                    caller.answer(Answer::Entries(entries.collect()));
                }
            }
        }
        for (node, number) in done {
            self.cluster.send(node, Frame::Done { site, epoch: self.epoch, number });
        }
        if let Some((last, _)) = self.outgoing.back().filter(|(last, _)| *last > self.watched) {
            let cluster = self.cluster.clone();
            self.watched = *last;
            self.shard
                .log
                .on_commit(*last, Box::new(move |_| cluster.post(Event::Committed(site))));
        }
    }

    /// `runs` has the messages of each of its consignments.
    pub(super) fn apply<'a>(
        &mut self,
        caller: Caller,
        order: Order,
        runs: impl Iterator<Item = &'a [Message]>,
    ) {
        let (Order { number, is_late, work, .. }, mut batch) = (order, Batch::default());
        for (consignment, messages) in work.consignments.iter().zip(runs) {
            let queues =
                Queues::new(consignment.queues.iter().flat_map(|id| self.queue(*id)).collect());
            let insists = consignment.treatment.insists || is_late;
            for message in messages.iter().filter(|_| !queues.is_empty()) {
                batch.push(
                    &queues,
                    message.clone(),
                    Treatment { insists, ..consignment.treatment },
                );
            }
        }
        batch.records = work.entries.clone();
        if work.is_vital && self.replicated.is_some() {
            batch.progress.put(&progress_key(caller.node), &number.to_be_bytes());
        }
        let settlements = work.settlements.iter().filter_map(|(consumer, serials, outcome)| {
            Some(self.envoys.get(&(caller.node, *consumer))?.settlement(serials.clone(), *outcome))
        });
        let applied = batch.apply_in(&self.shard, settlements, &self.broker, self.broker.now());
        let needs_sync = work.is_vital || !work.settlements.is_empty();
        let position = if needs_sync { applied.consequences } else { Position::default() };
        self.enqueue(position, Outgoing::Done(caller.node, number));
        caller.answer(if applied.was_refused { Answer::No } else { Answer::Yes });
    }

    fn answer(&mut self, caller: Caller, queue: QueueHandle, question: Question) {
        match question {
            Question::Renew => caller.answer(Answer::Counts(queue.renew())),
            Question::HasRoom { count, bytes } => {
                caller.answer(if queue.has_room(count, bytes) { Answer::Yes } else { Answer::No });
            }
            Question::Purge => match queue.purge() {
                Ok((messages, position)) => {
                    let answer = Answer::Counts(QueueCounts { messages, consumers: 0 });
                    self.enqueue(position, Outgoing::Answer(caller, answer));
                }
                Err(refusal) => caller.answer(Answer::Refused(refusal)),
            },
            Question::Delete(conditions) => self.cluster.spawn(move |broker| {
                let (outcome, _) = broker.edit(|edit| edit.delete_queue(&queue, conditions));
                caller.answer_once_settled(counts(outcome));
            }),
            Question::Peek(place) => Peek::new(queue, self.broker.limits().nesting)
                .starting_at(place)
                .read(|page, rest| caller.answer(Answer::Page(page, rest.map(|it| it.place())))),
        }
    }

    fn after_leaving(&self, envoy: &Envoy, is_abandoned: bool) {
        if is_abandoned {
            let if_unused = Conditions { if_unused: true, ..Conditions::default() };
            let queue = envoy.queue.clone();
            self.cluster.spawn(move |broker| {
                broker.edit(|edit| edit.delete_abandoned_queue(&queue, if_unused));
            });
        }
    }

    fn queue(&self, id: Id) -> Result<QueueHandle, Refusal> {
        let queue = self.broker.catalog.read().queues.get(&id).and_then(QueueHandle::running_here);
        queue.ok_or_else(|| RefusalKind::NotFound.because("the queue has been deleted"))
    }

    /// All that has been appended so far.
    fn end(&self) -> Position {
        self.shard.log.append(&Records::default()).position
    }

    fn enqueue(&mut self, position: Position, outgoing: Outgoing) {
        let position = self.outgoing.back().map_or(position, |(last, _)| position.max(*last));
        self.outgoing.push_back((position, outgoing));
    }
}

impl Cluster {
    /// For a queue that runs here, from a thread that must not wait for the pen.
    pub(crate) fn delete_soon(&self, queue: QueueHandle, conditions: Conditions) {
        self.spawn(move |broker| _ = broker.edit(|edit| edit.delete_queue(&queue, conditions)));
    }
}
