//! Dead letters that move with the transaction that rejects them.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_message::Timestamp;
use ferrymq_queue::{Outcome, Settlement};

use crate::batch::Batch;
use crate::core::Core;
use crate::dead_letter::route_or_forward;

/// Rejects now what `batch` rejects, and adds the moves of those dead letters to it.
#[cold]
pub(crate) fn add_rejected(core: &Core, batch: &mut Batch, now: Timestamp) {
    let mut covered = BTreeMap::new();
    let mut moves = Vec::new();
    for Settlement { queue, slot, serials, outcome } in &batch.queues.settlements {
        let parts = cover(covered.entry((queue.id, slot.0)).or_default(), serials);
        if let Some(queue) = queue.as_local().filter(|_| *outcome == Outcome::Reject) {
            moves.extend(parts.into_iter().filter_map(|part| queue.reject_for_batch(*slot, part)));
        }
    }
    for mut letters in moves.into_iter().filter_map(|it| route_or_forward(core, it, now)) {
        batch.queues.runs.append(&mut letters.queues.runs);
        batch.queues.moves.append(&mut letters.queues.moves);
        batch.delayed.append(&mut letters.delayed);
    }
}

/// Cumulative settlements overlap, and the first counts. Returns the parts of `serials` that are
/// new to `covered`, which has the start and end of each range so far.
fn cover(covered: &mut BTreeMap<u64, u64>, serials: &Range<u64>) -> Vec<Range<u64>> {
    let touching =
        covered.range(..serials.start).next_back().filter(|(_, end)| **end >= serials.start);
    let first = touching.map_or(serials.start, |(start, _)| *start);
    let mut parts = Vec::new();
    let mut next = serials.start;
    for (start, end) in covered.extract_if(first..=serials.end, |_, _| true) {
        parts.push(next..start);
        next = end;
    }
    parts.push(next..serials.end);
    covered.insert(first, next.max(serials.end));
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_serial_is_covered_once_by_the_first_range_that_has_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut covered = BTreeMap::new();
            let mut plain = BTreeSet::new();
            for _ in 0..10 {
                let start = rng.u64(..30);
                let serials = start..start + rng.u64(..8);
                let new: Vec<_> = cover(&mut covered, &serials).into_iter().flatten().collect();
                assert_eq!(new, serials.filter(|it| plain.insert(*it)).collect::<Vec<_>>());
            }
        }
    }
}
