//! What an owner does with a queue as a whole.

use ferrymq_queue::{LocalQueue, PeekScope, PeekedPage, QueueCounts, QueueHandle, QueueOperations};

use super::{LocationOwner, Outgoing};
use crate::caller::Caller;
use crate::wire::{QueueRequest, Response, WireDelivery, WirePosition};

impl LocationOwner {
    pub(super) fn serve_queue(&mut self, caller: Caller, queue: LocalQueue, request: QueueRequest) {
        match request {
            QueueRequest::Count => caller.respond(Response::Counts(queue.count_now())),
            QueueRequest::HasRoom { count, bytes } => {
                caller.respond(if queue.has_room_now(count, bytes) {
                    Response::Yes
                } else {
                    Response::No
                });
            }
            QueueRequest::Purge => match queue.purge_now() {
                Ok((messages, position)) => {
                    let response = Response::Counts(QueueCounts { messages, consumers: 0 });
                    self.send_after(position, Outgoing::Response(caller, response));
                }
                Err(refusal) => caller.respond(Response::Refused(refusal)),
            },
            QueueRequest::Delete(conditions) => {
                let core = self.core.clone();
                self.core.timers.spawn(async move {
                    let queue = QueueHandle::Local(queue);
                    let (outcome, _) =
                        core.edit(|edit| edit.delete_queue(&queue, conditions)).await;
                    caller.respond_once_edits_are_committed(
                        outcome.map_or_else(Response::Refused, Response::Counts),
                    );
                });
            }
            QueueRequest::Peek { from, includes_held } => self.core.timers.spawn(async move {
                let scope = if includes_held { PeekScope::Unsettled } else { PeekScope::Ready };
                let PeekedPage { deliveries, next } = queue.peek(from, scope).await;
                let deliveries = deliveries.into_iter().map(WireDelivery).collect();
                caller.respond(Response::Page(deliveries, next.map(WirePosition)));
            }),
        }
    }
}
