//! The lines of `rabbitmq.conf`.

use std::path::PathBuf;

use super::{Environment, Findings};
use crate::text::{self, NOT_UTF8};

pub(super) const MAX_KEY_BYTES: usize = 512;
/// A value of several lines stands between two of these.
const BLOCK_QUOTE: &str = "'''";

pub(super) struct Line {
    /// A file and line, or a variable.
    pub place: String,
    pub key: String,
    pub value: String,
    /// If it is in Java's syntax, where its relative paths start.
    pub java_folder: Option<PathBuf>,
}

impl Line {
    /// Whether its key is `key`, or one below that.
    pub(super) fn is_within(&self, key: &str) -> bool {
        self.key.split_at_checked(key.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(key) && (rest.is_empty() || rest.starts_with('.'))
        })
    }

    /// The first word of its key, in lower case.
    pub(super) fn family(&self) -> String {
        self.key.split('.').next().unwrap_or_default().to_ascii_lowercase()
    }
}

pub(super) fn parse(
    file: &str,
    text: &str,
    environment: &Environment,
    findings: &mut Findings,
) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut rest = text::lines(text);
    while let Some((number, line)) = rest.next() {
        if uncommented(line).is_empty() {
            continue;
        }
        let place = format!("{file}:{number}");
        let setting = split(line).and_then(|(key, value)| {
            let value = match value {
                Some(value) => interpolate(value, environment),
                None => interpolate(&take_block(&mut rest)?, environment),
            };
            Ok((key, value?))
        });
        match setting {
            Ok((key, value)) => {
                lines.push(Line { place, key: key.to_owned(), value, java_folder: None })
            }
            Err(problem) => findings.problems.push(format!("{place}: {problem}")),
        }
    }
    lines
}

fn uncommented(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim()
}

/// The lines up to the one that closes a value of several lines.
fn take_block<'a>(lines: &mut impl Iterator<Item = (usize, &'a str)>) -> Result<String, String> {
    let mut block = Vec::new();
    for (_, line) in lines {
        let end = line.split_once(BLOCK_QUOTE).filter(|(_, after)| uncommented(after).is_empty());
        block.push(end.map_or(line, |(last, _)| last));
        if end.is_some() {
            let block = block.join("\n").trim().to_owned();
            let is_text = !block.contains(char::REPLACEMENT_CHARACTER);
            return is_text.then_some(block).ok_or_else(|| NOT_UTF8.to_owned());
        }
    }
    Err(format!("a value that starts with {BLOCK_QUOTE} must end with that"))
}

/// A `#` starts a comment anywhere, except in a value in single quotes. The value is `None` if it
/// is on the lines that follow.
fn split(line: &str) -> Result<(&str, Option<&str>), String> {
    let visible = uncommented(line);
    if visible.contains('\0') {
        return Err(NOT_UTF8.to_owned());
    }
    if visible.starts_with("include ") {
        return Err("include is not supported; put the file in conf.d, beside this one".to_owned());
    }
    let is_key = |key: &str| {
        (1..=MAX_KEY_BYTES).contains(&key.len())
            && !key.contains(|it: char| it == '#' || it.is_whitespace() || it.is_control())
    };
    let (key, rest) = (line.split_once('='))
        .map(|(key, rest)| (key.trim(), rest.trim_start()))
        .filter(|(key, _)| is_key(key))
        .ok_or("expected a line of the form key = value")?;
    if uncommented(rest) == BLOCK_QUOTE {
        return Ok((key, None));
    }
    let value = match rest.strip_prefix('\'') {
        Some(quoted) => {
            let closed = quoted.split_once('\'').filter(|(_, after)| uncommented(after).is_empty());
            closed.ok_or("a value that starts with a single quote must end with one")?.0
        }
        None if rest.starts_with(['‘', '’', '“', '”', '„']) => {
            return Err(
                "the value starts with a typographic quote; use plain single quotes".to_owned()
            );
        }
        None => uncommented(rest),
    };
    if [key, value].iter().any(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(NOT_UTF8.to_owned());
    }
    Ok((key, Some(value)))
}

/// Puts each variable's value in the place of `$(NAME)`. That value is not searched again.
fn interpolate(mut value: &str, environment: &Environment) -> Result<String, String> {
    let mut whole = String::new();
    while let Some((before, rest)) = value.split_once("$(")
        && let Some((name, after)) = rest.split_once(')')
    {
        let substitute = environment.get_or_empty(name.trim()).ok_or_else(|| {
            // What does not look like a variable may be the middle of a password.
            let is_name = name.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            format!("the environment has no variable for $({})", if is_name { name } else { "…" })
        })?;
        if substitute.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!("the variable {} is not UTF-8 text", name.trim()));
        }
        whole.extend([before, substitute]);
        value = after;
    }
    Ok(whole + value)
}
