//! The retained messages that a session's subscriptions are still to be sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::retained::scan::RetainedScan;

/// Each filter's scan, in the order of subscribing. After a restart a scan begins anew.
/// A session has this only while it has some to send.
#[derive(Default)]
pub(super) struct PendingRetained {
    pub scans: BTreeMap<u64, (Arc<str>, Option<RetainedScan>)>,
    pub position_by_filter: BTreeMap<Arc<str>, u64>,
}

impl PendingRetained {
    pub(super) fn filters(&self) -> impl Iterator<Item = &Arc<str>> {
        self.position_by_filter.keys()
    }

    pub(super) fn add(&mut self, filter: Arc<str>, scan: Option<RetainedScan>) {
        self.remove(&filter);
        let position = self.scans.last_key_value().map_or(0, |(last, _)| last + 1);
        self.position_by_filter.insert(filter.clone(), position);
        self.scans.insert(position, (filter, scan));
    }

    pub(super) fn pause(&mut self) {
        for scan in self.scans.values_mut().filter_map(|(_, scan)| scan.as_mut()) {
            scan.pause();
        }
    }

    pub(super) fn remove(&mut self, filter: &str) -> bool {
        self.position_by_filter
            .remove(filter)
            .and_then(|position| self.scans.remove(&position))
            .is_some()
    }
}
