//! Samples of the addresses at which messages have lately found no queue.
//!
//! A route gives a sample every few seconds, and all routes together a few hundred a second. So
//! nearly every such message costs one comparison.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_access::Principal;
use ferrymq_message::{Message, MessageParts, Timestamp};
use lru::LruCache;
use parking_lot::Mutex;

use crate::core::Core;
use crate::trace::{TraceScope, TriedBinding, trace};

const MAX_SAMPLES: NonZeroUsize = NonZeroUsize::new(500).unwrap();
/// A longer topic is not sampled.
pub(crate) const MAX_SAMPLED_KEY: usize = 1024;
const REMEMBERED: Duration = Duration::from_secs(600);
/// Each sample spends this many milliseconds, and spending may run so far ahead of the clock.
const SAMPLE_MS: u64 = 5;
const CREDIT_MS: u64 = 500;
/// One report compares samples with so many bindings in all, the newest samples first.
const MAX_COMPARISONS: usize = 50_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UnroutableAddress {
    pub vhost: Arc<str>,
    pub exchange: Arc<str>,
    pub key: Box<str>,
    /// The topic as written, if the message came in by MQTT.
    pub topic: Option<Box<str>>,
}

#[derive(Clone)]
pub struct UnroutableSample {
    pub address: UnroutableAddress,
    /// Whether another message at that address might find a queue.
    pub depends_on_properties: bool,
    pub publisher: Principal,
    pub client_id: Option<Arc<str>>,
    /// `None` if the publisher has no connection, but has made a request over HTTP.
    pub address_of_publisher: Option<SocketAddr>,
    pub time: Timestamp,
}

pub struct Unroutable {
    pub sample: UnroutableSample,
    pub nearest: Option<TriedBinding>,
}

/// A topic with no subscriber loses nothing, and is so usual that its samples would crowd out the
/// others.
#[derive(Default)]
pub(crate) struct UnroutableSamples {
    pub losses: Samples,
    pub topics: Samples,
}

pub(crate) struct Samples {
    spent_until: AtomicU64,
    by_address: Mutex<LruCache<UnroutableAddress, UnroutableSample>>,
}

impl Default for Samples {
    fn default() -> Self {
        Self { spent_until: 0.into(), by_address: Mutex::new(LruCache::sparse(MAX_SAMPLES)) }
    }
}

impl Samples {
    /// Whether a sample may be taken now, which this then counts.
    pub(crate) fn admit(&self, now: Timestamp) -> bool {
        let ahead = self.spent_until.load(Ordering::Relaxed).saturating_sub(now.0);
        // Further ahead than that, the clock has been set back.
        if (CREDIT_MS..2 * CREDIT_MS).contains(&ahead) {
            return false;
        }
        self.spent_until.store(now.0 + ahead.min(CREDIT_MS) + SAMPLE_MS, Ordering::Relaxed);
        true
    }

    pub(crate) fn add(&self, sample: UnroutableSample) {
        self.by_address.lock().put(sample.address.clone(), sample);
    }

    fn recent(&self, now: Timestamp) -> Vec<UnroutableSample> {
        let samples = self.by_address.lock();
        samples
            .iter()
            .map(|(_, it)| it)
            .filter(|it| now.since(it.time) < REMEMBERED)
            .cloned()
            .collect()
    }
}

impl Core {
    /// The sampled addresses that still lead to no queue, the newest first. A topic is among them
    /// only if a binding looks as if it was meant for it.
    pub fn recent_unroutable(
        &self,
        is_wanted: impl Fn(&UnroutableSample) -> bool,
    ) -> Vec<Unroutable> {
        let mut comparisons = MAX_COMPARISONS;
        let mut examine = |samples: &Samples| -> Vec<_> {
            let wanted = samples.recent(self.now()).into_iter().filter(&is_wanted);
            wanted.filter_map(|sample| self.examine(sample, &mut comparisons)).collect()
        };
        let mut found = examine(&self.unroutable.losses);
        let has_slip = |it: &Unroutable| it.nearest.as_ref().is_some_and(TriedBinding::is_slip);
        found.extend(examine(&self.unroutable.topics).into_iter().filter(has_slip));
        found
    }

    /// Routes the sample anew. It has no properties, so where those decide it stands as it is.
    fn examine(&self, sample: UnroutableSample, comparisons: &mut usize) -> Option<Unroutable> {
        let UnroutableAddress { vhost, exchange, key, topic } = &sample.address;
        let bindings = self.catalog.read().vhost(vhost).ok()?.binding_count();
        if sample.depends_on_properties {
            return Some(Unroutable { sample, nearest: None });
        }
        let may_compare = bindings <= *comparisons;
        if may_compare {
            *comparisons -= bindings;
        }
        let scope = TraceScope { max_matches: 1, max_misses: may_compare.into(), toward: None };
        let message = Message::new(&MessageParts {
            key: if topic.is_some() { &[] } else { key.as_bytes() },
            mqtt_topic: topic.as_deref().unwrap_or_default().as_bytes(),
            ..MessageParts::default()
        });
        let trace = trace(&self.catalog, vhost, exchange, &message, scope).ok()?;
        let tried = trace.hops.into_iter().flat_map(|it| it.bindings);
        let nearest = tried.filter(|it| it.reason.is_some()).min_by_key(|it| it.verdict);
        trace.queues.is_empty().then_some(Unroutable { sample, nearest })
    }
}
