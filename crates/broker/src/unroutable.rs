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

use crate::trace::TriedBinding;

const MAX_SAMPLES: NonZeroUsize = NonZeroUsize::new(500).unwrap();
/// A longer topic is not sampled.
pub(crate) const MAX_SAMPLED_KEY: usize = 1024;
const REMEMBERED: Duration = Duration::from_secs(600);
/// Each sample spends this many milliseconds, and spending may run so far ahead of the clock.
const SAMPLE_MS: u64 = 5;
const CREDIT_MS: u64 = 500;
/// Up to so many samples with a slip are kept while newer ones make room.
const MAX_SPARED: usize = 50;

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

#[derive(Clone)]
pub(crate) struct Entry {
    pub sample: UnroutableSample,
    pub verdict: Option<Verdict>,
}

/// What came of comparing a sample with the bindings on its way.
#[derive(Clone)]
pub(crate) struct Verdict {
    /// The catalogue's generation at that time.
    pub generation: u64,
    pub nearest: Option<Arc<TriedBinding>>,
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
    by_address: Mutex<LruCache<UnroutableAddress, Entry>>,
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
        let mut entries = self.by_address.lock();
        let verdict = entries.pop(&sample.address).and_then(|it| it.verdict);
        if entries.len() == MAX_SAMPLES.get() {
            let mut oldest = entries.iter().rev().take(MAX_SPARED);
            let spare = oldest.find(|(_, it)| !it.has_slip() || !it.is_recent(sample.time));
            if let Some(address) = spare.map(|(address, _)| address.clone()) {
                entries.pop(&address);
            }
        }
        entries.put(sample.address.clone(), Entry { sample, verdict });
    }

    /// The newest is first.
    pub(crate) fn recent(&self, now: Timestamp) -> Vec<Entry> {
        let entries = self.by_address.lock();
        entries.iter().map(|(_, it)| it).filter(|it| it.is_recent(now)).cloned().collect()
    }

    pub(crate) fn keep_verdict(&self, of: &Entry) {
        if let Some(entry) = self.by_address.lock().peek_mut(&of.sample.address) {
            entry.verdict.clone_from(&of.verdict);
        }
    }
}

impl Entry {
    fn is_recent(&self, now: Timestamp) -> bool {
        now.since(self.sample.time) < REMEMBERED
    }

    pub(crate) fn nearest(&self) -> Option<&Arc<TriedBinding>> {
        self.verdict.as_ref()?.nearest.as_ref()
    }

    pub(crate) fn has_slip(&self) -> bool {
        self.nearest().is_some_and(|it| it.is_evident_slip())
    }
}

impl UnroutableAddress {
    /// A message to this address, with no properties.
    pub(crate) fn message(&self) -> Message {
        Message::new(&MessageParts {
            key: if self.topic.is_some() { &[] } else { self.key.as_bytes() },
            mqtt_topic: self.topic.as_deref().unwrap_or_default().as_bytes(),
            ..MessageParts::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Weak;

    use ferrymq_catalog::BindingInfo;
    use ferrymq_message::TableBuf;
    use ferrymq_message::near_miss::{KeyMiss, Wanted};

    use super::*;
    use crate::trace::BindingMatch;

    fn sample(key: &str) -> UnroutableSample {
        let (vhost, exchange) = ("/".into(), "amq.topic".into());
        UnroutableSample {
            address: UnroutableAddress { vhost, exchange, key: key.into(), topic: None },
            depends_on_properties: false,
            publisher: Principal::operator(),
            client_id: None,
            address_of_publisher: None,
            time: Timestamp(0),
        }
    }

    #[test]
    fn harmless_samples_do_not_crowd_out_a_slip() {
        let miss = KeyMiss { wanted: Wanted::Name("craeted"), given: "created".into() };
        let binding = BindingInfo {
            source: "amq.topic".into(),
            destination: "q".into(),
            is_to_queue: true,
            key: "craeted".into(),
            filter: None,
            arguments: TableBuf::default(),
        };
        let verdict = BindingMatch::Unmatched(miss.distance());
        let nearest = TriedBinding { binding, verdict, reason: None, handle: Weak::new() };
        let verdict = Some(Verdict { generation: 0, nearest: Some(nearest.into()) });
        let samples = Samples::default();
        samples.add(sample("created"));
        samples.keep_verdict(&Entry { sample: sample("created"), verdict });
        samples.add(sample("created"));
        (0..2 * MAX_SAMPLES.get()).for_each(|it| samples.add(sample(&it.to_string())));
        let kept = samples.recent(Timestamp(0));
        assert_eq!(kept.len(), MAX_SAMPLES.get());
        assert_eq!(kept.iter().filter(|it| it.has_slip()).count(), 1);
    }
}
