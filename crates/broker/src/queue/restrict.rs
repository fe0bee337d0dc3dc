//! Changing what a subscriber may read, while it consumes.

use std::sync::Arc;

use super::consumer::Place;
use super::selection::Selection;
use super::state::{Contents, Queue};
use super::{QueueHandle, Seat};
use crate::Inbox;
use crate::access::ReadFilter;

impl QueueHandle {
    /// Sets the filter of each subscription here that belongs to the connection with that `inbox`.
    /// The caller may have the catalogue locked.
    pub(crate) fn restrict(&self, inbox: &Arc<Inbox>, filter: Option<Arc<ReadFilter>>) {
        if let Some(away) = self.away() {
            return away.restrict(inbox, filter);
        }
        self.run_under_catalog(|queue, _| {
            let seats = queue.consumers.iter_mut().filter_map(|(seat, it)| {
                (it.spec.is_subscription && Arc::ptr_eq(&it.bell.inbox, inbox)).then_some(seat)
            });
            for seat in seats.collect::<Vec<_>>() {
                queue.restrict(seat, filter.clone());
            }
        });
    }
}

impl Queue {
    /// The consumer gives back what it has not collected, and looks at every message anew.
    pub(super) fn restrict(&mut self, seat: Seat, filter: Option<Arc<ReadFilter>>) {
        let consumer = self.consumers.get(seat);
        let (selector, current) = match consumer.place.as_deref() {
            Some(Place::Selection(selection)) => selection.criteria(),
            _ => (None, None),
        };
        let is_stream = matches!(self.contents, Contents::Stream(_));
        if filter != current && !is_stream {
            self.take_back_share(seat);
            self.consumers.set_place(seat, Selection::new(selector, filter).map(Place::Selection));
        }
    }
}
