//! The catalogue's tables of queues. They take their keys from the queues, and keep no copy.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use ferrymq_message::SlotIndex;
use ferrymq_queue::QueueHandle;
use ferrymq_store::Id;
use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;

/// Whoever goes through all queues, bindings or connections holds their lock for this many at a
/// time.
pub const CHUNK_LEN: usize = 256;

/// The queues of one virtual host.
#[derive(Default)]
pub struct VhostQueues {
    /// A queue keeps its slot, so a pass in chunks misses none that is there throughout.
    slots: Slab<QueueHandle>,
    by_name: SlotIndex,
    /// The slots of exclusive queues, after the serials of their owners.
    by_owner: BTreeSet<(u64, usize)>,
}

impl VhostQueues {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, name: &str) -> Option<&QueueHandle> {
        self.slot_of(name).map(|slot| &self.slots[slot])
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.slot_of(name).is_some()
    }

    pub fn values(&self) -> impl Iterator<Item = &QueueHandle> {
        self.slots.iter().map(|(_, queue)| queue)
    }

    /// The queues of one chunk of the slots. `None` after the last chunk.
    pub fn chunk(&self, number: usize) -> Option<Vec<&QueueHandle>> {
        let slots = number * CHUNK_LEN..self.slots.capacity().min((number + 1) * CHUNK_LEN);
        (!slots.is_empty()).then(|| slots.filter_map(|slot| self.slots.get(slot)).collect())
    }

    /// The exclusive queues of a gateway, the oldest first.
    pub fn owned_by(&self, owner: Id) -> Vec<QueueHandle> {
        let slots = self.by_owner.range((owner.serial, 0)..=(owner.serial, usize::MAX));
        let queues = slots.map(|(_, slot)| &self.slots[*slot]);
        let mut owned: Vec<_> = queues.filter(|it| it.owner == Some(owner)).cloned().collect();
        owned.sort_unstable();
        owned
    }

    /// Adds a queue, or replaces the one of its name.
    pub(crate) fn insert(&mut self, queue: QueueHandle) {
        self.remove(&queue.name);
        let slot = self.slots.insert(queue);
        let queue = &self.slots[slot];
        self.by_name.insert(&*queue.name, slot);
        if let Some(owner) = queue.owner {
            self.by_owner.insert((owner.serial, slot));
        }
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<QueueHandle> {
        let slot = self.slot_of(name)?;
        self.by_name.remove(name, slot);
        let queue = self.slots.remove(slot);
        if let Some(owner) = queue.owner {
            self.by_owner.remove(&(owner.serial, slot));
        }
        Some(queue)
    }

    fn slot_of(&self, name: &str) -> Option<usize> {
        self.by_name.find(name, |slot| *self.slots[slot].name == *name)
    }
}

/// The queues of all virtual hosts. No client chooses an id, so the hash may be a fast one.
#[derive(Default)]
pub struct QueuesById {
    queues: HashTable<QueueHandle>,
    hasher: DefaultHashBuilder,
}

impl QueuesById {
    pub fn get(&self, id: &Id) -> Option<&QueueHandle> {
        self.queues.find(self.hasher.hash_one(id), |it| it.id == *id)
    }

    pub fn values(&self) -> impl Iterator<Item = &QueueHandle> {
        self.queues.iter()
    }

    pub(crate) fn insert(&mut self, queue: QueueHandle) {
        let hash = |queue: &QueueHandle| self.hasher.hash_one(queue.id);
        self.queues.entry(hash(&queue), |it| *it == queue, hash).insert(queue);
    }

    pub(crate) fn remove(&mut self, id: &Id) {
        if let Ok(found) = self.queues.find_entry(self.hasher.hash_one(id), |it| it.id == *id) {
            found.remove();
        }
    }
}
