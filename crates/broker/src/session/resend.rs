//! Sending again what was in flight when the last connection ended.

use std::task::Poll;

use ferrymq_message::Pattern;
use ferrymq_queue::{CloseReason, Discard};
use ferrymq_task::poll_once;

use crate::session::in_flight::{Awaiting, InFlightDelivery, OutgoingPublish};
use crate::session::locked::LockedSession;
use crate::session::resend_page::{Publications, ResendPage};
use crate::session::sink::{PacketSink, SendOptions};
use crate::session::subscriptions::TopicFilter;

impl LockedSession<'_> {
    /// Resends what the sink and the window have room for, and returns whether that was all.
    #[inline]
    pub(super) fn resend(&mut self, sink: &mut impl PacketSink) -> bool {
        loop {
            let Some(delivery) = self.state.in_flight.to_resend().next().copied() else {
                self.connection.resend_page = None;
                return true;
            };
            if !sink.has_room() || self.resend_first(delivery, sink).is_pending() {
                return false;
            }
        }
    }

    /// Does one step towards resending `delivery`. It is pending while the window or the log is awaited.
    #[cold]
    fn resend_first(&mut self, delivery: InFlightDelivery, sink: &mut impl PacketSink) -> Poll<()> {
        let InFlightDelivery { id, awaiting, .. } = delivery;
        if awaiting == Awaiting::Pubcomp {
            sink.send_pubrel(id);
            self.state.in_flight.note_resent();
            return Poll::Ready(());
        } else if self.credit() == 0 {
            return Poll::Pending;
        }
        match self.connection.resend_page.take().map(|page| *page) {
            Some(ResendPage::Read(mut page)) if page.contains_key(&id) => {
                self.resend_publication(id, page.remove(&id).flatten(), sink);
                self.connection.resend_page = Some(Box::new(ResendPage::Read(page)));
            }
            Some(ResendPage::Read(_)) | None => {
                let core = self.connection.gateway.core();
                let page = ResendPage::of(self.state.in_flight.to_resend(), self.key, core);
                self.connection.resend_page = Some(Box::new(page));
            }
            Some(ResendPage::Reading(mut reading)) => {
                let inbox = &self.connection.gateway.inbox;
                match poll_once(&mut reading, &inbox.clone().into()) {
                    Some(Some(page)) => {
                        let page = self.drop_unreadable(page);
                        self.connection.resend_page = Some(Box::new(ResendPage::Read(page)));
                    }
                    Some(None) => {
                        inbox.close(CloseReason::Unavailable);
                        return Poll::Pending;
                    }
                    None => {
                        self.connection.resend_page = Some(Box::new(ResendPage::Reading(reading)));
                        return Poll::Pending;
                    }
                }
            }
        }
        Poll::Ready(())
    }

    fn resend_publication(
        &mut self,
        id: u16,
        publication: Option<OutgoingPublish>,
        sink: &mut impl PacketSink,
    ) {
        let now = self.connection.gateway.now();
        let options = SendOptions { id, duplicate: true, after: None, now };
        let reason = match publication {
            Some(it) if sink.publish(&it, options) => return self.state.in_flight.note_resent(),
            Some(_) => Discard::TooLarge,
            // In a cluster the message has never left a shared subscription's queue.
            None if self.connection.gateway.core().replication.node_id().is_some() => {
                return self.end_in_flight(id);
            }
            None => Discard::Damaged,
        };
        self.end_in_flight(id);
        self.note_discard(reason);
    }

    /// What was sent under earlier rights is not sent again to a user who may not read it.
    fn drop_unreadable(&mut self, mut page: Publications) -> Publications {
        let filters = self.state.subscriptions.iter().filter_map(|(it, _)| TopicFilter::parse(it));
        let patterns = filters.map(|it| Pattern::Filter(it.topics));
        let Some(acl) = self.connection.gateway.topic_acl(patterns) else { return page };
        let is_unreadable = |_: &u16, publication: &mut Option<OutgoingPublish>| {
            publication.as_ref().is_some_and(|it| !acl.allows_message(&it.message))
        };
        let mut unreadable: Vec<_> = page.extract_if(is_unreadable).map(|(id, _)| id).collect();
        unreadable.sort_unstable();
        for id in unreadable {
            // The client may have acknowledged the message while it was read.
            if self.state.in_flight.awaiting(id).is_some_and(|it| it != Awaiting::Pubcomp) {
                self.end_in_flight(id);
                self.note_discard(Discard::Forbidden);
            }
        }
        page
    }
}
