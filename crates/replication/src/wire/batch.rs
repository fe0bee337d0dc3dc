//! What a node asks a location to append.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ferrymq_broker::ChangeInFlight;
use ferrymq_catalog::NodeId;
use ferrymq_queue::{EnqueueOptions, Outcome};
use ferrymq_store::Records;
use serde::{Deserialize, Serialize};

use super::fields::{
    EnqueueOptionsLayout, LocationLayout, MessageList, NodeIdLayout, OutcomeLayout, RecordsLayout,
    WireCondition, WireDelayed, WireId, WireMessage,
};
use crate::change::Change;
use crate::placement::{Location, Placement};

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
#[derive(Clone, Default, Serialize, Deserialize)]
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
    /// Whether one of the queues of its runs outlasts its node.
    #[serde(skip)]
    pub has_lasting_queue: bool,
    /// The changes to retained messages among its records are in flight for as long as it is.
    #[serde(skip)]
    pub retained_in_flight: Vec<ChangeInFlight>,
    pub delayed: Vec<WireDelayed>,
    pub taken: Vec<Taken>,
    /// An edit of the definitions that the shard keeps.
    pub definitions: Vec<Change>,
    /// If this does not hold, nothing is done and the answer is no. No second owner is asked.
    pub condition: Option<WireCondition>,
    /// With this its runs and its retained messages may be for any logs, and the location sees them there.
    pub commit: Option<Box<Commit>>,
    /// The outbox that it comes from, and its place there.
    pub origin: Option<(Placement, OutboxSeq)>,
}

/// The append that decides a transaction.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub id: TransactionId,
    /// The logs that hold deliveries of it in doubt.
    pub participants: Vec<Placement>,
    pub moves_rejected: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TransactionId {
    #[serde(with = "NodeIdLayout")]
    pub node: NodeId,
    pub number: u64,
}

/// It rises through all the owners that a log has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct OutboxSeq {
    pub epoch: u64,
    pub number: u64,
}

/// A message at QoS 2 that has moved into its session, whether or not its settlement still counts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Taken {
    pub queue: WireId,
    pub consumer: u64,
    pub fingerprint: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ForwardedRun {
    pub queues: Vec<WireId>,
    /// In a commit, the log of those queues if that is another than the location's.
    pub other_log: Option<Placement>,
    /// They travel in [`Batches`].
    #[serde(skip)]
    pub messages: MessageList,
    #[serde(with = "EnqueueOptionsLayout")]
    pub options: EnqueueOptions,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ForwardedSettlement {
    pub consumer: u64,
    pub serials: Range<u64>,
    #[serde(with = "OutcomeLayout")]
    pub outcome: Outcome,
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

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
            && self.settlements.is_empty()
            && self.records.is_empty()
            && self.delayed.is_empty()
            && self.taken.is_empty()
    }

    pub(crate) fn may_be_refused(&self) -> bool {
        self.condition.is_some() || self.runs.iter().any(|it| !it.options.ignores_length_limit)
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
            + self.delayed.iter().map(|WireDelayed(it)| it.message.weight()).sum::<usize>()
    }
}
