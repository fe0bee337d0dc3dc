//! What a node has of the definitions that a cluster keeps in its shards, and not in the catalogue's log.
//!
//! In a large virtual host these are the queues of MQTT sessions, and their bindings. A node loads a
//! *partition* of them when it needs that, and the shard keeps it up to date until it is unloaded. A
//! session's definitions lie among the virtual host's others. The routes of some topics lie apart, here,
//! since they come from another shard and at other times.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_message::{Pattern, RoutingKey, SmallMap, TopicIndex};

use crate::binding::Binding;

/// Patterns that share this many words before any wildcard are in one partition.
const MAX_PREFIX_WORDS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partition {
    /// The definitions of the session with this client id.
    Session(Arc<str>),
    AllSessions,
    /// The routes whose patterns have this [prefix](Partition::prefix_of).
    Topics(Arc<str>),
}

impl Partition {
    /// The words before the pattern's first wildcard, each followed by a dot. Every key that it
    /// matches starts so.
    pub fn prefix_of(pattern: Pattern) -> String {
        match pattern.literal_prefix() {
            Some("") => String::new(),
            words => first_words(words.unwrap_or(pattern.as_str())),
        }
    }
}

fn first_words(text: &str) -> String {
    text.split(['.', '/']).take(MAX_PREFIX_WORDS).flat_map(|word| [word, "."]).collect()
}

/// Each loaded partition has a flag, which says that it has been used since that was last asked.
#[derive(Default)]
pub struct ShardedSessions {
    all_sessions: Option<AtomicBool>,
    sessions: HashMap<Arc<str>, AtomicBool>,
    topics: HashMap<Arc<str>, LoadedTopics>,
    routes: TopicIndex<Arc<Binding>>,
}

#[derive(Default)]
struct LoadedTopics {
    is_used: AtomicBool,
    /// The routes by the keys of their entries.
    routes: SmallMap<Arc<[u8]>, Arc<Binding>>,
}

/// The flag is read first, so that threads which share a partition do not all write to it.
fn note_use(is_used: Option<&AtomicBool>) -> bool {
    if let Some(is_used) = is_used.filter(|it| !it.load(Ordering::Relaxed)) {
        is_used.store(true, Ordering::Relaxed);
    }
    is_used.is_some()
}

impl ShardedSessions {
    /// Asking counts as a use.
    pub fn has(&self, partition: &Partition) -> bool {
        note_use(self.flag(partition))
    }

    /// Whether that session's definitions are here, alone or with all others. Asking counts as a use.
    pub fn has_session(&self, client_id: &str) -> bool {
        note_use(self.sessions.get(client_id).or(self.all_sessions.as_ref()))
    }

    /// Whether the partition is loaded, and has been used since the last call.
    pub fn take_use(&self, partition: &Partition) -> bool {
        self.flag(partition).is_some_and(|it| it.swap(false, Ordering::Relaxed))
    }

    /// A partition of topics starts with no routes, even if it was loaded.
    pub fn load(&mut self, partition: &Partition) {
        self.unload(partition);
        match partition {
            Partition::Session(id) => _ = self.sessions.insert(id.clone(), true.into()),
            Partition::AllSessions => self.all_sessions = Some(true.into()),
            Partition::Topics(prefix) => {
                let loaded = LoadedTopics { is_used: true.into(), ..LoadedTopics::default() };
                self.topics.insert(prefix.clone(), loaded);
            }
        }
    }

    pub fn unload(&mut self, partition: &Partition) {
        match partition {
            Partition::Session(id) => _ = self.sessions.remove(id),
            Partition::AllSessions => self.all_sessions = None,
            Partition::Topics(prefix) => {
                let loaded = self.topics.remove(prefix).unwrap_or_default();
                loaded.routes.values().for_each(|it| self.routes.remove(it));
            }
        }
    }

    /// Adds, replaces or removes the route of an entry, if its partition is loaded. Returns the one that
    /// was there.
    pub fn set_route(
        &mut self,
        prefix: &str,
        key: &[u8],
        route: Option<Arc<Binding>>,
    ) -> Option<Arc<Binding>> {
        let loaded = self.topics.get_mut(prefix)?;
        let before = loaded.routes.remove(key);
        before.iter().for_each(|it| self.routes.remove(it));
        if let Some(route) = route {
            self.routes.insert(&route);
            loaded.routes.insert(key.into(), route);
        }
        before
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.routes.iter()
    }

    /// Gives `found` the routes that match, and returns the partitions that may have more.
    pub(crate) fn matches(
        &self,
        routing_key: RoutingKey,
        found: impl FnMut(&Arc<Binding>),
    ) -> Vec<Partition> {
        self.routes.matches(routing_key, found);
        let longest = first_words(routing_key.dotted);
        let ends = longest.match_indices('.').map(|(at, _)| at + 1);
        let prefixes = [0].into_iter().chain(ends).map(|end| &longest[..end]);
        let is_missing = |prefix: &&str| !note_use(self.topics.get(*prefix).map(|it| &it.is_used));
        prefixes.filter(is_missing).map(|it| Partition::Topics(it.into())).collect()
    }

    fn flag(&self, partition: &Partition) -> Option<&AtomicBool> {
        match partition {
            Partition::Session(id) => self.sessions.get(id),
            Partition::AllSessions => self.all_sessions.as_ref(),
            Partition::Topics(prefix) => self.topics.get(prefix).map(|it| &it.is_used),
        }
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_message::{HasPattern, OwnedPattern, topic};

    use super::*;

    #[test]
    fn a_key_asks_for_the_partition_of_every_pattern_that_it_matches() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut name = |words: &[&str], separator| {
            let words: Vec<_> =
                (0..rng.usize(1..7)).map(|_| rng.choice(words).copied().unwrap()).collect();
            words.join(separator)
        };
        let mut patterns = TopicIndex::default();
        for _ in 0..500 {
            patterns.insert(&OwnedPattern::Key(name(&["a", "a/b", "", "*", "#"], ".").into()));
            let filter = name(&["a", "a.b", "*", "", "+", "#"], "/");
            if topic::is_valid_filter(&filter) {
                patterns.insert(&OwnedPattern::Filter(filter.into()));
            }
        }
        let mut matches = 0;
        for round in 0..1_000 {
            let topic = name(&["a", "b", "a.b", "*", ""], "/");
            let (dotted, other) = (topic::to_key(&topic), name(&["a", "b", "a/b", ""], "."));
            let key = match round % 2 {
                0 => RoutingKey { dotted: &dotted, topic: Some(&topic) },
                _ => RoutingKey { dotted: &other, topic: None },
            };
            let asked = ShardedSessions::default().matches(key, |_| {});
            patterns.matches(key, |it| {
                let partition = Partition::Topics(Partition::prefix_of(it.pattern()).into());
                assert!(asked.contains(&partition), "{it:?} matches {}", key.dotted);
                matches += 1;
            });
        }
        assert!(matches > 1_000);
    }
}
