//! MQTT topics and filters, and how they stand to routing keys: `/` is `.`, and `+` is `*`.

/// The longest exchange name, routing key or text property, in bytes.
pub const MAX_NAME_LEN: usize = 255;

/// Whether a message may be published under this name.
#[inline]
pub fn is_valid(topic: impl AsRef<[u8]>) -> bool {
    let topic = topic.as_ref();
    // No early exit, so that this is vectorised.
    let is_special = |byte| byte == b'+' || byte == b'#' || byte == 0;
    !topic.is_empty() && !topic.iter().fold(false, |found, byte| found | is_special(*byte))
}

/// Whether each wildcard is a whole level, and `#` the last.
pub fn is_valid_filter(filter: &str) -> bool {
    let is_plain_or_plus = |level: &str| level == "+" || !level.contains(['+', '#', '\0']);
    let before_hash = filter.strip_suffix("/#").unwrap_or(filter);
    filter == "#" || (!filter.is_empty() && before_hash.split('/').all(is_plain_or_plus))
}

/// Whether a valid filter matches a topic. A leading wildcard matches none that starts with `$`.
pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            ("+", Some(_)) => {}
            (wanted, level) if level == Some(wanted) => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

/// Whether a topic, a filter or a routing key lies under `$SYS`, which is the broker's own.
#[inline]
pub fn is_system(topic: &str) -> bool {
    topic.strip_prefix("$SYS").is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '.']))
}

/// Why [`is_closed_to`] may say yes.
pub const ONLY_THE_BROKER: &str = "only the broker writes under $SYS";

/// Whether no permission lets a client write `topic`. Under `$SYS` it has only its state as a
/// bridge.
#[inline]
pub fn is_closed_to(topic: &str, client_id: Option<&str>) -> bool {
    let bridge = || topic.strip_prefix("$SYS/broker/connection/")?.strip_suffix("/state");
    is_system(topic) && (client_id.is_none() || bridge() != client_id)
}

/// How many levels a topic or filter has. A dot makes one too, for publishers on other protocols.
pub fn levels(topic: &str) -> usize {
    topic.split(['/', '.']).count()
}

/// The routing key of a topic, or the binding key of a filter. It may be too long for AMQP.
pub fn to_key(topic: &str) -> String {
    let key = topic.replace('/', ".");
    if key.contains('+') { key.replace('+', "*") } else { key }
}

/// Whether `key` is what [`to_key`] makes of `topic`.
pub fn has_key(topic: &str, key: &str) -> bool {
    let translate = |byte| match byte {
        b'/' => b'.',
        b'+' => b'*',
        other => other,
    };
    topic.bytes().map(translate).eq(key.bytes())
}

/// As much of `key` as AMQP can carry.
pub fn truncate_key(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_NAME_LEN)]
}

/// The topic of a routing key. An underscore stands for whatever MQTT forbids there.
pub fn from_key(key: &str) -> String {
    let translate = |character| match character {
        '.' => '/',
        '+' | '#' | '\0' => '_',
        other => other,
    };
    if key.is_empty() { "_".to_owned() } else { key.chars().map(translate).collect() }
}

/// The topic of a routing key that `filter` has matched by its dotted form, written so that it
/// matches as a topic too: with the filter's own dots, and no slash in a level that `+` stands for.
pub fn from_key_under(filter: &str, key: &str) -> String {
    let clean = |word: &str, forbidden: &[char]| word.replace(forbidden, "_");
    let mut words = key.split('.');
    let mut levels = Vec::new();
    for level in filter.split('/') {
        match level {
            "#" => levels.extend(words.by_ref().map(|it| clean(it, &['+', '#', '\0']))),
            "+" => levels.extend(words.next().map(|it| clean(it, &['+', '#', '\0', '/']))),
            _ => {
                words.nth(level.matches('.').count());
                levels.push(level.to_owned());
            }
        }
    }
    let topic = levels.join("/");
    if topic.is_empty() { from_key(key) } else { topic }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_must_be_whole_levels() {
        for filter in ["#", "+", "/", "/#", "a/+/b", "+/+/#", "a//b", "a.*"] {
            assert!(is_valid_filter(filter), "{filter}");
        }
        for filter in ["", "a#", "#/a", "#/#", "a/#/b", "a+", "a/+b", "a\0"] {
            assert!(!is_valid_filter(filter), "{filter}");
        }
    }

    #[test]
    fn a_filter_matches_as_the_standard_says() {
        for (filter, topic) in
            [("a/#", "a"), ("+/+", "/"), ("a/+/#", "a/b/c"), ("$SYS/#", "$SYS/a")]
        {
            assert!(matches(filter, topic), "{filter} {topic}");
        }
        for (filter, topic) in
            [("a/+", "a"), ("a", "a/"), ("#", "$SYS"), ("a/b", "a.b"), ("a/b", "a")]
        {
            assert!(!matches(filter, topic), "{filter} {topic}");
        }
    }

    #[test]
    fn every_key_has_a_valid_topic() {
        for (key, topic) in [("a.b", "a/b"), ("", "_"), ("c++.#", "c__/_"), (".", "/")] {
            assert_eq!(from_key(key), topic);
            assert!(is_valid(topic));
        }
    }

    #[test]
    fn a_topic_is_written_as_its_filter_has_it() {
        for (filter, key, topic) in [
            ("v1.2/+", "v1.2.x", "v1.2/x"),
            ("+/a.b.c/#", "x.a.b.c.y.z", "x/a.b.c/y/z"),
            ("a.b/#", "a.b", "a.b"),
            ("+/#", "a/b.c/d.e+", "a_b/c/d/e_"),
            ("+", "", "_"),
        ] {
            assert_eq!(from_key_under(filter, key), topic);
        }
    }

    #[test]
    fn a_long_key_is_cut_between_characters() {
        assert_eq!(truncate_key(&"é".repeat(200)), "é".repeat(127));
    }
}
