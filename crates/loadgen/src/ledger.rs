//! Checks what was received against what was sent.

use std::collections::BTreeMap;

use crate::payload::{self, Stamp};

/// Counts over all subscribers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Intact messages that their subscriber had not seen before.
    pub delivered: u64,
    pub duplicated: u64,
    /// Delivered after a later message of the same publisher.
    pub reordered: u64,
    /// Damaged, or never sent.
    pub corrupt: u64,
}

/// Expects every subscriber to receive each publisher's messages once and in order.
pub struct Ledger {
    blank: Vec<u8>,
    sent: Vec<u64>,
    /// Indexed by subscriber, then by publisher.
    streams: Vec<Vec<Stream>>,
    totals: Totals,
}

impl Ledger {
    pub fn new(publishers: usize, size: usize) -> Self {
        Self {
            blank: payload::blank(size),
            sent: vec![0; publishers],
            streams: Vec::new(),
            totals: Totals::default(),
        }
    }

    /// Returns the subscriber's number.
    pub fn add_subscriber(&mut self) -> usize {
        self.streams.push(vec![Stream::default(); self.sent.len()]);
        self.streams.len() - 1
    }

    pub fn record_sent(&mut self, publisher: usize, count: u64) {
        self.sent[publisher] += count;
    }

    /// Records a message, and returns its stamp if it counts as delivered.
    pub fn record_received(&mut self, subscriber: usize, body: &[u8]) -> Option<Stamp> {
        let Some(stamp) = payload::read(body, &self.blank)
            .filter(|stamp| self.sent.get(stamp.publisher).is_some_and(|&n| stamp.sequence < n))
        else {
            self.totals.corrupt += 1;
            return None;
        };
        match self.streams[subscriber][stamp.publisher].accept(stamp.sequence) {
            Arrival::InOrder => {}
            Arrival::Late => self.totals.reordered += 1,
            Arrival::Repeated => {
                self.totals.duplicated += 1;
                return None;
            }
        }
        self.totals.delivered += 1;
        Some(stamp)
    }

    pub fn sent_by(&self, publisher: usize) -> u64 {
        self.sent[publisher]
    }

    /// How far the slowest subscriber has come in this publisher's messages.
    pub fn reached_all(&self, publisher: usize) -> u64 {
        let positions = self.streams.iter().map(|streams| streams[publisher].next);
        positions.min().unwrap_or(self.sent[publisher])
    }

    pub fn sent(&self) -> u64 {
        self.sent.iter().sum()
    }

    /// Deliveries still owed; after the last has had time to arrive, the loss.
    pub fn missing(&self) -> u64 {
        self.sent() * self.streams.len() as u64 - self.totals.delivered
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }
}

enum Arrival {
    InOrder,
    Late,
    Repeated,
}

/// One publisher's messages as one subscriber has seen them.
#[derive(Clone, Default)]
struct Stream {
    /// One past the highest sequence number seen.
    next: u64,
    /// The ranges below `next` not seen yet, as start and exclusive end.
    gaps: BTreeMap<u64, u64>,
}

impl Stream {
    fn accept(&mut self, sequence: u64) -> Arrival {
        if sequence >= self.next {
            self.add_gap(self.next, sequence);
            self.next = sequence + 1;
            return Arrival::InOrder;
        }
        match self.gaps.range(..=sequence).next_back() {
            Some((&start, &end)) if sequence < end => {
                self.gaps.remove(&start);
                self.add_gap(start, sequence);
                self.add_gap(sequence + 1, end);
                Arrival::Late
            }
            _ => Arrival::Repeated,
        }
    }

    fn add_gap(&mut self, start: u64, end: u64) {
        if start < end {
            self.gaps.insert(start, end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(ledger: &mut Ledger, subscriber: usize, sequences: &[u64]) {
        for &sequence in sequences {
            let mut body = payload::blank(32);
            payload::set_sequence(&mut body, sequence);
            ledger.record_received(subscriber, &body);
        }
    }

    #[test]
    fn tells_loss_duplication_reordering_and_invention_apart() {
        let mut ledger = Ledger::new(1, 32);
        ledger.add_subscriber();
        ledger.record_sent(0, 7);
        receive(&mut ledger, 0, &[0, 4, 2, 2, 1, 4, 5, 7]);
        let expected = Totals { delivered: 5, duplicated: 2, reordered: 2, corrupt: 1 };
        assert_eq!(ledger.totals(), expected);
        assert_eq!(ledger.missing(), 2);
    }

    #[test]
    fn the_slowest_subscriber_holds_the_window() {
        let mut ledger = Ledger::new(1, 32);
        ledger.record_sent(0, 3);
        assert_eq!(ledger.reached_all(0), 3);
        ledger.add_subscriber();
        ledger.add_subscriber();
        receive(&mut ledger, 0, &[0, 1, 2]);
        receive(&mut ledger, 1, &[0]);
        assert_eq!(ledger.reached_all(0), 1);
    }
}
