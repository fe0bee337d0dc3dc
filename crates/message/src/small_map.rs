//! A sorted map for places where there is mostly one entry, and there are very many maps.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::mem;

/// A `BTreeMap` takes room for eleven entries with its first. This takes none before its second.
#[derive(Default)]
pub enum SmallMap<K, V> {
    #[default]
    None,
    One(K, V),
    /// The map is boxed, so that this is no larger than one entry.
    Many(Box<BTreeMap<K, V>>),
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get<Q: Ord + ?Sized>(&self, wanted: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::None => None,
            Self::One(key, value) => (key.borrow() == wanted).then_some(value),
            Self::Many(map) => map.get(wanted),
        }
    }

    pub fn insert(&mut self, key: K, value: V) {
        *self = match mem::take(self) {
            Self::None => Self::One(key, value),
            Self::One(first, _) if first == key => Self::One(first, value),
            Self::One(first, first_value) => {
                Self::Many(Box::new([(first, first_value), (key, value)].into()))
            }
            Self::Many(mut map) => {
                map.insert(key, value);
                Self::Many(map)
            }
        };
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, wanted: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.remove_entry(wanted).map(|(_, value)| value)
    }

    pub fn remove_entry<Q: Ord + ?Sized>(&mut self, wanted: &Q) -> Option<(K, V)>
    where
        K: Borrow<Q>,
    {
        let (removed, rest) = match mem::take(self) {
            Self::One(key, value) if key.borrow() == wanted => (Some((key, value)), Self::None),
            Self::Many(mut map) => {
                let removed = map.remove_entry(wanted);
                (removed, if map.is_empty() { Self::None } else { Self::Many(map) })
            }
            unchanged => (None, unchanged),
        };
        *self = rest;
        removed
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(key, value) => (Some((key, value)), None),
            Self::Many(map) => (None, Some(&**map)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut small = SmallMap::default();
        let mut model = BTreeMap::new();
        for value in 0..2000 {
            let key = rng.u8(..3);
            if rng.bool() {
                small.insert(key, value);
                model.insert(key, value);
            } else {
                assert_eq!(small.remove(&key), model.remove(&key));
            }
            assert!(small.iter().eq(&model));
            assert_eq!((small.len(), small.get(&1)), (model.len(), model.get(&1)));
        }
    }
}
