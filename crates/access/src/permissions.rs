//! An account's permissions in one virtual host.

use ferrymq_message::Refusal;

use crate::pattern::{KeyPattern, NamePattern};
use crate::right::Right;

/// For each [`Right`], a pattern of the names that it covers. An empty one covers none.
#[derive(Debug, Clone)]
pub struct Permissions {
    configure: NamePattern,
    write: NamePattern,
    read: NamePattern,
}

impl Permissions {
    /// Compiles the three patterns.
    pub fn new([configure, write, read]: [&str; 3]) -> Result<Self, Refusal> {
        Ok(Self {
            configure: NamePattern::new(configure)?,
            write: NamePattern::new(write)?,
            read: NamePattern::new(read)?,
        })
    }

    pub fn allows(&self, right: Right, name: &str) -> bool {
        let pattern = self.of(right);
        !pattern.as_str().is_empty() && pattern.matches(name)
    }

    pub fn pattern(&self, right: Right) -> &str {
        self.of(right).as_str()
    }

    fn of(&self, right: Right) -> &NamePattern {
        match right {
            Right::Configure => &self.configure,
            Right::Write => &self.write,
            Right::Read => &self.read,
        }
    }

    /// The patterns as [`new`](Self::new) takes them.
    pub fn patterns(&self) -> [&str; 3] {
        [&self.configure, &self.write, &self.read].map(NamePattern::as_str)
    }
}

/// The keys that a user may publish with, bind by and read, on one topic exchange.
#[derive(Debug, Clone)]
pub struct TopicPermissions {
    write: KeyPattern,
    read: KeyPattern,
}

impl TopicPermissions {
    /// Compiles the two patterns.
    pub fn new([write, read]: [&str; 2]) -> Result<Self, Refusal> {
        Ok(Self { write: KeyPattern::new(write)?, read: KeyPattern::new(read)? })
    }

    /// The patterns as [`new`](Self::new) takes them.
    pub fn patterns(&self) -> [&str; 2] {
        [&self.write, &self.read].map(KeyPattern::as_str)
    }

    pub(super) fn pattern(&self, right: Right) -> &KeyPattern {
        if right == Right::Read { &self.read } else { &self.write }
    }
}
