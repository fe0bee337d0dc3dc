//! Changing what a subscriber may read, while it consumes.

use std::sync::Arc;

use ferrymq_access::TopicAcl;

use crate::consumer::ReadCursor;
use crate::consumer_ref::ConsumerSlot;
use crate::selection::Selection;
use crate::state::{Contents, QueueState};

impl QueueState {
    /// The consumer gives back what it has not collected, and looks at every message anew.
    pub(crate) fn set_topic_acl(&mut self, slot: ConsumerSlot, acl: Option<Arc<TopicAcl>>) {
        let consumer = self.consumers.get(slot);
        let (selector, current) = match consumer.cursor.as_deref() {
            Some(ReadCursor::Selection(selection)) => selection.criteria(),
            _ => (None, None),
        };
        let is_stream = matches!(self.contents, Contents::Stream(_));
        if acl != current && !is_stream {
            self.take_back_buffer(slot);
            self.consumers
                .set_cursor(slot, Selection::new(selector, acl).map(ReadCursor::Selection));
        }
    }
}
