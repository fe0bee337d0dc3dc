//! JMS message selectors: a subset of SQL-92's conditions, with its three-valued logic.

pub(crate) mod evaluate;
mod expression;
mod lexer;
mod parser;
mod terms;

pub(crate) use self::evaluate::SelectorInput;
use self::expression::{Expression, Typing};
use crate::condition_index::Clause;
use crate::limits::Nesting;
use crate::refusal::{Refusal, Resource};
use crate::table::{Table, TableBuf, Value};

/// The argument of a consumer or a binding that holds a selector.
pub const SELECTOR: &str = "x-selector";

const MAX_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Selector(Expression);

/// Checks a selector by itself, for a protocol that has to tell a bad one from other refusals.
pub fn check_selector(text: &str) -> Result<(), Refusal> {
    let arguments = TableBuf::from_iter([(SELECTOR, Value::text(text))]);
    Selector::from_arguments(arguments.as_table(), Resource::queue("", ""), Nesting::MAX)
        .map(drop)
        .map_err(|refusal| {
            let cause = refusal.detail.split_once(": ").map_or("", |(_, cause)| cause);
            refusal.kind.because(format_args!("invalid selector: {cause}"))
        })
}

impl Selector {
    /// The selector among `arguments`. A blank one is none, as in JMS.
    pub fn from_arguments(
        arguments: Table,
        owner: Resource,
        nesting: Nesting,
    ) -> Result<Option<Self>, Refusal> {
        Self::parse(arguments, owner, nesting, Typing::Strict)
    }

    /// The selector of a binding that may be there already. Stored bindings may compare unlike
    /// types, and must still load and be unbound.
    pub fn of_binding(arguments: Table, owner: Resource) -> Result<Option<Self>, Refusal> {
        Self::parse(arguments, owner, Nesting::MAX, Typing::Lax)
    }

    fn parse(
        arguments: Table,
        owner: Resource,
        nesting: Nesting,
        typing: Typing,
    ) -> Result<Option<Self>, Refusal> {
        let Some(value) = arguments.get(SELECTOR) else { return Ok(None) };
        let text = value.as_str().filter(|text| text.len() <= MAX_BYTES);
        let text = text.ok_or_else(|| {
            owner.invalid_argument(
                SELECTOR,
                format_args!("it must be text of at most {MAX_BYTES} bytes"),
            )
        })?;
        let parsed = (!text.trim().is_empty())
            .then(|| parser::parse(text, nesting.selectors, typing))
            .transpose();
        Ok(parsed.map_err(|error| owner.invalid_argument(SELECTOR, error))?.map(Self))
    }

    /// What a message's [terms](SelectorInput::terms) must satisfy if the selector is to match.
    pub fn clauses(&self) -> Vec<Clause> {
        terms::clauses(&self.0)
    }

    /// Whether the selector is true of a message. Unknown does not match.
    pub fn matches(&self, input: &SelectorInput) -> bool {
        evaluate::truth(&self.0, input) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::expression::SyntaxError;
    use super::*;
    use crate::{Properties, TableBuf, Value};

    const MAX_DEPTH: usize = Nesting::MAX.selectors;

    fn parse(selector: &str) -> Result<Expression, SyntaxError> {
        parser::parse(selector, MAX_DEPTH, Typing::Strict)
    }

    fn truth(selector: &str, has_text_headers: bool) -> Option<bool> {
        let headers = TableBuf::from_iter([
            ("n", Value::Integer(7)),
            ("f", Value::Float(2.5)),
            ("yes", Value::Bool(true)),
            ("s", Value::text("it's 100%\né")),
            ("digits", Value::text("12")),
            ("x-kind", Value::text("a")),
        ]);
        let headers = Some(headers.as_table());
        let correlation_id = Some(&b"c1"[..]);
        let properties =
            Properties { headers, correlation_id, timestamp: Some(2), ..Properties::default() };
        evaluate::truth(
            &parse(selector).unwrap(),
            &SelectorInput { properties, has_text_headers, jms_timestamp: None },
        )
    }

    #[test]
    fn these_are_true() {
        for selector in [
            "n = 7 and f > 2 AND yes",
            "n + 1 * 2 = 9 AND (n + 1) * 2 = 16 AND n - 2 - 1 = 4 AND -n = -7",
            "n / 2 = 3 AND n / 2.0 = 3.5 AND n = 7.0",
            "n = 0x7 AND n = 07 AND n = 7L AND f = 25e-1 AND f = 2.5F AND f > .5",
            "n > -9223372036854775808",
            "n BETWEEN 7 AND 8 AND f NOT BETWEEN 3 AND 4",
            "digits IN ('1', '12') AND digits NOT IN ('1')",
            "s LIKE 'it''s %_' AND s LIKE '%0!%%' ESCAPE '!' AND s NOT LIKE 'it.s%'",
            "missing IS NULL AND n IS NOT NULL",
            "missing = 1 OR TRUE",
            "NOT (missing = 1 AND FALSE)",
            "TRUE OR TRUE AND FALSE",
            "\"x-kind\" <> 'b'",
            "JMSCorrelationID = 'c1' AND JMSPriority = 4 AND JMSTimestamp = 2000",
            "JMSDeliveryMode = 'NON_PERSISTENT' AND JMSType IS NULL",
        ] {
            assert_eq!(truth(selector, false), Some(true), "{selector}");
        }
    }

    #[test]
    fn null_makes_unknown_and_unlike_types_make_false() {
        for selector in [
            "missing = 1",
            "NOT missing",
            "missing + 1 > 0",
            "missing NOT IN ('a')",
            "missing NOT LIKE 'a'",
            "n / 0 = 1",
            "missing > 1 AND TRUE",
        ] {
            assert_eq!(truth(selector, false), None, "{selector}");
        }
        for selector in [
            "digits = 12",
            "digits <> 12",
            "digits > 1",
            "n = '7'",
            "s > digits",
            "n IN ('7')",
            "n NOT IN ('a')",
            "yes NOT IN ('a')",
            "n NOT LIKE 'a'",
            "s NOT BETWEEN 1 AND 2",
            "N = 7 AND FALSE",
        ] {
            assert_eq!(truth(selector, false), Some(false), "{selector}");
        }
    }

    #[test]
    fn text_from_a_protocol_without_types_may_be_a_number() {
        assert_eq!(truth("digits > 9 AND digits * 2 = 24 AND digits = '12'", true), Some(true));
        assert_eq!(truth("s > 9", true), Some(false));
    }

    #[test]
    fn a_fault_comes_with_its_position() {
        let too_deep = format!("{}a", "(".repeat(MAX_DEPTH + 1));
        for (selector, fault) in [
            ("é = ", "expected a value at position 5"),
            ("a = 'open", "a quote is never closed at position 5"),
            ("a == 1", "expected a value at position 4"),
            ("a = 1 b", "expected an operator at position 7"),
            ("(a = 1", "expected ) at position 7"),
            ("a = 1 AND 5", "expected a condition at position 11"),
            ("a + 'x' > 1", "expected a number at position 5"),
            ("a < 'x'", "expected a number at position 5"),
            ("a NOT IN (1, 2)", "expected a string in single quotes at position 11"),
            ("a IN ('1', TRUE)", "expected a string in single quotes at position 12"),
            ("a + 1 IN ('1')", "expected text at position 1"),
            ("TRUE = 0", "expected a condition at position 8"),
            ("a + 1 <> 'x'", "expected a number at position 10"),
            ("'1' = 1", "expected text at position 7"),
            ("a = NULL", "expected a value at position 5"),
            ("a LIKE 'x!' ESCAPE '!'", "the pattern ends in its escape character at position 8"),
            ("a = 99999999999999999999", "a number is malformed or too large at position 5"),
            ("a ? 1", "'?' has no meaning at position 3"),
            (&too_deep, "more than 50 levels of nesting at position 51"),
        ] {
            assert_eq!(parse(selector).unwrap_err().to_string(), fault);
        }
    }

    #[test]
    fn a_stored_binding_may_list_numbers() {
        let arguments = TableBuf::from_iter([(SELECTOR, Value::text("n IN (7, 8) OR TRUE = 0"))]);
        let owner = Resource::exchange("/", "x");
        assert!(Selector::from_arguments(arguments.as_table(), owner, Nesting::MAX).is_err());
        let selector = Selector::of_binding(arguments.as_table(), owner).unwrap().unwrap();
        let headers = TableBuf::from_iter([("n", Value::Integer(7))]);
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        assert!(selector.matches(&SelectorInput { properties, ..SelectorInput::default() }));
    }

    /// Backtracking would try every way to place 40 wildcards in 100,000 characters.
    #[test]
    fn like_does_not_backtrack() {
        let like = parse(&format!("s LIKE '{}x'", "%a_".repeat(40))).unwrap();
        for (end, expected) in [("x", true), ("y", false), ("xy", false)] {
            let text = "a".repeat(100_000) + end;
            let headers = TableBuf::from_iter([("s", Value::text(&text))]);
            let headers = Some(headers.as_table());
            let properties = Properties { headers, ..Properties::default() };
            let input = SelectorInput { properties, ..SelectorInput::default() };
            assert_eq!(evaluate::truth(&like, &input), Some(expected));
        }
    }

    #[test]
    fn the_longest_chains_do_not_overflow_the_stack() {
        assert_eq!(truth(&format!("{}n = 7", "0+".repeat(MAX_BYTES / 2)), false), Some(true));
        assert_eq!(truth(&format!("{}yes", "a OR ".repeat(MAX_BYTES / 5)), false), Some(true));
    }
}
