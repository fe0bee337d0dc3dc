//! Looking through a queue's messages without changing anything.

use ferrymq_message::{Nesting, Refusal, Selector, Table};

use crate::delivery::{Delivery, QueuePosition};
use crate::handle::QueueHandle;
use crate::operations::{PeekScope, PeekedPage};

/// A cursor over a queue's messages, which holds none of them.
pub struct Peek {
    queue: QueueHandle,
    next: QueuePosition,
    scope: PeekScope,
    selector: Option<Selector>,
    nesting: Nesting,
}

impl Peek {
    pub fn new(queue: QueueHandle, scope: PeekScope, nesting: Nesting) -> Self {
        Self {
            queue,
            next: QueuePosition { priority: u8::MAX, seq: 0 },
            scope,
            selector: None,
            nesting,
        }
    }

    pub fn starting_at(self, next: QueuePosition) -> Self {
        Self { next, ..self }
    }

    /// Leaves out what does not match the selector among `arguments`.
    pub fn selecting(self, arguments: Table) -> Result<Self, Refusal> {
        let selector = Selector::from_arguments(arguments, self.queue.resource(), self.nesting)?;
        Ok(Self { selector, ..self })
    }

    /// The next messages, and the cursor after them unless that is surely the end.
    pub async fn read(self) -> (Vec<Delivery>, Option<Self>) {
        let PeekedPage { mut deliveries, next } =
            self.queue.operations().peek(self.next, self.scope).await;
        if let Some(selector) = &self.selector {
            deliveries.retain(|it| selector.matches(&it.message.selector_input()));
        }
        (deliveries, next.map(|next| self.starting_at(next)))
    }
}
