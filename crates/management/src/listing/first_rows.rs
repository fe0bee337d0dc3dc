//! The first rows of a list in some order, found without keeping or sorting the rest.

use std::cmp::Ordering;

/// Up to this many rows are kept beyond twice those that are wanted.
const SLACK: usize = 64;

pub(super) struct FirstRows<T, F> {
    rows: Vec<T>,
    wanted: usize,
    /// Whether the row at `wanted - 1` has no later one before it, and so is the one to beat.
    is_cut: bool,
    /// A total order, in which no two rows are equal.
    compare: F,
}

impl<T, F: Fn(&T, &T) -> Ordering> FirstRows<T, F> {
    pub(super) fn new(wanted: usize, compare: F) -> Self {
        Self { rows: Vec::new(), wanted: wanted.max(1), is_cut: false, compare }
    }

    pub(super) fn push(&mut self, row: T) {
        if self.is_cut && (self.compare)(&row, &self.rows[self.wanted - 1]).is_gt() {
            return;
        }
        self.rows.push(row);
        if self.rows.len() > self.wanted.saturating_mul(2).saturating_add(SLACK) {
            self.cut();
        }
    }

    /// The wanted rows in order, without the first `skipped`.
    pub(super) fn finish(mut self, skipped: usize) -> Vec<T> {
        self.cut();
        if (1..self.rows.len()).contains(&skipped) {
            self.rows.select_nth_unstable_by(skipped, &self.compare);
        }
        self.rows.drain(..skipped.min(self.rows.len()));
        self.rows.sort_unstable_by(&self.compare);
        self.rows
    }

    fn cut(&mut self) {
        if self.rows.len() > self.wanted {
            self.rows.select_nth_unstable_by(self.wanted - 1, &self.compare);
            self.rows.truncate(self.wanted);
            self.is_cut = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_page_of_a_sorted_list_and_keeps_little_more() {
        const LEN: usize = 1000;
        // A step that shares no factor with the length shuffles the rows.
        for step in [1, 7, 333, LEN - 1] {
            for (start, end) in
                [(0, 1), (0, 10), (90, 100), (995, 1005), (1000, 1010), (0, usize::MAX)]
            {
                let mut first = FirstRows::new(end, usize::cmp);
                for n in 0..LEN {
                    first.push(n * step % LEN);
                    assert!(first.rows.len() <= 2 * end.min(LEN) + SLACK);
                }
                assert_eq!(first.finish(start), Vec::from_iter(start..end.min(LEN)));
            }
        }
    }
}
