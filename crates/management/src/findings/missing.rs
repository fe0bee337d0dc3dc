//! Words for a queue or an exchange that is not there, with the name that may have been meant.

use std::cell::Cell;

use ferrymq_catalog::Catalog;
use ferrymq_message::near_miss::nearest_slip;

/// One name is compared with so many others, and all those of a request with so many in all.
const MAX_NAMES: usize = 10_000;
const MAX_COMPARISONS: usize = 20_000;

pub(super) struct MissingNames<'a> {
    catalog: &'a Catalog,
    comparisons_left: Cell<usize>,
}

impl<'a> MissingNames<'a> {
    pub(super) fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, comparisons_left: MAX_COMPARISONS.into() }
    }

    pub(super) fn no_exchange(&self, vhost: &str, name: &str) -> String {
        let names = || self.catalog.exchanges(vhost).into_iter().map(|it| it.name);
        format!("there is no exchange “{name}”.{}", self.suggestion(name, names))
    }

    pub(super) fn no_queue(&self, vhost: &str, name: &str) -> String {
        let names = || self.catalog.listed_queues(vhost).map(|it| it.name.clone());
        format!("there is no queue “{name}”.{}", self.suggestion(name, names))
    }

    /// A sentence that offers the one of `names` that `typed` is a slip for, or else nothing.
    fn suggestion<I>(&self, typed: &str, names: impl FnOnce() -> I) -> String
    where
        I: Iterator<Item: AsRef<str>>,
    {
        let left = &self.comparisons_left;
        if left.get() == 0 {
            return String::new();
        }
        let compared =
            names().take(left.get().min(MAX_NAMES)).inspect(|_| left.update(|it| it - 1));
        let meant = nearest_slip(typed, compared);
        meant.map(|it| format!(" Was “{}” meant?", it.as_ref())).unwrap_or_default()
    }
}
