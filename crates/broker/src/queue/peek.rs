//! Looking through a queue's ready messages without changing anything.

use std::cmp::Ordering;
use std::iter;
use std::ops::Range;

use ferrymq_store::{Id, Page, Read};
use serde::{Deserialize, Serialize};

use super::lane::Next;
use super::state::{Contents, Queue};
use super::{Delivery, QueueHandle, split_lane_id};
use crate::cluster::{Answer, Question, Request};
use crate::selector::Selector;
use crate::{Message, Nesting, Refusal, Table};

const PAGE_BYTES: usize = 256 << 10;
/// Of those in memory, since the queue is locked meanwhile.
const PAGE_MESSAGES: usize = 1024;

/// Where a message is in its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub priority: u8,
    pub seq: u64,
}

/// In the order of delivery: by priority, and then by age.
impl Ord for Place {
    fn cmp(&self, other: &Self) -> Ordering {
        other.priority.cmp(&self.priority).then(self.seq.cmp(&other.seq))
    }
}

impl PartialOrd for Place {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A cursor, which holds no message.
pub struct Peek {
    queue: QueueHandle,
    next: Place,
    selector: Option<Selector>,
    nesting: Nesting,
}

enum Glimpse {
    Here(Vec<Delivery>),
    OnDisk(Id, Range<u64>),
    End,
}

impl Peek {
    pub(crate) fn new(queue: QueueHandle, nesting: Nesting) -> Self {
        Self { queue, next: Place { priority: u8::MAX, seq: 0 }, selector: None, nesting }
    }

    pub fn starting_at(self, next: Place) -> Self {
        Self { next, ..self }
    }

    pub(crate) fn place(&self) -> Place {
        self.next
    }

    /// Leaves out what does not match the selector among `arguments`.
    pub fn selecting(self, arguments: Table) -> Result<Self, Refusal> {
        Ok(Self {
            selector: Selector::among(arguments, self.queue.resource(), self.nesting)?,
            ..self
        })
    }

    /// Gives `done` the next messages, at once or on another thread, and the cursor after them if
    /// that may not be the end.
    pub fn read(self, done: impl FnOnce(Vec<Delivery>, Option<Self>) + Send + 'static) {
        if self.queue.away().is_some() {
            return self.read_elsewhere(Box::new(done));
        }
        match self.queue.inspect(|queue| self.glimpse(queue)) {
            Glimpse::End => done(Vec::new(), None),
            Glimpse::Here(page) => {
                let last = page.last().map_or(self.next, Delivery::place);
                self.hand_over(page, Place { seq: last.seq + 1, ..last }, done);
            }
            Glimpse::OnDisk(lane, seqs) => {
                let (log, priority) = (self.queue.shard().log.clone(), split_lane_id(lane).1);
                let done = Box::new(move |page: Page| {
                    let next = Place { priority, seq: page.next };
                    let page = self.queue.inspect(|queue| view(queue, lane, page));
                    self.hand_over(page, next, done);
                });
                log.read(Read { queue: lane, seqs, max_bytes: PAGE_BYTES, done });
            }
        }
    }

    fn read_elsewhere(self, done: Box<dyn FnOnce(Vec<Delivery>, Option<Self>) + Send>) {
        let away = self.queue.away().filter(|it| it.cluster.can_reach(&it.home));
        let Some((cluster, site)) = away.and_then(|it| Some((it.cluster.clone(), it.site()?)))
        else {
            return done(Vec::new(), None);
        };
        let request =
            Request::Question { queue: self.queue.id, question: Question::Peek(self.next) };
        cluster.call(site, request, |answer| match answer {
            Some(Answer::Page(page, Some(next))) => self.hand_over(page, next, done),
            Some(_) => done(Vec::new(), None),
            None => self.read_elsewhere(done),
        });
    }

    fn hand_over(
        self,
        mut page: Vec<Delivery>,
        next: Place,
        done: impl FnOnce(Vec<Delivery>, Option<Self>),
    ) {
        page.retain(|it| {
            self.selector.as_ref().is_none_or(|selector| selector.matches(&it.message.facts()))
        });
        done(page, Some(self.starting_at(next)));
    }

    fn glimpse(&self, queue: &Queue) -> Glimpse {
        let backlog = match &queue.contents {
            Contents::Backlog(backlog) => backlog,
            Contents::Stream(stream) => {
                let offsets = stream.readable_from(self.next.seq);
                return if offsets.is_empty() {
                    Glimpse::End
                } else {
                    Glimpse::OnDisk(self.queue.id, offsets)
                };
            }
        };
        for lane in backlog.lanes().iter().filter(|lane| lane.priority() <= self.next.priority) {
            let start = if lane.priority() == self.next.priority { self.next.seq } else { 0 };
            let in_memory =
                |seq| if let Next::Here(it) = lane.first_from(seq) { Some(it) } else { None };
            let page: Vec<_> = iter::successors(in_memory(start), |last| in_memory(last.seq + 1))
                .take(PAGE_MESSAGES)
                .cloned()
                .collect();
            if !page.is_empty() {
                return Glimpse::Here(page);
            } else if let Some(seqs) = lane.paged_from(start) {
                return Glimpse::OnDisk(lane.id, seqs);
            }
        }
        Glimpse::End
    }
}

fn view(queue: &Queue, lane: Id, page: Page) -> Vec<Delivery> {
    match &queue.contents {
        Contents::Backlog(backlog) => backlog
            .lanes()
            .iter()
            .find(|it| it.id == lane)
            .map(|it| it.view(page))
            .unwrap_or_default(),
        Contents::Stream(_) => {
            let entry =
                |(offset, bytes)| Delivery::new(Message::from_stored(bytes), 0, offset, true);
            page.messages.into_iter().map(entry).collect()
        }
    }
}
