//! One consumer's position in a stream: where it starts, and which messages it wants.

use std::collections::{HashSet, VecDeque};

use ferrymq_message::{Message, Refusal, Resource, Selector, Table, Timestamp, Value};
use ferrymq_store::Page;

use crate::arguments::parse_age;
use crate::delivery::Delivery;
use crate::page_request::PageRequest;
use crate::stream::{PAGE_BYTES, Stream};

pub const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
/// The header of a message that filters go by.
const FILTER_VALUE: &str = "x-stream-filter-value";

/// What a consumer's arguments ask of a stream.
pub(crate) struct ReaderOptions {
    pub start: Start,
    pub filter: Option<StreamFilter>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Start {
    Offset(u64),
    /// The last messages that were published together.
    Last,
    Since(Timestamp),
}

impl Start {
    pub(crate) fn from_arguments(
        arguments: Table,
        stream: Resource,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let start = match arguments.get(OFFSET) {
            None | Some(Value::Text(b"next")) => Some(Self::Offset(u64::MAX)),
            Some(Value::Text(b"first")) => Some(Self::Offset(0)),
            Some(Value::Text(b"last")) => Some(Self::Last),
            Some(Value::Integer(offset)) => offset.try_into().ok().map(Self::Offset),
            Some(Value::Timestamp(seconds)) => {
                Some(Self::Since(Timestamp(seconds.saturating_mul(1000))))
            }
            Some(other) => other.as_str().and_then(parse_age).map(|age| Self::Since(now - age)),
        };
        start.ok_or_else(|| {
            stream.invalid_argument(
                OFFSET,
                "it must be first, last, next, an offset, a timestamp or an age such as 1h",
            )
        })
    }
}

pub(crate) struct StreamFilter {
    values: HashSet<Box<[u8]>>,
    /// Whether a message with no filter value passes.
    matches_unfiltered: bool,
}

impl StreamFilter {
    pub(crate) fn from_arguments(
        arguments: Table,
        stream: Resource,
    ) -> Result<Option<Self>, Refusal> {
        let text = |value: Value| value.as_str().map(|it| it.as_bytes().into());
        let values = match arguments.get(FILTER) {
            None => return Ok(None),
            Some(Value::Array(values)) => values.iter().map(text).collect(),
            Some(value) => text(value).map(|it| HashSet::from([it])),
        };
        let values = values.ok_or_else(|| {
            stream.invalid_argument(FILTER, "it must be text, or an array of text")
        })?;
        Ok(Some(Self {
            values,
            matches_unfiltered: arguments.get(MATCH_UNFILTERED).is_some_and(Value::is_true),
        }))
    }

    fn matches(&self, message: &Message) -> bool {
        match message.properties().header(FILTER_VALUE) {
            Some(Value::Text(value)) => self.values.contains(value),
            _ => self.matches_unfiltered,
        }
    }
}

pub(crate) struct Reader {
    /// The next offset to look at.
    next: u64,
    /// While the reader bisects the stream for its start: the time, and an offset at or after it.
    seeking: Option<(Timestamp, u64)>,
    /// Messages before `next` that have yet to be dispatched.
    pending: VecDeque<Delivery>,
    filter: Option<StreamFilter>,
    selector: Option<Selector>,
}

impl Reader {
    pub(crate) fn new(
        stream: &Stream,
        ReaderOptions { start, filter }: ReaderOptions,
        selector: Option<Selector>,
    ) -> Self {
        let (next, seeking) = match start {
            Start::Offset(offset) => (offset.min(stream.end), None),
            Start::Last => (stream.last_run, None),
            Start::Since(time) => {
                (stream.first, Some((time, stream.end)).filter(|_| stream.len() > 0))
            }
        };
        Self { next, seeking, pending: VecDeque::new(), filter, selector }
    }

    pub(crate) fn tests_messages(&self) -> bool {
        self.filter.is_some() || self.selector.is_some()
    }

    /// Where a new reader starts, unless it is still looking for that.
    pub(crate) fn start(&self) -> Option<u64> {
        self.seeking.is_none().then_some(self.next)
    }

    pub(crate) fn take_from(&mut self, stream: &Stream) -> Option<Delivery> {
        let first_recent = stream.end - stream.recent.len() as u64;
        while self.pending.is_empty() && self.seeking.is_none() {
            self.next = self.next.max(stream.first);
            let index =
                self.next.checked_sub(first_recent).filter(|_| self.next < stream.visible_end())?;
            self.offer(self.next, stream.recent[index as usize].clone());
            self.next += 1;
        }
        self.pending.pop_front()
    }

    /// Takes back messages that were dispatched and never collected.
    pub(crate) fn put_back(&mut self, deliveries: Vec<Delivery>) {
        for delivery in deliveries.into_iter().rev() {
            self.pending.push_front(delivery);
        }
    }

    pub(crate) fn to_read(&self, stream: &Stream) -> Option<PageRequest> {
        let seqs = match self.seeking {
            Some((_, end)) => self.next.midpoint(end)..self.next.midpoint(end) + 1,
            None => self.next..stream.visible_end(),
        };
        (self.pending.is_empty() && !seqs.is_empty()).then(|| PageRequest::new(0, seqs, PAGE_BYTES))
    }

    pub(crate) fn finish_read(&mut self, start: u64, page: Page) {
        let mut messages =
            page.messages.into_iter().map(|(offset, bytes)| (offset, Message::from_stored(bytes)));
        if let Some((time, end)) = &mut self.seeking {
            match messages.next() {
                Some((_, probe)) if probe.published() >= *time => *end = start,
                _ => self.next = start + 1,
            }
            self.seeking.take_if(|(_, end)| self.next >= *end);
        } else {
            // The tail may have served some of these meanwhile.
            let seen = self.next;
            for (offset, message) in messages.filter(|(offset, _)| *offset >= seen) {
                self.offer(offset, message);
            }
            self.next = seen.max(page.next);
        }
    }

    fn offer(&mut self, offset: u64, message: Message) {
        if self.filter.as_ref().is_none_or(|filter| filter.matches(&message))
            && self
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(&message.selector_input()))
        {
            self.pending.push_back(Delivery::new(message, 0, offset));
        }
    }
}
