//! Matching for headers exchanges.

use crate::condition_index::{Clause, Term};
use crate::near_miss::Distance;
use crate::selector::SELECTOR;
use crate::table::{Table, Value};

const X_MATCH: &str = "x-match";
pub const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub fn has_valid_mode(arguments: Table) -> bool {
    arguments.get(X_MATCH).is_none_or(|mode| MODES.map(Value::text).contains(&mode))
}

/// Whether a binding with these `arguments` matches a message with these `headers`.
pub fn matches(arguments: Table, headers: Table) -> bool {
    let mut wanted = wanted(arguments);
    let is_met = |(name, value)| is_met(name, value, headers);
    if mode(arguments).starts_with("any") { wanted.any(is_met) } else { wanted.all(is_met) }
}

/// How near a binding comes to headers that it does not match, and words for why that go on from
/// "the binding".
pub fn miss(arguments: Table, headers: Table) -> (Distance, String) {
    let unmet = wanted(arguments).filter(|(name, value)| !is_met(name, *value, headers));
    let unmet: Vec<_> = unmet.map(|(name, value)| why_unmet(name, value, headers)).collect();
    let slips = unmet.iter().filter(|(is_slip, _)| *is_slip).count();
    let distance = match slips {
        1.. if mode(arguments).starts_with("any") => Distance::of_parts(0, 1, 1),
        _ => Distance::of_parts(unmet.len() - slips, slips, wanted(arguments).count()),
    };
    match unmet.into_iter().min_by_key(|(is_slip, _)| !is_slip) {
        Some((_, reason)) => (distance, reason),
        None => (Distance::FAR, "wants any of no headers".to_owned()),
    }
}

/// Words for a header that has another value than is wanted.
pub fn wants_other(name: &[u8], wanted: Value, given: Value) -> String {
    let typed = |value| match value {
        Value::Text(_) | Value::Bytes(_) => format!("the text “{value}”"),
        Value::Integer(_) => format!("the number {value}"),
        Value::Float(_) | Value::Decimal { .. } => format!("the decimal number {value}"),
        Value::Timestamp(_) => format!("the time {value}"),
        _ => value.to_string(),
    };
    let name = String::from_utf8_lossy(name);
    format!("wants {} in “{name}”, not {}", typed(wanted), typed(given))
}

/// A void value asks only that the header be there.
#[inline]
fn is_met(name: &[u8], wanted: Value, headers: Table) -> bool {
    headers.get(name).is_some_and(|it| [Value::Void, it].contains(&wanted))
}

/// The flag says whether the two differ only in type, letter case or spaces.
fn why_unmet(name: &[u8], wanted: Value, headers: Table) -> (bool, String) {
    let is_alike =
        |one: &[u8], other: &[u8]| one.trim_ascii().eq_ignore_ascii_case(other.trim_ascii());
    if let Some(given) = headers.get(name) {
        let is_slip = is_alike(wanted.to_string().as_bytes(), given.to_string().as_bytes());
        return (is_slip, wants_other(name, wanted, given));
    }
    let missing = format!("wants the header “{}”", String::from_utf8_lossy(name));
    match headers.iter().find(|(other, _)| is_alike(name, other)) {
        Some((other, _)) => (true, format!("{missing}, not “{}”", String::from_utf8_lossy(other))),
        None => (false, missing),
    }
}

/// What a message's [`terms`] must satisfy if a binding with these `arguments` is to match.
pub fn clauses(arguments: Table) -> Vec<Clause> {
    let terms = wanted(arguments).map(|(name, value)| term(name, value));
    if mode(arguments).starts_with("any") {
        vec![terms.collect()]
    } else {
        terms.map(|it| vec![it]).collect()
    }
}

/// The terms of a message with these `headers`: that each is there, and that it has its value.
pub fn terms(headers: Table) -> Vec<Term> {
    headers.iter().flat_map(|(name, value)| [term(name, Value::Void), term(name, value)]).collect()
}

fn mode(arguments: Table<'_>) -> &str {
    arguments.get(X_MATCH).and_then(Value::as_str).unwrap_or("all")
}

/// The arguments that are compared with headers.
fn wanted(arguments: Table<'_>) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    let takes_x = mode(arguments).ends_with("-with-x");
    arguments.iter().filter(move |(name, _)| {
        !name.starts_with(b"x-")
            || (takes_x && *name != X_MATCH.as_bytes() && *name != SELECTOR.as_bytes())
    })
}

/// Values that are equal have the same term.
fn term(name: &[u8], value: Value) -> Term {
    match value {
        Value::Void => Term::new(name, ()),
        Value::Bool(it) => Term::new(name, it),
        Value::Integer(it) => Term::new(name, it),
        Value::Float(it) => Term::of_float(name, it),
        Value::Decimal { scale, digits } => Term::new(name, (scale, digits)),
        Value::Timestamp(it) => Term::new(name, it),
        Value::Text(it) | Value::Bytes(it) => Term::new(name, it),
        Value::Array(it) => Term::new(name, it.as_bytes()),
        Value::Table(it) => Term::new(name, it.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ConditionIndex, TableBuf};

    fn random_table(rng: &mut fastrand::Rng) -> TableBuf {
        let values = [
            Value::Void,
            Value::Bool(true),
            Value::Integer(1),
            Value::Integer(-1),
            Value::Float(0.0),
            Value::Float(-0.0),
            Value::Float(1.0),
            Value::Float(f64::NAN),
            Value::Timestamp(1),
            Value::Text(b"1"),
            Value::Bytes(b"1"),
            Value::Table(Table::default()),
        ];
        let mut table = TableBuf::default();
        for _ in 0..rng.usize(..4) {
            let name = rng.choice(["a", "b", "x-c"]).unwrap();
            let width = *rng.choice(b"bsIlfd").unwrap();
            table.push_number(name, width, rng.choice(values).unwrap());
        }
        table
    }

    fn candidates(index: &ConditionIndex<usize>, headers: &TableBuf) -> Vec<usize> {
        let terms = terms(headers.as_table());
        let mut found = Vec::new();
        index.candidates(|| &terms, |it| found.push(*it));
        found.sort_unstable();
        found
    }

    #[test]
    fn the_index_misses_no_binding_that_matches() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut index = ConditionIndex::default();
        let mut bindings = Vec::new();
        for n in 0..600 {
            let mut arguments = random_table(&mut rng);
            if let Some(mode) = MODES.get(rng.usize(..=MODES.len())) {
                arguments.push(X_MATCH, Value::text(mode));
            }
            index.insert(&n, &clauses(arguments.as_table()));
            bindings.push(arguments);
        }
        for (n, arguments) in bindings.iter().enumerate() {
            let headers = random_table(&mut rng);
            let is_match = |it: &usize| matches(bindings[*it].as_table(), headers.as_table());
            let mut found = candidates(&index, &headers);
            found.retain(is_match);
            assert_eq!(found, Vec::from_iter((n..bindings.len()).filter(is_match)));
            let mut count = 0;
            index.for_each(|_| count += 1);
            assert_eq!(count, bindings.len() - n);
            index.remove(&n, &clauses(arguments.as_table()));
        }
        assert!(index.is_empty());
    }

    #[test]
    fn a_binding_for_each_tenant_leaves_a_message_two_candidates_at_most() {
        let of_tenant = |n| {
            TableBuf::from_iter([("kind", Value::text("a")), ("tenant", Value::Integer(n as i64))])
        };
        let mut index = ConditionIndex::default();
        for n in 0..10_000 {
            index.insert(&n, &clauses(of_tenant(n).as_table()));
        }
        assert_eq!(candidates(&index, &of_tenant(7)), [0, 7]);
    }
}
