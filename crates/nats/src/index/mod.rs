//! What a replicated log holds: its entries, and where its unsettled messages lie.
//!
//! It follows from the batches alone, so writing, following and replaying are the same code.

mod encoding;

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_replication::Change;
use ferrymq_store::{Backlog, Bitmap, Id, IntactTail, Record, Records, Replay, Target};

/// What a batch counts as beyond its bytes, since replay takes time for each.
const BATCH_OVERHEAD: u64 = 1 << 10;

/// About what naming one queue adds to a record.
const TARGET_BYTES: u64 = 20;

#[derive(Default)]
pub(crate) struct Index {
    /// The value of each entry, and the batch that has it. A batch is known by the sequence of its
    /// first record.
    entries: BTreeMap<Vec<u8>, (Vec<u8>, u64)>,
    /// By queue and first sequence number.
    extents: BTreeMap<(Id, u64), Extent>,
    usage: BatchUsage,
    entry_bytes: u64,
    written_at_snapshot: u64,
}

#[derive(Default)]
struct BatchUsage {
    /// The batches that have live records.
    batches: BTreeMap<u64, LogBatch>,
    /// The bytes of all batches ever written, and the bytes that are still live.
    written: u64,
    live: u64,
}

struct LogBatch {
    len: usize,
    written_before: u64,
    items: u32,
}

#[derive(Clone)]
pub(crate) struct Extent {
    pub batch: u64,
    /// Within the batch.
    pub block: Range<usize>,
    count: u16,
    unsettled: u16,
    settled: Bitmap,
    is_durable: bool,
    /// How many queues were given the block.
    queues: u32,
}

impl Extent {
    /// The extent's unsettled messages, each with its sequence number.
    pub(crate) fn messages<'a>(
        &self,
        first: u64,
        block: &'a [u8],
    ) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut block = Cursor::new(block);
        let all = (0..self.count).map_while(move |slot| Some((slot, block.bytes().ok()?)));
        all.filter(|(slot, _)| !self.settled.contains((*slot).into()))
            .map(move |(slot, message)| (first + u64::from(slot), message))
    }

    fn live_bytes(&self) -> u64 {
        self.block.len() as u64 * u64::from(self.unsettled) / u64::from(self.count)
    }

    /// This queue's part of what the log has to keep, since a fan-out is there once.
    fn share_of_log(&self) -> u64 {
        if self.unsettled == 0 {
            0
        } else {
            self.live_bytes() / u64::from(self.queues) + TARGET_BYTES
        }
    }
}

impl BatchUsage {
    fn add(&mut self, batch: u64, bytes: u64) {
        self.batches.get_mut(&batch).into_iter().for_each(|it| it.items += 1);
        self.live += bytes;
    }

    fn remove(&mut self, batch: u64, bytes: u64) {
        self.live -= bytes;
        if self.batches.get_mut(&batch).is_some_and(|it| {
            it.items -= 1;
            it.items == 0
        }) {
            self.batches.remove(&batch);
        }
    }
}

impl Index {
    /// Takes the batch `seq`, whose records start at `start`. Those from `new_records_at` on are no
    /// copies, and what they do to entries is added to `changes`.
    pub(crate) fn apply(
        &mut self,
        seq: u64,
        batch: &[u8],
        [start, new_records_at]: [usize; 2],
        mut changes: Option<&mut Vec<Change>>,
    ) -> Result<(), Malformed> {
        // It counts as an item of its own until all its records are in.
        self.usage.batches.insert(
            seq,
            LogBatch { len: batch.len(), written_before: self.usage.written, items: 1 },
        );
        self.usage.written += batch.len() as u64 + BATCH_OVERHEAD;
        let mut input = Cursor::new(&batch[start..]);
        while !input.is_empty() {
            let record = Record::decode(&mut input)?;
            let end = batch.len() - input.rest().len();
            let changes = changes.as_deref_mut().filter(|_| end > new_records_at);
            match record {
                Record::Put { key, value } => {
                    self.remove_entry(key);
                    self.insert_entry(key, value, seq);
                    if let Some(changes) = changes {
                        changes.push(Change::put(key, value));
                    }
                }
                Record::Delete { key } => {
                    if let Some(value) = self.remove_entry(key)
                        && let Some(changes) = changes
                    {
                        changes.push(Change::deletion(key, &value));
                    }
                }
                Record::Enqueue { targets, messages: count @ 1.., block } => {
                    // Readers take it on trust that the block has that many messages.
                    let mut messages = Cursor::new(block);
                    (0..count).try_for_each(|_| messages.bytes().map(drop))?;
                    let targets = targets.collect::<Result<Vec<_>, _>>()?;
                    for &Target { queue, first, durable: is_durable } in &targets {
                        let (block, settled) = (end - block.len()..end, Bitmap::default());
                        let extent = Extent {
                            batch: seq,
                            block,
                            count,
                            unsettled: count,
                            queues: targets.len() as u32,
                            settled,
                            is_durable,
                        };
                        self.usage.add(seq, extent.share_of_log());
                        if let Some(old) = self.extents.insert((queue, first), extent) {
                            self.usage.remove(old.batch, old.share_of_log());
                        }
                    }
                }
                Record::Enqueue { .. } => return Err(Malformed),
                Record::Settle { queue, seqs } => self.settle(queue, seqs),
            }
        }
        self.usage.remove(seq, 0);
        Ok(())
    }

    /// The oldest batch that is still needed.
    pub(crate) fn oldest_live_batch(&self) -> Option<u64> {
        self.usage.batches.keys().next().copied()
    }

    pub(crate) fn entries(&self, prefix: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let from_first = self.entries.range(prefix.to_vec()..);
        from_first
            .take_while(move |(key, _)| key.starts_with(prefix))
            .map(|(key, it)| (key.clone(), it.0.clone()))
    }

    /// The extents that overlap `seqs`, each with its first sequence number.
    pub(crate) fn extents(
        &self,
        queue: Id,
        seqs: &Range<u64>,
    ) -> impl Iterator<Item = (u64, &Extent)> {
        let before = self.extents.range((queue, 0)..=(queue, seqs.start)).next_back();
        let start =
            before.filter(|((_, first), extent)| first + u64::from(extent.count) > seqs.start);
        let start = start.map_or(seqs.start, |((_, first), _)| *first);
        self.extents
            .range((queue, start)..(queue, seqs.end.max(start)))
            .map(|((_, first), extent)| (*first, extent))
    }

    /// What a new owner starts from. What was only kept out of memory is left out, and settled in `records`.
    pub(crate) fn replay(&self, records: &mut Records) -> Replay {
        let mut backlogs = BTreeMap::<Id, Backlog>::new();
        for (&(queue, first), extent) in &self.extents {
            let end = first + u64::from(extent.count);
            if !extent.is_durable {
                records.settle(queue, first..end);
                continue;
            }
            let new = || Backlog {
                seqs: first..first,
                intact: IntactTail { first, bytes: 0 },
                ..Backlog::default()
            };
            let backlog = backlogs.entry(queue).or_insert_with(new);
            backlog.intact = match (extent.unsettled == extent.count, backlog.seqs.end == first) {
                (true, true) => IntactTail {
                    bytes: backlog.intact.bytes + extent.live_bytes(),
                    ..backlog.intact
                },
                (true, false) => IntactTail { first, bytes: extent.live_bytes() },
                (false, _) => IntactTail { first: end, bytes: 0 },
            };
            backlog.seqs.end = end;
            backlog.messages += u64::from(extent.unsettled);
            backlog.bytes += extent.live_bytes();
        }
        Replay { entries: self.entries(&[]).collect(), backlogs }
    }

    /// The batches to copy forward now, with their lengths: about `budget` bytes of them, if any.
    /// The log may take twice what it holds, and `slack` bytes more.
    pub(crate) fn to_compact(
        &self,
        budget: usize,
        slack: u64,
    ) -> impl Iterator<Item = (u64, usize)> {
        let BatchUsage { batches, written, live } = &self.usage;
        let is_due = move |(_, batch): &(&u64, &LogBatch)| {
            written - batch.written_before
                > 2 * (live + batches.len() as u64 * BATCH_OVERHEAD) + slack
        };
        let lens = batches.iter().take_while(is_due).map(|(seq, batch)| (*seq, batch.len));
        lens.scan(0, move |bytes, (seq, len)| {
            (std::mem::replace(bytes, *bytes + len + BATCH_OVERHEAD as usize) < budget)
                .then_some((seq, len))
        })
    }

    /// Adds to `copies` all that is still needed of the batch `seq`, whose records these are.
    pub(crate) fn copy_live(
        &self,
        seq: u64,
        records: &[u8],
        copies: &mut Records,
    ) -> Result<(), Malformed> {
        let mut input = Cursor::new(records);
        while !input.is_empty() {
            match Record::decode(&mut input)? {
                Record::Put { key, .. } => {
                    let entry = self.entries.get(key).filter(|(_, batch)| *batch == seq);
                    entry.into_iter().for_each(|(value, _)| copies.put(key, value));
                }
                Record::Enqueue { targets, block, .. } => {
                    let targets = targets.collect::<Result<Vec<_>, _>>()?;
                    self.copy_block(seq, &targets, block, copies)
                }
                Record::Delete { .. } | Record::Settle { .. } => {}
            }
        }
        Ok(())
    }

    /// Each run of unsettled messages becomes a record, for all the queues that have just that run.
    fn copy_block(&self, seq: u64, targets: &[Target], block: &[u8], copies: &mut Records) {
        let mut targets_by_slots = BTreeMap::<(usize, usize), Vec<Target>>::new();
        for target in targets {
            let extent = self.extents.get(&(target.queue, target.first));
            let Some(extent) = extent.filter(|it| it.batch == seq) else { continue };
            copies.settle(target.queue, target.first..target.first + u64::from(extent.count));
            for slots in extent.settled.gaps(extent.count.into()) {
                let copy = Target { first: target.first + slots.start as u64, ..*target };
                targets_by_slots.entry((slots.start, slots.end)).or_default().push(copy);
            }
        }
        let mut input = Cursor::new(block);
        let messages: Vec<_> = std::iter::from_fn(|| input.bytes().ok()).collect();
        for ((start, end), targets) in targets_by_slots {
            copies.enqueue(&targets, messages[start..end].iter().copied());
        }
    }

    fn insert_entry(&mut self, key: &[u8], value: &[u8], batch: u64) {
        let bytes = (key.len() + value.len()) as u64;
        self.usage.add(batch, bytes);
        self.entry_bytes += bytes;
        self.entries.insert(key.into(), (value.into(), batch));
    }

    fn remove_entry(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        let (value, batch) = self.entries.remove(key)?;
        let bytes = (key.len() + value.len()) as u64;
        self.usage.remove(batch, bytes);
        self.entry_bytes -= bytes;
        Some(value)
    }

    fn settle(&mut self, queue: Id, seqs: Range<u64>) {
        let Some((start, _)) = self.extents(queue, &seqs).next() else { return };
        let is_spent = |&(_, first): &(Id, u64), extent: &mut Extent| {
            let slot = |seq: u64| seq.saturating_sub(first).min(extent.count.into()) as usize;
            self.usage.live -= extent.share_of_log();
            extent.unsettled -= extent.settled.insert(slot(seqs.start)..slot(seqs.end)) as u16;
            self.usage.live += extent.share_of_log();
            if extent.unsettled == 0 {
                self.usage.remove(extent.batch, 0);
            }
            extent.unsettled == 0
        };
        self.extents.extract_if((queue, start)..(queue, seqs.end), is_spent).for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: Id = Id { boot: 7, serial: 1 };

    fn contents(index: &Index, log: &BTreeMap<u64, Vec<u8>>) -> BTreeMap<u64, Vec<u8>> {
        let extents = index.extents(QUEUE, &(0..u64::MAX));
        let messages = extents.flat_map(|(first, extent)| {
            extent.messages(first, &log[&extent.batch][extent.block.clone()])
        });
        messages.map(|(seq, message)| (seq, message.to_vec())).collect()
    }

    #[test]
    fn a_run_with_fewer_messages_than_it_counts_is_damage() {
        let (mut records, target) =
            (Records::default(), Target { queue: QUEUE, first: 0, durable: true });
        records.enqueue(&[target], [&b"one"[..]].into_iter());
        let mut batch = records.as_bytes().to_vec();
        assert!(Index::default().apply(1, &batch, [0, 0], None).is_ok());
        let count_at = batch.len() - b"\x03one".len() - 1;
        batch[count_at] += 1;
        assert!(Index::default().apply(1, &batch, [0, 0], None).is_err());
    }

    #[test]
    fn a_fan_out_is_counted_and_copied_once() {
        let target = |serial| Target { queue: Id { serial, ..QUEUE }, first: 5, durable: true };
        let targets: Vec<_> = (1..=100).map(target).collect();
        let mut records = Records::default();
        records.enqueue(&targets, [&[1; 10_000][..], &[2; 10_000]].into_iter());
        records.settle(QUEUE, 5..6);
        let mut index = Index::default();
        index.apply(1, records.as_bytes(), [0, 0], None).unwrap();
        assert!(index.usage.live < 25_000);

        let mut copies = Records::default();
        index.copy_live(1, records.as_bytes(), &mut copies).unwrap();
        assert!(copies.as_bytes().len() < 35_000);
        index.apply(2, copies.as_bytes(), [0, 0], None).unwrap();
        let log = BTreeMap::from([(2, copies.as_bytes().to_vec())]);
        assert_eq!(contents(&index, &log), [(6, vec![2; 10_000])].into());
        assert_eq!(index.oldest_live_batch(), Some(2));
    }

    #[test]
    fn a_trimmed_log_replays_to_all_that_is_live_and_stays_within_its_bound() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut index, mut log) = (Index::default(), BTreeMap::<u64, Vec<u8>>::new());
        let (mut messages, mut entries, mut next) = (BTreeMap::new(), BTreeMap::new(), 0);
        for seq in 1..1500 {
            let mut records = Records::default();
            index
                .to_compact(64 << 10, 4 << 20)
                .for_each(|(old, _)| index.copy_live(old, &log[&old], &mut records).unwrap());
            let run: Vec<_> =
                (0..rng.usize(1..6)).map(|_| vec![rng.u8(..); rng.usize(1..8000)]).collect();
            records.enqueue(
                &[Target { queue: QUEUE, first: next, durable: true }],
                run.iter().map(|it| &it[..]),
            );
            messages.extend((next..).zip(run.clone()));
            // A few messages stay for good, and would pin the whole log.
            let settled = next + u64::from(rng.u8(..) < 8)..next + run.len() as u64;
            next = settled.end;
            records.settle(QUEUE, settled.clone());
            messages.retain(|seq, _| !settled.contains(seq));
            let key = vec![rng.u8(..)];
            if rng.bool() {
                records.put(&key, &seq.to_string().into_bytes());
                entries.insert(key, seq.to_string().into_bytes());
            } else if key[0] > 20 {
                records.delete(&key);
                entries.remove(&key);
            }
            if seq % 100 == 0 {
                let mut snapshot = Vec::new();
                index.encode(&mut snapshot);
                let restored = Index::decode(Cursor::new(&snapshot)).unwrap();
                assert_eq!(contents(&restored, &log), contents(&index, &log));
                assert_eq!(restored.usage.live, index.usage.live);
                index = restored;
            }
            index.apply(seq, records.as_bytes(), [0, 0], None).unwrap();
            log.insert(seq, records.as_bytes().to_vec());
            log = log.split_off(&index.oldest_live_batch().unwrap_or(seq));
            assert!(log.values().map(Vec::len).sum::<usize>() < 6 << 20);
        }
        let mut replayed = Index::default();
        log.iter().for_each(|(seq, batch)| replayed.apply(*seq, batch, [0, 0], None).unwrap());
        assert_eq!(contents(&replayed, &log), messages);
        let replay = replayed.replay(&mut Records::default());
        assert_eq!(
            (replay.entries, replay.backlogs[&QUEUE].messages),
            (entries, messages.len() as u64)
        );
    }
}
