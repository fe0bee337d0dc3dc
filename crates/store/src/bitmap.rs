use std::ops::Range;

/// A set of small numbers. An empty one allocates nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Bitmap(Vec<u8>);

impl Bitmap {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    pub fn contains(&self, bit: usize) -> bool {
        self.0.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
    }

    /// The runs of numbers below `end` that are not in the set.
    pub fn gaps(&self, end: usize) -> Vec<Range<usize>> {
        let mut gaps = Vec::<Range<usize>>::new();
        for bit in (0..end).filter(|bit| !self.contains(*bit)) {
            match gaps.last_mut() {
                Some(last) if last.end == bit => last.end += 1,
                _ => gaps.push(bit..bit + 1),
            }
        }
        gaps
    }

    /// Returns how many of `bits` are new to the set.
    pub fn insert(&mut self, bits: Range<usize>) -> usize {
        if bits.is_empty() {
            return 0;
        }
        self.grow(bits.end.div_ceil(8));
        let mut added = 0;
        for index in bits.start / 8..bits.end.div_ceil(8) {
            let below = |bit: usize| ((1u16 << bit.saturating_sub(index * 8).min(8)) - 1) as u8;
            let new = below(bits.end) & !below(bits.start) & !self.0[index];
            self.0[index] |= new;
            added += new.count_ones() as usize;
        }
        added
    }

    pub(crate) fn insert_all(&mut self, other: &Self) {
        self.grow(other.0.len());
        for (byte, other) in self.0.iter_mut().zip(&other.0) {
            *byte |= other;
        }
    }

    fn grow(&mut self, len: usize) {
        self.0.resize(len.max(self.0.len()), 0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn behaves_as_a_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut bitmap = Bitmap::default();
            let mut model = BTreeSet::new();
            for _ in 0..5 {
                let start = rng.usize(..60);
                let bits = start..start + rng.usize(..20);
                let added = bits.clone().filter(|&bit| model.insert(bit)).count();
                assert_eq!(bitmap.insert(bits), added);
            }
            assert_eq!(bitmap.count(), model.len());
            assert!((0..100).all(|bit| bitmap.contains(bit) == model.contains(&bit)));
        }
    }
}
