//! Rewrites a topic permission's pattern so that each variable in it stands for whole levels.
//!
//! The result is matched against a [`TopicKey`](super::TopicKey). Whatever matched a dot also
//! matches an inner one, except beside a variable. Where the pattern leaves open what comes next to
//! a variable, a level has to end there. Where it says so, as `{username}-` does, that holds.

use fancy_regex::Regex;

pub(super) const VARIABLES: [&str; 3] = ["username", "client_id", "vhost"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Open,
    Close,
    Bar,
    Quantifier,
    AnyCharacter,
    Variable,
    Class,
    Other,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    kind: Kind,
    text: &'a str,
}

/// `source` is valid. Each variable becomes a reference to the group of its name.
pub(super) fn with_whole_levels(source: &str) -> String {
    let tokens = tokenise(source);
    let mut out = String::new();
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            Kind::Variable => {
                let before = tokens[..index].iter().rev();
                let is_open_before = is_open(before, Kind::Close, Kind::Open);
                let is_open_after = is_open(tokens[index + 1..].iter(), Kind::Open, Kind::Close);
                // The key has a line to itself, so its start follows a line feed.
                let start = if is_open_before { r"(?<![^.\n])" } else { r"(?<!\x00)" };
                let end = if is_open_after { r"(?![^.])" } else { r"(?!\x00)" };
                let name = token.text.trim_matches(['{', '}']);
                out += &format!(r"(?:{start}\k<{name}>{end})");
            }
            Kind::Class => {
                let has_dot =
                    Regex::new(token.text).is_ok_and(|it| it.is_match(".").unwrap_or(false));
                let class = token.text;
                out += &if has_dot {
                    format!(r"[{class}\x00]")
                } else {
                    format!(r"[{class}&&[^\x00]]")
                };
            }
            _ if token.text == r"\." => out += r"[.\x00]",
            _ => out += token.text,
        }
    }
    out
}

/// Whether any character may come where these `tokens` start. They lead away from a variable, and
/// in their direction a group begins with `enters` and ends with `leaves`.
fn is_open<'a>(tokens: impl Iterator<Item = &'a Token<'a>>, enters: Kind, leaves: Kind) -> bool {
    // While other alternatives are skipped, this is how many groups deep within them a token is.
    let mut skipping: Option<usize> = None;
    for Token { kind, .. } in tokens {
        match skipping {
            Some(depth) if *kind == enters => skipping = Some(depth + 1),
            Some(depth) if *kind == leaves => skipping = depth.checked_sub(1),
            Some(_) => {}
            None if *kind == Kind::Bar => skipping = Some(0),
            None if *kind == leaves || *kind == Kind::Quantifier => {}
            None => return *kind == Kind::AnyCharacter,
        }
    }
    true
}

fn tokenise(mut source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let variable = VARIABLES.into_iter().find(|name| {
            let rest = source.strip_prefix('{').and_then(|it| it.strip_prefix(name));
            rest.is_some_and(|it| it.starts_with('}'))
        });
        let (kind, len) = match (first, variable) {
            (_, Some(name)) => (Kind::Variable, name.len() + 2),
            ('\\', _) => (Kind::Other, 1 + source[1..].chars().next().map_or(0, char::len_utf8)),
            ('[', _) => (Kind::Class, class_len(source)),
            ('(', _) if source.starts_with("(?:") => (Kind::Open, 3),
            ('(', _) => (Kind::Open, 1),
            (')', _) => (Kind::Close, 1),
            ('|', _) => (Kind::Bar, 1),
            ('*' | '+' | '?', _) => (Kind::Quantifier, 1),
            ('.', _) => (Kind::AnyCharacter, 1),
            _ => (Kind::Other, first.len_utf8()),
        };
        let (text, rest) = source.split_at(len);
        tokens.push(Token { kind, text });
        source = rest;
    }
    tokens
}

/// The length of the class that `source` starts with. Classes nest, and may start with a `]`.
fn class_len(source: &str) -> usize {
    let (mut depth, mut bytes) = (0, source.bytes().enumerate().peekable());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'[' => {
                depth += 1;
                bytes.next_if(|(_, it)| *it == b'^');
                bytes.next_if(|(_, it)| *it == b']');
            }
            b']' if depth == 1 => return at + 1,
            b']' => depth -= 1,
            _ => {}
        }
    }
    source.len()
}
