//! Rewrites a topic permission's pattern so that each variable in it stands for whole levels.
//!
//! The result is matched against a [`TopicKey`](super::TopicKey). Whatever matched a dot also
//! matches an inner one, except beside a variable. Where the pattern leaves open what comes next to
//! a variable, a level has to end there. Where it says so, as `{username}-` does, that holds.

use fancy_regex::Regex;

pub(super) const VARIABLES: [&str; 3] = ["username", "client_id", "vhost"];

/// The values that the variables of a pattern have in one check.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub(super) username: &'a str,
    pub(super) client_id: Option<&'a str>,
    pub(super) vhost: &'a str,
}

impl<'a> Variables<'a> {
    /// The values in the order of [`VARIABLES`].
    pub(super) fn values(self) -> [Option<&'a str>; 3] {
        [Some(self.username), self.client_id, Some(self.vhost)]
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TokenKind {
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
    kind: TokenKind,
    text: &'a str,
}

/// Rewrites the valid pattern `source`. Each variable becomes a reference to the group of its name.
pub(super) fn with_whole_levels(source: &str) -> String {
    let tokens = tokenise(source);
    let mut out = String::new();
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            TokenKind::Variable => {
                let before = tokens[..index].iter().rev();
                let is_open_before = is_open(before, TokenKind::Close, TokenKind::Open);
                let is_open_after =
                    is_open(tokens[index + 1..].iter(), TokenKind::Open, TokenKind::Close);
                // The key has a line to itself, so its start follows a line feed.
                let start = if is_open_before { r"(?<![^.\n])" } else { r"(?<!\x00)" };
                let end = if is_open_after { r"(?![^.])" } else { r"(?!\x00)" };
                let name = token.text.trim_matches(['{', '}']);
                out += &format!(r"(?:{start}\k<{name}>{end})");
            }
            TokenKind::Class => {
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
fn is_open<'a>(
    tokens: impl Iterator<Item = &'a Token<'a>>,
    enters: TokenKind,
    leaves: TokenKind,
) -> bool {
    // While other alternatives are skipped, this is how many groups deep within them a token is.
    let mut skipping: Option<usize> = None;
    for Token { kind, .. } in tokens {
        match skipping {
            Some(depth) if *kind == enters => skipping = Some(depth + 1),
            Some(depth) if *kind == leaves => skipping = depth.checked_sub(1),
            Some(_) => {}
            None if *kind == TokenKind::Bar => skipping = Some(0),
            None if *kind == leaves || *kind == TokenKind::Quantifier => {}
            None => return *kind == TokenKind::AnyCharacter,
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
            (_, Some(name)) => (TokenKind::Variable, name.len() + 2),
            ('\\', _) => {
                (TokenKind::Other, 1 + source[1..].chars().next().map_or(0, char::len_utf8))
            }
            ('[', _) => (TokenKind::Class, class_len(source)),
            ('(', _) if source.starts_with("(?:") => (TokenKind::Open, 3),
            ('(', _) => (TokenKind::Open, 1),
            (')', _) => (TokenKind::Close, 1),
            ('|', _) => (TokenKind::Bar, 1),
            ('*' | '+' | '?', _) => (TokenKind::Quantifier, 1),
            ('.', _) => (TokenKind::AnyCharacter, 1),
            _ => (TokenKind::Other, first.len_utf8()),
        };
        let (text, rest) = source.split_at(len);
        tokens.push(Token { kind, text });
        source = rest;
    }
    tokens
}

/// The length of the class that `source` starts with. Classes nest, and may start with a `]`.
fn class_len(source: &str) -> usize {
    let mut depth = 0;
    let mut bytes = source.bytes().enumerate().peekable();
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
