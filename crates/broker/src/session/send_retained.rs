//! Sending new subscriptions their retained messages, a page in each turn.

use ferrymq_message::{Pattern, Qos};
use ferrymq_store::EntryKind;

use crate::retained::query::RetainedQuery;
use crate::retained::scan::{CatalogRevision, RetainedScan};
use crate::session::in_flight::{OutgoingPublish, StoredIn};
use crate::session::locked::LockedSession;
use crate::session::sink::PacketSink;
use crate::session::subscriptions::{SubscriptionOptions, TopicFilter};

impl LockedSession<'_> {
    pub(super) fn start_sending_retained(
        &mut self,
        filter: TopicFilter,
        before_binding: CatalogRevision,
    ) {
        let Some(scan) = self.start_scan(filter.as_written, Some(before_binding)) else { return };
        self.state
            .pending_retained
            .get_or_insert_default()
            .add(filter.as_written.into(), Some(scan));
        if let Some(key) = self.stored_key(EntryKind::PendingRetained, filter.as_written.as_bytes())
        {
            self.connection.gateway.records().put(&key, &[]);
        }
    }

    pub(super) fn stop_sending_retained(&mut self, filter: &str) {
        let was_pending =
            self.state.pending_retained.as_mut().is_some_and(|pending| pending.remove(filter));
        self.state.pending_retained.take_if(|pending| pending.position_by_filter.is_empty());
        if was_pending
            && let Some(key) = self.stored_key(EntryKind::PendingRetained, filter.as_bytes())
        {
            self.connection.gateway.records().delete(&key);
        }
    }

    /// Sends a page of retained messages. Returns whether there are no more.
    pub(super) fn send_retained(&mut self, sink: &mut impl PacketSink) -> bool {
        let first =
            self.state.pending_retained.as_mut().and_then(|pending| pending.scans.pop_first());
        let Some((position, (filter, scan))) = first else { return true };
        let options = self.state.subscriptions.get(&filter).unwrap_or_default();
        let mut scan = scan.or_else(|| self.start_scan(&filter, None));
        let limit = self.credit_for(options.queue());
        if let Some(scan) = scan.as_mut().filter(|_| limit > 0 && sink.has_room())
            && let Some(page) = self.connection.gateway.next_retained(scan, limit)
        {
            for message in page {
                let options = SubscriptionOptions { downgraded_at: None, ..options };
                self.send(
                    OutgoingPublish { retain: true, ..options.apply(message) },
                    StoredIn::Nowhere,
                    sink,
                );
            }
            self.connection.gateway.inbox.request_turn();
        }
        let is_finished = scan.as_ref().is_none_or(RetainedScan::is_finished);
        self.state
            .pending_retained
            .get_or_insert_default()
            .scans
            .insert(position, (filter.clone(), scan));
        if is_finished {
            // The entry may go only together with storing what is still in flight.
            self.store_in_flight();
            self.stop_sending_retained(&filter);
            self.connection.gateway.inbox.request_turn();
        }
        self.state.pending_retained.is_none()
    }

    fn start_scan(
        &self,
        filter: &str,
        before_binding: Option<CatalogRevision>,
    ) -> Option<RetainedScan> {
        let options = self.state.subscriptions.get(filter)?;
        let query = RetainedQuery {
            excluded_author: options.no_local.then(|| self.key.client_id.clone()),
            takes_replacements: options.qos == Qos::AtMostOnce,
            ..RetainedQuery::new(&self.key.vhost, Pattern::Filter(filter))
        };
        self.connection.gateway.core().retained.scan(query, before_binding)
    }
}
