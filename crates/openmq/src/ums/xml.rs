//! Checking XML and writing text into it.
//!
//! A request is read before its caller has logged in, so this builds no tree, and takes linear time.
//! `xmlparser` checks the syntax strictly, and the resolver of `quick_xml` keeps the namespaces.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::{self, Display, Write};
use std::ops::Range;

use quick_xml::name::{self, NamespaceResolver, PrefixDeclaration, QName, ResolveResult};
use xmlparser::{ElementEnd, Reference, StrSpan, Stream, Token, Tokenizer, XmlCharExt};

use crate::error::{OpenMqError, Status};

pub(super) const SOAP: &str = "http://schemas.xmlsoap.org/soap/envelope/";
pub(super) const UMS: &str = "https://mq.java.net/ums";

/// An element's declarations of namespaces count as attributes too.
const MAX_ATTRIBUTES: usize = 10_000;
/// Resolving a name takes time in proportion to each of these two limits.
const MAX_NAMESPACES_IN_SCOPE: usize = 128;
const MAX_NAMESPACE_BYTES: usize = 1000;
const TYPOGRAPHIC_QUOTES: [char; 6] = ['“', '”', '„', '‘', '’', '″'];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Namespace {
    Soap,
    Ums,
    Other,
}

impl Namespace {
    fn of(uri: &str) -> Self {
        match uri {
            SOAP => Self::Soap,
            UMS => Self::Ums,
            _ => Self::Other,
        }
    }
}

pub(super) struct Element<'a> {
    pub namespace: Namespace,
    pub local_name: &'a str,
    /// The name as it is written, with its prefix.
    pub tag: &'a str,
    pub attributes: Vec<Attribute<'a>>,
    pub start: usize,
    /// Where its end tag is, or its `/>`.
    pub end: Range<usize>,
}

pub(super) struct Attribute<'a> {
    pub namespace: Namespace,
    pub local_name: &'a str,
    pub value: Cow<'a, str>,
}

/// Tells `visit` of each element that has ended, as the last of a path from the root.
pub(super) fn walk<'a>(
    text: &'a str,
    max_depth: usize,
    mut visit: impl FnMut(&[Element<'a>]),
) -> Result<(), OpenMqError> {
    let mut reader = Reader::new(text);
    let mut has_root = false;
    for token in Tokenizer::from(text) {
        let token = token.map_err(|error| reader.explain(error))?;
        if matches!(token, Token::ElementStart { .. }) && reader.path.len() == max_depth {
            let cause = format_args!("elements may be nested {max_depth} deep");
            return Err(syntax_error(text, token.span().start(), cause));
        }
        if let Some(end) = reader.take(token)? {
            if let Some(element) = reader.path.last_mut() {
                element.end = end;
            }
            visit(&reader.path);
            reader.leave();
            has_root = true;
        }
    }
    match reader.path.last() {
        Some(open) => {
            Err(syntax_error(text, open.start, format_args!("<{}> is never closed", open.tag)))
        }
        None if has_root => Ok(()),
        None => Err(syntax_error(text, text.len(), "it ends before its first element does")),
    }
}

struct Reader<'a> {
    text: &'a str,
    path: Vec<Element<'a>>,
    /// The start tag that is being read: its name with `<`, and its attributes so far.
    tag: Option<StrSpan<'a>>,
    attributes: Vec<UnresolvedAttribute<'a>>,
    namespaces: NamespaceResolver,
    /// Where the last token ended.
    done: usize,
}

struct UnresolvedAttribute<'a> {
    name: QName<'a>,
    value: Cow<'a, str>,
    start: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        let mut namespaces = NamespaceResolver::default();
        namespaces.set_max_namespace_bindings(MAX_NAMESPACES_IN_SCOPE);
        Self { text, path: Vec::new(), tag: None, attributes: Vec::new(), namespaces, done: 0 }
    }

    /// Returns the token's place if it ends an element.
    fn take(&mut self, token: Token<'a>) -> Result<Option<Range<usize>>, OpenMqError> {
        let text = self.text;
        let place = token.span().range();
        let refuse = |cause: fmt::Arguments| Err(syntax_error(text, place.start, cause));
        self.done = place.end;
        match token {
            Token::DtdStart { .. } | Token::EmptyDtd { .. } => {
                return refuse(format_args!("a DOCTYPE is not allowed"));
            }
            Token::Attribute { .. } if self.attributes.len() == MAX_ATTRIBUTES => {
                return refuse(format_args!("an element may have {MAX_ATTRIBUTES} attributes"));
            }
            Token::ElementStart { span, .. } => self.tag = Some(span),
            Token::Attribute { local, value, .. } => {
                let name = QName(&text[place.start..local.end()]);
                let value = self.unescape(value)?;
                self.attributes.push(UnresolvedAttribute { name, value, start: place.start });
            }
            Token::ElementEnd { end: ElementEnd::Open, .. } => self.enter()?,
            Token::ElementEnd { end: ElementEnd::Empty, .. } => {
                return self.enter().map(|()| Some(place));
            }
            Token::ElementEnd { end: ElementEnd::Close(..), span } => {
                let tag = span.as_str().trim_matches(['<', '/', '>']).trim_end();
                return match self.path.last().map_or("", |it| it.tag) {
                    open if open == tag => Ok(Some(place)),
                    open => refuse(format_args!("expected </{open}>, not </{tag}>")),
                };
            }
            Token::Text { text } => _ = self.unescape(text)?,
            _ => {}
        }
        Ok(None)
    }

    fn enter(&mut self) -> Result<(), OpenMqError> {
        let Some(span) = self.tag.take() else { return Ok(()) };
        let unresolved = std::mem::take(&mut self.attributes);
        self.namespaces.set_level(self.namespaces.level() + 1);
        for attribute in &unresolved {
            if let Some(prefix) = attribute.name.as_namespace_binding() {
                let declared = self.declare(prefix, &attribute.value);
                declared.map_err(|cause| syntax_error(self.text, attribute.start, cause))?;
            }
        }
        let mut seen = HashSet::new();
        let mut attributes = Vec::new();
        for UnresolvedAttribute { name, value, start } in unresolved {
            let (resolved, local_name) = self.namespaces.resolve_attribute(name);
            let uri = self.uri(resolved, start)?;
            let local_name = local_name.into_inner();
            if !seen.insert((uri, local_name)) {
                return Err(syntax_error(
                    self.text,
                    start,
                    format_args!("{local_name} is given twice"),
                ));
            }
            attributes.push(Attribute { namespace: Namespace::of(uri), local_name, value });
        }
        let tag = &span.as_str()[1..];
        let start = span.start();
        let (resolved, local_name) = self.namespaces.resolve_element(QName(tag));
        let namespace = Namespace::of(self.uri(resolved, start)?);
        let local_name = local_name.into_inner();
        self.path.push(Element {
            namespace,
            local_name,
            tag,
            attributes,
            start,
            end: start..start,
        });
        Ok(())
    }

    fn leave(&mut self) {
        self.path.pop();
        self.namespaces.pop();
    }

    fn declare(&mut self, prefix: PrefixDeclaration, uri: &str) -> Result<(), String> {
        if uri.len() > MAX_NAMESPACE_BYTES {
            return Err(format!("the name of a namespace may have {MAX_NAMESPACE_BYTES} bytes"));
        }
        let sample = match prefix {
            PrefixDeclaration::Default => "name".to_owned(),
            PrefixDeclaration::Named(_) if uri.is_empty() => {
                return Err("a prefix needs a namespace".to_owned());
            }
            PrefixDeclaration::Named(prefix) => format!("{prefix}:name"),
        };
        // Some writers repeat a declaration on every element, which must not count against the limit.
        let namespace = name::Namespace(uri);
        if self.namespaces.resolve_element(QName(&sample)).0 == ResolveResult::Bound(namespace) {
            return Ok(());
        }
        self.namespaces.add(prefix, namespace).map_err(|error| match error {
            name::NamespaceError::TooManyBindings(max) => {
                format!("{max} namespaces may be in scope at once")
            }
            error => error.to_string(),
        })
    }

    /// A name that is in no namespace gets an empty URI.
    fn uri<'n>(&self, resolved: ResolveResult<'n>, at: usize) -> Result<&'n str, OpenMqError> {
        match resolved {
            ResolveResult::Bound(namespace) => Ok(namespace.into_inner()),
            ResolveResult::Unbound => Ok(""),
            ResolveResult::Unknown(prefix) => Err(syntax_error(
                self.text,
                at,
                format_args!("the prefix {prefix} is not declared"),
            )),
        }
    }

    fn unescape(&self, span: StrSpan<'a>) -> Result<Cow<'a, str>, OpenMqError> {
        if !span.contains('&') {
            return Ok(span.as_str().into());
        }
        let mut input = Stream::from_substr(self.text, span.range());
        let mut plain = String::new();
        loop {
            plain += input.consume_bytes(|_, byte| byte != b'&').as_str();
            if input.at_end() {
                return Ok(plain.into());
            }
            let at = input.pos();
            let Ok(Reference::Char(it)) = input.consume_reference() else {
                let cause = "& must start &amp; &lt; &gt; &quot; &apos; or a character's number";
                return Err(syntax_error(self.text, at, cause));
            };
            plain.push(it);
        }
    }

    /// Text from a word processor fails some way behind its cause, so that is looked for.
    fn explain(&self, error: xmlparser::Error) -> OpenMqError {
        let quote = self.tag.and_then(|name| {
            let tag = self.text[name.end()..].split('<').next()?;
            let (at, quote) = tag.match_indices(TYPOGRAPHIC_QUOTES).find(|(at, quote)| {
                let after = &tag[at + quote.len()..];
                tag[..*at].ends_with('=') || after.starts_with([' ', '\t', '\r', '\n', '/', '>'])
            })?;
            Some((name.end() + at, quote))
        });
        let Some((at, quote)) = quote else {
            return syntax_error(
                self.text,
                self.text.len() - self.text[self.done..].trim_start().len(),
                error,
            );
        };
        syntax_error(
            self.text,
            at,
            format_args!("the typographic quote {quote} stands where \" belongs"),
        )
    }
}

#[cold]
pub(super) fn syntax_error(text: &str, at: usize, cause: impl Display) -> OpenMqError {
    let before = &text[..at];
    let line = 1 + before.matches('\n').count();
    let column = 1 + before.chars().rev().take_while(|it| *it != '\n').count();
    Status::BadRequest
        .because(format_args!("the XML is refused at line {line}, column {column}: {cause}"))
}

pub(super) fn declared_encoding(document: &[u8]) -> Option<&str> {
    match Tokenizer::from(document.utf8_chunks().next()?.valid()).next()? {
        Ok(Token::Declaration { encoding, .. }) => encoding.map(|it| it.as_str()),
        _ => None,
    }
}

/// Most control characters have no place in XML, not even by number.
pub(super) fn can_hold(text: &str) -> bool {
    text.chars().all(|it| it.is_xml_char())
}

/// This escapes an element's text or an attribute's value. What XML cannot hold becomes U+FFFD.
pub(super) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            // A parser would change these.
            '\t' | '\n' | '\r' => write!(f, "&#{};", u32::from(it)),
            _ if it.is_xml_char() => f.write_char(it),
            _ => f.write_char(char::REPLACEMENT_CHARACTER),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_DEPTH: usize = ferrymq_message::Nesting::MAX.xml;

    fn refusal(text: &str) -> String {
        let error = walk(text, MAX_DEPTH, |_| {}).expect_err(text);
        error.reason.trim_start_matches("the XML is refused at ").to_owned()
    }

    #[test]
    fn a_refusal_names_its_place() {
        for (text, expected) in [
            ("", "line 1, column 1: it ends before"),
            ("<a>\n <b></a>", "line 2, column 5: expected </b>, not </a>"),
            ("<a>\n<b>", "line 2, column 1: <b> is never closed"),
            ("<a><b c='1'", "line 1, column 1: <a> is never closed"),
            ("<a/><a/>", "line 1, column 5: unknown token"),
            ("<a>é &nbsp;</a>", "line 1, column 6: & must start"),
            ("<a b='&#0;'/>", "line 1, column 7: & must start"),
            ("<a>\u{1}</a>", "line 1, column 4: invalid character data"),
            ("<a b=\"1” c=\"2\"/>", "line 1, column 8: the typographic quote ”"),
            ("<a b=“1”/>", "line 1, column 6: the typographic quote “"),
            ("<a><b xmlns:p='u'/><p:c/></a>", "line 1, column 20: the prefix p is not"),
            ("<a xmlns:p='u' xmlns:q='u' p:b='' q:b=''/>", "line 1, column 35: b is given twice"),
            ("<a xmlns:p='u' xmlns:p='u'/>", "line 1, column 16: p is given twice"),
            ("<a xmlns='u' xmlns='v'/>", "line 1, column 14: xmlns is given twice"),
            ("<a xmlns:p=''/>", "line 1, column 4: a prefix needs a namespace"),
            ("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>", "line 1, column 1: a DOCTYPE"),
            (&"<a>".repeat(MAX_DEPTH + 1), "line 1, column 3001: elements may be nested"),
        ] {
            assert!(refusal(text).starts_with(expected), "{}", refusal(text));
        }
    }

    #[test]
    fn namespaces_have_limits_that_repeating_one_does_not_reach() {
        let declaring = |count| {
            let declarations: String = (0..count).map(|it| format!(" xmlns:p{it}='u'")).collect();
            format!("<a{declarations}/>")
        };
        walk(&declaring(MAX_NAMESPACES_IN_SCOPE), MAX_DEPTH, |_| {}).unwrap();
        assert!(refusal(&declaring(MAX_NAMESPACES_IN_SCOPE + 1)).contains("128 namespaces may be"));
        let long = format!("<a xmlns='{}'/>", "u".repeat(MAX_NAMESPACE_BYTES + 1));
        assert!(refusal(&long).contains("may have 1000 bytes"));

        let start = format!("<s:a xmlns='u' xmlns:s='{SOAP}'>");
        let nested = start.repeat(MAX_DEPTH) + &"</s:a>".repeat(MAX_DEPTH);
        let mut namespaces = Vec::new();
        walk(&nested, MAX_DEPTH, |path| namespaces.push(path[path.len() - 1].namespace)).unwrap();
        assert_eq!(namespaces, [Namespace::Soap; MAX_DEPTH]);
    }

    #[test]
    fn escaped_text_comes_back_from_an_attribute() {
        let text = "<a> & \"b\" ]]> 'é'\r\n\t";
        let mut values = Vec::new();
        let document = format!("<a b=\"{0}\">{0}</a>", Escaped(text));
        walk(&document, MAX_DEPTH, |path| values.push(path[0].attributes[0].value.to_string()))
            .unwrap();
        assert_eq!(values, [text]);
    }

    #[test]
    fn no_cut_or_gap_in_a_document_panics() {
        let whole = "<?xml version='1.0'?><!--é--><p:a xmlns:p='u' p:b=\"&#233;” \">é&lt;\
                     <![CDATA[<]]><?c d?><e/></p:a >";
        let places = || whole.char_indices().map(|(at, _)| at);
        for from in places() {
            assert!(walk(&whole[..from], MAX_DEPTH, |_| {}).is_err());
            for to in places().filter(|to| *to > from) {
                _ = walk(&[&whole[..from], &whole[to..]].concat(), MAX_DEPTH, |_| {});
            }
        }
    }
}
