//! What a client of queues does, whatever its protocol: publish, settle, and both in transactions.

use std::collections::VecDeque;

use super::any_message;
use crate::connection::{Connection, Cut, Outcome};
use crate::ledger::{Settlement, Transaction};
use crate::workload::{Message, Number, STREAM, number_in};
use crate::world::Event;

/// Where a client takes from, and the deliveries that it has not settled, each with its tag.
pub(super) struct Subscription {
    pub connection: Connection,
    pub queue: &'static str,
    pub is_transacted: bool,
    held: VecDeque<(Number, Vec<u8>)>,
    /// What comes now may have gone back to its queue by the time it is read.
    is_leaving: bool,
    delivered: usize,
}

impl Subscription {
    pub(super) fn new(connection: &Connection, queue: &'static str, is_transacted: bool) -> Self {
        Self {
            connection: connection.clone(),
            queue,
            is_transacted,
            held: VecDeque::new(),
            is_leaving: false,
            delivered: 0,
        }
    }

    pub(super) fn is_listening(&self) -> bool {
        !self.is_leaving
    }

    pub(super) fn put(&mut self, body: &[u8], tag: &[u8]) {
        if !self.is_leaving {
            self.connection.world.ledger().deliver(self.queue, number_in(body));
            if self.queue == STREAM {
                self.connection.world.ledger().see_in_stream(self.delivered, number_in(body));
            }
            self.delivered += 1;
            self.connection.world.count(Event::Delivery);
            self.held.push_back((number_in(body), tag.to_vec()));
        }
    }

    /// Takes a delivery, mostly the oldest. Settling means nothing to a stream.
    fn take(&mut self) -> Option<(Number, Vec<u8>)> {
        let index = self.connection.world.pick(&[0, 0, 0, 1, 2]);
        self.held
            .remove(index.min(self.held.len().saturating_sub(1)))
            .filter(|_| self.queue != STREAM)
    }
}

pub(super) trait Client: Sized {
    const REJECTS: bool;
    const REJECTS_IN_TRANSACTION: bool;
    /// Whether it can ask for one settlement to be answered.
    const HAS_RECEIPTS: bool;
    /// Whether that answer holds even if the queue has moved.
    const HAS_STRICT_RECEIPTS: bool = false;

    /// Logs in and subscribes.
    async fn open(subscription: Subscription) -> Outcome<Self>;
    fn subscription(&mut self) -> &mut Subscription;
    /// Leaves out what the protocol cannot say.
    fn adapt(message: Message) -> Message {
        message
    }
    /// Outside a transaction it is answered.
    async fn publish(&mut self, message: &Message) -> Outcome;
    fn settle(&mut self, tag: &[u8], settlement: Settlement, wants_receipt: bool);
    /// Waits for the oldest answer that is outstanding.
    async fn answer(&mut self) -> Outcome;
    /// Takes what has been delivered.
    async fn fetch(&mut self) -> Outcome;
    async fn begin(&mut self) -> Outcome;
    async fn end(&mut self, commits: bool) -> Outcome;
    /// Its answer speaks for every settlement before it.
    async fn leave(&mut self) -> Outcome;
}

pub(super) async fn work<C: Client>(connection: Connection, queue: &'static str) {
    while !connection.world.is_winding_down.get() {
        let is_transacted = connection.world.chance(45);
        if let Ok(client) = C::open(Subscription::new(&connection, queue, is_transacted)).await {
            _ = if is_transacted {
                transact(client, &connection).await
            } else {
                publish_and_settle(client, &connection).await
            };
        }
    }
}

async fn publish_and_settle<C: Client>(mut client: C, connection: &Connection) -> Outcome {
    let world = &connection.world;
    let queue = client.subscription().queue;
    let mut unanswered = Vec::new();
    while !(world.is_winding_down.get() || world.chance(8)) {
        let messages: Vec<_> = (0..world.number(0..5))
            .map(|_| C::adapt(any_message(connection)))
            .map(|message| world.ledger().write(message))
            .collect();
        for message in &messages {
            world.ledger().send(message.number);
            client.publish(message).await?;
        }
        for message in &messages {
            client.answer().await?;
            world.ledger().confirm(message.number);
            world.count(Event::Confirm);
        }
        client.fetch().await?;
        while let Some((number, tag)) =
            world.chance(80).then(|| client.subscription().take()).flatten()
        {
            let settlement = settlement(connection, C::REJECTS);
            let wants_receipt = C::HAS_RECEIPTS && world.chance(40);
            world.ledger().settle(queue, number, settlement);
            client.settle(&tag, settlement, wants_receipt);
            if wants_receipt {
                client.answer().await?;
                if C::HAS_STRICT_RECEIPTS {
                    world.ledger().confirm_strictly(queue, number, settlement);
                } else {
                    world.ledger().confirm_settled(queue, number, settlement);
                }
            } else {
                unanswered.push((number, settlement));
            }
        }
        connection.pause().await;
    }
    client.subscription().is_leaving = true;
    client.leave().await?;
    for (number, settlement) in unanswered {
        world.ledger().confirm_settled(queue, number, settlement);
    }
    Ok(())
}

async fn transact<C: Client>(mut client: C, connection: &Connection) -> Outcome {
    let world = &connection.world;
    while !world.is_winding_down.get() {
        client.begin().await?;
        let transaction = fill(&mut client).await?;
        let id = world.ledger().reserve();
        world.ledger().enter(id, transaction);
        if world.chance(12) {
            client.subscription().is_leaving = true;
            // Protocols differ in what becomes of its deliveries, but not once the client has gone.
            return client.end(false).await.and(Err(Cut));
        }
        world.ledger().ask_commit(id);
        client.end(true).await?;
        world.ledger().confirm_commit(id);
        world.count(Event::Commit);
    }
    Ok(())
}

/// Publishes and settles in the transaction that is open.
pub(super) async fn fill<C: Client>(client: &mut C) -> Outcome<Transaction> {
    let connection = client.subscription().connection.clone();
    let mut transaction = Transaction::default();
    for index in 0..connection.world.number(1..4) {
        let message = C::adapt(any_message(&connection));
        let due = message.due.filter(|_| index > 0);
        let message = Message { due, is_persistent: true, is_held_back: due.is_none(), ..message };
        let message = connection.world.ledger().write(message);
        transaction.published.push(message.number);
        client.publish(&message).await?;
    }
    client.fetch().await?;
    while let Some((number, tag)) = client.subscription().take() {
        let settlement = settlement(&connection, C::REJECTS_IN_TRANSACTION);
        client.settle(&tag, settlement, false);
        transaction.settled.push((client.subscription().queue, number, settlement));
    }
    Ok(transaction)
}

fn settlement(connection: &Connection, may_reject: bool) -> Settlement {
    if may_reject && connection.world.chance(30) {
        Settlement::Reject
    } else {
        Settlement::Acknowledge
    }
}
