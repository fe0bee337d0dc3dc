//! Moving a lane's messages from the log into memory, and evicting them again.

use std::ops::Range;

use ferrymq_store::{Page, Target};

use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::lane::paged::{Extraction, PagedMessage};
use crate::lane::{Lane, body_bytes};
use crate::page_request::{PageRequest, ReadSpan};
use crate::run::RunSize;
use crate::tally::Tally;

/// What [`Lane::page_in`] has done.
pub(crate) struct PagedIn {
    /// The messages that are now in memory.
    pub seqs: Vec<u64>,
    /// The page had every paged message from where it started up to here.
    pub end: u64,
}

impl Lane {
    /// A read of the first paged messages from `seq` on that may be delivered.
    pub(crate) fn to_read(&self, seq: u64, max_bytes: usize) -> Option<PageRequest> {
        let span = self.paged.to_read(seq..self.first_unsynced())?;
        let expected_bytes = self.paged.weight().min(max_bytes as u64) as usize;
        Some(PageRequest { priority: self.priority, span, max_bytes, expected_bytes })
    }

    /// A read is about to start, and it will see all removals from the log.
    pub(crate) fn before_read(&mut self) {
        self.paged.before_read();
    }

    /// Brings the messages of a page that `wanted` picks into memory, and leaves the rest paged.
    pub(crate) fn page_in(
        &mut self,
        span: &ReadSpan,
        page: Page,
        mut wanted: impl FnMut(&Delivery) -> bool,
        effects: &mut Effects,
    ) -> PagedIn {
        let (mut deliveries, covered) = self.find_in(span, page);
        if !self.unmeasured.is_empty()
            && self.paged.first_from(self.unmeasured.start) >= covered.start
        {
            self.measure_up_to(covered.end, &deliveries);
        }
        let is_first_page = covered.start <= self.paged.first_seq();
        let mut first_left = None;
        deliveries.retain(|delivery| {
            let is_wanted = wanted(delivery);
            if !is_wanted {
                first_left.get_or_insert_with(|| delivery.clone());
            }
            is_wanted
        });
        let seqs: Vec<_> = deliveries.iter().map(|it| it.seq).collect();
        let tally = Tally::of_all(&deliveries);
        let weight = tally.weight as u64;
        let end = covered.end;
        let is_complete = first_left.is_none();
        let extraction = Extraction { covered, seqs: &seqs, is_complete, weight };
        self.paged.extract(extraction, |copies| effects.remove_from_log(self.priority, copies));
        self.change_expiry(|expiry| expiry.note_paged_in(&seqs));
        self.note_paged_in(tally);
        if is_first_page {
            self.note_first_page(first_left.as_ref(), deliveries.last());
        }
        if !deliveries.is_empty() {
            deliveries.shrink_to_fit();
            self.in_memory.get_or_insert_default().add_read(deliveries, tally);
        }
        if !self.unmeasured.is_empty() {
            self.measure_up_to(self.paged.first_from(self.unmeasured.start), &[]);
        }
        PagedIn { seqs, end }
    }

    /// The ready messages that a page covers, wherever they are, and where the next page starts.
    pub(crate) fn peek_page(&self, span: &ReadSpan, page: Page) -> (Vec<Delivery>, u64) {
        let (mut deliveries, covered) = self.find_in(span, page);
        deliveries.extend(self.in_memory(covered.clone()).cloned());
        deliveries.sort_by_key(|it| it.seq);
        (deliveries, covered.end)
    }

    /// Keeps the fewest first messages in memory that reach the weight `kept`, and pages the rest.
    pub(crate) fn evict(&mut self, kept: usize, effects: &mut Effects) {
        let Some(in_memory) = &mut self.in_memory else { return };
        let evicted = in_memory.split_off(kept);
        if let Some(Delivery { seq, message, .. }) = evicted.first() {
            self.note_paged_message(*seq, || message.properties().timestamp);
        }
        self.note_paged_out(Tally::of_all(&evicted));
        for alike in
            evicted.chunk_by(|one, next| follows(one, next) && one.requeues == next.requeues)
        {
            if alike[0].requeues > 0 {
                self.requeue_counts().remember(seqs_of(alike), alike[0].requeues);
            }
        }
        let (logged, unlogged): (Vec<_>, Vec<_>) = evicted.into_iter().partition(|it| it.logged);
        let (extracted, logged): (Vec<_>, Vec<_>) =
            logged.into_iter().partition(|it| self.paged.is_extracted(it.seq));
        for delivery in extracted {
            self.paged.restore(delivery.seq, delivery.message.weight() as u64);
        }
        for in_a_row in logged.chunk_by(follows) {
            self.paged.add(seqs_of(in_a_row), in_a_row.len() as u64, weight_of(in_a_row));
        }
        self.spill(&unlogged, effects);
        self.free_if_empty();
    }

    /// Gives the log copies of messages that it never had.
    fn spill(&mut self, mut deliveries: &[Delivery], effects: &mut Effects) {
        while !deliveries.is_empty() {
            let mut size = RunSize::default();
            let count =
                deliveries.iter().take_while(|it| size.try_add(1, it.message.weight())).count();
            let (run, rest) = deliveries.split_at(count);
            deliveries = rest;

            let mut first = self.take_seqs(count).start;
            let target = Target { queue: effects.lane_id(self.priority), first, durable: false };
            effects.records().enqueue(&[target], run.iter().map(|it| it.message.as_bytes()));
            self.has_logged = true;
            for in_a_row in run.chunk_by(follows) {
                self.paged.add_spilled(seqs_of(in_a_row), first, weight_of(in_a_row));
                first += in_a_row.len() as u64;
            }
        }
    }

    /// The paged messages of a page, and the numbers among which that is all of them.
    fn find_in(&self, span: &ReadSpan, page: Page) -> (Vec<Delivery>, Range<u64>) {
        let mut deliveries = Vec::with_capacity(page.messages.len());
        let covered = self.paged.find_in(span, page, |PagedMessage { seq, bytes, is_spilled }| {
            let requeues = self.extras.as_ref().map_or(0, |it| it.requeue_counts.of(seq));
            deliveries.push(Delivery {
                requeues,
                redelivered: requeues > 0 || seq < self.redelivered_below,
                // A spilled message's copy leaves the log as soon as the message is in memory.
                logged: !is_spilled,
                ..Delivery::from_log(bytes, self.priority, seq)
            });
        });
        (deliveries, covered)
    }

    /// `page` has all that is paged between what has been measured and `end`.
    fn measure_up_to(&mut self, end: u64, page: &[Delivery]) {
        let measured = self.unmeasured.start..end.clamp(self.unmeasured.start, self.unmeasured.end);
        let paged = page.iter().filter(|it| measured.contains(&it.seq));
        let found = paged.chain(self.in_memory(measured.clone()));
        self.bytes += found.map(|it| body_bytes(&it.message)).sum::<u64>();
        self.unmeasured.start = measured.end;
        if self.unmeasured.is_empty() {
            self.change_extras(|it| it.size_scan = None);
        }
    }
}

fn follows(one: &Delivery, next: &Delivery) -> bool {
    one.seq + 1 == next.seq
}

fn seqs_of(in_a_row: &[Delivery]) -> Range<u64> {
    in_a_row[0].seq..in_a_row[0].seq + in_a_row.len() as u64
}

fn weight_of(deliveries: &[Delivery]) -> u64 {
    deliveries.iter().map(|it| it.message.weight() as u64).sum()
}
