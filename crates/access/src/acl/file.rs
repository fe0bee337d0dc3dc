//! The sections of an ACL, and how its file is written.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_message::topic;

use super::rule::{AclAccess, AclRule, AclRules};
use super::user::UserAcl;

#[derive(Debug, PartialEq, Eq)]
pub struct Acl {
    /// The rules before the first `user` line, which are for clients that give no name.
    pub anonymous: Arc<AclRules>,
    pub users: BTreeMap<Arc<str>, Arc<AclRules>>,
    /// These are for every client, wherever they stand in the file.
    pub patterns: Arc<AclRules>,
}

impl Acl {
    /// Takes a file's numbered lines. An error has the number of its line.
    pub fn parse<'a>(
        lines: impl Iterator<Item = (usize, &'a str)>,
    ) -> Result<Self, (usize, String)> {
        let mut anonymous = Vec::new();
        let mut users = BTreeMap::<Arc<str>, Vec<AclRule>>::new();
        let mut patterns = Vec::new();
        let mut section = &mut anonymous;
        for (number, line) in lines {
            let (keyword, rest) = first_word(line);
            let rule = |is_pattern| parse_rule(number, is_pattern, rest).map_err(|it| (number, it));
            match &*keyword.to_ascii_lowercase() {
                "" => {}
                comment if comment.starts_with('#') => {}
                "topic" => section.push(rule(false)?),
                "pattern" => patterns.push(rule(true)?),
                "user" if rest.is_empty() => return Err((number, "user needs a name".to_owned())),
                "user" => section = users.entry(rest.into()).or_default(),
                _ => return Err((number, "a line starts with user, topic or pattern".to_owned())),
            }
        }
        let indexed = |rules: Vec<AclRule>| Arc::new(rules.into_iter().collect());
        Ok(Self {
            anonymous: indexed(anonymous),
            users: users.into_iter().map(|(user, rules)| (user, indexed(rules))).collect(),
            patterns: indexed(patterns),
        })
    }

    /// The rules for a client. It has no `user` if it is anonymous.
    pub fn of<'a>(&'a self, user: Option<&'a str>, client_id: Option<&'a str>) -> UserAcl<'a> {
        let own = user.map_or(Some(&self.anonymous), |user| self.users.get(user));
        UserAcl { own, patterns: &self.patterns, user, client_id }
    }

    pub fn rule_count(&self) -> usize {
        let sections = self.users.values().chain([&self.anonymous, &self.patterns]);
        sections.map(|it| it.iter().len()).sum()
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// A filter may have spaces, if an access stands before it.
fn parse_rule(line: usize, is_pattern: bool, text: &str) -> Result<AclRule, String> {
    let (access, filter) = match first_word(text) {
        ("", _) => return Err("the rule has no topic".to_owned()),
        (filter, "") => (AclAccess::ReadWrite, filter),
        (word, filter) => {
            let access = AclAccess::ALL.into_iter().find(|it| word.eq_ignore_ascii_case(it.name()));
            let unknown = || format!("{word:?} is not read, write, readwrite or deny");
            (access.ok_or_else(unknown)?, filter)
        }
    };
    if !topic::is_valid_filter(filter) {
        return Err(format!("{filter:?} is no topic filter: + and # are whole levels, # the last"));
    }
    Ok(AclRule::new(line as u32, access, is_pattern, filter))
}
