//! Which samples still find no queue, and the binding that comes nearest to each.

use std::sync::Arc;

use crate::core::Core;
use crate::trace::{Hop, TraceScope, TriedBinding, trace, trace_among};
use crate::unroutable::{Entry, Samples, UnroutableAddress, UnroutableSample, Verdict};

/// One report compares samples with so many bindings in all. The next goes on with the others.
const MAX_COMPARISONS: usize = 50_000;

pub struct Unroutable {
    pub sample: UnroutableSample,
    pub nearest: Option<Arc<TriedBinding>>,
}

/// A sample that still leads to no queue.
struct Lost<'a> {
    entry: Entry,
    samples: &'a Samples,
    /// The exchanges whose bindings it passes.
    way: Vec<Hop>,
}

impl Core {
    /// The sampled addresses that still lead to no queue, the newest first. A topic is among them
    /// only if a binding was evidently meant for it.
    pub fn recent_unroutable(
        &self,
        is_wanted: impl Fn(&UnroutableSample) -> bool,
    ) -> Vec<Unroutable> {
        let generation = self.catalog.generation();
        let [mut losses, mut topics] =
            [&self.unroutable.losses, &self.unroutable.topics].map(|samples| {
                let wanted =
                    samples.recent(self.now()).into_iter().filter(|it| is_wanted(&it.sample));
                Vec::from_iter(wanted.filter_map(|entry| self.route_anew(entry, samples)))
            });
        // Subscribers come and go all the time, so a verdict stands until its turn comes again.
        let compared_in = |it: &Lost| it.entry.verdict.as_ref().map(|it| it.generation);
        let mut due: Vec<_> = losses.iter_mut().chain(&mut topics).collect();
        due.retain(|it| compared_in(it) < Some(generation));
        due.sort_by_key(|it| compared_in(it));
        let mut comparisons = MAX_COMPARISONS;
        for Lost { entry, samples, way } in due {
            let bindings = way.iter().map(|it| it.binding_count).sum();
            let Some(left) = comparisons.checked_sub(bindings) else { continue };
            comparisons = left;
            let nearest = self.nearest_binding(&entry.sample.address, way).map(Arc::new);
            entry.verdict = Some(Verdict { generation, nearest });
            samples.keep_verdict(entry);
        }
        topics.retain(|it| it.entry.has_slip());
        let found = losses.into_iter().chain(topics).map(|it| it.entry);
        found.map(|it| Unroutable { nearest: it.nearest().cloned(), sample: it.sample }).collect()
    }

    /// `None` if the sample now finds a queue, or its exchange is gone. It has no properties, so
    /// where those decide it stands as it is.
    fn route_anew<'a>(&self, mut entry: Entry, samples: &'a Samples) -> Option<Lost<'a>> {
        let address = &entry.sample.address;
        let UnroutableAddress { vhost, exchange, .. } = address;
        if !self.catalog.has_exchange(vhost, exchange) {
            return None;
        } else if entry.sample.depends_on_properties {
            return Some(Lost {
                entry: Entry { verdict: None, ..entry },
                samples,
                way: Vec::new(),
            });
        }
        let scope = TraceScope { max_matches: 0, max_misses: 0, toward: None };
        let trace = trace(&self.catalog, vhost, exchange, &address.message(), scope).ok()?;
        if entry.nearest().is_some_and(|it| !self.is_still_bound(vhost, it)) {
            entry.verdict = None;
        }
        (trace.queues.is_empty() && !trace.lacks_routes).then_some(Lost {
            entry,
            samples,
            way: trace.hops,
        })
    }

    fn is_still_bound(&self, vhost: &str, tried: &TriedBinding) -> bool {
        let Some(binding) = tried.handle.upgrade() else { return false };
        self.catalog.read().vhost(vhost).is_ok_and(|it| it.bindings.contains(&binding))
    }

    fn nearest_binding(&self, address: &UnroutableAddress, way: &[Hop]) -> Option<TriedBinding> {
        if way.is_empty() {
            return None;
        }
        let UnroutableAddress { vhost, exchange, .. } = address;
        let bindings_of = |hop: &Hop| {
            Some(
                self.catalog.read().vhost(vhost).ok()?.exchanges.get(&hop.exchange)?.all_bindings(),
            )
        };
        let candidates = way.iter().filter_map(bindings_of).flatten();
        let scope = TraceScope { max_matches: 1, max_misses: 1, toward: None };
        let trace =
            trace_among(&self.catalog, vhost, exchange, &address.message(), scope, candidates)
                .ok()?;
        let tried = trace.hops.into_iter().flat_map(|it| it.bindings);
        tried.filter(|it| it.reason.is_some()).min_by_key(|it| it.verdict)
    }
}
