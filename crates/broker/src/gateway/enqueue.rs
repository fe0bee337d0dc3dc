//! Putting messages straight into a queue, under the exchange and key that they once had.
//!
//! That takes the permission to write to the default exchange, which reaches any queue too. A
//! queue that is full takes them all the same, since nobody is there to take them back.

use std::time::Duration;

use ferrymq_access::{Right, Role};
use ferrymq_message::{Address, Draft, Message, MessageParts, Properties, Refusal, RefusalKind};
use ferrymq_queue::{EnqueueOptions, QueueHandle, QueueInfo, Queues, x_death};

use crate::gateway::Gateway;
use crate::gateway::publish_options::PublishOptions;
use crate::gateway::requester::Requester;
use crate::gateway::routes::{resolve, text};

impl Gateway {
    /// Adds all the messages to the batch, or none. They come from another broker, whose `x-death`
    /// is trusted. Each has its age there, which counts against its time to live.
    pub fn enqueue_migrated(
        &mut self,
        queue: &str,
        drafts: &[(Draft, Duration)],
    ) -> Result<(), Refusal> {
        let queue = self.writable_queue(queue)?;
        let now = self.now();
        let make = |(draft, age): &(Draft, Duration)| {
            let options = PublishOptions::of(draft, &self.requester)?;
            let Address::Exchange { name, key } = draft.address else {
                return Err(RefusalKind::NotImplemented
                    .because("a migrated message needs an exchange and a key"));
            };
            let parts = options.parts(
                draft,
                text("exchange name", name)?,
                text("routing key", key)?,
                now - *age,
            );
            let was_dead_lettered = Properties::decode(draft.properties)
                .is_ok_and(|it| it.header(x_death::HEADER).is_some());
            Ok(Message::new(&MessageParts { was_dead_lettered, ..parts }))
        };
        let messages: Vec<_> = drafts.iter().map(make).collect::<Result<_, _>>()?;
        for message in messages {
            self.enqueue_unrefusable(&queue, message);
        }
        Ok(())
    }

    /// The queue that [`replay_dead_letter`](Self::replay_dead_letter) would send the letter to.
    pub fn replay_target(&self, letter: &Message) -> Option<QueueInfo> {
        let (queue, _) = x_death::restore_original(letter, self.core().now())?;
        self.core().catalog.queue(&self.requester.vhost, queue)
    }

    /// Adds a dead letter to the batch, for the queue that last dead-lettered it. Settle the letter
    /// in the same batch, and a crash neither loses nor doubles it.
    pub fn replay_dead_letter(&mut self, letter: &Message) -> Result<(), Refusal> {
        let not_dead =
            || RefusalKind::PreconditionFailed.because("the message has no record of a death");
        let (queue, message) =
            x_death::restore_original(letter, self.now()).ok_or_else(not_dead)?;
        let queue = self.writable_queue(queue)?;
        self.enqueue_unrefusable(&queue, message);
        self.make_atomic();
        Ok(())
    }

    /// Keeps a message from another broker as its topic's retained one, and routes it nowhere.
    pub fn adopt_retained(&mut self, draft: &Draft) -> Result<(), Refusal> {
        let Requester { core, principal, .. } = &self.requester;
        core.catalog.read().authorize_role(principal, Role::Administrator)?;
        let message = self.unchecked_message(draft)?;
        let Requester { core, vhost, .. } = &self.requester;
        core.retained.retain_if_asked(vhost, &message, None, self.batch.get_or_insert_default());
        Ok(())
    }

    /// Makes the message of a draft, whether or not the user could publish it, and as nobody's.
    pub(crate) fn unchecked_message(&mut self, draft: &Draft) -> Result<Message, Refusal> {
        let now = self.now();
        let options = PublishOptions::of(draft, &self.requester)?;
        let (exchange, key) = resolve(&self.requester, &draft.address)?;
        let parts = options.parts(draft, exchange, &key, now);
        Ok(Message::new(&MessageParts { mqtt_publisher: &[], ..parts }))
    }

    /// Adds a message from another broker to all these queues, so that it is stored once.
    pub fn adopt_queued(&mut self, queues: &[&str], draft: &Draft) -> Result<(), Refusal> {
        let handles = queues.iter().map(|name| self.writable_handle(name));
        let queues = Queues::new(handles.collect::<Result<_, _>>()?);
        let message = self.unchecked_message(draft)?;
        self.enqueue_unrefusable(&queues, message);
        Ok(())
    }

    pub(super) fn enqueue_unrefusable(&mut self, queue: &Queues, message: Message) {
        let priority = message.properties().priority;
        self.batch().queues.push(
            queue,
            message,
            EnqueueOptions { priority, ignores_length_limit: true, ..EnqueueOptions::default() },
        );
    }

    fn writable_queue(&self, name: &str) -> Result<Queues, Refusal> {
        Ok(Queues::new(vec![self.writable_handle(name)?]))
    }

    fn writable_handle(&self, name: &str) -> Result<QueueHandle, Refusal> {
        let definitions = self.requester.core.catalog.read();
        let vhost = definitions.vhost(&self.requester.vhost)?;
        vhost.authorize_exchange(&self.requester.principal, Right::Write, "")?;
        vhost.authorize_use_by_name(vhost.topic_access(self.requester.topic_subject()), name)?;
        vhost.queue(name).cloned()
    }
}
