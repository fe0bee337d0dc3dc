//! The enqueue records of a batch. A fan-out is one body and a list of queues.
//!
//! A batch that alternates between queues has very many short runs, as does one whose messages may
//! each be refused. Those that follow each other in one lane share a record, and so an extent.

use std::iter;

use ferrymq_message::Message;
use ferrymq_store::{Records, Target, TargetList};
use smallvec::SmallVec;

use crate::batch::RoutedRun;
use crate::run::RunSize;

pub(crate) struct Enqueues<'a> {
    runs: &'a [RoutedRun],
    /// What is to be written of each run. This stays empty until there is something.
    writes: SmallVec<[RunWrite; 1]>,
    /// The records of the present queue that another run could join, one for each lane.
    open: SmallVec<[OpenRecord; 1]>,
}

#[derive(Default)]
struct RunWrite {
    targets: TargetList,
    /// The run that follows this one in its record.
    next_run: Option<usize>,
}

struct OpenRecord {
    last_run: usize,
    /// The target that a run must have in order to join.
    next: Target,
    size: RunSize,
}

impl<'a> Enqueues<'a> {
    #[inline]
    pub(crate) fn new(runs: &'a [RoutedRun]) -> Self {
        Self { runs, writes: SmallVec::new(), open: SmallVec::new() }
    }

    /// The calls to [`add`](Self::add) that follow are for another queue.
    #[inline]
    pub(crate) fn start_queue(&mut self) {
        self.open.clear();
    }

    /// The run of that index goes to `target`. A queue's runs come in order.
    #[inline]
    pub(crate) fn add(&mut self, index: usize, target: Target) {
        if self.writes.is_empty() {
            self.writes.resize_with(self.runs.len(), RunWrite::default);
        }
        let RoutedRun { queues, run } = &self.runs[index];
        if queues.len() > 1 {
            return self.writes[index].targets.push(target);
        }
        let count = run.messages.len();
        let next = Target { first: target.first + count as u64, ..target };
        let of_lane = self.open.iter().position(|it| it.next.queue == target.queue);
        let mut size = RunSize::default();
        if let Some(mut open) = of_lane.map(|at| self.open.swap_remove(at))
            && (open.next.first, open.next.durable) == (target.first, target.durable)
            && open.size.try_add(count, run.weight)
        {
            self.writes[open.last_run].next_run = Some(index);
            size = open.size;
        } else {
            self.writes[index].targets.push(target);
            size.try_add(count, run.weight);
        }
        self.open.push(OpenRecord { last_run: index, next, size });
    }

    /// A record stands where its first run does, so each lane's sequence numbers ascend.
    #[inline]
    pub(crate) fn write(self, records: &mut Records) {
        for (index, RunWrite { targets, next_run }) in self.writes.iter().enumerate() {
            if targets.is_empty() {
                continue;
            }
            let messages_of =
                |index: usize| self.runs[index].run.messages.iter().map(Message::as_bytes);
            if next_run.is_none() {
                records.enqueue_to_list(targets, messages_of(index));
            } else {
                let joined = iter::successors(Some(index), |it| self.writes[*it].next_run);
                let messages: Vec<_> = joined.flat_map(messages_of).collect();
                records.enqueue_to_list(targets, messages.into_iter());
            }
        }
    }
}
