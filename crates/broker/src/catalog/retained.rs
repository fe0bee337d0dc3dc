//! Retained messages: the last one for each topic, and scans that pick them out a page at a time.

use std::collections::HashSet;
use std::collections::btree_map::{self, BTreeMap};
use std::iter;
use std::ops::Bound;
use std::sync::Arc;

use ferrymq_store::Records;
use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::codec::{Malformed, Put};
use crate::entry::{Entry, Kind};
use crate::queue::Batch;
use crate::routing::{HasPattern, OwnedPattern, Pattern, Subject, TopicIndex};
use crate::selector::Selector;
use crate::timers::Timer;
use crate::{Broker, Change, Discard, Message, topic};

/// One page of a scan looks at no more topics than this, and ends once it holds this many bytes.
const PAGE_TOPICS: usize = 1024;
const PAGE_BYTES: usize = 64 << 10;

/// A virtual host and a topic: the place of one retained message.
pub(crate) type Slot = (Arc<str>, String);

#[derive(Default)]
pub(crate) struct Retained(RwLock<Shelves>);

#[derive(Default)]
pub(crate) struct Shelves {
    /// For each virtual host, by [`sort_key`].
    topics: HashMap<Arc<str>, BTreeMap<Box<[u8]>, Kept>>,
    version: u64,
    /// In a cluster: the keys of entries that have changed here and are not saved yet. What other
    /// nodes say of them meanwhile is older.
    unshared: Mutex<HashSet<Vec<u8>>>,
}

fn entry_key(vhost: &str, topic: &str) -> Vec<u8> {
    Kind::Retained.key(&[vhost.as_bytes(), topic.as_bytes()])
}

struct Kept {
    message: Message,
    /// The MQTT client that published it.
    author: Option<Arc<str>>,
    version: u64,
    /// The version at which the topic last went from having no message to having one.
    since: u64,
    _expiry: Option<Box<Timer>>,
}

/// No topic has a NUL, so with that for `/` the topics below any level lie together.
fn sort_key(topic: &str) -> Box<[u8]> {
    topic.bytes().map(|byte| if byte == b'/' { 0 } else { byte }).collect()
}

impl Retained {
    /// The size of the messages of each virtual host. This looks at every one.
    pub(crate) fn bytes(&self) -> Vec<(Arc<str>, u64)> {
        let size = |kept: &Kept| kept.message.as_bytes().len() as u64;
        let shelves = self.0.read();
        let vhosts = shelves.topics.iter();
        vhosts.map(|(vhost, topics)| (vhost.clone(), topics.values().map(size).sum())).collect()
    }

    /// Logs what these topics hold now. Keep the guard until `records` are appended: then the log
    /// ends with the value that memory has, whichever of two publishers flushes last.
    pub(crate) fn save(
        &self,
        mut topics: Vec<Slot>,
        records: &mut Records,
    ) -> RwLockReadGuard<'_, Shelves> {
        topics.sort_unstable();
        topics.dedup();
        let (shelves, mut value) = (self.0.read(), Vec::new());
        let mut unshared = shelves.unshared.lock();
        for (vhost, topic) in topics {
            let key = entry_key(&vhost, &topic);
            unshared.remove(&key);
            match shelves.topics.get(&vhost).and_then(|topics| topics.get(&sort_key(&topic))) {
                Some(Kept { message, author, .. }) => {
                    value.clear();
                    value.put_varbytes(author.as_deref().unwrap_or_default().as_bytes());
                    value.put_varbytes(message.as_bytes());
                    records.put(&key, &value);
                }
                None => records.delete(&key),
            }
        }
        drop(unshared);
        shelves
    }
}

impl Broker {
    /// Keeps `message` for its topic, to be logged with `batch`. One with no body clears the topic.
    pub(crate) fn retain_if_asked(
        &self,
        vhost: &Arc<str>,
        message: &Message,
        author: Option<&Arc<str>>,
        batch: &mut Batch,
    ) {
        if !message.is_retained() || message.exchange() != self.settings.mqtt_exchange.as_bytes() {
            return;
        }
        if message.body().is_empty() {
            self.forget_retained(vhost, &message.topic(), batch);
        } else {
            let mut shelves = self.catalog.retained.0.write();
            self.shelve(&mut shelves, vhost, message.clone(), author.cloned());
            self.note_change(&mut shelves, vhost, message.topic().into_owned(), batch);
        }
    }

    fn note_change(
        &self,
        shelves: &mut Shelves,
        vhost: &Arc<str>,
        topic: String,
        batch: &mut Batch,
    ) {
        if self.cluster().is_some() {
            shelves.unshared.get_mut().insert(entry_key(vhost, &topic));
        }
        batch.retained.push((vhost.clone(), topic));
    }

    /// Clears a topic, to be logged with `batch`. Returns whether it had a message.
    pub(crate) fn forget_retained(&self, vhost: &Arc<str>, topic: &str, batch: &mut Batch) -> bool {
        let mut shelves = self.catalog.retained.0.write();
        self.note_change(&mut shelves, vhost, topic.to_owned(), batch);
        shelves.topics.get_mut(vhost).and_then(|topics| topics.remove(&sort_key(topic))).is_some()
    }

    pub(crate) fn forget_all_retained(&self, vhost: &str) {
        let mut shelves = self.catalog.retained.0.write();
        let all = shelves.topics.remove(vhost).unwrap_or_default();
        self.log_as_cleared(vhost, all.values().map(|kept| kept.message.topic().into_owned()));
    }

    /// Under the lock of the shelves.
    fn log_as_cleared(&self, vhost: &str, topics: impl Iterator<Item = String>) {
        if let Some(cluster) = self.cluster() {
            cluster.share_retained(topics.map(|topic| (vhost.into(), topic)).collect());
            return;
        }
        let mut records = Records::default();
        topics.for_each(|topic| records.delete(&entry_key(vhost, &topic)));
        self.log().append(&records);
    }

    pub(super) fn mirror_retained(&self, change: &Change) -> Result<(), Malformed> {
        let (mut entry, mut shelves) =
            (Entry::new(&change.key, &change.value)?, self.catalog.retained.0.write());
        if shelves.unshared.get_mut().contains(&change.key) {
            return Ok(());
        } else if !change.is_deletion {
            return self.shelve_entry(&mut shelves, entry);
        }
        let (vhost, key) = (entry.name()?, sort_key(entry.name()?));
        shelves.topics.get_mut(vhost).map(|topics| topics.remove(&key));
        Ok(())
    }

    pub(crate) fn recover_retained(&self, entry: Entry) -> Result<(), Malformed> {
        self.shelve_entry(&mut self.catalog.retained.0.write(), entry)
    }

    fn shelve_entry(&self, shelves: &mut Shelves, mut entry: Entry) -> Result<(), Malformed> {
        let author = Some(entry.text()?).filter(|it| !it.is_empty()).map(Into::into);
        let message = Message::decode(entry.value.bytes()?)?;
        self.shelve(shelves, &entry.name()?.into(), message, author);
        Ok(())
    }

    fn shelve(
        &self,
        shelves: &mut Shelves,
        vhost: &Arc<str>,
        message: Message,
        author: Option<Arc<str>>,
    ) {
        shelves.version += 1;
        let (topic, version) = (message.topic(), shelves.version);
        let expiry = message.expires().map(|due| {
            let (vhost, topic) = (vhost.clone(), topic.to_string());
            let expire = move |broker: &Arc<Self>| broker.expire_retained(&vhost, &topic, version);
            Box::new(self.shard.timers.set(due, expire))
        });
        let (key, topics) = (sort_key(&topic), shelves.topics.entry(vhost.clone()).or_default());
        let kept = Kept { message, author, version, since: version, _expiry: expiry };
        match topics.entry(key) {
            btree_map::Entry::Vacant(place) => _ = place.insert(kept),
            btree_map::Entry::Occupied(mut old) => {
                _ = old.insert(Kept { since: old.get().since, ..kept })
            }
        }
    }

    fn expire_retained(&self, vhost: &str, topic: &str, version: u64) {
        let (mut shelves, key) = (self.catalog.retained.0.write(), sort_key(topic));
        if let Some(topics) = shelves.topics.get_mut(vhost)
            && topics.get(&key).is_some_and(|kept| kept.version == version)
        {
            topics.remove(&key);
            let place = format_args!("the retained messages of vhost '{vhost}'");
            self.shard.discards.note(Discard::Expired, 1, place);
            self.log_as_cleared(vhost, iter::once(topic.to_owned()));
        }
    }

    /// Starts a scan, unless nothing is retained. Bind first: what is retained from now on is
    /// left to arrive as it is published.
    pub(crate) fn scan_retained(&self, vhost: &Arc<str>, pattern: Pattern) -> Option<Scan> {
        let shelves = self.catalog.retained.0.read();
        shelves.topics.get(vhost).filter(|topics| !topics.is_empty())?;
        Some(Scan {
            vhost: vhost.clone(),
            wanted: pattern.into(),
            next: Some(Vec::new()),
            version: shelves.version,
            spares: None,
            takes_replacements: false,
            selector: None,
        })
    }
}

/// A place among the retained messages that match a pattern. It holds none of them.
pub struct Scan {
    vhost: Arc<str>,
    wanted: OwnedPattern,
    /// The lowest sort key not yet looked at.
    next: Option<Vec<u8>>,
    version: u64,
    /// The client whose own messages are left out.
    pub(crate) spares: Option<Arc<str>>,
    /// For a subscriber that may lose what is published: a topic that is given a new message
    /// before the scan gets there is sent all the same.
    pub(crate) takes_replacements: bool,
    selector: Option<Selector>,
}

impl Scan {
    pub(crate) fn selecting(self, selector: Option<Selector>) -> Self {
        Self { selector, ..self }
    }

    pub(crate) fn pattern(&self) -> Pattern<'_> {
        self.wanted.pattern()
    }

    pub fn is_finished(&self) -> bool {
        self.next.is_none()
    }

    /// Up to `limit` more messages. A page may be empty although the scan is not finished.
    pub(crate) fn next_page(&mut self, broker: &Broker, limit: usize) -> Vec<Message> {
        let mut matcher = TopicIndex::default();
        matcher.insert(&self.wanted);
        let (mut page, mut bytes, now) = (Vec::new(), 0, broker.now());
        let shelves = broker.catalog.retained.0.read();
        let topics = shelves.topics.get(&self.vhost);
        for _ in 0..PAGE_TOPICS {
            let Some(next) = self.next.take_if(|_| page.len() < limit && bytes < PAGE_BYTES) else {
                break;
            };
            let from_next = (Bound::Included(&*next), Bound::Unbounded);
            let Some((key, kept)) = topics.and_then(|it| it.range::<[u8], _>(from_next).next())
            else {
                break;
            };
            if let Err(later) = self.wanted.could_match(key) {
                self.next = later;
                continue;
            }
            self.next = Some([key, &b"\0"[..]].concat());
            let is_new =
                if self.takes_replacements { kept.since } else { kept.version } > self.version;
            let is_spared = self.spares.is_some() && self.spares == kept.author;
            let has_expired = kept.message.expires().is_some_and(|due| due <= now);
            if !(is_new || is_spared || has_expired)
                && self.wanted.matches(&matcher, &kept.message)
                && self.selector.as_ref().is_none_or(|it| it.matches(&kept.message.facts()))
            {
                bytes += kept.message.weight();
                page.push(kept.message.clone());
            }
        }
        page
    }
}

impl OwnedPattern {
    /// A filter goes by the message's topic, wherever it came from, and a key by its key.
    fn matches(&self, matcher: &TopicIndex<Self>, message: &Message) -> bool {
        let topic = message.topic();
        let key = match message.mqtt_topic() {
            Some(_) => topic::to_key(&topic).into(),
            None => String::from_utf8_lossy(message.routing_key()),
        };
        let mut is_match = false;
        matcher.matches(Subject { key: &key, topic: Some(&topic) }, |_| is_match = true);
        is_match
    }

    /// If `key` surely does not match, the next key that might. So a scan steps over whole
    /// branches, and takes time for the values that its wildcards have, not for every topic.
    fn could_match(&self, key: &[u8]) -> Result<(), Option<Vec<u8>>> {
        let (words, one, separators) = match self {
            Self::Key(key) => (key.split('.'), "*", &b"\0."[..]),
            Self::Filter(filter) => (filter.split('/'), "+", &b"\0"[..]),
        };
        let past =
            |prefix: &[u8]| prefix.split_last().map(|(last, stem)| [stem, &[last + 1]].concat());
        let mut at = 0;
        for word in words {
            let Some((prefix, rest)) = key.split_at_checked(at).filter(|_| word != "#") else {
                return Ok(());
            };
            let len = rest.iter().position(|byte| separators.contains(byte)).unwrap_or(rest.len());
            let (is_wild, word) = (word == one, word.replace(['+', '#', '\0'], "_"));
            if !is_wild && word.as_bytes() != &rest[..len] {
                let endings = iter::once(&[][..]).chain(separators.chunks(1));
                let later =
                    endings.map(|end| [word.as_bytes(), end].concat()).find(|it| **it > *rest);
                return Err(later.map(|it| [prefix, &it].concat()).or_else(|| past(prefix)));
            }
            at += len + 1;
        }
        key.get(..at).map_or(Ok(()), |too_deep| Err(past(too_deep)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_always_advances_and_never_passes_a_match() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut name = |words: &[&str], separator| {
            let words: Vec<_> =
                (0..rng.usize(1..4)).map(|_| words[rng.usize(..words.len())]).collect();
            words.join(separator)
        };
        let topics: Vec<_> =
            (0..300).map(|_| name(&["a", "a!", "a.b", "ab", "b", ""], "/")).collect();
        for round in 0..200 {
            let wanted = match round % 2 {
                0 => OwnedPattern::Filter(name(&["a", "a.b", "b", "", "+"], "/").into()),
                _ => OwnedPattern::Key(name(&["a", "b", "", "*", "#"], ".").into()),
            };
            let mut matcher = TopicIndex::default();
            matcher.insert(&wanted);
            let mut matching = Vec::new();
            for topic in &topics {
                let subject = Subject { key: &topic::to_key(topic), topic: Some(topic) };
                matcher.matches(subject, |_| matching.push(sort_key(topic)));
            }
            for key in topics.iter().map(|topic| sort_key(topic)) {
                let Err(later) = wanted.could_match(&key) else { continue };
                let is_before_later = |it: &[u8]| later.as_deref().is_none_or(|later| it < later);
                assert!(is_before_later(&key));
                assert!(!matching.iter().any(|it| *it >= key && is_before_later(it)));
            }
        }
    }
}
