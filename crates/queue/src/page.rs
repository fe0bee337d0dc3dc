//! Finding a page of a queue's ready messages, without changing anything.

use std::iter;

use ferrymq_store::Page;

use crate::delivery::{Delivery, QueuePosition};
use crate::lane::Next;
use crate::page_request::PageRequest;
use crate::state::{Contents, QueueState};

/// A page from memory has no more messages than this, since the queue is locked meanwhile.
const PAGE_MESSAGES: usize = 1024;
const PAGE_BYTES: usize = 256 << 10;

pub(crate) enum PeekSource {
    InMemory(Vec<Delivery>),
    OnDisk(PageRequest),
    End,
}

impl QueueState {
    pub(crate) fn page_from(&self, next: QueuePosition) -> PeekSource {
        let backlog = match &self.contents {
            Contents::Backlog(backlog) => backlog,
            Contents::Stream(stream) => {
                let offsets = stream.readable_from(next.seq);
                return if offsets.is_empty() {
                    PeekSource::End
                } else {
                    PeekSource::OnDisk(PageRequest::new(0, offsets, PAGE_BYTES))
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
            } else if let Some(request) = lane.to_read(start, PAGE_BYTES) {
                return PeekSource::OnDisk(request);
            }
        }
        PeekSource::End
    }

    /// The ready messages that a page covers, and where the next page starts.
    pub(crate) fn peek_page(
        &self,
        request: &PageRequest,
        page: Page,
    ) -> (Vec<Delivery>, Option<QueuePosition>) {
        let priority = request.priority;
        let (deliveries, seq) = match &self.contents {
            Contents::Backlog(backlog) => {
                let lane = backlog.lanes().iter().find(|it| it.priority() == priority);
                let Some(lane) = lane else { return (Vec::new(), None) };
                lane.peek_page(&request.span, page)
            }
            Contents::Stream(_) => {
                let entry = |(offset, bytes)| Delivery::from_log(bytes, priority, offset);
                (page.messages.into_iter().map(entry).collect(), page.next)
            }
        };
        (deliveries, Some(QueuePosition { priority, seq }))
    }
}
