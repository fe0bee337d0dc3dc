//! RabbitMQ's language for what a directory is asked.

use crate::template::Template;

#[derive(Debug, Clone, PartialEq)]
pub enum Query {
    Constant(bool),
    /// The first branch whose variable has that value decides.
    For(Vec<(String, String, Query)>),
    Exists(Template),
    /// The group's `attribute` has the user's DN.
    InGroup {
        group: Template,
        attribute: String,
    },
    /// The same, or the group has one that the user is in, at any depth.
    InNestedGroup {
        group: Template,
        attribute: String,
        scope: SearchScope,
    },
    Not(Box<Query>),
    And(Vec<Query>),
    Or(Vec<Query>),
    Equals(Texts, Texts),
    /// The second is a regular expression.
    Match(Texts, Texts),
}

/// An attribute may have any number of values.
#[derive(Debug, Clone, PartialEq)]
pub enum Texts {
    One(Template),
    Attribute { object: Template, name: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SearchScope {
    Object,
    OneLevel,
    Subtree,
}

impl Query {
    pub(crate) fn has_nested_groups(&self) -> bool {
        match self {
            Self::InNestedGroup { .. } => true,
            Self::For(branches) => branches.iter().any(|(.., it)| it.has_nested_groups()),
            Self::Not(query) => query.has_nested_groups(),
            Self::And(all) | Self::Or(all) => all.iter().any(Self::has_nested_groups),
            _ => false,
        }
    }
}
