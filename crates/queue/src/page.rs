//! Finding a page of a queue's messages, without changing anything.

use std::borrow::Cow;
use std::iter;

use ferrymq_store::Page;

use crate::delivery::{Delivery, QueuePosition};
use crate::lane::Next;
use crate::operations::{PeekScope, PeekedPage};
use crate::page_request::PageRequest;
use crate::state::{Contents, QueueState};

/// A page from memory has no more messages than this, since the queue is locked meanwhile.
const PAGE_MESSAGES: usize = 1024;
const PAGE_BYTES: usize = 256 << 10;

pub(crate) enum PeekSource {
    InMemory(PeekedPage),
    OnDisk(PageRequest),
}

impl QueueState {
    pub(crate) fn page_from(&self, from: QueuePosition, scope: PeekScope) -> PeekSource {
        match self.ready_page_from(from) {
            PeekSource::InMemory(page) => PeekSource::InMemory(self.widen(page, from, scope)),
            on_disk => on_disk,
        }
    }

    fn ready_page_from(&self, next: QueuePosition) -> PeekSource {
        let backlog = match &self.contents {
            Contents::Backlog(backlog) => backlog,
            Contents::Stream(stream) => {
                let offsets = stream.readable_from(next.seq);
                return if offsets.is_empty() {
                    PeekSource::InMemory(PeekedPage::default())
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
            if let Some(last) = page.last() {
                let next = Some(QueuePosition { seq: last.seq + 1, ..last.position() });
                return PeekSource::InMemory(PeekedPage { deliveries: page, next });
            } else if let Some(request) = lane.to_read(start, PAGE_BYTES) {
                return PeekSource::OnDisk(request);
            }
        }
        PeekSource::InMemory(PeekedPage::default())
    }

    /// The messages between `from` and the end of a page that has been read.
    pub(crate) fn peek_page(
        &self,
        request: &PageRequest,
        page: Page,
        from: QueuePosition,
        scope: PeekScope,
    ) -> PeekedPage {
        let priority = request.priority;
        let (deliveries, seq) = match &self.contents {
            Contents::Backlog(backlog) => {
                let lane = backlog.lanes().iter().find(|it| it.priority() == priority);
                let Some(lane) = lane else { return PeekedPage::default() };
                lane.peek_page(&request.span, page)
            }
            Contents::Stream(_) => {
                let entry = |(offset, bytes)| Delivery::from_log(bytes, priority, offset);
                (page.messages.into_iter().map(entry).collect(), page.next)
            }
        };
        let next = Some(QueuePosition { priority, seq });
        self.widen(PeekedPage { deliveries, next }, from, scope)
    }

    /// Adds what else `scope` has between `from` and the end of a page of ready messages. Both are
    /// found under one lock, so a message that a consumer takes or gives back is found once.
    fn widen(&self, mut page: PeekedPage, from: QueuePosition, scope: PeekScope) -> PeekedPage {
        if scope == PeekScope::Ready || matches!(self.contents, Contents::Stream(_)) {
            return page;
        }
        let is_covered = |at: QueuePosition| at >= from && page.next.is_none_or(|end| at < end);
        let held = self.consumers.iter().flat_map(|(_, consumer)| consumer.outstanding());
        let mut held: Vec<_> = held.filter(|it| is_covered(it.position())).collect();
        if held.is_empty() {
            return page;
        }
        // One more than fits is kept, which tells where the next page starts.
        if held.len() > PAGE_MESSAGES {
            held.select_nth_unstable_by_key(PAGE_MESSAGES, |it| it.position());
            held.truncate(PAGE_MESSAGES + 1);
        }
        page.deliveries.extend(held.into_iter().map(Cow::into_owned));
        page.deliveries.sort_unstable_by_key(Delivery::position);
        let mut weight = 0;
        let fits = |delivery: &&Delivery| {
            let has_room = weight < PAGE_BYTES;
            weight += delivery.message.weight();
            has_room
        };
        let len = page.deliveries.iter().take(PAGE_MESSAGES).take_while(fits).count();
        page.next = page.deliveries.get(len).map(Delivery::position).or(page.next);
        page.deliveries.truncate(len);
        page
    }
}
