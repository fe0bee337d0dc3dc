//! Finding a page of a queue's ready messages, without changing anything.

use std::iter;
use std::ops::Range;

use ferrymq_store::{Id, Page};

use crate::delivery::{Delivery, QueuePosition};
use crate::lane::Next;
use crate::state::{Contents, QueueState};

/// A page from memory has no more messages than this, since the queue is locked meanwhile.
const PAGE_MESSAGES: usize = 1024;

pub(crate) enum PeekSource {
    InMemory(Vec<Delivery>),
    OnDisk(Id, Range<u64>),
    End,
}

impl QueueState {
    pub(crate) fn page_from(&self, id: Id, next: QueuePosition) -> PeekSource {
        let backlog = match &self.contents {
            Contents::Backlog(backlog) => backlog,
            Contents::Stream(stream) => {
                let offsets = stream.readable_from(next.seq);
                return if offsets.is_empty() {
                    PeekSource::End
                } else {
                    PeekSource::OnDisk(id, offsets)
                };
            }
        };
        for lane in backlog.lanes().iter().filter(|lane| lane.priority() <= next.priority) {
            let start = if lane.priority() == next.priority { next.seq } else { 0 };
            let in_memory =
                |seq| if let Next::Here(it) = lane.first_from(seq) { Some(it) } else { None };
            let page: Vec<_> = iter::successors(in_memory(start), |last| in_memory(last.seq + 1))
                .take(PAGE_MESSAGES)
                .cloned()
                .collect();
            if !page.is_empty() {
                return PeekSource::InMemory(page);
            } else if let Some(seqs) = lane.paged_from(start) {
                return PeekSource::OnDisk(lane.id, seqs);
            }
        }
        PeekSource::End
    }

    /// The ready messages among a page that has been read from `lane`.
    pub(crate) fn peek_page(&self, lane: Id, page: Page) -> Vec<Delivery> {
        match &self.contents {
            Contents::Backlog(backlog) => backlog
                .lanes()
                .iter()
                .find(|it| it.id == lane)
                .map(|it| it.peek_page(page))
                .unwrap_or_default(),
            Contents::Stream(_) => {
                let entry = |(offset, bytes)| Delivery::from_log(bytes, 0, offset);
                page.messages.into_iter().map(entry).collect()
            }
        }
    }
}
