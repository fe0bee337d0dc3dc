//! All that a file holds, checked to its end before any of it is used.

use std::collections::{BTreeMap, HashMap};

use ferrymq_broker::{SubscriptionOptions, TopicFilter};

use super::chunks::{Chunk, Chunks, Client, Damage, Delivery, Stage, StoredMessage};

/// It borrows the bodies from the file's bytes.
#[derive(Default)]
pub struct Database<'a> {
    /// This has every message that the rest refers to.
    pub(super) messages: HashMap<u64, StoredMessage<'a>>,
    pub(super) retained: Vec<u64>,
    pub(super) sessions: BTreeMap<&'a str, Session<'a>>,
}

#[derive(Default)]
pub(super) struct Session<'a> {
    pub client: Client<'a>,
    pub subscriptions: Vec<(TopicFilter<'a>, SubscriptionOptions)>,
    pub deliveries: Vec<Delivery>,
}

impl Session<'_> {
    pub(super) fn at(&self, stage: Stage) -> impl Iterator<Item = &Delivery> {
        self.deliveries.iter().filter(move |it| it.stage == stage)
    }
}

impl<'a> Database<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self, Damage> {
        let mut all = Self::default();
        let mut chunks = Chunks::new(file)?;
        while let Some((offset, chunk)) = chunks.next()? {
            all.add(chunk).map_err(|cause| Damage { offset, cause })?;
        }
        Ok(all)
    }

    /// Mosquitto writes all messages before whatever refers to them.
    fn add(&mut self, chunk: Chunk<'a>) -> Result<(), &'static str> {
        match chunk {
            Chunk::Settings => {}
            Chunk::Message { id, message } => {
                if self.messages.insert(id, message).is_some() {
                    return Err("two messages have the same number");
                }
            }
            Chunk::Retained { message }
            | Chunk::Delivery { delivery: Delivery { message, .. }, .. }
                if !self.messages.contains_key(&message) =>
            {
                return Err("a record refers to a message that is not there");
            }
            Chunk::Retained { message } => self.retained.push(message),
            Chunk::Client { id, client } => self.sessions.entry(id).or_default().client = client,
            Chunk::Delivery { client_id, delivery } => {
                self.sessions.entry(client_id).or_default().deliveries.push(delivery);
            }
            Chunk::Subscription { client_id, filter, options } => {
                self.sessions.entry(client_id).or_default().subscriptions.push((filter, options));
            }
        }
        Ok(())
    }
}
