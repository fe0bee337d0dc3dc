//! A count for each sequence number, in memory that grows only with the places where it changes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each key is where a new count starts. The count before the first key is zero.
#[derive(Default)]
pub(crate) struct RangeCounts(BTreeMap<u64, u64>);

impl RangeCounts {
    pub(crate) fn add(&mut self, seqs: Range<u64>, amount: u64) {
        self.change(seqs, |count| count + amount);
    }

    /// Takes one from each of `seqs`, none of which is zero.
    pub(crate) fn decrement(&mut self, seqs: Range<u64>) {
        self.change(seqs, |count| count - 1);
    }

    /// Every count from here on is zero.
    pub(crate) fn end(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(start, _)| *start)
    }

    /// The parts of `seqs` whose count is zero.
    pub(crate) fn zeros(&self, seqs: Range<u64>) -> Vec<Range<u64>> {
        let mut zeros = Vec::new();
        let mut zero_from = (self.count_below(seqs.start) == 0).then_some(seqs.start);
        for (&start, &count) in self.0.range(seqs.clone()) {
            zeros.extend(zero_from.map(|from| from..start));
            zero_from = (count == 0).then_some(start);
        }
        zeros.extend(zero_from.map(|from| from..seqs.end));
        zeros.retain(|it| !it.is_empty());
        zeros
    }

    fn change(&mut self, seqs: Range<u64>, change: impl Fn(u64) -> u64) {
        for bound in [seqs.start, seqs.end] {
            let before = self.count_below(bound);
            self.0.entry(bound).or_insert(before);
        }
        for (_, count) in self.0.range_mut(seqs.clone()) {
            *count = change(*count);
        }
        for bound in [seqs.start, seqs.end] {
            if self.0.get(&bound) == Some(&self.count_below(bound)) {
                self.0.remove(&bound);
            }
        }
    }

    /// The count of the number just before `seq`.
    fn count_below(&self, seq: u64) -> u64 {
        self.0.range(..seq).next_back().map_or(0, |(_, count)| *count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_an_array_and_keeps_only_the_changes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut counts = RangeCounts::default();
        let mut model = [0; 50];
        for _ in 0..3000 {
            let start = rng.usize(1..40);
            let places = start..start + rng.usize(..9);
            let seqs = places.start as u64..places.end as u64;
            if model[places.clone()].contains(&0) && rng.u8(..4) == 0 {
                counts.add(seqs.clone(), 2);
                model[places].iter_mut().for_each(|count| *count += 2);
            } else if !model[places.clone()].contains(&0) {
                counts.decrement(seqs.clone());
                model[places].iter_mut().for_each(|count| *count -= 1);
            }
            let zeros = seqs.clone().filter(|seq| model[*seq as usize] == 0);
            assert!(counts.zeros(seqs).into_iter().flatten().eq(zeros));
            assert_eq!(counts.0.len(), model.windows(2).filter(|it| it[0] != it[1]).count());
        }
    }
}
