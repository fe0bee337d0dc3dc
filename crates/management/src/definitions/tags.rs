//! What an import says of a user's tags.

use ferrymq_access::Role::{
    self, Administrator, Impersonator, Management, Monitoring, Policymaker,
};
use ferrymq_message::near_miss::nearest_slip;

const ROLES: [Role; 5] = [Management, Policymaker, Monitoring, Administrator, Impersonator];
/// A shorter word is not taken for the start of a role.
const MIN_ABBREVIATION: usize = 3;
/// So many of one user's tags are checked for slips.
const MAX_CHECKED: usize = 20;

/// Words to follow the user's name, if the tags change. A new user has none `before`.
pub(super) fn change(before: Option<&[String]>, after: &[String]) -> String {
    let listed = |tags: &[String]| match tags {
        [] => "none".to_owned(),
        _ => format!("'{}'", tags.join(",")),
    };
    match before {
        _ if before.unwrap_or_default() == after => String::new(),
        Some(before) => format!(" (tags from {} to {})", listed(before), listed(after)),
        None => format!(" (tags {})", listed(after)),
    }
}

/// A warning for each new tag that gives no role, but looks as if it should.
pub(super) fn slips(user: &str, before: &[String], after: &[String]) -> Vec<String> {
    let is_role = |tag: &str| ROLES.iter().any(|it| it.tag() == tag);
    let new = after.iter().take(MAX_CHECKED).filter(|it| !is_role(it) && !before.contains(it));
    let warn = |tag: &String| {
        let words = tag.split(|it: char| it.is_whitespace() || it == ';');
        let meant: Vec<_> = words.filter_map(role_meant_by).take(ROLES.len()).collect();
        let meant = Some(meant.join(",")).filter(|it| !it.is_empty())?;
        Some(format!("user '{user}': the tag '{tag}' allows nothing. Was '{meant}' meant?"))
    };
    new.filter_map(warn).collect()
}

fn role_meant_by(word: &str) -> Option<&'static str> {
    let (word, roles) = (word.to_lowercase(), ROLES.map(Role::tag));
    let is_abbreviated = |role: &&str| word.len() >= MIN_ABBREVIATION && role.starts_with(&word);
    roles.into_iter().find(is_abbreviated).or_else(|| nearest_slip(&word, roles.into_iter()))
}
