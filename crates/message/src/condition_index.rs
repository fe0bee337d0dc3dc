//! Finding the few bindings that a message's headers may satisfy, without trying all.
//!
//! The index gives candidates, and the caller still tries each. So it may give too many, as when two
//! terms share a hash, but never too few.

use std::hash::{DefaultHasher, Hash, Hasher};

use hashbrown::HashMap;

use crate::small_map::SmallMap;

/// The hash of one fact about a message, such as that a header has some value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u64);

/// Terms of which a message must have at least one.
pub type Clause = Vec<Term>;

impl Term {
    pub(crate) fn new(name: &[u8], value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (name, value).hash(&mut hasher);
        Self(hasher.finish())
    }

    /// The term of a number. Zero and negative zero are equal.
    pub(crate) fn of_float(name: &[u8], value: f64) -> Self {
        Self::new(name, (value + 0.0).to_bits())
    }
}

/// Each item has clauses that a message must all satisfy, and is entered under one of them.
pub struct ConditionIndex<T> {
    unconditional: SmallMap<T, ()>,
    /// The map is boxed and never empty, since most indexes have none.
    by_term: Option<Box<HashMap<Term, SmallMap<T, ()>>>>,
}

impl<T> Default for ConditionIndex<T> {
    fn default() -> Self {
        Self { unconditional: SmallMap::None, by_term: None }
    }
}

impl<T: Ord + Clone> ConditionIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.unconditional.is_empty() && !self.has_conditions()
    }

    /// Whether the candidates depend on the message.
    pub fn has_conditions(&self) -> bool {
        self.by_term.is_some()
    }

    /// Adds an item that is not there, under the clause that it shares with the fewest others.
    pub fn insert(&mut self, item: &T, clauses: &[Clause]) {
        let sharing = |term| Some(self.by_term.as_ref()?.get(term)?.len());
        let clauses = clauses.iter().filter(|clause| !clause.is_empty());
        match clauses.min_by_key(|clause| clause.iter().filter_map(sharing).sum::<usize>()) {
            None => self.unconditional.insert(item.clone(), ()),
            Some(clause) => {
                let by_term = self.by_term.get_or_insert_default();
                for term in clause {
                    by_term.entry(*term).or_default().insert(item.clone(), ());
                }
            }
        }
    }

    /// Removes an item, given the clauses that it was added with.
    pub fn remove(&mut self, item: &T, clauses: &[Clause]) {
        self.unconditional.remove(item);
        let Some(by_term) = &mut self.by_term else { return };
        for term in clauses.iter().flatten() {
            if by_term.get_mut(term).is_some_and(|it| it.remove(item).is_some() && it.is_empty()) {
                by_term.remove(term);
            }
        }
        self.by_term.take_if(|it| it.is_empty());
    }

    /// Gives `found` each item once.
    pub fn for_each(&self, found: impl FnMut(&T)) {
        let conditional = self.by_term.iter().flat_map(|it| it.values());
        self.for_each_with(conditional, found);
    }

    /// Gives `found` each item, once, that a message with these terms may satisfy.
    #[inline]
    pub fn candidates<'a>(&self, terms: impl FnOnce() -> &'a [Term], found: impl FnMut(&T)) {
        match &self.by_term {
            None => self.unconditional.keys().for_each(found),
            Some(by_term) => {
                // A header may be repeated, and must not bring its items each time.
                let mut terms: Vec<_> =
                    terms().iter().filter(|it| by_term.contains_key(*it)).collect();
                terms.sort_unstable();
                terms.dedup();
                self.for_each_with(terms.into_iter().filter_map(|it| by_term.get(it)), found);
            }
        }
    }

    fn for_each_with<'a>(
        &'a self,
        conditional: impl Iterator<Item = &'a SmallMap<T, ()>>,
        found: impl FnMut(&T),
    ) {
        let mut items: Vec<_> = conditional.flat_map(SmallMap::keys).collect();
        items.sort_unstable();
        items.dedup();
        self.unconditional.keys().chain(items).for_each(found);
    }
}
