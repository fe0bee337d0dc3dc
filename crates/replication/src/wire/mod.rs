//! What nodes say to each other.

mod fields;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_message::Refusal;
use ferrymq_queue::{
    ConsumerSpec, ConsumerStatus, DeleteConditions, EnqueueOptions, Outcome, QueueCounts,
    QueuePosition,
};
use ferrymq_store::{Id, Records};
use serde::{Deserialize, Serialize};

use self::fields::{
    ConsumerSpecLayout, ConsumerStatusLayout, DeleteConditionsLayout, EnqueueOptionsLayout,
    IdLayout, LocationLayout, OutcomeLayout, QueueCountsLayout, QueuePositionLayout, RecordsLayout,
    RefusalLayout,
};
pub(crate) use self::fields::{MessageList, WireDelivery, WireId, WireMessage, WirePosition};
use crate::placement::Location;

/// Nodes work together only if they have the same. Any change to the bytes of a frame raises it,
/// and so does one to what they carry as bytes: a filter, or a service's questions and answers.
pub const PROTOCOL_VERSION: u32 = 5;

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Batches(Batches),
    /// A location ignores what was meant for another epoch of it. A `call` of zero wants no answer.
    Request {
        #[serde(with = "LocationLayout")]
        location: Location,
        epoch: u64,
        call: u64,
        request: Request,
    },
    Response {
        #[serde(with = "LocationLayout")]
        location: Location,
        call: u64,
        response: Response,
    },
    /// The sender runs this shard now, and its log has the receiver's batches up to `committed`.
    ShardOpened {
        shard: u16,
        epoch: u64,
        committed: u64,
    },
    /// The receiver's batches up to that number are committed.
    Committed {
        #[serde(with = "LocationLayout")]
        location: Location,
        epoch: u64,
        number: u64,
    },
    Deliveries {
        consumer: u64,
        deliveries: Deliveries,
    },
}

impl Frame {
    /// The receiver takes the frame only once its catalogue has reached `revision`.
    pub(crate) fn encode(&self, revision: u64) -> Vec<u8> {
        postcard::to_stdvec(&(revision, self)).expect("a vector takes any frame")
    }

    /// Also returns the revision.
    pub(crate) fn decode(bytes: &[u8]) -> postcard::Result<(u64, Self)> {
        postcard::from_bytes(bytes)
    }
}

/// A consumer has a number from its own node, and a new one whenever it has to be attached again.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Attach {
        consumer: u64,
        #[serde(with = "IdLayout")]
        queue: Id,
        options: AttachRequest,
    },
    /// What the consumer's user may read has changed.
    SetTopicAcl { consumer: u64, acl: Option<Vec<u8>> },
    /// The consumer has dealt with `frames` frames of deliveries, and has room for `credit` messages.
    Credit { consumer: u64, frames: u64, credit: usize, put_back: Range<u64> },
    /// The consumer's client is not reading.
    Stall { consumer: u64 },
    /// The consumer is to get nothing more, and never saw the serials from `next_proxy_serial` on.
    Cancel { consumer: u64, next_proxy_serial: u64 },
    Queue {
        #[serde(with = "IdLayout")]
        queue: Id,
        request: QueueRequest,
    },
    /// The entries under each of these prefixes, once all earlier batches are committed.
    Entries(Vec<Vec<u8>>),
    /// The caller wants this MQTT session.
    HandOver { vhost: Arc<str>, client_id: Arc<str> },
    /// A typed call, whose request is encoded.
    Rpc { name: String, request: Vec<u8> },
    /// As `Cancel`, and what the consumer holds is requeued.
    Detach { consumer: u64, next_proxy_serial: u64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AttachRequest {
    #[serde(with = "ConsumerSpecLayout")]
    pub spec: ConsumerSpec,
    pub is_get: bool,
    pub arguments: Vec<u8>,
    /// An encoded `TopicAcl`.
    pub acl: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum QueueRequest {
    Count,
    HasRoom {
        count: u64,
        bytes: u64,
    },
    Purge,
    Delete(#[serde(with = "DeleteConditionsLayout")] DeleteConditions),
    Peek {
        #[serde(with = "QueuePositionLayout")]
        from: QueuePosition,
        includes_held: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Yes,
    No,
    Refused(#[serde(with = "RefusalLayout")] Refusal),
    /// In a stream, with the offset at which the consumer starts.
    Attached {
        offset: Option<u64>,
    },
    Counts(#[serde(with = "QueueCountsLayout")] QueueCounts),
    Page(Vec<WireDelivery>, Option<WirePosition>),
    Entries(Vec<(Vec<u8>, Vec<u8>)>),
    Bytes(Vec<u8>),
}

/// What one batch has for all the locations on one node. A message is in it once.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batches {
    pub messages: Vec<MessageList>,
    /// Each batch comes with an index into `messages` for each of its runs.
    pub batches: Vec<(NumberedBatch, Vec<usize>)>,
    /// Indexes into `messages`, by the address of each list.
    #[serde(skip)]
    indexes: HashMap<usize, usize>,
}

/// The answer to its `call` says whether a queue refused, and does not wait for the commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct NumberedBatch {
    #[serde(with = "LocationLayout")]
    pub location: Location,
    pub epoch: u64,
    pub call: u64,
    pub number: u64,
    /// An earlier owner may have said that it takes the messages, so this one must.
    pub is_resent: bool,
    pub batch: Arc<ForwardedBatch>,
}

impl Batches {
    pub(crate) fn with_messages(messages: Vec<MessageList>) -> Self {
        Self { messages, ..Self::default() }
    }

    pub(crate) fn add(&mut self, numbered: NumberedBatch) {
        let index = |ForwardedRun { messages, .. }: &ForwardedRun| {
            *self.indexes.entry(Arc::as_ptr(messages).addr()).or_insert_with(|| {
                self.messages.push(messages.clone());
                self.messages.len() - 1
            })
        };
        let indexes = numbered.batch.runs.iter().map(index).collect();
        self.batches.push((numbered, indexes));
    }
}

/// One location's part of a batch. It takes effect with one append.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ForwardedBatch {
    pub runs: Vec<ForwardedRun>,
    pub settlements: Vec<ForwardedSettlement>,
    #[serde(with = "RecordsLayout")]
    pub records: Records,
    /// Whether any of it has to be stored. Another batch is not worth sending twice, or failing for.
    pub is_durable: bool,
    /// If it has strict settlements: the epoch of their deliveries. In any other epoch they would
    /// do nothing, so the whole batch fails there.
    #[serde(skip)]
    pub only_in_epoch: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ForwardedRun {
    pub queues: Vec<WireId>,
    /// They travel in [`Batches`].
    #[serde(skip)]
    pub messages: MessageList,
    #[serde(with = "EnqueueOptionsLayout")]
    pub options: EnqueueOptions,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ForwardedSettlement {
    pub consumer: u64,
    pub serials: Range<u64>,
    #[serde(with = "OutcomeLayout")]
    pub outcome: Outcome,
}

/// What a queue has for a consumer on another node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Deliveries {
    pub deliveries: Vec<WireDelivery>,
    pub first_serial: u64,
    pub ready: u64,
    #[serde(with = "ConsumerStatusLayout")]
    pub status: ConsumerStatus,
}

impl Deliveries {
    /// What ends a consumer that could not be attached.
    pub(crate) fn ended() -> Self {
        Self { deliveries: Vec::new(), first_serial: 0, ready: 0, status: ConsumerStatus::Ended }
    }
}

impl ForwardedBatch {
    pub(crate) fn of_records(records: Records) -> Self {
        Self { records, is_durable: true, ..Self::default() }
    }

    /// Settlements in a row become one.
    pub(crate) fn settle(&mut self, consumer: u64, serial: u64, outcome: Outcome) {
        match self.settlements.last_mut() {
            Some(last)
                if (last.consumer, last.serials.end, last.outcome)
                    == (consumer, serial, outcome) =>
            {
                last.serials.end += 1
            }
            _ => self.settlements.push(ForwardedSettlement {
                consumer,
                serials: serial..serial + 1,
                outcome,
            }),
        }
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        self.runs.append(&mut later.runs);
        self.settlements.append(&mut later.settlements);
        self.records.append(&mut later.records);
        self.is_durable |= later.is_durable;
        if let Some(epoch) = later.only_in_epoch {
            self.restrict_to_epoch(epoch);
        }
    }

    /// The batch also becomes durable, so that a shard's next owner can say whether it is logged.
    pub(crate) fn restrict_to_epoch(&mut self, epoch: u64) {
        self.only_in_epoch = Some(self.only_in_epoch.map_or(epoch, |it| it.min(epoch)));
        self.is_durable = true;
    }

    pub(crate) fn may_apply_in(&self, epoch: u64) -> bool {
        self.only_in_epoch.is_none_or(|it| it == epoch)
    }

    pub(crate) fn weight(&self) -> usize {
        let messages = self.runs.iter().flat_map(|it| it.messages.iter());
        size_of::<Self>()
            + self.records.as_bytes().len()
            + messages.map(|WireMessage(it)| it.weight()).sum::<usize>()
    }
}
