//! Messages that are stored in entries, and have lately been written or read. So the many clients
//! that ask for one at about the same time share one copy in memory.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::HashMap;

/// About what the cache spends on a message besides the message itself.
const OVERHEAD: usize = 128;

/// The oldest messages give way to new ones. The newest stays even if it alone is over the limit.
pub(crate) struct MessageCache<K, V> {
    max_weight: usize,
    weight: usize,
    by_key: HashMap<K, Cached<V>>,
    keys_by_age: BTreeMap<u64, K>,
}

struct Cached<V> {
    value: V,
    weight: usize,
    serial: u64,
}

impl<K: Copy + Eq + Hash, V> MessageCache<K, V> {
    pub(crate) fn new(max_weight: usize) -> Self {
        Self { max_weight, weight: 0, by_key: HashMap::new(), keys_by_age: BTreeMap::new() }
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.by_key.get(key).map(|it| &it.value)
    }

    pub(crate) fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        let weight = weight + OVERHEAD;
        while self.weight + weight > self.max_weight
            && let Some((_, oldest)) = self.keys_by_age.pop_first()
        {
            self.remove(&oldest);
        }
        let serial = self.keys_by_age.last_key_value().map_or(0, |(last, _)| last + 1);
        self.keys_by_age.insert(serial, key);
        self.by_key.insert(key, Cached { value, weight, serial });
        self.weight += weight;
    }

    pub(crate) fn remove(&mut self, key: &K) {
        if let Some(Cached { weight, serial, .. }) = self.by_key.remove(key) {
            self.keys_by_age.remove(&serial);
            self.weight -= weight;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_newest_that_fit_and_at_least_one() {
        let mut cache = MessageCache::new(3 * (OVERHEAD + 10));
        let keys = |cache: &MessageCache<u8, ()>| {
            (0..9).filter(|key| cache.get(key).is_some()).collect::<Vec<_>>()
        };
        for key in [0, 1, 2, 0, 3] {
            cache.insert(key, (), 10);
        }
        assert_eq!(keys(&cache), [0, 2, 3]);
        cache.insert(4, (), 1000);
        assert_eq!(keys(&cache), [4]);
        cache.insert(5, (), 10);
        cache.remove(&5);
        assert_eq!((keys(&cache), cache.weight), (vec![], 0));
    }
}
