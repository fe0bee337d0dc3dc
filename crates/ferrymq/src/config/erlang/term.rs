//! Erlang's terms, as a file of settings has them.

use std::fmt;
use std::iter::Peekable;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::Chars;

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) struct Term {
    /// The line on which it starts.
    pub line: usize,
    pub kind: Kind,
}

#[derive(Debug, PartialEq)]
pub(super) enum Kind {
    Atom(String),
    /// A string or a binary.
    Text(String),
    /// A number, in decimal digits.
    Number(String),
    /// A list. A map is read as a list of pairs, since settings may have either.
    List(Vec<Term>),
    Tuple(Vec<Term>),
    /// A function, or a binary that is not text.
    Other,
}

/// What was expected on a line. It quotes nothing, since any term may be a secret.
#[derive(Debug, PartialEq)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub expected: &'static str,
}

type Parsed<T> = Result<T, SyntaxError>;

impl Term {
    /// The term as `rabbitmq.conf` would have it, if it is one value.
    pub(super) fn text(&self) -> Option<String> {
        match &self.kind {
            Kind::Atom(text) | Kind::Text(text) | Kind::Number(text) => Some(text.clone()),
            Kind::Tuple(parts) => ip_address(parts).map(|it| it.to_string()),
            Kind::List(_) | Kind::Other => None,
        }
    }

    pub(super) fn is_atom(&self, name: &str) -> bool {
        matches!(&self.kind, Kind::Atom(own) if own == name)
    }

    pub(super) fn items(&self) -> Option<&[Self]> {
        if let Kind::List(items) = &self.kind { Some(items) } else { None }
    }

    /// The name and the value, if the term is `{name, value}`.
    pub(super) fn pair(&self) -> Option<(&str, &Self)> {
        let Kind::Tuple(parts) = &self.kind else { return None };
        match &parts[..] {
            [Self { kind: Kind::Atom(name) | Kind::Text(name), .. }, value] => Some((name, value)),
            _ => None,
        }
    }
}

/// Parsing what is written gives the same term, unless it is of another kind.
impl fmt::Display for Term {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let quoted = |text: &str, quote: &str| {
            let escaped = text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}"));
            format!("{quote}{escaped}{quote}")
        };
        let joined = |all: &[Self]| all.iter().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match &self.kind {
            Kind::Atom(name) => out.write_str(&quoted(name, "'")),
            Kind::Text(text) => out.write_str(&quoted(text, "\"")),
            Kind::Number(digits) => out.write_str(digits),
            Kind::List(items) => write!(out, "[{}]", joined(items)),
            Kind::Tuple(parts) => write!(out, "{{{}}}", joined(parts)),
            Kind::Other => out.write_str("{}"),
        }
    }
}

fn ip_address(parts: &[Term]) -> Option<IpAddr> {
    let number = |part: &Term| part.text()?.parse().ok();
    let numbers: Vec<u16> = parts.iter().map(number).collect::<Option<_>>()?;
    if let Ok(segments) = <[u16; 8]>::try_from(&numbers[..]) {
        return Some(Ipv6Addr::from(segments).into());
    }
    let bytes: Vec<u8> = numbers.iter().map(|it| u8::try_from(*it).ok()).collect::<Option<_>>()?;
    Some(Ipv4Addr::from(<[u8; 4]>::try_from(bytes).ok()?).into())
}

/// Parses a file, which is one term and a full stop. One that has only comments gives `None`.
pub(super) fn parse_file(text: &str) -> Parsed<Option<Term>> {
    let mut parser = Parser::new(text);
    if parser.peek().is_none() {
        return Ok(None);
    }
    let term = parser.term(0)?;
    parser.expect(".", "a full stop")?;
    if parser.peek().is_some() {
        return Err(parser.expected("nothing after the full stop"));
    }
    Ok(Some(term))
}

/// Parses terms that have only spaces between them, as on Erlang's command line.
pub(super) fn parse_words(text: &str) -> Parsed<Vec<Term>> {
    let mut parser = Parser::new(text);
    let mut terms = Vec::new();
    while parser.peek().is_some() {
        terms.push(parser.term(0)?);
    }
    Ok(terms)
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        Self { rest: text.chars().peekable(), line: 1 }
    }

    fn expected(&self, expected: &'static str) -> SyntaxError {
        SyntaxError { line: self.line, expected }
    }

    fn next(&mut self) -> Option<char> {
        self.rest.next().inspect(|it| self.line += usize::from(*it == '\n'))
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> String {
        let mut taken = String::new();
        while self.rest.peek().is_some_and(|it| is_wanted(*it)) {
            taken.extend(self.next());
        }
        taken
    }

    /// Passes over spaces and comments, and returns what comes then.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.take_while(char::is_whitespace);
            if self.rest.peek() != Some(&'%') {
                return self.rest.peek().copied();
            }
            self.take_while(|it| it != '\n');
        }
    }

    /// Takes `token` if it comes next.
    fn skip(&mut self, token: &str) -> bool {
        self.peek();
        let is_next = self.rest.clone().take(token.len()).eq(token.chars());
        if is_next {
            self.rest.nth(token.len() - 1);
        }
        is_next
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Parsed<()> {
        if self.skip(token) { Ok(()) } else { Err(self.expected(expected)) }
    }

    fn term(&mut self, depth: usize) -> Parsed<Term> {
        if depth > MAX_DEPTH {
            return Err(self.expected("terms that are nested at most 64 deep"));
        }
        let first = self.peek();
        let line = self.line;
        let inner = |parser: &mut Self| parser.term(depth + 1);
        let kind = match first {
            _ if self.skip("[") => Kind::List(self.sequence("]", "a comma or ]", inner)?),
            _ if self.skip("{") => Kind::Tuple(self.sequence("}", "a comma or }", inner)?),
            _ if self.skip("#{") => {
                Kind::List(self.sequence("}", "a comma or }", |it| it.map_entry(depth + 1))?)
            }
            _ if self.skip("<<") => self.binary(depth + 1)?,
            Some('"') => Kind::Text(self.strings()?),
            Some('\'') => Kind::Atom(self.quoted('\'')?),
            Some('-' | '+' | '0'..='9') => Kind::Number(self.number()?),
            Some(letter) if letter.is_lowercase() => self.atom_or_function(),
            _ => return Err(self.expected("a term, such as a number, an atom, \"text\" or a list")),
        };
        Ok(Term { line, kind })
    }

    /// Parses items with commas between them, up to `end`.
    fn sequence(
        &mut self,
        end: &str,
        after_item: &'static str,
        item: impl Fn(&mut Self) -> Parsed<Term>,
    ) -> Parsed<Vec<Term>> {
        let mut items = Vec::new();
        while !self.skip(end) {
            if !items.is_empty() {
                self.expect(",", after_item)?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn map_entry(&mut self, depth: usize) -> Parsed<Term> {
        let key = self.term(depth)?;
        self.expect("=>", "=>")?;
        Ok(Term { line: key.line, kind: Kind::Tuple(vec![key, self.term(depth)?]) })
    }

    fn binary(&mut self, depth: usize) -> Parsed<Kind> {
        let segments = self.sequence(">>", "a comma or >>", |parser| {
            parser.term(depth).inspect(|_| _ = parser.skip("/utf8"))
        })?;
        let text = |it: Term| if let Kind::Text(text) = it.kind { Some(text) } else { None };
        Ok(segments.into_iter().map(text).collect::<Option<_>>().map_or(Kind::Other, Kind::Text))
    }

    fn atom_or_function(&mut self) -> Kind {
        let is_in_atom = |it: char| it.is_alphanumeric() || "_@".contains(it);
        let atom = self.take_while(is_in_atom);
        if atom != "fun" {
            return Kind::Atom(atom);
        }
        self.peek();
        self.take_while(|it| is_in_atom(it) || ":/'".contains(it));
        Kind::Other
    }

    fn number(&mut self) -> Parsed<String> {
        let is_in_number = |it: char| it.is_ascii_alphanumeric() || "+-_#.".contains(it);
        let text = self.take_while(is_in_number).replace('_', "");
        let number = match text.split_once('#') {
            Some((base, digits)) => {
                let base = base.parse().ok().filter(|it| (2..=36).contains(it));
                base.and_then(|it| u64::from_str_radix(digits, it).ok()).map(|it| it.to_string())
            }
            None => text.parse::<f64>().is_ok().then_some(text),
        };
        number.ok_or_else(|| self.expected("a number"))
    }

    /// Strings in a row are one.
    fn strings(&mut self) -> Parsed<String> {
        let mut text = String::new();
        while self.peek() == Some('"') {
            text += &self.quoted('"')?;
        }
        Ok(text)
    }

    fn quoted(&mut self, quote: char) -> Parsed<String> {
        let unclosed = self.expected("a closing quote for the one that opens here");
        self.next();
        let mut text = String::new();
        loop {
            match self.next() {
                Some('\\') => text.push(self.escaped()?),
                Some(char::REPLACEMENT_CHARACTER) => {
                    return Err(self.expected("UTF-8 text; save the file as UTF-8"));
                }
                Some(next) if next == quote => return Ok(text),
                Some(next) => text.push(next),
                None => return Err(unclosed),
            }
        }
    }

    /// Parses what follows a backslash.
    fn escaped(&mut self) -> Parsed<char> {
        let code = match self.next() {
            Some('x') if self.rest.next_if_eq(&'{').is_some() => {
                let code = self.digits(String::new(), 6, 16);
                self.rest.next_if_eq(&'}').and(code)
            }
            Some('x') => self.digits(String::new(), 2, 16),
            Some(first @ '0'..='7') => self.digits(first.into(), 3, 8),
            Some('^') => self.next().map(|it| u32::from(it) & 0x1f),
            Some(letter) => Some(match letter {
                'b' => 0x08,
                't' => 0x09,
                'n' => 0x0a,
                'v' => 0x0b,
                'f' => 0x0c,
                'r' => 0x0d,
                'e' => 0x1b,
                's' => 0x20,
                'd' => 0x7f,
                other => other.into(),
            }),
            None => None,
        };
        code.and_then(char::from_u32)
            .ok_or_else(|| self.expected("a character after the backslash"))
    }

    /// The number that `digits` starts, with up to `max` digits in all.
    fn digits(&mut self, mut digits: String, max: usize, base: u32) -> Option<u32> {
        while digits.len() < max
            && let Some(digit) = self.rest.next_if(|it| it.is_digit(base))
        {
            digits.push(digit);
        }
        u32::from_str_radix(&digits, base).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_reads_as_in_rabbitmq_conf() {
        for (term, expected) in [
            ("verify_peer", Some("verify_peer")),
            ("'tlsv1.3'", Some("tlsv1.3")),
            (r#""50% " "a\"b\\""#, Some(r#"50% a"b\"#)),
            (r#""\x41\x{e9}\101\s\.""#, Some("AéA .")),
            (r#"<<"grün"/utf8, "!">>"#, Some("grün!")),
            ("<<>>", Some("")),
            ("-1_000", Some("-1000")),
            ("16#ff", Some("255")),
            ("0.4", Some("0.4")),
            ("{127, 0, 0, 1}", Some("127.0.0.1")),
            ("{0,0,0,0,0,0,0,1}", Some("::1")),
            ("{256, 0, 0, 1}", None),
            ("<<1, 2>>", None),
            ("fun lists:sort/1", None),
            ("#{a => [1]}", None),
        ] {
            let terms = parse_words(term).unwrap();
            assert_eq!((terms.len(), terms[0].text().as_deref()), (1, expected), "{term}");
        }
    }

    #[test]
    fn an_error_has_its_line() {
        let too_deep = "[".repeat(100_000);
        for (text, line, expected) in [
            ("% a\n[{a, 1}\n {b, 2}].", 3, "a comma or ]"),
            ("[{a, 1},\n].", 2, "a term"),
            ("[]\n", 2, "a full stop"),
            ("[].\n[].", 2, "nothing after"),
            ("[\n\"a,\n\n1].", 2, "a closing quote"),
            ("[True].", 1, "a term"),
            (&too_deep, 1, "terms that are nested"),
        ] {
            let error = parse_file(text).unwrap_err();
            assert!(error.line == line && error.expected.starts_with(expected), "{error:?}");
        }
    }
}
