//! Finds the assignments in a shell script, without running it.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// A comment, the command that runs another file, `${NAME:=default}`, an assignment, the end of a
/// line, or any other word.
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        \#.*
        | (?<source> (?:\.|source) [\ \t] )
        | "? \$\{ (?<unset> \w+ ) :?= (?<default> [^}]* ) \} "?
        | (?<name> \w+ ) = (?<value> (?: "(?:\\(?s:.)|[^"\\])*" | '[^']*' | `[^`]*` | \\(?s:.) | [^\s;] )* )
        | \n
        | (?: "(?:\\(?s:.)|[^"\\])*" | '[^']*' | [^\s;] )+"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// A piece of a value: what is in quotes, an escaped character, a variable, or any other character.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?sx)
        (?<quote> ["'] ) | \\ (?<escaped> . ) | \$ (?<name> \w+ ) | \$\{ (?<braced> \w+ ) \} | ."#;
    Regex::new(pattern).expect("the pattern is valid")
});

pub(super) struct Statement<'a> {
    pub line: usize,
    pub kind: StatementKind<'a>,
}

pub(super) enum StatementKind<'a> {
    /// It runs another file.
    Source,
    Assignment {
        name: &'a str,
        /// The value as it is written. See [`expand`].
        word: &'a str,
        /// Whether it holds only if the variable has no value yet.
        is_default: bool,
        /// Whether it depends on a condition, or is part of a loop or a function.
        is_conditional: bool,
    },
}

pub(super) fn statements(script: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut next_line = 1;
    let mut open_blocks = 0_usize;
    let mut follows_condition = false;
    for item in ITEM.captures_iter(script) {
        let line = next_line;
        next_line += item[0].matches('\n').count();
        match &item[0] {
            "if" | "case" | "for" | "while" | "until" | "{" => open_blocks += 1,
            "fi" | "esac" | "done" | "}" => open_blocks = open_blocks.saturating_sub(1),
            "&&" | "||" => follows_condition = true,
            "\n" => follows_condition = false,
            _ => {
                let kind = statement(&item, open_blocks > 0 || follows_condition);
                statements.extend(kind.map(|kind| Statement { line, kind }));
            }
        }
    }
    statements
}

fn statement<'a>(item: &Captures<'a>, is_conditional: bool) -> Option<StatementKind<'a>> {
    if item.name("source").is_some() {
        return Some(StatementKind::Source);
    }
    let pair = |name, value| item.name(name).zip(item.name(value));
    let (name, word) = pair("name", "value").or(pair("unset", "default"))?;
    let (name, word, is_default) = (name.as_str(), word.as_str(), item.name("unset").is_some());
    Some(StatementKind::Assignment { name, word, is_default, is_conditional })
}

/// The value of a word, without its quotes and with the values of its variables. `None` if only
/// running something would tell, which `variable` may say too.
pub(super) fn expand(word: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut value = String::new();
    let mut open_quote = None;
    let mut at = 0;
    while let Some(piece) = PIECE.captures_at(word, at) {
        let mut text = piece.get_match().as_str();
        let escaped = piece.name("escaped").map(|it| it.as_str());
        let name = piece.name("name").or(piece.name("braced"));
        match (open_quote, escaped, name) {
            (Some(quote), ..) if quote == text => open_quote = None,
            (None, ..) if piece.name("quote").is_some() => open_quote = Some(text),
            (Some("'"), ..) => {
                // A backslash is an ordinary character here, and does not hide the closing quote.
                text = escaped.map_or(text, |_| "\\");
                value += text;
            }
            (_, Some("\n"), _) => {}
            (None, Some(escaped), _) | (_, Some(escaped @ ("$" | "`" | "\"" | "\\")), _) => {
                value += escaped;
            }
            (.., Some(name)) => value += &variable(name.as_str())?,
            _ if text == "`" || (text == "$" && word[at + 1..].starts_with(['(', '{'])) => {
                return None;
            }
            _ => value += text,
        }
        at += text.len();
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_has_the_value_that_a_shell_gives_it() {
        for (word, expected) in [
            ("plain", Some("plain")),
            (r#""$A/${A}x"'$A'\$A"#, Some("1/1x$A$A")),
            (r#""it's \"so\" \n""#, Some(r#"it's "so" \n"#)),
            (r#"'a\'"b""#, Some(r"a\b")),
            ("\"a \\\nb$\"", Some("a b$")),
            ("$(hostname)", None),
            ("\"`hostname`\"", None),
            ("${A%.*}", None),
            ("$UNKNOWN", None),
        ] {
            let value = expand(word, |name| (name == "A").then(|| "1".to_owned()));
            assert_eq!(value.as_deref(), expected, "{word}");
        }
    }
}
