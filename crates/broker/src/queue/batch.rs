//! Everything that one read of a socket asks of the queues. Each is locked once, and the log gets
//! one append, so the whole batch takes effect or none of it does.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_store::{Appended, MAX_RUN_BYTES, MAX_RUN_MESSAGES, Position, Records, Target};
use serde::{Deserialize, Serialize};

use super::aftermath::Aftermath;
use super::dead_letter_move::DeadLetterMove;
use super::state::{Admission, Logging};
use super::{Outcome, QueueHandle, Seat, Shard};
use crate::catalog::Slot;
use crate::cluster::Promise;
use crate::schedule::Postponed;
use crate::{Broker, Message, Timestamp};

/// The queues that a message goes to, sorted and each there once.
#[derive(Clone)]
pub(crate) struct Queues {
    handles: Arc<[QueueHandle]>,
    /// Whether one of them turns messages away when it is full.
    pub may_refuse: bool,
}

impl Queues {
    pub(crate) fn new(handles: Vec<QueueHandle>) -> Self {
        Self::sharing(handles, None)
    }

    /// Keeps the list of `other` if that is the same.
    pub(crate) fn sharing(mut handles: Vec<QueueHandle>, other: Option<Self>) -> Self {
        handles.sort_unstable();
        handles.dedup();
        let may_refuse = handles.iter().any(QueueHandle::may_refuse);
        let same = other.filter(|it| *it.handles == *handles);
        Self { may_refuse, handles: same.map_or_else(|| handles.into(), |it| it.handles) }
    }

    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.handles.iter().map(|queue| &*queue.name)
    }

    pub(crate) fn that_may_refuse(&self) -> impl Iterator<Item = &QueueHandle> {
        self.handles.iter().filter(|queue| queue.may_refuse())
    }

    pub(crate) fn weight(&self) -> usize {
        size_of_val(&*self.handles)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.handles.is_empty()
    }
}

/// How queues are to take a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Treatment {
    pub priority: Option<u8>,
    /// Durable queues deliver it only once it is synced.
    pub after_sync: bool,
    /// A queue that is full takes it all the same, since there is nobody to give it back to.
    pub insists: bool,
}

/// Messages in a row that go to the same queues and are treated alike.
pub(super) struct Run {
    pub queues: Arc<[QueueHandle]>,
    pub messages: Vec<Message>,
    pub weight: usize,
    /// Of the bodies alone.
    pub bytes: u64,
    pub treatment: Treatment,
    pub persistent: bool,
    /// Whether any has a time to live of its own.
    pub has_lifetimes: bool,
    /// If so it is a single message, since each is refused or taken by itself.
    pub is_refusable: bool,
    /// Whether it goes with other records, as a delayed message does that leaves the schedule. A
    /// crash that undid those would bring it back, so even if it is transient its settlement has
    /// to be logged, and so can be waited for.
    pub is_tied: bool,
}

pub(crate) struct Settlement<'a> {
    pub queue: &'a QueueHandle,
    pub seat: Seat,
    pub serials: Range<u64>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(super) runs: Vec<Run>,
    pub postponed: Vec<Postponed>,
    /// Where the retained message has changed.
    pub retained: Vec<Slot>,
    /// Entries that must change together with the queues. They do not if a message is refused.
    pub records: Records,
    /// Entries that change even then, and tie no transient message to the log.
    pub progress: Records,
    /// Dead letters that must move in the same append as the rest.
    pub moves: Vec<DeadLetterMove>,
}

pub(super) enum Step<'a> {
    Settle(Settlement<'a>),
    Enqueue { run: usize },
    Move(&'a DeadLetterMove),
}

#[derive(Default)]
pub(crate) struct Applied {
    /// The batch's own append, and whether a publisher has to wait for it.
    pub appended: Option<(Appended, bool)>,
    /// The last append that followed from it.
    pub consequences: Position,
    pub was_refused: bool,
    pub acknowledged: usize,
    /// In a cluster: what other sites have to commit, and that of one which is behind.
    pub promises: Vec<Promise>,
    pub congestion: Option<Promise>,
    /// Whether its entries and settlements were left undone, since a site did not commit the rest.
    pub has_failed: bool,
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
            && self.postponed.is_empty()
            && self.retained.is_empty()
            && self.records.is_empty()
            && self.moves.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, queues: &Queues, message: Message, treatment: Treatment) {
        let (weight, bytes) = (message.weight(), message.body().len() as u64);
        let (persistent, has_lifetimes) = (message.is_persistent(), message.has_lifetime());
        let is_refusable = queues.may_refuse && !treatment.insists;
        match self.runs.last_mut() {
            Some(run)
                if (run.persistent, run.treatment) == (persistent, treatment)
                    && !(is_refusable || run.is_refusable)
                    && run.messages.len() < MAX_RUN_MESSAGES
                    && run.weight + weight <= MAX_RUN_BYTES
                    && (Arc::ptr_eq(&run.queues, &queues.handles)
                        || run.queues == queues.handles) =>
            {
                (run.weight, run.bytes) = (run.weight + weight, run.bytes + bytes);
                run.has_lifetimes |= has_lifetimes;
                run.messages.push(message);
            }
            _ => {
                let (queues, messages) = (queues.handles.clone(), vec![message]);
                self.runs.push(Run {
                    queues,
                    messages,
                    weight,
                    bytes,
                    treatment,
                    persistent,
                    has_lifetimes,
                    is_refusable,
                    is_tied: false,
                });
            }
        }
    }

    /// No queue may refuse what it holds so far.
    pub(crate) fn insist(&mut self) {
        self.runs.iter_mut().for_each(|run| run.is_refusable = false);
    }

    /// In a cluster this may wait, if a queue may refuse or the batch has entries.
    #[inline]
    pub(crate) fn apply<'a>(
        self,
        settlements: impl Iterator<Item = Settlement<'a>>,
        broker: &Broker,
        now: Timestamp,
    ) -> Applied {
        match broker.cluster() {
            Some(cluster) => self.apply_across(settlements, broker, cluster, now),
            None => self.apply_in(&broker.shard, settlements, broker, now),
        }
    }

    /// All its queues run in `shard`.
    pub(crate) fn apply_in<'a>(
        mut self,
        shard: &Shard,
        settlements: impl Iterator<Item = Settlement<'a>>,
        broker: &Broker,
        now: Timestamp,
    ) -> Applied {
        let (mut moves, own_runs) = (mem::take(&mut self.moves), self.runs.len());
        let mut steps: Vec<_> = settlements.map(|it| (it.queue, Step::Settle(it))).collect();
        steps.extend(moves.iter_mut().map(|it| it.route(broker, now, &mut self)));
        let mut aftermath = Aftermath::default();
        let applied = self.apply_steps(steps, own_runs, shard, broker, now, &mut aftermath);
        Applied { consequences: aftermath.carry_out(shard), ..applied }
    }

    /// The runs after `own_runs` are dead letters, whose refusal is no publisher's concern.
    pub(super) fn apply_steps(
        self,
        others: Vec<(&QueueHandle, Step)>,
        own_runs: usize,
        shard: &Shard,
        broker: &Broker,
        now: Timestamp,
        aftermath: &mut Aftermath,
    ) -> Applied {
        let Self { mut runs, mut postponed, retained, mut records, mut progress, .. } = self;
        postponed.iter_mut().for_each(|it| it.date_after_its_vhost(broker));
        runs.iter_mut().for_each(|run| run.is_tied = !records.is_empty());
        let mut steps = others;
        for (index, run) in runs.iter().enumerate() {
            steps.extend(run.queues.iter().map(|queue| (queue, Step::Enqueue { run: index })));
        }
        steps.sort_by_key(|(queue, _)| queue.id);

        let (mut targets, mut held, mut was_refused) = (Vec::new(), Vec::new(), false);
        let (mut still_locked, mut acknowledged) = (Vec::new(), 0);
        let uptime = shard.clock.uptime();
        for steps in steps.chunk_by(|(one, _), (other, _)| one == other) {
            let (handle, targets_before) = (steps[0].0, targets.len());
            let mut locked = handle.lock(now, uptime);
            for (_, step) in steps {
                locked.run(|queue, effects| match step {
                    Step::Settle(it) => {
                        acknowledged +=
                            queue.settle(it.seat, it.serials.clone(), it.outcome, effects);
                    }
                    Step::Move(letters) => queue.finish_move(letters, effects),
                    Step::Enqueue { run } => match queue.enqueue(&runs[*run], effects) {
                        Admission::Taken(Some(Logging { target, held: is_held })) => {
                            targets.push((*run, target));
                            held.extend(is_held.then(|| (handle.clone(), target)));
                        }
                        Admission::Taken(None) => {}
                        Admission::Refused => was_refused |= *run < own_runs,
                    },
                });
            }
            // The log must get a queue's records in order, and before anybody can act on them.
            if targets.len() > targets_before || locked.effects.has_records() {
                still_locked.push(locked);
            } else {
                locked.finish(aftermath);
            }
        }

        if was_refused {
            records = Records::default();
        }
        records.append(&mut progress);
        write_enqueues(&runs, targets, &mut records);
        let schedule =
            (!postponed.is_empty()).then(|| broker.schedule.add(postponed, broker, &mut records));
        let shelves =
            (!retained.is_empty()).then(|| broker.catalog.retained.save(retained, &mut records));
        let is_durable = records.is_durable();
        still_locked.iter_mut().for_each(|locked| locked.effects.move_records_to(&mut records));
        let appended = (!records.is_empty()).then(|| shard.log.append(&records));
        drop((schedule, shelves));
        still_locked.into_iter().for_each(|locked| locked.finish(aftermath));

        if let Some(Appended { position, .. }) = appended {
            aftermath.note(position);
            if !held.is_empty() {
                shard.log.on_commit(
                    position,
                    Box::new(move |outcome| outcome.into_iter().for_each(|()| release(&held))),
                );
            }
        }
        Applied {
            appended: appended.map(|it| (it, is_durable)),
            was_refused,
            acknowledged,
            ..Applied::default()
        }
    }
}

fn release(held: &[(QueueHandle, Target)]) {
    for (handle, target) in held {
        handle.run(|queue, effects| queue.release(*target, effects));
    }
}

/// A fan-out is one body and a list of queues.
fn write_enqueues(runs: &[Run], mut targets: Vec<(usize, Target)>, records: &mut Records) {
    targets.sort_by_key(|(run, _)| *run);
    for of_one_run in targets.chunk_by(|(one, _), (other, _)| one == other) {
        let targets: Vec<_> = of_one_run.iter().map(|(_, target)| *target).collect();
        records.enqueue(&targets, runs[of_one_run[0].0].messages.iter().map(Message::as_bytes));
    }
}
