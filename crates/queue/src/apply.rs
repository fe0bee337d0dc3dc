//! Applying a batch to queues that share a log. Each is locked once, and the log gets one append,
//! so the whole batch takes effect or none of it does.

use ferrymq_message::Timestamp;
use ferrymq_store::{Appended, Records, Target};
use smallvec::SmallVec;

use crate::batch::{QueueBatch, RoutedRun, Settlement};
use crate::enqueues::Enqueues;
use crate::handle::QueueHandle;
use crate::local::{DeadLetterMove, DeferredEffects, LocalQueue, QueueContext};
use crate::locked::Commands;
use crate::log_callbacks::UnsyncedLanes;
use crate::queue_type::ByQueueType;
use crate::run::{Enqueued, LogWrite};

/// One thing to do to a queue, by its index in the batch.
#[derive(Clone, Copy)]
enum Step {
    Settle(u32),
    FinishMove(u32),
    Enqueue(u32),
}

type Steps<'a> = SmallVec<[(&'a LocalQueue, Step); 4]>;

#[derive(Default)]
pub struct AppliedLocally {
    /// The batch's own append, if it had anything to log.
    pub appended: Option<Appended>,
    /// Whether a publisher has to wait for that append.
    pub is_durable: bool,
    pub was_refused: bool,
    pub acknowledged: ByQueueType<usize>,
}

impl QueueBatch {
    /// All of the batch's queues run in `context`. `add_records` may add to the batch's append, and
    /// what it returns is kept until that is made.
    pub fn apply<G>(
        self,
        context: &QueueContext,
        now: Timestamp,
        deferred: &mut DeferredEffects,
        add_records: impl FnOnce(&mut Records) -> G,
    ) -> AppliedLocally {
        let Self { mut runs, settlements, mut records, mut progress, moves } = self;
        for routed in &mut runs {
            routed.run.is_always_logged = !records.is_empty();
        }

        let mut applied = AppliedLocally::default();
        let mut commands = Commands::new(context, now);
        let mut enqueues = Enqueues::new(&runs);
        let mut unsynced = UnsyncedLanes::new();
        for_each_queue(&settlements, &moves, &runs, |local, steps| {
            enqueues.start_queue();
            commands.run(local, local.lock(), deferred, |queue, effects| {
                for (_, step) in steps {
                    match *step {
                        Step::Settle(index) => {
                            let Settlement { slot, serials, outcome, .. } =
                                &settlements[index as usize];
                            applied.acknowledged[local.spec.queue_type() as usize] +=
                                queue.settle(*slot, serials.clone(), *outcome, effects);
                        }
                        Step::FinishMove(index) => {
                            queue.finish_move(&moves[index as usize].dead_letters, effects);
                        }
                        Step::Enqueue(index) => {
                            let run = &runs[index as usize].run;
                            match queue.enqueue(run, effects) {
                                Enqueued::Accepted(Some(LogWrite { target, awaits_sync })) => {
                                    effects.awaits_append = true;
                                    enqueues.add(index as usize, target);
                                    if awaits_sync {
                                        note_unsynced(&mut unsynced, local, target);
                                    }
                                }
                                Enqueued::Accepted(None) => {}
                                Enqueued::Refused => {
                                    applied.was_refused |= !run.options.is_dead_letter;
                                }
                            }
                        }
                    }
                }
            });
        });

        if applied.was_refused {
            records = Records::default();
        }
        records.append(&mut progress);
        enqueues.write(&mut records);
        let guard = add_records(&mut records);
        applied.is_durable = records.is_durable();
        applied.appended = commands.append(records);
        drop(guard);
        commands.finish(applied.appended, deferred);

        if let Some(Appended { position, .. }) = applied.appended
            && !unsynced.is_empty()
        {
            context.deliver_after_sync(position, unsynced);
        }
        applied
    }
}

/// Gives `visit` each queue with its steps, in the order in which queues are locked. A queue's
/// settlements come first.
#[inline]
fn for_each_queue<'a>(
    settlements: &'a [Settlement],
    moves: &'a [DeadLetterMove],
    runs: &'a [RoutedRun],
    mut visit: impl FnMut(&'a LocalQueue, &[(&'a LocalQueue, Step)]),
) {
    // The queues of one run are in order already, so a broadcast needs no list of its steps.
    if let ([], [], [only]) = (settlements, moves, runs) {
        for queue in only.queues.iter().filter_map(QueueHandle::as_local) {
            visit(queue, &[(queue, Step::Enqueue(0))]);
        }
        return;
    }
    let enqueues: usize = runs.iter().map(|it| it.queues.len()).sum();
    let mut steps = Steps::with_capacity(settlements.len() + moves.len() + enqueues);
    for (index, settlement) in (0..).zip(settlements) {
        steps.extend(settlement.queue.as_local().map(|queue| (queue, Step::Settle(index))));
    }
    steps.extend((0..).zip(moves).map(|(index, it)| (&it.queue, Step::FinishMove(index))));
    for (index, routed) in (0..).zip(runs) {
        let queues = routed.queues.iter().filter_map(QueueHandle::as_local);
        steps.extend(queues.map(|queue| (queue, Step::Enqueue(index))));
    }
    steps.sort_by_key(|(queue, _)| queue.id);
    for steps in steps.chunk_by(|(one, _), (other, _)| one.id == other.id) {
        visit(steps[0].0, steps);
    }
}

/// A lane hears only of its last run, since those before it are synced with it.
fn note_unsynced(unsynced: &mut UnsyncedLanes, local: &LocalQueue, target: Target) {
    let mut of_queue = unsynced.iter_mut().rev().take_while(|(queue, _)| queue.id == local.id);
    match of_queue.find(|(_, last)| last.queue == target.queue) {
        Some((_, last)) => *last = target,
        None => unsynced.push((local.clone(), target)),
    }
}
