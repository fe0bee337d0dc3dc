//! The ready messages of a lane that only the log holds, as ranges of sequence numbers.
//!
//! A range costs the same however many messages it stands for. All that the log has within it is
//! ready, except for what has been *extracted*. So a range never covers a message that was in
//! memory when the range was made, which a consumer may hold by now.
//!
//! A message that the log never had is *spilled* when it is evicted: it is appended as transient,
//! under the lane's next sequence number, since the log takes those only in ascending order. It
//! keeps its own number in the queue, and its range says where the copy is.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::{Bound, Range};
use std::sync::Arc;

use ferrymq_store::Page;

use crate::page_request::ReadSpan;

/// One read covers no more ranges than this.
const MAX_RANGES_PER_READ: usize = 4096;
/// One read goes on to the next range if no more than this many messages lie between in the log.
const MAX_GAP_IN_READ: u64 = 4096;

#[derive(Default)]
pub(super) struct PagedRanges {
    /// From the start of the first range to the end of the last.
    span: Range<u64>,
    messages: u64,
    /// The weight of the messages. For recovered ones it is an estimate.
    weight: u64,
    /// Most lanes do without this, since their span is all one range.
    fragments: Option<Box<Fragments>>,
}

#[derive(Default)]
struct Fragments {
    /// The ranges by their ends. None is empty, and they do not overlap.
    ranges: BTreeMap<u64, PagedRange>,
    /// Messages within a range that have been taken into memory. Reads pass over them until the log
    /// has forgotten them.
    extracted: BTreeSet<u64>,
    /// The `extracted` messages that have left the log, so that reads from now on do not see them.
    removed: Vec<u64>,
}

#[derive(Clone, Copy)]
struct PagedRange {
    start: u64,
    end: u64,
    messages: u64,
    /// The number under which the log has the copy of `start`. Such a range has no gaps.
    spilled_to: Option<u64>,
}

/// A ready message that a read has found.
pub(super) struct PagedMessage {
    pub seq: u64,
    pub bytes: Arc<[u8]>,
    pub is_spilled: bool,
}

/// Messages that leave the ranges, after a read has found them.
pub(super) struct Extraction<'a> {
    /// The read has found every paged message among these.
    pub covered: Range<u64>,
    /// Those that are taken, sorted.
    pub seqs: &'a [u64],
    /// Whether every message that was found is taken.
    pub is_complete: bool,
    pub weight: u64,
}

impl PagedRanges {
    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.messages
    }

    #[inline]
    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// No paged message is before this. It is `u64::MAX` if there is none.
    #[inline]
    pub(super) fn first_seq(&self) -> u64 {
        if self.messages == 0 { u64::MAX } else { self.span.start }
    }

    /// As [`first_seq`](Self::first_seq), of the messages from `seq` on.
    pub(super) fn first_from(&self, seq: u64) -> u64 {
        self.within(seq..u64::MAX).next().map_or(u64::MAX, |range| range.start)
    }

    /// Whether `seq` is paged, unless it is a message that has left the log.
    pub(super) fn may_contain(&self, seq: u64) -> bool {
        self.first_from(seq) == seq && !self.is_extracted(seq)
    }

    #[inline]
    pub(super) fn is_extracted(&self, seq: u64) -> bool {
        self.fragments.as_ref().is_some_and(|it| it.extracted.contains(&seq))
    }

    /// Adds messages that the log has under their own numbers, and that no range covers.
    #[inline]
    pub(super) fn add(&mut self, seqs: Range<u64>, messages: u64, weight: u64) {
        match &self.fragments {
            None if self.messages == 0 => self.span = seqs,
            None if self.span.end == seqs.start => self.span.end = seqs.end,
            _ => {
                let Range { start, end } = seqs;
                self.fragment().join(PagedRange { start, end, messages, spilled_to: None });
                self.defragment();
            }
        }
        self.messages += messages;
        self.weight += weight;
    }

    /// Adds messages whose copies the log has from the number `spilled_to` on.
    pub(super) fn add_spilled(&mut self, seqs: Range<u64>, spilled_to: u64, weight: u64) {
        let Range { start, end } = seqs;
        let messages = end - start;
        self.fragment().insert(PagedRange { start, end, messages, spilled_to: Some(spilled_to) });
        self.defragment();
        self.messages += messages;
        self.weight += weight;
    }

    /// An extracted message goes back to its range.
    pub(super) fn restore(&mut self, seq: u64, weight: u64) {
        let Fragments { ranges, extracted, .. } = self.fragment();
        extracted.remove(&seq);
        let (_, range) = ranges.range_mut(after(seq)).next().expect("it lies within a range");
        range.messages += 1;
        self.defragment();
        self.messages += 1;
        self.weight += weight;
    }

    /// A message that had been taken from the lane has left the log.
    #[inline]
    pub(super) fn note_removal_from_log(&mut self, seq: u64) {
        if let Some(fragments) = &mut self.fragments
            && fragments.extracted.contains(&seq)
        {
            fragments.removed.push(seq);
        }
    }

    /// A read is about to start, and it will see all removals from the log.
    pub(super) fn before_read(&mut self) {
        if let Some(fragments) = &mut self.fragments {
            for seq in mem::take(&mut fragments.removed) {
                fragments.extracted.remove(&seq);
            }
            self.defragment();
        }
    }

    /// The first ranges among `seqs`, as far as they lie in order and near each other in the log.
    pub(super) fn to_read(&self, seqs: Range<u64>) -> Option<ReadSpan> {
        let mut ranges = self.within(seqs).take(MAX_RANGES_PER_READ);
        let first = ranges.next()?;
        let mut span = ReadSpan { seqs: first.start..first.end, stored: first.stored_seqs() };
        for range in ranges {
            let stored = range.stored_seqs();
            if stored.start.checked_sub(span.stored.end).is_none_or(|gap| gap > MAX_GAP_IN_READ) {
                break;
            }
            span.seqs.end = range.end;
            span.stored.end = stored.end;
        }
        Some(span)
    }

    /// Gives `found` the paged messages of a page, in order. Returns the numbers among which that
    /// is all of them. It goes by the ranges as they are now, which may have changed since the read
    /// began.
    pub(super) fn find_in(
        &self,
        span: &ReadSpan,
        page: Page,
        mut found: impl FnMut(PagedMessage),
    ) -> Range<u64> {
        let mut messages = page.messages.into_iter().peekable();
        let mut covered = span.seqs.start..span.seqs.start;
        let mut unseen = span.stored.start..page.next;
        for range in self.within(span.seqs.clone()) {
            let stored = range.stored_seqs();
            if !unseen.contains(&stored.start) {
                break;
            }
            while let Some((at, bytes)) = messages.next_if(|(at, _)| *at < stored.end) {
                let Some(offset) = at.checked_sub(stored.start) else { continue };
                let seq = range.start + offset;
                if !self.is_extracted(seq) {
                    found(PagedMessage { seq, bytes, is_spilled: range.spilled_to.is_some() });
                }
            }
            unseen.start = stored.end.min(unseen.end);
            covered.end = range.start + (unseen.start - stored.start);
        }
        covered
    }

    /// Takes messages out. `copies` is given the spilled ones' numbers in the log.
    pub(super) fn extract(&mut self, extraction: Extraction, mut copies: impl FnMut(Range<u64>)) {
        let Extraction { covered, mut seqs, is_complete, weight } = extraction;
        if covered.is_empty() || (seqs.is_empty() && !is_complete) {
            return;
        }
        self.fragment();
        self.messages -= seqs.len() as u64;
        self.weight = if self.messages == 0 { 0 } else { self.weight.saturating_sub(weight) };
        let fragments = self.fragment();
        let ranges = fragments.ranges.range(after(covered.start)).map(|(_, range)| *range);
        for range in ranges.take_while(|it| it.start < covered.end).collect::<Vec<_>>() {
            let (taken, later) = seqs.split_at(seqs.partition_point(|seq| *seq < range.end));
            seqs = later;
            fragments.ranges.remove(&range.end);
            if range.spilled_to.is_some() {
                fragments.split(range, taken, &mut copies);
                continue;
            }
            let messages = range.messages - taken.len() as u64;
            let start = if messages == 0 {
                range.end
            } else if is_complete && covered.start <= range.start {
                covered.end
            } else {
                fragments.extracted.extend(taken);
                range.start
            };
            debug_assert!(messages == 0 || start < range.end, "the log lacks a message");
            fragments.extracted.extract_if(range.start..start, |_| true).for_each(drop);
            fragments.insert(PagedRange { start, messages, ..range });
        }
        self.defragment();
    }

    /// The parts of the ranges that lie within `seqs`, in order.
    fn within(&self, seqs: Range<u64>) -> impl Iterator<Item = PagedRange> {
        let Range { start, end } = seqs;
        let fragments = self.fragments.iter().flat_map(move |it| it.ranges.range(after(start)));
        let whole = self.whole().filter(|it| it.end > start);
        let ranges = whole.into_iter().chain(fragments.map(|(_, range)| *range));
        ranges
            .take_while(move |it| it.start.max(start) < end)
            .map(move |it| it.part(it.start.max(start)..it.end.min(end)))
    }

    /// The one range, in a lane that has no fragments.
    fn whole(&self) -> Option<PagedRange> {
        let Range { start, end } = self.span;
        let range = PagedRange { start, end, messages: self.messages, spilled_to: None };
        (self.fragments.is_none() && self.messages > 0).then_some(range)
    }

    /// Starts a change of the ranges, which [`defragment`](Self::defragment) ends.
    fn fragment(&mut self) -> &mut Fragments {
        let whole = self.whole();
        let fragments = self.fragments.get_or_insert_default();
        if let Some(whole) = whole {
            fragments.insert(whole);
        }
        fragments
    }

    fn defragment(&mut self) {
        let Some(Fragments { ranges, extracted, .. }) = self.fragments.as_deref() else { return };
        let first = ranges.values().next();
        let end = ranges.last_key_value().map_or(0, |(end, _)| *end);
        self.span = first.map_or(0, |it| it.start)..end;
        let is_spilled = first.is_some_and(|it| it.spilled_to.is_some());
        if ranges.len() <= 1 && !is_spilled && extracted.is_empty() {
            self.fragments = None;
        }
    }
}

impl Fragments {
    fn insert(&mut self, range: PagedRange) {
        if range.start < range.end {
            self.ranges.insert(range.end, range);
        }
    }

    /// Inserts a range that is not spilled, as one with those of its kind that it touches.
    fn join(&mut self, mut range: PagedRange) {
        let before = self.ranges.get(&range.start).copied();
        let next = self.ranges.range(after(range.end)).next().map(|(_, it)| *it);
        let touching = [before, next.filter(|it| it.start == range.end)];
        for other in touching.into_iter().flatten().filter(|it| it.spilled_to.is_none()) {
            self.ranges.remove(&other.end);
            range.start = range.start.min(other.start);
            range.end = range.end.max(other.end);
            range.messages += other.messages;
        }
        self.insert(range);
    }

    /// Inserts what is left of a spilled range without `taken`.
    fn split(&mut self, range: PagedRange, taken: &[u64], mut copies: impl FnMut(Range<u64>)) {
        let mut start = range.start;
        for in_a_row in taken.chunk_by(|one, next| one + 1 == *next) {
            let first = in_a_row[0];
            self.insert(range.part(start..first));
            start = first + in_a_row.len() as u64;
            copies(range.part(first..start).stored_seqs());
        }
        self.insert(range.part(start..range.end));
    }
}

impl PagedRange {
    fn stored_seqs(&self) -> Range<u64> {
        let start = self.spilled_to.unwrap_or(self.start);
        start..start + (self.end - self.start)
    }

    /// The count of its messages is right only if the range has no gaps.
    fn part(&self, Range { start, end }: Range<u64>) -> Self {
        let spilled_to = self.spilled_to.map(|it| it + (start - self.start));
        Self { start, end, messages: end - start, spilled_to }
    }
}

/// The keys of the ranges that end after `seq`.
fn after(seq: u64) -> (Bound<u64>, Bound<u64>) {
    (Bound::Excluded(seq), Bound::Unbounded)
}
