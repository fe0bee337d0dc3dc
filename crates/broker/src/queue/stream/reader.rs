//! One consumer's place in a stream: where it starts, and which messages it wants.

use std::collections::{HashSet, VecDeque};

use ferrymq_store::Page;

use super::{PAGE_BYTES, Stream};
use crate::queue::Delivery;
use crate::queue::arguments::parse_age;
use crate::queue::effects::Fetch;
use crate::refusal::Resource;
use crate::selector::Selector;
use crate::{Message, Refusal, Table, Timestamp, Value};

pub(in crate::queue) const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
/// The header of a message that filters go by.
const FILTER_VALUE: &str = "x-stream-filter-value";

#[derive(Debug, Clone, Copy)]
pub(in crate::queue) enum Start {
    Offset(u64),
    /// The last messages that were published together.
    Last,
    Since(Timestamp),
}

impl Start {
    pub(in crate::queue) fn among(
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

pub(in crate::queue) struct Filter {
    values: HashSet<Box<[u8]>>,
    /// Whether a message with no filter value passes.
    matches_unfiltered: bool,
}

impl Filter {
    pub(in crate::queue) fn among(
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

pub(in crate::queue) struct Reader {
    /// The next offset to look at.
    next: u64,
    /// While it bisects the stream for its start: the time, and an offset at or after it.
    seeking: Option<(Timestamp, u64)>,
    /// Messages before `next` that it has yet to be dealt.
    pending: VecDeque<Delivery>,
    filter: Option<Filter>,
    selector: Option<Selector>,
}

impl Reader {
    pub(in crate::queue) fn new(
        stream: &Stream,
        start: Start,
        filter: Option<Filter>,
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

    /// Before it has been dealt anything: where it starts, unless it is still looking for that.
    pub(in crate::queue) fn start(&self) -> Option<u64> {
        self.seeking.is_none().then_some(self.next)
    }

    pub(in crate::queue) fn take_from(&mut self, stream: &Stream) -> Option<Delivery> {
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

    /// It was dealt these, and did not collect them.
    pub(in crate::queue) fn put_back(&mut self, deliveries: Vec<Delivery>) {
        deliveries.into_iter().rev().for_each(|delivery| self.pending.push_front(delivery));
    }

    pub(in crate::queue) fn to_read(&self, stream: &Stream) -> Option<Fetch> {
        let seqs = match self.seeking {
            Some((_, end)) => self.next.midpoint(end)..self.next.midpoint(end) + 1,
            None => self.next..stream.visible_end(),
        };
        (self.pending.is_empty() && !seqs.is_empty()).then_some(Fetch {
            id: stream.id,
            seqs,
            max_bytes: PAGE_BYTES,
        })
    }

    pub(in crate::queue) fn finish_read(&mut self, start: u64, page: Page) {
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
            messages
                .filter(|(offset, _)| *offset >= seen)
                .for_each(|(offset, message)| self.offer(offset, message));
            self.next = seen.max(page.next);
        }
    }

    fn offer(&mut self, offset: u64, message: Message) {
        if self.filter.as_ref().is_none_or(|filter| filter.matches(&message))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&message.facts()))
        {
            self.pending.push_back(Delivery::new(message, 0, offset, false));
        }
    }
}
