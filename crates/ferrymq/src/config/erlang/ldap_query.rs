//! The queries of the LDAP back end, which RabbitMQ writes as Erlang's terms in either file.

use ferrymq_access::NamePattern;
use ferrymq_ldap::{Query, SearchScope, Template, Texts};

use super::term::{Kind, Term, parse_file};
use crate::config::value::{Parsed, expected};

/// The error says what was expected.
type Read<T> = Result<T, &'static str>;

const QUERY: &str = "constant, for, exists, in_group, in_group_nested, 'not', 'and', 'or', equals \
                     or match, with its arguments";

pub(in crate::config) fn parse_query(text: &str) -> Parsed<Query> {
    parse(text, query)
}

pub(in crate::config) fn parse_tag_queries(text: &str) -> Parsed<Vec<(String, Query)>> {
    parse(text, |term| {
        const TAGS: &str = "a list of {tag, query}";
        let tag = |item: &Term| {
            let (tag, term) = item.pair().ok_or(TAGS)?;
            Ok((tag.to_owned(), query(term)?))
        };
        term.items().ok_or(TAGS)?.iter().map(tag).collect()
    })
}

/// It goes into a filter as it is.
pub(in crate::config) fn attribute(name: &str) -> Read<String> {
    let is_valid = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-.;:".contains(&it));
    (is_valid && !name.is_empty()).then(|| name.to_owned()).ok_or("the name of an attribute")
}

fn parse<T>(text: &str, read: impl Fn(&Term) -> Read<T>) -> Parsed<T> {
    let with_stop = parse_file(text).or_else(|_| parse_file(&format!("{text}\n.")));
    let term = with_stop.map_err(|error| error.expected).and_then(|it| it.ok_or(QUERY));
    let read = term.and_then(|it| read(&it));
    read.map_err(|what| expected(format_args!("a query in Erlang's terms; expected {what}")))
}

fn query(term: &Term) -> Read<Query> {
    Ok(match call(term).ok_or(QUERY)? {
        ("constant", [value]) if value.is_atom("true") => Query::Constant(true),
        ("constant", [value]) if value.is_atom("false") => Query::Constant(false),
        ("for", [branches]) => Query::For(list(branches, branch)?),
        ("exists", [object]) => Query::Exists(template(object)?),
        ("in_group", [group, rest @ ..]) if rest.len() <= 1 => {
            Query::InGroup { group: template(group)?, attribute: member_attribute(rest.first())? }
        }
        ("in_group_nested", [group, rest @ ..]) if rest.len() <= 2 => Query::InNestedGroup {
            group: template(group)?,
            attribute: member_attribute(rest.first())?,
            scope: rest.get(1).map_or(Ok(SearchScope::Subtree), scope)?,
        },
        ("not", [term]) => Query::Not(Box::new(query(term)?)),
        ("and", [terms]) => Query::And(list(terms, query)?),
        ("or", [terms]) => Query::Or(list(terms, query)?),
        ("equals", [one, other]) => Query::Equals(texts(one)?, texts(other)?),
        ("match", [subject, pattern]) => Query::Match(texts(subject)?, regex(pattern)?),
        _ => return Err(QUERY),
    })
}

/// The atom at the start of a tuple, and the rest.
fn call(term: &Term) -> Option<(&str, &[Term])> {
    let Kind::Tuple(parts) = &term.kind else { return None };
    match parts.split_first()? {
        (Term { kind: Kind::Atom(name), .. }, arguments) => Some((name, arguments)),
        _ => None,
    }
}

fn list<T>(term: &Term, read: impl Fn(&Term) -> Read<T>) -> Read<Vec<T>> {
    term.items().ok_or("a list")?.iter().map(read).collect()
}

fn branch(term: &Term) -> Read<(String, String, Query)> {
    let Some((variable, [value, then])) = call(term) else {
        return Err("{variable, value, query}");
    };
    Ok((variable.to_owned(), text(value)?, query(then)?))
}

fn texts(term: &Term) -> Read<Texts> {
    match call(term) {
        None => template(term).map(Texts::One),
        Some(("string", [term])) => template(term).map(Texts::One),
        Some(("attribute", [object, name])) => {
            Ok(Texts::Attribute { object: template(object)?, name: attribute(&text(name)?)? })
        }
        Some(_) => Err("{string, text} or {attribute, DN, name}"),
    }
}

fn regex(term: &Term) -> Read<Texts> {
    let texts = texts(term)?;
    match &texts {
        Texts::One(template) if NamePattern::new(&template.sample()).is_err() => {
            Err("a regular expression")
        }
        _ => Ok(texts),
    }
}

fn member_attribute(term: Option<&Term>) -> Read<String> {
    term.map_or(Ok("member".to_owned()), |it| attribute(&text(it)?))
}

fn scope(term: &Term) -> Read<SearchScope> {
    match text(term)?.replace('_', "").as_str() {
        "subtree" => Ok(SearchScope::Subtree),
        "singlelevel" | "onelevel" => Ok(SearchScope::OneLevel),
        _ => Err("subtree or single_level"),
    }
}

fn template(term: &Term) -> Read<Template> {
    text(term).map(|it| Template::new(&it))
}

fn text(term: &Term) -> Read<String> {
    term.text().ok_or("a string")
}
