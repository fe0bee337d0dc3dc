//! An index as a [snapshot](crate::snapshot) has it. `docs/cluster.md` has the format.

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put};
use ferrymq_store::{Bitmap, Id};

use super::{Extent, Index, LogBatch};

/// About what a batch or an extent takes.
const ITEM_BYTES: u64 = 32;

impl Index {
    /// How much a new owner would have to read, from the last snapshot or the oldest live batch.
    pub(crate) fn bytes_to_replay(&self) -> u64 {
        let oldest =
            self.usage.batches.values().next().map_or(self.usage.written, |it| it.written_before);
        self.usage.written - oldest.max(self.written_at_snapshot)
    }

    pub(crate) fn encoded_len(&self) -> u64 {
        (self.usage.batches.len() + self.extents.len()) as u64 * ITEM_BYTES + self.entry_bytes
    }

    /// The index counts as having a snapshot from here on.
    pub(crate) fn encode(&mut self, out: &mut Vec<u8>) {
        self.written_at_snapshot = self.usage.written;
        out.put_varint(self.usage.written);
        out.put_varint(self.usage.batches.len() as u64);
        for (seq, batch) in &self.usage.batches {
            put_all(out, [*seq, batch.len as u64, batch.written_before]);
        }
        out.put_varint(self.entries.len() as u64);
        for (key, (value, batch)) in &self.entries {
            out.put_varbytes(key);
            out.put_varbytes(value);
            out.put_varint(*batch);
        }
        for ((queue, first), extent) in &self.extents {
            let Extent { batch, block, count, is_durable, queues, .. } = extent;
            let unsettled = extent.settled.gaps((*count).into());
            out.put_slice(&queue.to_bytes());
            put_all(out, [*first, *batch, block.start as u64, block.len() as u64]);
            put_all(
                out,
                [(*count).into(), (*queues).into(), (*is_durable).into(), unsettled.len() as u64],
            );
            for slots in unsettled {
                put_all(out, [slots.start as u64, slots.end as u64]);
            }
        }
    }

    pub(crate) fn decode(mut input: Cursor) -> Result<Self, Malformed> {
        let mut this = Self { written_at_snapshot: input.varint()?, ..Self::default() };
        this.usage.written = this.written_at_snapshot;
        for _ in 0..input.varint()? {
            let [seq, len, written_before] = take_all(&mut input)?;
            this.usage
                .batches
                .insert(seq, LogBatch { len: len as usize, written_before, items: 0 });
        }
        for _ in 0..input.varint()? {
            let (key, value) = (input.bytes()?, input.bytes()?);
            this.insert_entry(key, value, input.varint()?);
        }
        while !input.is_empty() {
            let place = (Id::decode(&mut input)?, input.varint()?);
            let extent = decode_extent(&mut input)?;
            this.usage.add(extent.batch, extent.share_of_log());
            this.extents.insert(place, extent);
        }
        Ok(this)
    }
}

fn decode_extent(input: &mut Cursor) -> Result<Extent, Malformed> {
    let [batch, start, len, count, queues, is_durable, gaps] = take_all(input)?;
    let count = u16::try_from(count).ok().filter(|it| *it > 0 && queues > 0).ok_or(Malformed)?;
    let (mut settled, mut unsettled, mut next) = (Bitmap::default(), count, 0);
    let mut settle_up_to = |start: u64, end: u64| {
        let slots = next..start.min(count.into()) as usize;
        if !slots.is_empty() {
            unsettled -= settled.insert(slots) as u16;
        }
        next = end as usize;
    };
    for _ in 0..gaps {
        let [start, end] = take_all(input)?;
        settle_up_to(start, end);
    }
    settle_up_to(count.into(), 0);
    let block = start as usize..(start + len) as usize;
    Ok(Extent {
        batch,
        block,
        count,
        unsettled,
        settled,
        is_durable: is_durable != 0,
        queues: queues as u32,
    })
}

fn put_all<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|it| out.put_varint(it));
}

fn take_all<const N: usize>(input: &mut Cursor) -> Result<[u64; N], Malformed> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = input.varint()?;
    }
    Ok(numbers)
}
