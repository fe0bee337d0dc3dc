//! Applying a batch to queues that share a log. Each is locked once, and the log gets one append,
//! so the whole batch takes effect or none of it does.

use ferrymq_message::{Message, Timestamp};
use ferrymq_store::{Appended, Fenced, Records, Target};

use crate::batch::{QueueBatch, RoutedRun, Settlement};
use crate::context::QueueContext;
use crate::dead_letter::DeadLetters;
use crate::handle::QueueHandle;
use crate::local::{DeadLetterMove, DeferredEffects, LocalQueue};
use crate::run::{Enqueued, LogWrite};

enum Step<'a> {
    Settle(&'a Settlement),
    Enqueue { run: usize },
    FinishMove(&'a DeadLetters),
}

#[derive(Default)]
pub struct AppliedLocally {
    /// The batch's own append, if it had anything to log.
    pub appended: Option<Appended>,
    /// Whether a publisher has to wait for that append.
    pub is_durable: bool,
    pub was_refused: bool,
    pub acknowledged: usize,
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
        let steps = steps_by_queue(&settlements, &moves, &runs);

        let mut applied = AppliedLocally::default();
        let mut targets = Vec::new();
        let mut unsynced = Vec::new();
        let mut still_locked = Vec::new();
        let uptime = context.timers.uptime();
        for steps in steps.chunk_by(|(one, _), (other, _)| one.id == other.id) {
            let local = steps[0].0;
            let targets_before = targets.len();
            let mut locked = local.lock(now, uptime);
            for (_, step) in steps {
                locked.run(|queue, effects| match *step {
                    Step::Settle(it) => {
                        applied.acknowledged +=
                            queue.settle(it.slot, it.serials.clone(), it.outcome, effects);
                    }
                    Step::FinishMove(letters) => queue.finish_move(letters, effects),
                    Step::Enqueue { run } => match queue.enqueue(&runs[run].run, effects) {
                        Enqueued::Accepted(Some(LogWrite { target, awaits_sync })) => {
                            targets.push((run, target));
                            if awaits_sync {
                                unsynced.push((local.clone(), target));
                            }
                        }
                        Enqueued::Accepted(None) => {}
                        Enqueued::Refused => {
                            applied.was_refused |= !runs[run].run.options.is_dead_letter
                        }
                    },
                });
            }
            // The log must get a queue's records in order, and before anybody can act on them.
            if targets.len() > targets_before || locked.effects.has_records() {
                still_locked.push(locked);
            } else {
                locked.finish(deferred);
            }
        }

        if applied.was_refused {
            records = Records::default();
        }
        records.append(&mut progress);
        write_enqueues(&runs, targets, &mut records);
        let guard = add_records(&mut records);
        let is_durable = records.is_durable();
        for locked in &mut still_locked {
            locked.effects.move_records_to(&mut records);
        }
        let appended = (!records.is_empty()).then(|| context.log.append(&records));
        drop(guard);
        for locked in still_locked {
            locked.finish(deferred);
        }

        if let Some(appended) = appended {
            applied.appended = Some(appended);
            applied.is_durable = is_durable;
            deferred.note_append(appended.position);
            if !unsynced.is_empty() {
                let on_commit = move |outcome: Result<(), Fenced>| {
                    if outcome.is_ok() {
                        mark_synced(&unsynced);
                    }
                };
                context.log.on_commit(appended.position, Box::new(on_commit));
            }
        }
        applied
    }
}

/// The steps in the order in which their queues are locked. A queue's settlements come first.
#[inline]
fn steps_by_queue<'a>(
    settlements: &'a [Settlement],
    moves: &'a [DeadLetterMove],
    runs: &'a [RoutedRun],
) -> Vec<(&'a LocalQueue, Step<'a>)> {
    let enqueues: usize = runs.iter().map(|it| it.queues.len()).sum();
    let mut steps = Vec::with_capacity(settlements.len() + moves.len() + enqueues);
    steps
        .extend(settlements.iter().filter_map(|it| Some((it.queue.as_local()?, Step::Settle(it)))));
    steps.extend(moves.iter().map(|it| (&it.queue, Step::FinishMove(&it.dead_letters))));
    for (run, routed) in runs.iter().enumerate() {
        let queues = routed.queues.iter().filter_map(QueueHandle::as_local);
        steps.extend(queues.map(|queue| (queue, Step::Enqueue { run })));
    }
    steps.sort_by_key(|(queue, _)| queue.id);
    steps
}

/// Lets the queues deliver the runs that have waited for their sync.
fn mark_synced(unsynced: &[(LocalQueue, Target)]) {
    for (local, target) in unsynced {
        local.run(|queue, effects| queue.mark_synced(*target, effects));
    }
}

/// A fan-out is one body and a list of queues.
fn write_enqueues(runs: &[RoutedRun], mut targets: Vec<(usize, Target)>, records: &mut Records) {
    targets.sort_by_key(|(run, _)| *run);
    for of_one_run in targets.chunk_by(|(one, _), (other, _)| one == other) {
        let targets: Vec<_> = of_one_run.iter().map(|(_, target)| *target).collect();
        let messages = &runs[of_one_run[0].0].run.messages;
        records.enqueue(&targets, messages.iter().map(Message::as_bytes));
    }
}
