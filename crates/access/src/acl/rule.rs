//! The rules of one section of an ACL.

use std::fmt;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use ferrymq_message::{HasPattern, Pattern, RoutingKey, TopicIndex};

use crate::right::Right;

pub(super) const USER: &str = "%u";
pub(super) const CLIENT_ID: &str = "%c";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AclAccess {
    Deny,
    Read,
    Write,
    ReadWrite,
}

impl AclAccess {
    pub(super) const ALL: [Self; 4] = [Self::Deny, Self::Read, Self::Write, Self::ReadWrite];

    pub fn name(self) -> &'static str {
        ["deny", "read", "write", "readwrite"][self as usize]
    }

    /// Whether a rule with this access has a say on `right`.
    pub(super) fn is_about(self, right: Right) -> bool {
        match self {
            Self::Deny | Self::ReadWrite => true,
            Self::Read => right == Right::Read,
            Self::Write => right == Right::Write,
        }
    }
}

/// Of the rules that match a topic, the lowest decides: a denial, or else the first in the file.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AclRule {
    is_grant: bool,
    pub line: u32,
    pub access: AclAccess,
    /// Whether `%u` and `%c` in the filter stand for a user name and a client id.
    pub is_pattern: bool,
    pub filter: Arc<str>,
    /// The filter with `+` for each level that has a variable.
    indexed_as: Arc<str>,
}

impl AclRule {
    pub(super) fn new(line: u32, access: AclAccess, is_pattern: bool, filter: &str) -> Self {
        let filter: Arc<str> = filter.into();
        let has_variable =
            |text: &str| is_pattern && (text.contains(USER) || text.contains(CLIENT_ID));
        let indexed_as = if has_variable(&filter) {
            let levels = filter.split('/').map(|it| if has_variable(it) { "+" } else { it });
            levels.collect::<Vec<_>>().join("/").into()
        } else {
            filter.clone()
        };
        Self { is_grant: access != AclAccess::Deny, line, access, is_pattern, filter, indexed_as }
    }
}

impl HasPattern for AclRule {
    fn pattern(&self) -> Pattern<'_> {
        Pattern::Filter(&self.indexed_as)
    }
}

/// The rule as its file has it.
impl fmt::Display for AclRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keyword = if self.is_pattern { "pattern" } else { "topic" };
        write!(f, "{keyword} {} {}", self.access.name(), self.filter)
    }
}

#[derive(Default)]
pub struct AclRules {
    in_order: Vec<Arc<AclRule>>,
    /// This is boxed and made with the first rule, since a file may have a section for each device.
    index: Option<Box<TopicIndex<Arc<AclRule>>>>,
}

impl AclRules {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &AclRule> {
        self.in_order.iter().map(Arc::as_ref)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// The rule that decides, of those that may match `key` and that `applies` picks.
    pub(super) fn decide(
        &self,
        key: RoutingKey,
        mut applies: impl FnMut(&AclRule) -> bool,
    ) -> Option<Arc<AclRule>> {
        let mut lowest: Option<Arc<AclRule>> = None;
        self.index.as_ref()?.matches(key, |rule| {
            if lowest.as_ref().is_none_or(|it| rule < it) && applies(rule) {
                lowest = Some(rule.clone());
            }
        });
        lowest
    }

    /// As [`decide`](Self::decide), but `applies` is asked about every rule.
    pub(super) fn decide_among_all(
        &self,
        applies: impl Fn(&AclRule) -> bool,
    ) -> Option<Arc<AclRule>> {
        self.in_order.iter().filter(|it| applies(it)).min().cloned()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.in_order.len() as u64);
        for rule in self.iter() {
            out.put_u32(rule.line);
            out.extend([rule.access as u8, rule.is_pattern.into()]);
            out.put_varbytes(rule.filter.as_bytes());
        }
    }

    pub(super) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let rules = (0..input.varint()?).map(|_| {
            let line = input.u32()?;
            let access = *AclAccess::ALL.get(usize::from(input.u8()?)).ok_or(Malformed)?;
            Ok(AclRule::new(line, access, input.u8()? != 0, utf8(input.bytes()?)?))
        });
        rules.collect()
    }
}

impl FromIterator<AclRule> for AclRules {
    fn from_iter<T: IntoIterator<Item = AclRule>>(rules: T) -> Self {
        let mut all = Self { in_order: rules.into_iter().map(Arc::new).collect(), index: None };
        for rule in &all.in_order {
            all.index.get_or_insert_default().insert(rule);
        }
        all
    }
}

impl PartialEq for AclRules {
    fn eq(&self, other: &Self) -> bool {
        self.in_order == other.in_order
    }
}

impl Eq for AclRules {}

impl fmt::Debug for AclRules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.in_order.fmt(f)
    }
}
