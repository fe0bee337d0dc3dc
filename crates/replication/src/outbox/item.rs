//! The entry of one item of an outbox. `docs/cluster.md` has the format.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_catalog::NodeId;
use ferrymq_message::Message;
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_queue::EnqueueOptions;
use ferrymq_store::{Entry, EntryKind, Id, Records};

use crate::placement::Placement;
use crate::split::Parts;
use crate::wire::{
    ForwardedBatch, ForwardedRun, MessageList, OutboxSeq, TransactionId, WireId, WireMessage,
};

pub(super) struct Item {
    pub transaction: Option<TransactionId>,
    /// They have only runs and records.
    pub parts: Parts,
}

pub(super) fn item_key(seq: OutboxSeq) -> Vec<u8> {
    EntryKind::Outbox.key(&[&seq.to_bytes()])
}

impl OutboxSeq {
    pub(super) fn to_bytes(self) -> Vec<u8> {
        [self.epoch, self.number].map(u64::to_be_bytes).concat()
    }

    pub(super) fn decode(mut input: Cursor) -> Result<Self, Malformed> {
        Ok(Self { epoch: input.u64()?, number: input.u64()? })
    }
}

impl TransactionId {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [self.node.0, self.number].map(u64::to_be_bytes).concat()
    }

    pub(crate) fn decode(mut input: Cursor) -> Result<Self, Malformed> {
        Ok(Self { node: NodeId(input.u64()?), number: input.u64()? })
    }
}

impl Item {
    /// Messages that go to several logs are there once.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varbytes(&self.transaction.map(TransactionId::to_bytes).unwrap_or_default());
        let mut lists = HashMap::new();
        for (placement, part) in &self.parts {
            placement.encode(&mut out);
            out.put_u8(part.is_durable.into());
            out.put_varbytes(part.records.as_bytes());
            out.put_varint(part.runs.len() as u64);
            for ForwardedRun { queues, messages, options, .. } in &part.runs {
                out.put_varint(queues.len() as u64);
                queues.iter().for_each(|WireId(id)| out.put_slice(&id.to_bytes()));
                encode_options(*options, &mut out);
                let count = lists.len();
                let index = *lists.entry(Arc::as_ptr(messages).addr()).or_insert(count);
                out.put_varint(index as u64);
                if index == count {
                    out.put_varint(messages.len() as u64);
                    messages.iter().for_each(|WireMessage(it)| out.put_varbytes(it.as_bytes()));
                }
            }
        }
        out
    }

    pub(super) fn decode(
        Entry { mut key, value: mut input, .. }: Entry,
    ) -> Result<(OutboxSeq, Self), Malformed> {
        let id = Some(input.bytes()?).filter(|it| !it.is_empty());
        let transaction = id.map(|it| TransactionId::decode(Cursor::new(it))).transpose()?;
        let (mut parts, mut lists) = (Parts::new(), Vec::new());
        while !input.is_empty() {
            let placement = Placement::decode(&mut input)?;
            let is_durable = input.u8()? != 0;
            let records = Records::decode(input.bytes()?)?;
            let runs = (0..input.varint()?)
                .map(|_| decode_run(&mut input, &mut lists))
                .collect::<Result<_, _>>()?;
            parts.insert(
                placement,
                ForwardedBatch { runs, records, is_durable, ..ForwardedBatch::default() },
            );
        }
        Ok((OutboxSeq::decode(Cursor::new(key.bytes()?))?, Self { transaction, parts }))
    }
}

fn encode_options(options: EnqueueOptions, out: &mut Vec<u8>) {
    let EnqueueOptions { priority, after_sync, ignores_length_limit, is_dead_letter } = options;
    out.put_varbytes(priority.as_slice());
    out.extend([after_sync, ignores_length_limit, is_dead_letter].map(u8::from));
}

fn decode_run(input: &mut Cursor, lists: &mut Vec<MessageList>) -> Result<ForwardedRun, Malformed> {
    let queues =
        (0..input.varint()?).map(|_| Id::decode(input).map(WireId)).collect::<Result<_, _>>()?;
    let priority = input.bytes()?.first().copied();
    let [after_sync, ignores_length_limit, is_dead_letter] = input.array()?.map(|it: u8| it != 0);
    let options = EnqueueOptions { priority, after_sync, ignores_length_limit, is_dead_letter };
    let index = input.varint()? as usize;
    if index == lists.len() {
        let messages =
            (0..input.varint()?).map(|_| Message::decode(input.bytes()?).map(WireMessage));
        lists.push(messages.collect::<Result<_, _>>()?);
    }
    Ok(ForwardedRun {
        queues,
        other_log: None,
        messages: lists.get(index).ok_or(Malformed)?.clone(),
        options,
    })
}
