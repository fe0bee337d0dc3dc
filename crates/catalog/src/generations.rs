//! Which cached routes an edit has outdated.
//!
//! Each edit that may change a route raises the generation, and marks what it has changed with the
//! new one: a key, the words before a wildcard, an exchange, a user or a virtual host. A route holds
//! if nothing on its way has a mark that is newer than it. A message keeps its key from exchange to
//! exchange, so those marks are few, and a route reads them only when the generation has risen.
//!
//! Marks lie in fixed tables, by hash. Where two things share a place, a route is found anew for
//! nothing.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrymq_message::HasPattern;

use crate::binding::{Binding, Destination};
use crate::definitions::{Definition, Definitions};
use crate::router::Router;

const WIDE_MARKS: usize = 512;
const NARROW_MARKS: usize = 8192;

pub struct Generations {
    current: AtomicU64,
    /// The marks that outdate all of a gateway's routes. They are rare, and are kept apart so that
    /// subscribers who come and go cannot share their places.
    wide: LastChanged,
    narrow: LastChanged,
}

/// A hash of something that routes depend on. It is FNV-1a, so that one pass over a key gives the
/// hashes of all its prefixes.
#[derive(Clone, Copy)]
pub struct Dependency(u64);

impl Dependency {
    const EVERYTHING: Self = Self(0xcbf2_9ce4_8422_2325);

    /// All the bindings of an exchange, and whether it is there.
    pub fn exchange(vhost: &str, name: &str) -> Self {
        Self::vhost(vhost).with_text(name).ended()
    }

    fn vhost(name: &str) -> Self {
        Self::EVERYTHING.with_text(name).ended()
    }

    fn user(vhost: &str, user: &str) -> Self {
        Self::vhost(vhost).with_text(user)
    }

    fn with_text(self, text: &str) -> Self {
        text.bytes().fold(self, Self::with_byte)
    }

    /// A slash counts as a dot, so that a filter and the keys that it matches start alike.
    #[inline]
    fn with_byte(self, byte: u8) -> Self {
        let byte = if byte == b'/' { b'.' } else { byte };
        Self((self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }

    /// Ends a name or a whole key, with a byte that no text has.
    fn ended(self) -> Self {
        self.with_byte(0xff)
    }
}

/// For each place, the generation in which it was last changed.
struct LastChanged(Box<[AtomicU64]>);

impl LastChanged {
    fn new(len: usize) -> Self {
        Self((0..len).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    fn of(&self, Dependency(hash): Dependency) -> &AtomicU64 {
        let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        &self.0[((mixed * self.0.len() as u64) >> 32) as usize]
    }

    #[inline]
    fn is_newer(&self, dependency: Dependency, generation: u64) -> bool {
        self.of(dependency).load(Ordering::Relaxed) > generation
    }
}

impl Generations {
    pub(crate) fn new() -> Self {
        let current = AtomicU64::new(0);
        Self { current, wide: LastChanged::new(WIDE_MARKS), narrow: LastChanged::new(NARROW_MARKS) }
    }

    /// Whoever has read this sees the marks of all edits up to it.
    #[inline]
    pub(crate) fn current(&self) -> u64 {
        self.current.load(Ordering::Acquire)
    }

    /// Whether any route of that user may have changed `since` that generation, or its right to
    /// publish.
    pub fn has_access_changed(&self, vhost: &str, user: &str, since: u64) -> bool {
        [Dependency::EVERYTHING, Dependency::vhost(vhost), Dependency::user(vhost, user)]
            .into_iter()
            .any(|it| self.wide.is_newer(it, since))
    }

    /// Whether an `exchange` may send the dotted `key` elsewhere `since` that generation.
    pub fn has_key_changed(&self, exchange: Dependency, key: &str, since: u64) -> bool {
        let is_newer = |it| self.narrow.is_newer(it, since);
        let mut prefix = exchange;
        for byte in key.bytes() {
            if matches!(byte, b'.' | b'/') && is_newer(prefix) {
                return true;
            }
            prefix = prefix.with_byte(byte);
        }
        [exchange, prefix, prefix.ended()].into_iter().any(is_newer)
    }

    /// Marks what depends on a definition that is added, replaced or removed. Like all that
    /// follows, this is called with the catalogue locked for writing.
    pub fn mark(&self, definition: &Definition, definitions: &Definitions) {
        // A tap goes by its user's tags and permissions, and is in everybody's routes.
        let has_taps = |name| definitions.vhosts.get(name).is_some_and(|it| !it.taps.is_empty());
        match definition {
            Definition::Binding { vhost, binding } => {
                self.set(&self.narrow, keys_of(vhost, binding, definitions));
            }
            Definition::Queue(queue) => {
                let key = Dependency::exchange(&queue.vhost, "").with_text(&queue.name).ended();
                self.set(&self.narrow, key);
            }
            Definition::Exchange { vhost, name, .. }
            | Definition::Declarer { vhost, destination: Destination::Exchange(name), .. } => {
                self.set(&self.narrow, Dependency::exchange(vhost, name));
            }
            Definition::Permissions { vhost, user, .. } if !has_taps(vhost) => {
                self.set(&self.wide, Dependency::user(vhost, user));
            }
            Definition::Permissions { vhost, .. }
            | Definition::TopicPermissions { vhost, .. }
            | Definition::Policy { vhost, .. }
            | Definition::Vhost { name: vhost, .. } => self.mark_vhost(vhost),
            Definition::User { .. } => {
                for vhost in definitions.vhosts.values().filter(|it| !it.taps.is_empty()) {
                    self.mark_vhost(&vhost.name);
                }
            }
            // A queue's declarer counts only for dead letters, whose routes are not cached.
            Definition::Declarer { destination: Destination::Queue(_), .. }
            | Definition::Claim { .. }
            | Definition::Parameter { .. }
            | Definition::LinkParameter { .. }
            | Definition::Topic { .. }
            | Definition::ExpiryHold(_) => {}
        }
    }

    pub fn mark_vhost(&self, name: &str) {
        self.set(&self.wide, Dependency::vhost(name));
    }

    /// Marks the keys that start with the [prefix](crate::Partition::prefix_of).
    pub fn mark_prefix(&self, vhost: &str, exchange: &str, prefix: &str) {
        let words = prefix.strip_suffix('.').unwrap_or(prefix);
        self.set(&self.narrow, Dependency::exchange(vhost, exchange).with_text(words));
    }

    pub fn mark_everything(&self) {
        self.set(&self.wide, Dependency::EVERYTHING);
    }

    /// Ends an edit, and makes routes look at its marks.
    pub fn raise(&self) {
        self.current.fetch_add(1, Ordering::Release);
    }

    fn set(&self, marks: &LastChanged, dependency: Dependency) {
        marks.of(dependency).store(self.current() + 1, Ordering::Relaxed);
    }
}

/// The keys that a binding can match.
fn keys_of(vhost: &str, binding: &Binding, definitions: &Definitions) -> Dependency {
    let exchange = Dependency::exchange(vhost, &binding.source);
    let source = definitions.vhosts.get(vhost).and_then(|it| it.exchanges.get(&binding.source));
    match source.map(|it| &it.router) {
        Some(Router::Direct(_)) => exchange.with_text(&binding.key()).ended(),
        Some(Router::Topic(_)) => match binding.pattern().literal_prefix() {
            Some(prefix) => exchange.with_text(prefix),
            None => exchange.with_text(binding.pattern().as_str()).ended(),
        },
        _ => exchange,
    }
}
