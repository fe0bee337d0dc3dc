//! Answering reads of a shard's retained messages.

use ferrymq_broker::RetainedRead;

use super::{LocationOwner, Outgoing};
use crate::caller::Caller;
use crate::wire::{Response, WireMessage, WireRetained};

impl LocationOwner {
    pub(super) fn read_retained(&mut self, caller: Caller, read: RetainedRead) {
        let page = self.retained.as_ref().map(|it| it.read(read)).unwrap_or_default();
        let found =
            page.found.into_iter().map(|(topic, it)| WireRetained(topic, it.map(WireMessage)));
        let response = Response::Retained { found: found.collect(), next: page.next };
        if self.is_surely_owner() {
            caller.respond(response);
        } else {
            self.send_as_owner(Outgoing::Response(caller, response));
        }
    }

    /// A shard moves only when the members change. So a read needs no write, if one has been
    /// committed since the last change and this node is a member still.
    fn is_surely_owner(&self) -> bool {
        self.is_assigned
            && self.last_probe <= self.context.log.committed()
            && self.cluster.transport.confirm_membership().is_none()
    }
}
