//! A selector as it is parsed.

use regex::Regex;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{problem} at position {position}")]
pub(crate) struct SyntaxError {
    pub(crate) problem: String,
    /// The position in characters, from 1.
    pub(crate) position: usize,
}

#[derive(Debug)]
pub(super) enum Expression {
    Literal(Literal),
    Identifier(Box<str>),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Compare {
        left: Box<Expression>,
        comparison: Comparison,
        right: Box<Expression>,
    },
    Between {
        value: Box<Expression>,
        low: Box<Expression>,
        high: Box<Expression>,
        is_negated: bool,
    },
    In {
        value: Box<Expression>,
        items: Vec<Literal>,
        is_negated: bool,
    },
    Like {
        value: Box<Expression>,
        pattern: Regex,
        is_negated: bool,
    },
    IsNull(Box<Expression>),
    /// Operators of one precedence, from left to right.
    Arithmetic(Box<Expression>, Vec<(char, Expression)>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Literal {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Box<str>),
}

/// Whether the operands of `=`, `<>` and `IN` must have the types that JMS asks for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Typing {
    Strict,
    Lax,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}
