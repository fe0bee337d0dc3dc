//! Escaping what a terminal would obey, and printing single lines.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use anyhow::Result;
use serde_json::Value;

/// Control characters, and those that reorder or break the text around them.
fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text on one line, with escapes such as `\t` and `\u{1b}`.
pub(crate) struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| {
            if is_obeyed(character) {
                write!(out, "{}", character.escape_default())
            } else {
                out.write_char(character)
            }
        })
    }
}

/// JSON on one line. Of itself, JSON escapes only the control characters below the space.
pub(super) struct Json<'a>(pub &'a Value);

impl Display for Json<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| {
            if is_obeyed(character) {
                write!(out, "\\u{:04x}", u32::from(character))
            } else {
                out.write_char(character)
            }
        })
    }
}

pub(crate) fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", Printable(line))?)
}

pub(crate) fn print_json(value: &Value) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", Json(value))?)
}

/// A remark on standard error.
pub(crate) fn remark(line: impl Display) {
    _ = writeln!(io::stderr(), "{}", Printable(line));
}
