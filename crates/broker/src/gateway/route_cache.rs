//! A gateway's cache of routes, each kept until an edit may have changed it.

use std::hash::BuildHasher;

use ferrymq_message::{Address, Refusal};
use ferrymq_task::Promise;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::gateway::requester::Requester;
use crate::gateway::routes::{Route, RouteName};

/// A gateway keeps no more routes than this, in no more memory. The bound also makes a fast hash
/// safe on keys that clients choose.
const MAX_ROUTES: usize = 1024;
const MAX_BYTES: usize = 256 << 10;
/// When this many routes have found no room, the cache starts anew, since the publisher may have
/// moved on.
const MAX_UNCACHED: usize = 16 * MAX_ROUTES;
/// A smaller cache keeps its outdated routes until they are used.
const MIN_PRUNED_LEN: usize = 16;

/// The cache is boxed, since many clients never publish.
#[derive(Default)]
pub(super) struct Routes(Option<Box<Cache>>);

#[derive(Default)]
struct Cache {
    /// The user's access is known to be unchanged up to this generation of the catalogue.
    checked_in: u64,
    /// The routes in the index, and then the last one that found no room there.
    known: Vec<CachedRoute>,
    bytes: usize,
    uncached: usize,
    /// How many routes were left when the outdated ones were last removed.
    pruned_len: usize,
    index: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// The route that was last used, since most publishers repeat themselves.
    last: usize,
    misses: u64,
    /// The partitions that the last message has lacked.
    load: Option<Promise>,
}

struct CachedRoute {
    route: Route,
    /// The route is known to hold up to this generation of the catalogue.
    checked_in: u64,
}

impl Routes {
    #[inline(always)]
    pub(super) fn get(
        &mut self,
        requester: &Requester,
        address: &Address,
    ) -> Result<&Route, Refusal> {
        let name = Route::name_of(address);
        let generation = requester.core.catalog.generation();
        let cache = match &mut self.0 {
            Some(cache) => cache,
            unset => unset.insert(Box::default()),
        };
        let last = cache.known.get(cache.last);
        if last.is_none_or(|it| it.checked_in != generation || !it.route.has_name(name)) {
            cache.last = cache.find_or_add(requester, address, name, generation)?;
        }
        Ok(&cache.known[cache.last].route)
    }

    pub(super) fn load(&self) -> Option<&Promise> {
        self.0.as_ref()?.load.as_ref()
    }

    pub(super) fn take_load(&mut self) -> Option<Promise> {
        self.0.as_mut()?.load.take()
    }

    pub(super) fn set_load(&mut self, load: Promise) {
        self.0.get_or_insert_default().load = Some(load);
    }

    pub(super) fn misses(&self) -> u64 {
        self.0.as_ref().map_or(0, |cache| cache.misses)
    }
}

impl Cache {
    fn find_or_add(
        &mut self,
        requester: &Requester,
        address: &Address,
        name: RouteName,
        generation: u64,
    ) -> Result<usize, Refusal> {
        if self.checked_in != generation {
            let generations = &requester.core.catalog.generations;
            let user = requester.principal.name();
            if generations.has_access_changed(&requester.vhost, user, self.checked_in) {
                self.clear();
            }
            self.checked_in = generation;
        }
        let hash = self.hasher.hash_one(name);
        let has_name = |at: &usize| self.known.get(*at).is_some_and(|it| it.route.has_name(name));
        let spare = self.index.len();
        let Some(at) = self.index.find(hash, has_name).copied().or(Some(spare).filter(has_name))
        else {
            return self.add(requester, address, hash);
        };
        let CachedRoute { route, checked_in } = &mut self.known[at];
        if *checked_in != generation && route.has_changed(requester, *checked_in) {
            return self.renew(requester, address, at, hash);
        }
        *checked_in = generation;
        Ok(at)
    }

    fn add(
        &mut self,
        requester: &Requester,
        address: &Address,
        hash: u64,
    ) -> Result<usize, Refusal> {
        self.misses += 1;
        if self.uncached == MAX_UNCACHED {
            self.clear();
        } else if self.index.len() >= MIN_PRUNED_LEN.max(2 * self.pruned_len) {
            self.prune(requester);
        }
        let at = self.index.len();
        if let Some(spare) = self.known.get_mut(at) {
            spare.route.reuse_for(requester, address)?;
            spare.checked_in = self.checked_in;
        } else {
            let route = Route::new(requester, address, self.known.last().map(|it| &it.route))?;
            // Most devices publish to one topic.
            self.known.reserve_exact(usize::from(at == 0));
            self.known.push(CachedRoute { route, checked_in: self.checked_in });
        }
        if at == MAX_ROUTES || self.bytes > MAX_BYTES {
            self.uncached += 1;
        } else {
            self.enter(at, hash);
        }
        Ok(at)
    }

    /// Finds an outdated route anew.
    fn renew(
        &mut self,
        requester: &Requester,
        address: &Address,
        at: usize,
        hash: u64,
    ) -> Result<usize, Refusal> {
        self.misses += 1;
        let CachedRoute { route, checked_in } = &mut self.known[at];
        let old_weight = route.weight();
        route.reuse_for(requester, address)?;
        *checked_in = self.checked_in;
        if at == self.index.len() {
            return Ok(at);
        }
        let of_others = self.bytes - old_weight;
        self.bytes = of_others + route.weight();
        if of_others <= MAX_BYTES || route.weight() <= old_weight {
            return Ok(at);
        }
        let grown = self.known.swap_remove(at);
        self.clear();
        self.known.push(grown);
        self.enter(0, hash);
        Ok(0)
    }

    /// Removes the outdated routes. Those of a responder, for one, lead to queues that are gone.
    fn prune(&mut self, requester: &Requester) {
        self.known.truncate(self.index.len());
        self.known.retain(|it| {
            it.checked_in == self.checked_in || !it.route.has_changed(requester, it.checked_in)
        });
        self.pruned_len = self.known.len();
        if self.known.len() < self.index.len() {
            self.index.clear();
            self.bytes = 0;
            for at in 0..self.known.len() {
                self.enter(at, self.hasher.hash_one(self.known[at].route.name()));
            }
        }
    }

    fn enter(&mut self, at: usize, hash: u64) {
        self.bytes += self.known[at].route.weight();
        self.index.insert_unique(hash, at, |at| self.hasher.hash_one(self.known[*at].route.name()));
    }

    fn clear(&mut self) {
        self.index.clear();
        self.known.clear();
        self.bytes = 0;
        self.uncached = 0;
        self.pruned_len = 0;
    }
}
