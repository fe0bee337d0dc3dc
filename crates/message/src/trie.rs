//! Patterns of words with wildcards, matched all at once in one pass over a key.

use std::mem;
use std::ops::{Index, IndexMut};

use slab::Slab;
use smallvec::SmallVec;

use crate::slot_index::{SlotIndex, narrow_slot};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Word<'a> {
    Literal(&'a [u8]),
    /// Exactly one word.
    One,
    /// Any number of words, or none.
    Many,
}

type NodeId = u32;

const ROOT: NodeId = 0;

/// Nodes lie in a slab and nothing here recurses, so a pattern's depth cannot overflow the stack.
pub(super) struct Trie<T> {
    nodes: Nodes<T>,
    /// The literal nodes by their parent and word, except for each parent's `first`.
    literals: SlotIndex,
}

struct Nodes<T>(Slab<Node<T>>);

#[derive(Default)]
struct Node<T> {
    parent: NodeId,
    word: SmallVec<[u8; 16]>,
    /// The wildcard children, or [`ROOT`] where there is none.
    one: NodeId,
    many: NodeId,
    /// One literal child, or [`ROOT`]. Most nodes have no other, so need no hash.
    first: NodeId,
    children: u32,
    is_many: bool,
    value: T,
}

type States = SmallVec<[NodeId; 8]>;

impl<T> Index<NodeId> for Nodes<T> {
    type Output = Node<T>;

    #[inline]
    fn index(&self, at: NodeId) -> &Node<T> {
        &self.0[at as usize]
    }
}

impl<T> IndexMut<NodeId> for Nodes<T> {
    fn index_mut(&mut self, at: NodeId) -> &mut Node<T> {
        &mut self.0[at as usize]
    }
}

impl<T: Default> Default for Trie<T> {
    fn default() -> Self {
        let mut nodes = Slab::with_capacity(1);
        nodes.insert(Node::default());
        Self { nodes: Nodes(nodes), literals: SlotIndex::default() }
    }
}

impl<T: Default> Trie<T> {
    /// Changes the value of `pattern`. If the value then `is_unused`, the pattern is removed.
    pub(super) fn update<'a>(
        &mut self,
        pattern: impl Iterator<Item = Word<'a>>,
        change: impl FnOnce(&mut T),
        is_unused: impl Fn(&T) -> bool,
    ) {
        let mut at = pattern.fold(ROOT, |parent, word| self.child(parent, word));
        change(&mut self.nodes[at].value);
        while at != ROOT && self.nodes[at].children == 0 && is_unused(&self.nodes[at].value) {
            at = self.remove_leaf(at);
        }
    }

    /// Gives `found` the values of the patterns that match `words`.
    #[inline]
    pub(super) fn matches<'a>(
        &self,
        mut words: impl Iterator<Item = &'a [u8]>,
        mut found: impl FnMut(&T),
    ) {
        let mut at = ROOT;
        // As far as no pattern has a `#`, and none a `*` beside a word, there is only one way.
        while self.nodes[at].many == ROOT {
            let Some(word) = words.next() else { return found(&self.nodes[at].value) };
            at = match (self.nodes[at].one, self.literal(at, word)) {
                (ROOT, None) => return,
                (ROOT, Some(only)) | (only, None) => only,
                (one, Some(literal)) => return self.match_from(&[one, literal], words, found),
            };
        }
        self.match_from(&[at], words, found);
    }

    fn match_from<'a>(
        &self,
        starts: &[NodeId],
        words: impl Iterator<Item = &'a [u8]>,
        found: impl FnMut(&T),
    ) {
        let mut both = [States::new(), States::new()];
        let [mut states, mut next] = both.each_mut();
        for at in starts {
            self.enter(*at, states);
        }
        for word in words {
            while let Some(at) = states.pop() {
                let node = &self.nodes[at];
                if node.is_many {
                    next.push(at);
                }
                if node.one != ROOT {
                    self.enter(node.one, next);
                }
                if let Some(child) = self.literal(at, word) {
                    self.enter(child, next);
                }
            }
            // Each node is followed once, however many ways lead to it, so nothing backtracks.
            if next.len() > 1 {
                next.sort_unstable();
                next.dedup();
            }
            mem::swap(&mut states, &mut next);
            if states.is_empty() {
                break;
            }
        }
        states.iter().map(|at| &self.nodes[*at].value).for_each(found);
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.nodes.0.iter().map(|(_, node)| &node.value)
    }

    #[inline]
    fn enter(&self, at: NodeId, states: &mut States) {
        states.push(at);
        if self.nodes[at].many != ROOT {
            states.push(self.nodes[at].many);
        }
    }

    #[inline]
    fn literal(&self, parent: NodeId, word: &[u8]) -> Option<NodeId> {
        let Node { children, one, many, first, .. } = self.nodes[parent];
        if first != ROOT && *self.nodes[first].word == *word {
            return Some(first);
        } else if children
            == [one, many, first].iter().map(|it| u32::from(*it != ROOT)).sum::<u32>()
        {
            return None;
        }
        let is_it = |at| self.nodes.0[at].parent == parent && *self.nodes.0[at].word == *word;
        self.literals.find((parent, word), is_it).map(narrow_slot)
    }

    fn child(&mut self, parent: NodeId, word: Word) -> NodeId {
        let known = match word {
            Word::Literal(word) => self.literal(parent, word).unwrap_or(ROOT),
            Word::One => self.nodes[parent].one,
            // `#.#` is `#`.
            Word::Many if self.nodes[parent].is_many => parent,
            Word::Many => self.nodes[parent].many,
        };
        if known != ROOT {
            return known;
        }
        let node = Node { parent, is_many: word == Word::Many, ..Node::default() };
        let at = narrow_slot(self.nodes.0.insert(node));
        self.nodes[parent].children += 1;
        match word {
            Word::One => self.nodes[parent].one = at,
            Word::Many => self.nodes[parent].many = at,
            Word::Literal(word) => {
                self.nodes[at].word = word.into();
                match &mut self.nodes[parent].first {
                    first @ &mut ROOT => *first = at,
                    _ => self.literals.insert((parent, word), at as usize),
                }
            }
        }
        at
    }

    /// Removes a node that has no children, and returns its parent.
    fn remove_leaf(&mut self, at: NodeId) -> NodeId {
        let leaf = self.nodes.0.remove(at as usize);
        let parent = &mut self.nodes[leaf.parent];
        parent.children -= 1;
        if parent.one == at {
            parent.one = ROOT;
        } else if parent.many == at {
            parent.many = ROOT;
        } else if parent.first == at {
            parent.first = ROOT;
        } else {
            self.literals.remove((leaf.parent, &*leaf.word), at as usize);
        }
        leaf.parent
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn is_match(pattern: &[Word], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([], key) => key.is_empty(),
            ([Word::Many, rest @ ..], key) => (0..=key.len()).any(|n| is_match(rest, &key[n..])),
            ([word, rest @ ..], [first, key @ ..]) => {
                [Word::One, Word::Literal(first)].contains(word) && is_match(rest, key)
            }
            (_, []) => false,
        }
    }

    /// Only a match that is linear in the key ends: one that is quadratic takes 10¹⁰ steps.
    #[test]
    fn many_wildcards_take_one_pass_over_a_long_key() {
        let mut trie = Trie::<u8>::default();
        let [a, x] = [b"a", b"x"].map(|it| Word::Literal(it));
        for (number, piece) in
            (1..).zip([[Word::Many; 2], [Word::Many, a], [Word::Many, Word::One]])
        {
            trie.update(piece.repeat(6).into_iter().chain([x]), |it| *it = number, |_| false);
        }
        for (last, expected) in [("x", &[1, 2, 3][..]), ("y", &[])] {
            let key = std::iter::repeat_n("a", 100_000).chain([last]).map(str::as_bytes);
            let mut found = Vec::new();
            trie.matches(key, |it| found.extend((*it > 0).then_some(*it)));
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn it_agrees_with_backtracking_and_leaves_no_nodes_behind() {
        let mut rng = fastrand::Rng::with_seed(1);
        let words = [Word::Literal(b"a"), Word::Literal(b""), Word::One, Word::Many];
        let patterns: Vec<Vec<_>> = (0..300)
            .map(|_| (0..rng.usize(..6)).map(|_| words[rng.usize(..4)]).collect())
            .collect();
        let mut trie = Trie::<BTreeSet<usize>>::default();
        for (n, pattern) in patterns.iter().enumerate() {
            trie.update(pattern.iter().copied(), |set| assert!(set.insert(n)), BTreeSet::is_empty);
        }
        for (n, pattern) in patterns.iter().enumerate() {
            let key: Vec<_> =
                (0..rng.usize(..7)).map(|_| ["a", "b", ""][rng.usize(..3)].as_bytes()).collect();
            let mut found = Vec::<usize>::new();
            trie.matches(key.iter().copied(), |set| found.extend(set));
            found.sort_unstable();
            let expected = (n..patterns.len()).filter(|it| is_match(&patterns[*it], &key));
            assert_eq!(found, expected.collect::<Vec<_>>(), "{key:?}");
            trie.update(pattern.iter().copied(), |set| assert!(set.remove(&n)), BTreeSet::is_empty);
        }
        assert_eq!(trie.nodes.0.len(), 1);
        assert!(trie.literals.is_empty());
    }
}
