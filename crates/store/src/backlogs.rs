//! What the index has of each queue, in sum.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use crate::index::Index;
use crate::shared::SHARED_LANE;
use crate::{Backlog, Id, IntactTail};

/// An extent or a reference.
struct Part {
    queue: Id,
    seqs: Range<u64>,
    messages: u64,
    bytes: u64,
    is_exact: bool,
}

impl Index {
    pub(crate) fn backlogs(&self) -> BTreeMap<Id, Backlog> {
        let mut backlogs = Vec::<(Id, Backlog)>::new();
        for part in self.parts() {
            let start = part.seqs.start;
            if backlogs.last().is_none_or(|(queue, _)| *queue != part.queue) {
                let intact = IntactTail { first: start, bytes: 0 };
                backlogs.push((
                    part.queue,
                    Backlog { seqs: start..start, messages: 0, bytes: 0, intact },
                ));
            }
            let (_, backlog) = backlogs.last_mut().expect("there is one by now");
            backlog.seqs.end = backlog.seqs.end.max(part.seqs.end);
            backlog.messages += part.messages;
            backlog.bytes += part.bytes;
            if part.is_exact && start >= backlog.intact.first {
                backlog.intact.bytes += part.bytes;
            } else {
                backlog.intact = IntactTail { first: backlog.seqs.end, bytes: 0 };
            }
        }
        backlogs.into_iter().collect()
    }

    /// The parts of all queues, in the order of their first sequence numbers.
    fn parts(&self) -> impl Iterator<Item = Part> {
        let extents =
            self.extents.range(..(SHARED_LANE, 0)).map(|(&(queue, first), extent)| Part {
                queue,
                seqs: first..first + u64::from(extent.slots),
                messages: extent.live.into(),
                bytes: extent.message_bytes(),
                is_exact: extent.live == extent.filled,
            });
        let references = self.references.iter().map(|(queue, reference)| Part {
            queue,
            seqs: reference.seqs(),
            messages: reference.messages,
            bytes: reference.bytes,
            is_exact: reference.is_exact,
        });
        let mut extents = extents.peekable();
        let mut references = references.peekable();
        iter::from_fn(move || {
            let place = |part: &Part| (part.queue, part.seqs.start);
            let next_extent = extents.peek().map(place);
            let reference =
                references.next_if(|it| next_extent.is_none_or(|next| place(it) < next));
            reference.or_else(|| extents.next())
        })
    }
}
