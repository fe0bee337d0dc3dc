//! Whether a read has to wait for the records that are not in the index yet.

use std::ops::Range;

use ferrymq_message::codec::Cursor;

use crate::record::Record;
use crate::targets::Target;
use crate::{EntryRead, Id, Read};

/// The store is locked meanwhile, so a read looks at no more records and targets than this.
const MAX_STEPS: usize = 4096;

/// Where the part of `read` ends that `records` have no effect on, unless that part is empty.
pub(crate) fn unaffected_end(read: &Read, records: &[u8]) -> Option<u64> {
    let mut end = read.seqs.end;
    let mut steps = 0..MAX_STEPS;
    let mut note = |queue: Id, seqs: Range<u64>| {
        if queue == read.queue && seqs.end > read.seqs.start {
            end = end.min(seqs.start);
        }
    };
    let mut input = Cursor::new(records);
    while !input.is_empty() {
        steps.next()?;
        match Record::decode(&mut input).ok()? {
            Record::Settle { queue, seqs } => note(queue, seqs),
            Record::Enqueue { targets, messages, .. } => {
                for target in targets {
                    steps.next()?;
                    let Target { queue, first, .. } = target.ok()?;
                    note(queue, first..first + u64::from(messages));
                }
            }
            Record::Put { .. } | Record::Delete { .. } => {}
        }
    }
    (end > read.seqs.start).then_some(end)
}

/// Whether `records` surely change none of the entries that `read` asks for.
pub(crate) fn is_unaffected(read: &EntryRead, records: &[u8]) -> bool {
    let mut steps = 0;
    let mut input = Cursor::new(records);
    while !input.is_empty() && steps < MAX_STEPS {
        steps += match Record::decode(&mut input) {
            Ok(Record::Put { key, .. } | Record::Delete { key }) => {
                if read.keys.iter().any(|it| it == key) {
                    return false;
                }
                read.keys.len()
            }
            Ok(Record::Enqueue { .. } | Record::Settle { .. }) => 1,
            Err(_) => return false,
        };
    }
    input.is_empty()
}
