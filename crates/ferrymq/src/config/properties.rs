//! The syntax of Java's properties files.

use std::str::Chars;

use super::Findings;
use super::syntax::MAX_KEY_BYTES;
use crate::text;

pub(super) struct Property {
    pub place: String,
    pub key: String,
    pub value: String,
    /// Whether the line is ASCII as it is written, and so means the same in any encoding.
    pub is_ascii: bool,
}

pub(super) fn parse(file: &str, text: &str, findings: &mut Findings) -> Vec<Property> {
    let mut lines = text::lines(text).map(|(number, line)| (number, line.trim_start()));
    let mut properties = Vec::new();
    while let Some((number, mut line)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            whole += &line[..line.len() - 1];
            line = lines.next().unwrap_or_default().1;
        }
        let place = format!("{file}:{number}");
        whole += line;
        let is_ascii = whole.is_ascii();
        match split(&whole) {
            Ok((key, value)) => properties.push(Property { place, key, value, is_ascii }),
            Err(problem) => findings.problems.push(format!("{place}: {problem}")),
        }
    }
    properties
}

fn split(line: &str) -> Result<(String, String), &'static str> {
    let mut is_escaped = false;
    let end = line.find(|it: char| {
        let is_end = !is_escaped && (it == '=' || it == ':' || it.is_whitespace());
        is_escaped = !is_escaped && it == '\\';
        is_end
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    if line.contains('\0') {
        return Err("the line is not text; save the file as Latin-1, or with a byte order mark");
    } else if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err("expected a line of the form key=value");
    }
    let rest = rest.trim_start();
    Ok((unescape(key)?, unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())?))
}

/// By way of UTF-16, since two escapes may make one character.
fn unescape(text: &str) -> Result<String, &'static str> {
    const MALFORMED: &str = r"\u must have the four hex digits of a character; write \\ for \";
    let unit = |chars: &mut Chars| {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
    };
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        let plain = match (next == '\\').then(|| chars.next()).flatten() {
            None => next,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('f') => '\x0c',
            Some('r') => '\r',
            Some('u') => {
                units.push(unit(&mut chars).ok_or(MALFORMED)?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| MALFORMED)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<String> {
        let mut findings = Findings::default();
        let found = parse("f", text, &mut findings).into_iter();
        let found = found.map(|it| format!("{} [{}] [{}]", it.place, it.key, it.value));
        found.chain(findings.problems).collect()
    }

    #[test]
    fn a_line_means_what_it_does_to_java() {
        for (text, expected) in [
            ("a=b # c ", "f:1 [a] [b # c ]"),
            ("\t a \t: = b", "f:1 [a] [= b]"),
            ("a b c", "f:1 [a] [b c]"),
            ("a", "f:1 [a] []"),
            (r"a\=\ b\\=\ c\t\q", "f:1 [a= b\\] [ c\tq]"),
            ("# C:\\users\\\r\n! no\r\n\r\na=b,\\\r\n   #c\\\\", "f:4 [a] [b,#c\\]"),
            ("a=b\\", "f:1 [a] [b]"),
            (r"a=\u00e9\uD83D\ude00", "f:1 [a] [é😀]"),
        ] {
            assert_eq!(read(text), [expected]);
        }
    }

    #[test]
    fn a_broken_escape_names_its_line() {
        for value in [r"C:\users", r"\u12", r"\ud83d", r"\u+123"] {
            let found = read(&format!("\na={value}"));
            assert!(found[0].starts_with(r"f:2: \u must have"), "{found:?}");
        }
    }
}
