//! Replaying a journal around its damage. A batch is kept or lost whole, as transactions need.

use super::Survey;
use super::fault::{Fault, Loss, catch_damage};
use crate::Result;
use crate::files::FileId;
use crate::index::Origin;
use crate::journal::{BAD_BATCH, BAD_RECORD, BATCH_HEADER_LEN, Segment, segment_numbers};
use crate::record::Record;
use crate::targets::Target;
use ferrymq_message::codec::{Cursor, Malformed};

impl Survey {
    /// With no `first` segment known, it starts at the oldest that there is.
    pub(super) fn replay(&mut self, first: Option<u64>) -> Result<()> {
        let oldest = segment_numbers(&self.files).min();
        let first = first.or(oldest.map(|it| if self.faults.is_empty() { 1 } else { it }));
        let Some(first) = first else { return Ok(()) };
        // Of several missing in a row, only the first is named.
        let present = segment_numbers(&self.files).filter(|number| *number >= first);
        let mut numbers: Vec<_> = present.flat_map(|it| [it, it.saturating_add(1)]).collect();
        numbers.pop();
        numbers.insert(0, first);
        numbers.dedup();

        let mut previous = None;
        for number in numbers {
            let segment = self.open_segment(number)?;
            if let Some(previous) = previous {
                let end = segment.as_ref().map(|it| it.previous_end).filter(|end| *end > 0);
                self.replay_segment(previous, end)?;
            }
            previous = segment;
        }
        previous.map_or(Ok(()), |last| self.replay_segment(last, None))
    }

    fn open_segment(&mut self, number: u64) -> Result<Option<Segment>> {
        let error = match catch_damage(Segment::open(&self.folder, number))? {
            Ok(segment) => return Ok(Some(segment)),
            Err(error) => error,
        };
        let id = FileId::Journal(number);
        if !self.files.contains(&id) {
            self.faults.push(Fault::total(error));
            return Ok(None);
        }
        if let Ok(segment) =
            catch_damage(Segment::in_file(self.folder.open_unchecked(id)?, number))?
        {
            self.faults.push(Fault::new(error));
            return Ok(Some(segment));
        }
        // Without the salt there is no telling whether its batches end where they seem to.
        self.faults.push(Fault::total(error));
        Ok(Some(Segment::without_header(self.folder.open_unchecked(id)?, number)))
    }

    /// A segment whose `end` is unknown may be torn.
    fn replay_segment(&mut self, mut segment: Segment, end: Option<u64>) -> Result<()> {
        let outcome = catch_damage(self.replay_batches(&mut segment, end))?;
        self.faults.extend(outcome.err().map(Fault::total));
        Ok(())
    }

    fn replay_batches(&mut self, segment: &mut Segment, end: Option<u64>) -> Result<()> {
        let limit = end.unwrap_or(u64::MAX).min(segment.file.size()?);
        loop {
            while let Some((offset, records)) = segment.next_batch(limit)? {
                if self.apply(segment.file.id, offset, &records).is_err() {
                    let mut fault = Fault::new(segment.file.damaged(offset, BAD_RECORD));
                    fault.lose_records(&records);
                    self.faults.push(fault);
                }
            }
            if end.map_or_else(|| segment.was_synced_past_end(), |end| Ok(segment.end != end))? {
                let next = segment.next_header()?.filter(|next| *next < limit);
                let mut fault = Fault::new(segment.file.damaged(segment.end, BAD_BATCH));
                let start = segment.end + BATCH_HEADER_LEN as u64;
                match next.or(end).filter(|next| (start..=limit).contains(next)) {
                    Some(next) => {
                        fault.lose_records(&segment.file.read(start, (next - start) as usize)?);
                    }
                    None => fault.lose(Loss::Unknown, 1),
                }
                self.faults.push(fault);
                if let Some(next) = next {
                    segment.end = next;
                    continue;
                }
            }
            return Ok(());
        }
    }

    fn apply(&mut self, file: FileId, offset: u64, records: &[u8]) -> Result<(), Malformed> {
        let mut input = Cursor::new(records);
        let mut decoded = Vec::new();
        while !input.is_empty() {
            let start = records.len() - input.rest().len();
            let targets = durable_targets(&Record::decode(&mut input)?)?;
            decoded.push((start..records.len() - input.rest().len(), targets));
        }
        for (span, targets) in decoded {
            // A queue uses a number again only once it has settled it, perhaps in a lost batch.
            for Target { queue, first, .. } in targets {
                let later = first..u64::MAX;
                self.index.remove_references(queue, &later);
                let reused = self.index.overlapping(queue, &later);
                for first in reused.map(|(first, _)| first).collect::<Vec<_>>() {
                    self.index.remove((queue, first));
                }
            }
            self.index.apply(file, offset + span.start as u64, &records[span], Origin::Replay)?;
        }
        Ok(())
    }
}

fn durable_targets(record: &Record) -> Result<Vec<Target>, Malformed> {
    let Record::Enqueue { targets, messages, .. } = record else { return Ok(Vec::new()) };
    let mut durable = targets.clone().collect::<Result<Vec<_>, _>>()?;
    durable.retain(|target| target.durable);
    if *messages == 0 { Err(Malformed) } else { Ok(durable) }
}

impl Fault {
    /// Notes what damaged records seem to have said.
    fn lose_records(&mut self, records: &[u8]) {
        self.is_guess = true;
        let mut input = Cursor::new(records);
        while !input.is_empty() {
            if Record::decode(&mut input).and_then(|record| self.lose_record(&record)).is_err() {
                return self.lose(Loss::Unknown, 1);
            }
        }
        if self.losses.is_empty() {
            self.lose(Loss::Unknown, 1);
        }
    }

    fn lose_record(&mut self, record: &Record) -> Result<(), Malformed> {
        match *record {
            Record::Put { key, .. } | Record::Delete { key } => {
                self.lose(Loss::Entry(key.to_vec()), 1);
            }
            Record::Settle { queue, .. } => self.lose(Loss::Settlements(queue), 1),
            Record::Enqueue { messages, .. } => {
                for target in durable_targets(record)? {
                    self.lose(Loss::Messages(target.queue), messages.into());
                }
            }
        }
        Ok(())
    }
}
