//! Putting messages straight into a queue, under the exchange and key that they once had.
//!
//! That takes the permission to write to the default exchange, which reaches any queue too. A
//! queue that is full takes them all the same, since nobody is there to take them back.

use std::time::Duration;

use super::Link;
use super::publish::Wishes;
use super::routes::text;
use crate::access::Right;
use crate::dead_letter::{X_DEATH, revive};
use crate::message::Parts;
use crate::queue::{Queues, Treatment};
use crate::{Address, Draft, Message, Properties, Refusal, RefusalKind};

impl Link {
    /// Adds all to the batch, or none. They come from another broker, whose record of their deaths
    /// is believed. Each has its age there, which counts against its time to live.
    pub fn deposit(&mut self, queue: &str, drafts: &[(Draft, Duration)]) -> Result<(), Refusal> {
        let (queue, now) = (self.writable_queue(queue)?, self.now());
        let make = |(draft, age): &(Draft, Duration)| {
            let wishes = Wishes::of(draft, &self.actor)?;
            let Address::Exchange { name, key } = draft.address else {
                return Err(
                    RefusalKind::NotImplemented.because("a deposit needs an exchange and a key")
                );
            };
            let parts = wishes.parts(
                draft,
                text("exchange name", name)?,
                text("routing key", key)?,
                now - *age,
            );
            let has_died =
                Properties::decode(draft.properties).is_ok_and(|it| it.header(X_DEATH).is_some());
            Ok(Message::new(&Parts { has_died, ..parts }))
        };
        let messages: Vec<_> = drafts.iter().map(make).collect::<Result<_, _>>()?;
        messages.into_iter().for_each(|message| self.insist(&queue, message));
        Ok(())
    }

    /// Adds a dead letter to the batch, for the queue where it last died. Settle the letter in the
    /// same batch, and a crash neither loses nor doubles it.
    pub fn send_back(&mut self, letter: &Message) -> Result<(), Refusal> {
        let not_dead =
            || RefusalKind::PreconditionFailed.because("the message has no record of a death");
        let (queue, message) = revive(letter, self.now()).ok_or_else(not_dead)?;
        let queue = self.writable_queue(queue)?;
        self.insist(&queue, message);
        Ok(())
    }

    pub(super) fn insist(&mut self, queue: &Queues, message: Message) {
        let priority = message.properties().priority;
        self.batch.push(queue, message, Treatment { priority, after_sync: false, insists: true });
    }

    fn writable_queue(&self, name: &str) -> Result<Queues, Refusal> {
        let definitions = self.actor.broker.catalog.read();
        let vhost = definitions.vhost(&self.actor.vhost)?;
        vhost.allow_exchange(&self.actor.principal, Right::Write, "")?;
        Ok(Queues::new(vec![vhost.queue(name)?.clone()]))
    }
}
