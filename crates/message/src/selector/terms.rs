//! The equalities that a selector needs, as terms of a [`ConditionIndex`](crate::ConditionIndex).

use super::evaluate::{JMS_FIELDS, Operand, SelectorInput, header_operand, look_up};
use super::expression::{Comparison, Expression, Literal};
use crate::condition_index::{Clause, Term};

/// The clauses that hold whenever `expression` is true.
pub(super) fn clauses(expression: &Expression) -> Vec<Clause> {
    match expression {
        Expression::All(operands) => operands.iter().flat_map(clauses).collect(),
        Expression::Any(operands) => {
            let one_of_each: Option<Vec<_>> = operands.iter().map(|it| clauses(it).pop()).collect();
            Vec::from_iter(one_of_each.map(|it| it.concat()))
        }
        Expression::Compare { left, comparison: Comparison::Equal, right } => {
            match (&**left, &**right) {
                (value, Expression::Literal(literal)) | (Expression::Literal(literal), value) => {
                    equals_one_of(value, std::slice::from_ref(literal))
                }
                _ => Vec::new(),
            }
        }
        Expression::In { value, items, is_negated: false } => equals_one_of(value, items),
        _ => Vec::new(),
    }
}

fn equals_one_of(value: &Expression, literals: &[Literal]) -> Vec<Clause> {
    let Expression::Identifier(name) = value else { return Vec::new() };
    vec![literals.iter().filter_map(|it| term(name.as_bytes(), it.into())).collect()]
}

/// Operands that are equal have the same term, so every number counts as a float.
fn term(name: &[u8], operand: Operand) -> Option<Term> {
    match operand {
        Operand::Bool(value) => Some(Term::new(name, value)),
        Operand::Text(text) | Operand::Untyped(text) => Some(Term::new(name, text)),
        Operand::Integer(_) | Operand::Float(_) => Some(Term::of_float(name, operand.float()?)),
        Operand::Opaque => None,
    }
}

impl SelectorInput<'_> {
    /// The message's terms, for an index of [selectors](super::Selector::clauses).
    pub fn terms(&self) -> Vec<Term> {
        let fields = JMS_FIELDS.iter().map(|name| (name.as_bytes(), look_up(name, self)));
        let headers = self.properties.headers.unwrap_or_default().iter();
        let headers = headers.map(|(name, value)| (name, header_operand(value, self)));
        let mut terms = Vec::new();
        for (name, operand) in fields.chain(headers) {
            let Some(operand) = operand else { continue };
            terms.extend(term(name, operand));
            if let Operand::Untyped(_) = operand {
                for other in [Operand::Integer(0), Operand::Bool(true)] {
                    terms.extend(term(name, operand.coerce_to(other)));
                }
            }
        }
        terms
    }
}

#[cfg(test)]
mod tests {
    use super::super::expression::Typing;
    use super::super::{Selector, parser};
    use super::*;
    use crate::{ConditionIndex, Properties, TableBuf, Value};

    const NAMES: [&str; 4] = ["a", "b", "JMSType", "JMSPriority"];
    const LITERALS: [&str; 8] = ["'x'", "'1'", "1", "1.0", "0", "2.5", "4", "TRUE"];

    fn selector(text: &str) -> Selector {
        Selector(parser::parse(text, 10, Typing::Lax).unwrap())
    }

    fn condition(rng: &mut fastrand::Rng, depth: u8) -> String {
        let name = rng.choice(NAMES).unwrap();
        let [one, other] = [(); 2].map(|()| rng.choice(LITERALS).unwrap());
        match rng.u8(..if depth == 0 { 5 } else { 10 }) {
            0 | 1 => format!("{name} = {one}"),
            2 => format!("{one} = {name}"),
            3 => format!("{name} {} ({one}, {other})", rng.choice(["IN", "NOT IN"]).unwrap()),
            4 => format!("{name} <> {one}"),
            5 => format!("NOT ({})", condition(rng, depth - 1)),
            6 | 7 => format!("({} AND {})", condition(rng, depth - 1), condition(rng, depth - 1)),
            _ => format!("({} OR {})", condition(rng, depth - 1), condition(rng, depth - 1)),
        }
    }

    fn candidates(index: &ConditionIndex<usize>, input: &SelectorInput) -> Vec<usize> {
        let terms = input.terms();
        let mut found = Vec::new();
        index.candidates(|| &terms, |it| found.push(*it));
        found.sort_unstable();
        found
    }

    #[test]
    fn the_index_misses_no_selector_that_matches() {
        let mut rng = fastrand::Rng::with_seed(1);
        let selectors: Vec<_> = (0..400).map(|_| selector(&condition(&mut rng, 2))).collect();
        let mut index = ConditionIndex::default();
        for (n, selector) in selectors.iter().enumerate() {
            index.insert(&n, &selector.clauses());
        }
        let texts = ["x", "1", " 1.0", "True"].map(Value::text);
        let others = [
            Value::Integer(1),
            Value::Float(1.0),
            Value::Float(-0.0),
            Value::Decimal { scale: 1, digits: 25 },
            Value::Timestamp(4),
            Value::Bool(true),
            Value::Void,
        ];
        let values = [&texts[..], &others].concat();
        for (n, selector) in selectors.iter().enumerate() {
            let headers: TableBuf = (0..rng.usize(..5))
                .map(|_| (rng.choice(NAMES).unwrap(), *rng.choice(&values).unwrap()))
                .collect();
            let properties = Properties {
                headers: Some(headers.as_table()),
                kind: rng.bool().then_some(b"x"),
                priority: rng.bool().then_some(1),
                ..Properties::default()
            };
            let input =
                SelectorInput { properties, has_text_headers: rng.bool(), jms_timestamp: None };
            let matches = |it: &usize| selectors[*it].matches(&input);
            let mut found = candidates(&index, &input);
            found.retain(matches);
            assert_eq!(found, Vec::from_iter((n..selectors.len()).filter(matches)));
            index.remove(&n, &selector.clauses());
        }
        assert!(index.is_empty());
    }

    #[test]
    fn a_selector_for_each_tenant_leaves_a_message_two_candidates_at_most() {
        let mut index = ConditionIndex::default();
        for n in 0..1000 {
            let text = format!("kind = 'a' AND size > 3 AND tenant IN ('t{n}', 'u{n}')");
            index.insert(&n, &selector(&text).clauses());
        }
        let headers =
            TableBuf::from_iter([("kind", Value::text("a")), ("tenant", Value::text("u7"))]);
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        let input = SelectorInput { properties, ..SelectorInput::default() };
        assert_eq!(candidates(&index, &input), [0, 7]);
    }
}
