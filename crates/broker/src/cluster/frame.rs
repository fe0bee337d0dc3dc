//! What nodes say to each other. Variants are encoded by number, so a new one goes last.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_store::{Id, Records};
use serde::{Deserialize, Serialize};

use super::Site;
use crate::queue::{Conditions, Treatment};
use crate::{ConsumerSpec, Delivery, Message, Outcome, Place, QueueCounts, Refusal, Supply};

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Shipment(Shipment),
    /// A site ignores what was meant for another epoch of it. A `call` of zero wants no answer.
    Request {
        site: Site,
        epoch: u64,
        call: u64,
        request: Request,
    },
    Answer {
        site: Site,
        call: u64,
        answer: Answer,
    },
    /// The sender runs this shard now, and its log has the receiver's work up to `done`.
    Opened {
        shard: u16,
        epoch: u64,
        done: u64,
    },
    /// The receiver's work up to that number is committed.
    Done {
        site: Site,
        epoch: u64,
        number: u64,
    },
    Share {
        consumer: u64,
        share: Share,
    },
}

/// A consumer has a number from its own node, and a new one whenever it has to be seated again.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Seat {
        consumer: u64,
        queue: Id,
        spec: ConsumerSpec,
        is_get: bool,
        arguments: Vec<u8>,
        /// An encoded `ReadFilter`.
        filter: Option<Vec<u8>>,
    },
    /// What its user may read has changed.
    Restrict {
        consumer: u64,
        filter: Option<Vec<u8>>,
    },
    /// It has dealt with that many shares, and has room for so many more messages.
    Next {
        consumer: u64,
        shares: u64,
        allowance: usize,
        put_back: Range<u64>,
    },
    /// Its client is not reading.
    Stall {
        consumer: u64,
    },
    /// It never saw the serials from `unseen` on. Unless it leaves for good it may still settle.
    Leave {
        consumer: u64,
        unseen: u64,
        for_good: bool,
    },
    Question {
        queue: Id,
        question: Question,
    },
    /// The entries under each of these prefixes, once all earlier work is committed.
    Entries(Vec<Vec<u8>>),
    /// Hand over an MQTT session.
    Surrender {
        vhost: Arc<str>,
        client_id: Arc<str>,
    },
    Ask {
        service: String,
        question: Vec<u8>,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Question {
    Renew,
    HasRoom { count: u64, bytes: u64 },
    Purge,
    Delete(Conditions),
    Peek(Place),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Yes,
    No,
    Refused(Refusal),
    Seated { offset: Option<u64> },
    Counts(QueueCounts),
    Page(Vec<Delivery>, Option<Place>),
    Entries(Vec<(Vec<u8>, Vec<u8>)>),
    Bytes(Vec<u8>),
}

/// What a batch has for all the sites on one node. A message is in it once.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shipment {
    pub runs: Vec<Arc<[Message]>>,
    /// Each with the run of each of its consignments.
    pub orders: Vec<(Order, Vec<usize>)>,
    /// By the addresses of the runs.
    #[serde(skip)]
    places: HashMap<usize, usize>,
}

/// The answer to its `call` says whether a queue refused, and does not wait for the commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub site: Site,
    pub epoch: u64,
    pub call: u64,
    pub number: u64,
    /// An earlier owner may have said that it takes the messages, so this one must.
    pub is_late: bool,
    pub work: Arc<Work>,
}

impl Shipment {
    pub(super) fn add(&mut self, order: Order) {
        let place = |Consignment { messages, .. }: &Consignment| {
            *self.places.entry(Arc::as_ptr(messages).addr()).or_insert_with(|| {
                self.runs.push(messages.clone());
                self.runs.len() - 1
            })
        };
        let runs = order.work.consignments.iter().map(place).collect();
        self.orders.push((order, runs));
    }
}

/// One site's part of a batch. It takes effect with one append.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Work {
    pub consignments: Vec<Consignment>,
    pub settlements: Vec<(u64, Range<u64>, Outcome)>,
    pub entries: Records,
    /// Whether any of it has to be stored. Other work is not worth sending twice, or failing for.
    pub is_vital: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Consignment {
    pub queues: Vec<Id>,
    /// They travel in the [`Shipment`].
    #[serde(skip)]
    pub messages: Arc<[Message]>,
    pub treatment: Treatment,
}

/// What a queue has dealt a consumer on another node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Share {
    pub deliveries: Vec<Delivery>,
    pub first_serial: u64,
    pub ready: u64,
    pub supply: Supply,
}

impl Work {
    pub(crate) fn of_entries(entries: Records) -> Self {
        Self { entries, is_vital: true, ..Self::default() }
    }

    /// Those in a row become one.
    pub(crate) fn settle(&mut self, consumer: u64, serial: u64, outcome: Outcome) {
        match self.settlements.last_mut() {
            Some((same, last, alike))
                if (*same, last.end, *alike) == (consumer, serial, outcome) =>
            {
                last.end += 1
            }
            _ => self.settlements.push((consumer, serial..serial + 1, outcome)),
        }
    }

    pub(super) fn weight(&self) -> usize {
        let messages = self.consignments.iter().flat_map(|it| it.messages.iter());
        size_of::<Self>()
            + self.entries.as_bytes().len()
            + messages.map(Message::weight).sum::<usize>()
    }
}
