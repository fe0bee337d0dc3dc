//! A sorted map for places where there is mostly one entry, and there are very many maps.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::mem;

/// A `BTreeMap` takes room for eleven entries with its first. This takes none before its second.
#[derive(Default)]
pub(crate) enum Few<K, V> {
    #[default]
    None,
    One(K, V),
    #[expect(clippy::box_collection, reason = "so that it is no larger than one entry")]
    Many(Box<BTreeMap<K, V>>),
}

impl<K: Ord, V> Few<K, V> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn get<Q: Ord + ?Sized>(&self, wanted: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::None => None,
            Self::One(key, value) => (key.borrow() == wanted).then_some(value),
            Self::Many(map) => map.get(wanted),
        }
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        *self = match mem::take(self) {
            Self::None => Self::One(key, value),
            Self::One(first, _) if first == key => Self::One(first, value),
            Self::One(first, its) => Self::Many(Box::new([(first, its), (key, value)].into())),
            Self::Many(mut map) => {
                map.insert(key, value);
                Self::Many(map)
            }
        };
    }

    pub(crate) fn remove<Q: Ord + ?Sized>(&mut self, wanted: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.remove_entry(wanted).map(|(_, value)| value)
    }

    pub(crate) fn remove_entry<Q: Ord + ?Sized>(&mut self, wanted: &Q) -> Option<(K, V)>
    where
        K: Borrow<Q>,
    {
        let removed;
        (removed, *self) = match mem::take(self) {
            Self::One(key, value) if key.borrow() == wanted => (Some((key, value)), Self::None),
            Self::Many(mut map) => {
                let removed = map.remove_entry(wanted);
                (removed, if map.is_empty() { Self::None } else { Self::Many(map) })
            }
            unchanged => (None, unchanged),
        };
        removed
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(key, value) => (Some((key, value)), None),
            Self::Many(map) => (None, Some(&**map)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    #[inline]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut few, mut model) = (Few::default(), BTreeMap::new());
        for value in 0..2000 {
            let key = rng.u8(..3);
            if rng.bool() {
                few.insert(key, value);
                model.insert(key, value);
            } else {
                assert_eq!(few.remove(&key), model.remove(&key));
            }
            assert!(few.iter().eq(&model));
            assert_eq!((few.len(), few.get(&1)), (model.len(), model.get(&1)));
        }
    }
}
