//! One part of a scope: URL-encoded text with `*` for any run of characters, and `{variables}`.

use ferrymq_access::{Glob, GlobPart};
use percent_encoding::percent_decode_str;

/// `None` if `text` is malformed or names a claim that is missing. A claim's value is always
/// plain text, so a user who names herself `*` gains nothing.
pub(crate) fn parse<'a>(mut text: &str, claim: impl Fn(&str) -> Option<&'a str>) -> Option<Glob> {
    let mut parts = Vec::new();
    while let Some(at) = text.find(['*', '{']) {
        parts.push(GlobPart::Text(decode(&text[..at])?));
        if let Some(rest) = text[at..].strip_prefix('*') {
            parts.push(GlobPart::Any);
            text = rest;
        } else {
            let (name, rest) = text[at + 1..].split_once('}')?;
            parts.push(match name {
                "vhost" => GlobPart::Vhost,
                _ => GlobPart::Value(claim(name)?.to_owned()),
            });
            text = rest;
        }
    }
    parts.push(GlobPart::Text(decode(text)?));
    Some(parts.into_iter().collect())
}

/// As in a query string, which is how RabbitMQ reads it: a plus is a space.
fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(&text.replace('+', " ")).decode_utf8().ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use ferrymq_access::TopicKey;

    use super::*;

    fn matches(pattern: &str, subject: &str) -> bool {
        let claims = [("sub", "ann"), ("odd", "*/%41{sub}")];
        let claim = |name: &str| Some(claims.iter().find(|claim| claim.0 == name)?.1);
        parse(pattern, claim).is_some_and(|pattern| pattern.matches(subject, "prod"))
    }

    #[test]
    fn encoding_and_variables_give_plain_text() {
        for (pattern, matched, missed) in [
            ("%2F", "/", "%2F"),
            ("a%2Ab", "a*b", "axb"),
            ("a+b%2B", "a b+", "a+b+"),
            ("caf%C3%A9*", "cafés", "cafes"),
            ("%7Bsub%7D", "{sub}", "ann"),
            ("u-{sub}-*", "u-ann-1", "u-bob-1"),
            ("{vhost}.*.{vhost}{vhost}!", "prod.x.prodprod!", "prod.x.prod!"),
            ("{odd}", "*/%41{sub}", "x/%41{sub}"),
        ] {
            assert!(matches(pattern, matched), "{pattern} on {matched}");
            assert!(!matches(pattern, missed), "{pattern} on {missed}");
        }
    }

    #[test]
    fn in_a_key_a_variable_stands_for_whole_levels() {
        for (pattern, user, topic, expected) in [
            ("user.{sub}.*", "ann", "user/ann/notes.txt", true),
            ("user.{sub}.*", "ann", "user/ann.smith/x", false),
            ("user.{sub}.*", "ann.smith", "user/ann.smith/x", true),
            ("user.{sub}.*", "ann.smith", "user/ann/smith/x", false),
            ("user.{sub}*", "ann", "user/ann/x", true),
            ("user.{sub}*", "ann", "user/anna/x", false),
            ("*{sub}*", "ann", "joann/ann/x", true),
            ("*{sub}*", "ann", "joann/anna", false),
            ("v1.2.{sub}-*", "ann", "v1.2/ann-phone", true),
        ] {
            let glob = parse(pattern, |_| Some(user)).unwrap();
            let is_match = glob.matches_key(&TopicKey::of_topic(topic), "/");
            assert_eq!(is_match, expected, "{topic} for {user} under {pattern}");
        }
    }

    #[test]
    fn a_faulty_pattern_is_not_one() {
        for pattern in ["*{missing}*", "*{sub", "*{}", "*%FF"] {
            assert!(parse(pattern, |name| (name == "sub").then_some("ann")).is_none());
        }
    }

    #[test]
    fn stars_agree_with_a_regular_expression() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |letters: &[char]| -> String {
            (0..random.usize(..7)).map(|_| letters[random.usize(..letters.len())]).collect()
        };
        for _ in 0..300 {
            let pattern = word(&['a', 'é', '*']);
            let oracle = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            for _ in 0..30 {
                let subject = word(&['a', 'é']);
                let expected = oracle.is_match(&subject);
                assert_eq!(matches(&pattern, &subject), expected, "{pattern} on {subject}");
            }
        }
    }

    #[test]
    fn many_stars_need_no_backtracking() {
        assert!(!matches(&("*a".repeat(1000) + "*b*"), &"a".repeat(60_000)));
    }
}
