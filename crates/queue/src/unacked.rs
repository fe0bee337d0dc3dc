//! Deliveries that wait for their acknowledgement.

use std::collections::VecDeque;
use std::ops::Range;

/// A map for keys that are added in ascending order and mostly removed in it.
///
/// A removal out of order leaves a hole. Holes are swept once they outnumber the values, so one
/// delivery that is never acknowledged pins nothing but itself.
#[derive(Debug)]
pub struct Unacked<T> {
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Unacked<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Unacked<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `key` is above every key so far.
    #[inline]
    pub fn push(&mut self, key: u64, value: T) {
        debug_assert!(self.slots.back().is_none_or(|(last, _)| *last < key));
        self.slots.push_back((key, Some(value)));
        self.len += 1;
    }

    pub(crate) fn first_key(&self) -> Option<u64> {
        self.slots.front().map(|(key, _)| *key)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|(_, slot)| slot.as_ref())
    }

    pub fn range(&self, keys: Range<u64>) -> impl Iterator<Item = &T> {
        let slots = self.slots.range(self.index_of(keys.start)..);
        slots.take_while(move |(key, _)| *key < keys.end).filter_map(|(_, slot)| slot.as_ref())
    }

    pub fn contains(&self, key: u64) -> bool {
        matches!(self.slots.get(self.index_of(key)), Some((found, Some(_))) if *found == key)
    }

    /// Removes the values of `keys`, and hands them over in order.
    #[inline]
    pub fn remove(&mut self, keys: Range<u64>, mut removed: impl FnMut(u64, T)) {
        let start = self.index_of(keys.start);
        for (key, slot) in self.slots.range_mut(start..).take_while(|(key, _)| *key < keys.end) {
            if let Some(value) = slot.take() {
                self.len -= 1;
                removed(*key, value);
            }
        }
        if self.len == 0 {
            self.slots = VecDeque::new();
        }
        while self.slots.pop_front_if(|(_, slot)| slot.is_none()).is_some() {}
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, slot)| slot.is_some());
        }
    }

    #[inline]
    fn index_of(&self, key: u64) -> usize {
        match self.slots.front() {
            Some((first, _)) if *first < key => self.slots.partition_point(|(it, _)| *it < key),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map_and_stays_compact() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut unacked = Unacked::default();
        let mut model = BTreeSet::new();
        for key in 1..5000u64 {
            unacked.push(key, ());
            model.insert(key);
            let start = key.saturating_sub(rng.u64(..20)).max(2);
            let keys = start..start + rng.u64(..5);
            let mut removed = Vec::new();
            unacked.remove(keys.clone(), |key, ()| removed.push(key));
            assert_eq!(removed, model.extract_if(keys, |_| true).collect::<Vec<_>>());
            assert_eq!(unacked.contains(start - 1), model.contains(&(start - 1)));
            assert!(unacked.slots.len() <= 2 * model.len());
        }
    }
}
