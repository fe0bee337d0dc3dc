//! The bindings of a federated exchange, and which of them its upstream has yet to hear of.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::iter;

use ferrymq_catalog::Binding;
use ferrymq_message::{MAX_NAME_LEN, TableBuf};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Bindings that differ only in where they lead are one binding upstream.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Criteria {
    pub key: Box<str>,
    pub arguments: TableBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Bind,
    Unbind,
}

#[derive(Default)]
pub(crate) struct BindingWatch {
    state: Mutex<State>,
    pub has_changes: Notify,
}

/// Two changes that undo each other leave nothing, so a slow upstream costs no more memory than the
/// bindings do.
#[derive(Default)]
struct State {
    counts: BTreeMap<Criteria, usize>,
    to_bind: BTreeSet<Criteria>,
    to_unbind: BTreeSet<Criteria>,
}

impl Criteria {
    /// Only an MQTT filter can be too long for AMQP, and `#` brings all that it matches.
    fn of(binding: &Binding) -> Self {
        let key = binding.key();
        let key = if key.len() > MAX_NAME_LEN { "#" } else { &key };
        Self { key: key.into(), arguments: binding.portable_arguments() }
    }
}

impl BindingWatch {
    pub(crate) fn add(&self, binding: &Binding) {
        let State { counts, to_bind, to_unbind } = &mut *self.state.lock();
        let criteria = Criteria::of(binding);
        let count = counts.entry(criteria.clone()).or_default();
        *count += 1;
        if *count == 1 && !to_unbind.remove(&criteria) {
            to_bind.insert(criteria);
            self.has_changes.notify_one();
        }
    }

    pub(crate) fn remove(&self, binding: &Binding) {
        let State { counts, to_bind, to_unbind } = &mut *self.state.lock();
        let Entry::Occupied(mut count) = counts.entry(Criteria::of(binding)) else { return };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            let (criteria, _) = count.remove_entry();
            if !to_bind.remove(&criteria) {
                to_unbind.insert(criteria);
                self.has_changes.notify_one();
            }
        }
    }

    pub(crate) fn all(&self) -> Vec<Criteria> {
        self.state.lock().counts.keys().cloned().collect()
    }

    /// New bindings come first, so that no message is missed where one replaces another.
    pub(crate) fn take_changes(&self, limit: usize) -> Vec<(Change, Criteria)> {
        let State { to_bind, to_unbind, .. } = &mut *self.state.lock();
        let bound = iter::from_fn(|| to_bind.pop_first()).map(|it| (Change::Bind, it));
        let unbound = iter::from_fn(|| to_unbind.pop_first()).map(|it| (Change::Unbind, it));
        bound.chain(unbound).take(limit).collect()
    }
}
