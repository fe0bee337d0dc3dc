//! Patterns of keys. `{a,b}` is either, `<name>` is any one word, and a last `*` is any words.

/// Sorts keys by their last word, as a number if it is one.
pub(super) type Rank = (Option<u32>, String);

/// The patterns without alternatives that `pattern` stands for.
pub(super) fn expand(pattern: &str) -> Vec<String> {
    let choice =
        pattern.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    let Some((head, (alternatives, tail))) = choice else { return vec![pattern.to_owned()] };
    alternatives.split(',').flat_map(|it| expand(&format!("{head}{it}{tail}"))).collect()
}

/// A dot after a backslash belongs to its word.
pub(super) fn words(key: &str) -> Vec<String> {
    key.replace("\\.", "\0").split('.').map(|word| word.replace('\0', ".")).collect()
}

/// What the wildcards of an expanded pattern stand for, if `words` fit it.
pub(super) fn capture(pattern: &str, words: &[String]) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut words = words.iter();
    for part in pattern.split('.') {
        let word = words.next().filter(|word| !word.is_empty() || part.is_empty())?;
        if part == "*" {
            names.push(word.clone());
            names.extend(words.by_ref().cloned());
        } else if part.starts_with('<') {
            names.push(word.clone());
        } else if !part.eq_ignore_ascii_case(word) {
            return None;
        }
    }
    words.next().is_none().then_some(names)
}

/// An expanded pattern with the words of a mistyped key in its wildcards, to compare the two.
pub(super) fn fill(pattern: &str, words: &[String]) -> String {
    let filled = pattern.split('.').enumerate().map(|(at, part)| match words.get(at) {
        Some(_) if part == "*" => words[at..].join("."),
        Some(word) if part.starts_with('<') && !word.is_empty() => word.clone(),
        _ => part.to_owned(),
    });
    filled.collect::<Vec<_>>().join(".")
}
