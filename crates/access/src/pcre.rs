//! Reads a regular expression as RabbitMQ does, which is as PCRE does without Unicode.
//!
//! PCRE then sees bytes. Here each byte of a pattern and of its subject becomes the character with
//! that number, and what the two syntaxes read differently is spelt out.

use std::borrow::Cow;

use crate::levels::VARIABLES;

const WORD: &str = "0-9A-Za-z_";

/// The form of a subject in which a [translated](translate) pattern is looked for.
#[inline]
pub(crate) fn bytes_as_characters(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.bytes().map(char::from).collect() }
}

/// `pattern` in the syntax of `fancy_regex`. What is invalid stays so.
pub(crate) fn translate(pattern: &str) -> String {
    let pattern = bytes_as_characters(pattern);
    let mut translator = Translator { rest: &pattern, out: String::new() };
    while let Some(next) = translator.next() {
        match next {
            '\\' => translator.escape(),
            '[' => translator.class(),
            other => translator.out.push(other),
        }
    }
    translator.out
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Takes `prefix` off the rest, and returns whether it was there.
    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Translates what follows a backslash outside a class.
    fn escape(&mut self) {
        let (after_word, at_word) = (format!("(?<=[{WORD}])"), format!("(?=[{WORD}])"));
        let (not_after_word, not_at_word) = (format!("(?<![{WORD}])"), format!("(?![{WORD}])"));
        if self.skip("b") {
            self.out += &format!("(?:{after_word}{not_at_word}|{not_after_word}{at_word})");
        } else if self.skip("B") {
            self.out += &format!("(?:{after_word}{at_word}|{not_after_word}{not_at_word})");
        } else {
            self.common_escape();
        }
    }

    /// Translates what follows a backslash, where a class makes no difference. Returns whether that
    /// stood for a set of characters.
    fn common_escape(&mut self) -> bool {
        let Some(letter) = self.next() else {
            self.out.push('\\');
            return false;
        };
        if let Some(members) = members_of_shorthand(letter) {
            let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
            self.out += &format!("[{negation}{members}]");
            return true;
        }
        match letter {
            'Q' => self.quotation(),
            'E' => {}
            _ if letter.is_ascii_alphanumeric() => self.out.extend(['\\', letter]),
            _ => self.literal(letter),
        }
        false
    }

    /// Translates the text between `\Q` and `\E`. A variable in it remains one.
    fn quotation(&mut self) {
        let variables = VARIABLES.map(|name| format!("{{{name}}}"));
        while !self.skip(r"\E") {
            if let Some(variable) = variables.iter().find(|it| self.skip(it)) {
                self.out += variable;
            } else if let Some(next) = self.next() {
                self.literal(next);
            } else {
                return;
            }
        }
    }

    /// Translates a class, after its `[`. PCRE's classes neither nest nor have operators.
    fn class(&mut self) {
        self.out.push('[');
        if self.skip("^") {
            self.out.push('^');
        }
        let starts_with_bracket = self.skip("]");
        if starts_with_bracket {
            self.literal(']');
        }
        let mut may_start_range = starts_with_bracket;
        while let Some(next) = self.next() {
            may_start_range = match next {
                ']' => return self.out.push(']'),
                '-' if may_start_range && self.is_at_end_of_range() => {
                    self.out.push('-');
                    if let Some(last) = self.next() {
                        self.member(last);
                    }
                    false
                }
                other => !self.member(other),
            };
        }
    }

    fn is_at_end_of_range(&self) -> bool {
        let escaped = self.rest.strip_prefix('\\').and_then(|it| it.chars().next());
        !self.rest.starts_with(']') && escaped.and_then(members_of_shorthand).is_none()
    }

    /// Translates the member of a class that begins with `first`. Returns whether it is a set.
    fn member(&mut self, first: char) -> bool {
        let named_set = self.rest.strip_prefix(':').and_then(|it| it.split_once(":]"));
        match (first, named_set) {
            ('\\', _) => return self.common_escape(),
            ('[', Some((name, rest))) if !name.contains(']') => {
                self.out += &format!("[:{name}:]");
                self.rest = rest;
                return true;
            }
            ('[' | '-' | '&' | '~' | '^', _) => self.literal(first),
            _ => self.out.push(first),
        }
        false
    }

    fn literal(&mut self, character: char) {
        if r"\.+*?()|[]{}^$#&-~ ".contains(character) {
            self.out.push('\\');
        }
        self.out.push(character);
    }
}

/// The members of the class that a backslash and `letter` stand for, or in upper case leave out.
fn members_of_shorthand(letter: char) -> Option<&'static str> {
    match letter.to_ascii_lowercase() {
        'd' => Some("0-9"),
        'w' => Some(WORD),
        's' => Some(r"\t-\r\x20"),
        'h' => Some(r"\t\x20\xA0"),
        'v' => Some(r"\n-\r\x85"),
        _ => None,
    }
}
