//! The retained messages that a session's subscriptions are still to be sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::flights::Custody;
use super::{Filter, Options, Publication, Session, Sink};
use crate::entry::Kind;
use crate::routing::Pattern;
use crate::{Qos, Scan};

/// Each filter's scan, in the order of subscribing. After a restart a scan begins anew.
/// A session has this only while it owes something.
#[derive(Default)]
pub(super) struct Owed {
    scans: BTreeMap<u64, (Arc<str>, Option<Scan>)>,
    turns: BTreeMap<Arc<str>, u64>,
}

impl Owed {
    pub(super) fn filters(&self) -> impl Iterator<Item = &Arc<str>> {
        self.turns.keys()
    }

    pub(super) fn add(&mut self, filter: Arc<str>, scan: Option<Scan>) {
        self.remove(&filter);
        let turn = self.scans.last_key_value().map_or(0, |(last, _)| last + 1);
        self.turns.insert(filter.clone(), turn);
        self.scans.insert(turn, (filter, scan));
    }

    fn remove(&mut self, filter: &str) -> bool {
        self.turns.remove(filter).and_then(|turn| self.scans.remove(&turn)).is_some()
    }
}

impl Session<'_> {
    pub(super) fn owe_retained(&mut self, filter: Filter) {
        let Some(scan) = self.start_scan(filter.as_written) else { return };
        self.state.owed.get_or_insert_default().add(filter.as_written.into(), Some(scan));
        if let Some(key) = self.state.stored_key(Kind::Owed, filter.as_written.as_bytes()) {
            self.connection.link.records().put(&key, &[]);
        }
    }

    pub(super) fn forgive_retained(&mut self, filter: &str) {
        let was_owed = self.state.owed.as_mut().is_some_and(|owed| owed.remove(filter));
        self.state.owed.take_if(|owed| owed.turns.is_empty());
        if was_owed && let Some(key) = self.state.stored_key(Kind::Owed, filter.as_bytes()) {
            self.connection.link.records().delete(&key);
        }
    }

    /// Sends a page of retained messages. Returns whether there are no more.
    pub(super) fn send_retained(&mut self, sink: &mut impl Sink) -> bool {
        let first = self.state.owed.as_mut().and_then(|owed| owed.scans.pop_first());
        let Some((turn, (filter, scan))) = first else { return true };
        let options = self.state.subscriptions.get(&filter).unwrap_or_default();
        let (mut scan, limit) =
            (scan.or_else(|| self.start_scan(&filter)), self.room_at(options.lane()));
        if let Some(scan) = scan.as_mut().filter(|_| limit > 0 && sink.has_room()) {
            for message in self.connection.link.next_retained(scan, limit) {
                let options = Options { lowered: None, ..options };
                self.send(
                    Publication { retain: true, ..options.apply(message) },
                    Custody::Nobody,
                    sink,
                );
            }
            self.connection.link.inbox.nudge();
        }
        let is_finished = scan.as_ref().is_none_or(Scan::is_finished);
        self.state.owed.get_or_insert_default().scans.insert(turn, (filter.clone(), scan));
        if is_finished {
            // The debt is paid only together with keeping what is still in flight.
            self.park(|_| false);
            self.forgive_retained(&filter);
            self.connection.link.inbox.nudge();
        }
        self.state.owed.is_none()
    }

    fn start_scan(&self, filter: &str) -> Option<Scan> {
        let (client, options) = (&self.state.client, self.state.subscriptions.get(filter)?);
        let mut scan =
            self.connection.link.broker().scan_retained(&client.vhost, Pattern::Filter(filter))?;
        scan.spares = options.no_local.then(|| client.id.clone());
        scan.takes_replacements = options.qos == Qos::AtMostOnce;
        Some(scan)
    }
}
