//! A selector's value for one message. `None` is SQL's NULL, and as a truth value, unknown.

use std::cmp::Ordering;

use super::expression::{Comparison, Expression, Literal};
use crate::properties::Properties;
use crate::table::Value;
use crate::topic::MAX_NAME_LEN;

const DEFAULT_PRIORITY: u8 = 4;
/// The names that [`look_up`] finds elsewhere than among the headers.
pub(super) const JMS_FIELDS: [&str; 6] = [
    "JMSCorrelationID",
    "JMSMessageID",
    "JMSType",
    "JMSPriority",
    "JMSTimestamp",
    "JMSDeliveryMode",
];

#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
    /// Text that takes the type of whatever it meets.
    Untyped(&'a str),
    /// A value that is present but compares with nothing, such as a table.
    Opaque,
}

pub(super) fn truth(expression: &Expression, input: &SelectorInput) -> Option<bool> {
    match operand(expression, input)?.coerce_to(Operand::Bool(true)) {
        Operand::Bool(truth) => Some(truth),
        _ => None,
    }
}

fn operand<'a>(expression: &'a Expression, input: &SelectorInput<'a>) -> Option<Operand<'a>> {
    let of = |expression| operand(expression, input);
    let truth = match expression {
        Expression::Literal(literal) => return Some(literal.into()),
        Expression::Identifier(name) => return look_up(name, input),
        Expression::Arithmetic(first, rest) => {
            return rest.iter().try_fold(of(first)?, |left, (operator, right)| {
                calculate(left, *operator, of(right)?)
            });
        }
        Expression::Not(inner) => !truth(inner, input)?,
        Expression::All(operands) => all(operands.iter().map(|it| truth(it, input)))?,
        Expression::Any(operands) => any(operands.iter().map(|it| truth(it, input)))?,
        Expression::Compare { left, comparison, right } => {
            compare(of(left)?, *comparison, of(right)?)
        }
        Expression::Between { value, low, high, is_negated } => {
            let value = of(value)?;
            let test = |(comparison, bound)| Some(compare(value, comparison, of(bound)?));
            if *is_negated {
                any([(Comparison::Less, &**low), (Comparison::Greater, high)]
                    .into_iter()
                    .map(test))?
            } else {
                all([(Comparison::AtLeast, &**low), (Comparison::AtMost, high)]
                    .into_iter()
                    .map(test))?
            }
        }
        // A value of another type passes neither these tests nor their negations.
        Expression::In { value, items, is_negated } => {
            let value = of(value)?;
            if *is_negated {
                items.iter().all(|item| compare(value, Comparison::Unequal, item.into()))
            } else {
                items.iter().any(|item| compare(value, Comparison::Equal, item.into()))
            }
        }
        Expression::Like { value, pattern, is_negated } => match of(value)? {
            Operand::Text(text) | Operand::Untyped(text) => pattern.is_match(text) != *is_negated,
            _ => false,
        },
        Expression::IsNull(value) => of(value).is_none(),
    };
    Some(Operand::Bool(truth))
}

fn all(operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    junction(operands, false)
}

fn any(operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    junction(operands, true)
}

/// One `decisive` operand decides the result, even if others are unknown.
fn junction(operands: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    for operand in operands {
        if operand == Some(decisive) {
            return operand;
        }
        result = result.and(operand);
    }
    result
}

/// Values of unlike types are neither equal nor unequal.
fn compare(left: Operand, comparison: Comparison, right: Operand) -> bool {
    let is_equality = matches!(comparison, Comparison::Equal | Comparison::Unequal);
    let (left, right) = if is_equality {
        (left.coerce_to(right), right.coerce_to(left))
    } else {
        (left.number(), right.number())
    };
    let ordering = match (left, right) {
        (Operand::Integer(left), Operand::Integer(right)) => Some(left.cmp(&right)),
        (Operand::Bool(left), Operand::Bool(right)) if is_equality => Some(left.cmp(&right)),
        (Operand::Text(left), Operand::Text(right)) if is_equality => Some(left.cmp(right)),
        _ => left.float().zip(right.float()).and_then(|(left, right)| left.partial_cmp(&right)),
    };
    ordering.is_some_and(match comparison {
        Comparison::Equal => Ordering::is_eq,
        Comparison::Unequal => Ordering::is_ne,
        Comparison::Less => Ordering::is_lt,
        Comparison::AtMost => Ordering::is_le,
        Comparison::Greater => Ordering::is_gt,
        Comparison::AtLeast => Ordering::is_ge,
    })
}

/// As in Java, integers wrap and their division truncates.
fn calculate(left: Operand, operator: char, right: Operand) -> Option<Operand<'static>> {
    let (left, right) = (left.number(), right.number());
    if let (Operand::Integer(left), Operand::Integer(right)) = (left, right) {
        return Some(Operand::Integer(match operator {
            '+' => left.wrapping_add(right),
            '-' => left.wrapping_sub(right),
            '*' => left.wrapping_mul(right),
            _ => left.checked_div(right)?,
        }));
    }
    let (left, right) = (left.float()?, right.float()?);
    Some(Operand::Float(match operator {
        '+' => left + right,
        '-' => left - right,
        '*' => left * right,
        _ => left / right,
    }))
}

pub(super) fn look_up<'a>(name: &str, input: &SelectorInput<'a>) -> Option<Operand<'a>> {
    let properties = &input.properties;
    let long = |name| {
        let value = properties.header(name)?.as_str()?;
        (value.len() > MAX_NAME_LEN).then_some(value.as_bytes())
    };
    Some(match name {
        "JMSCorrelationID" => {
            text(properties.correlation_id.or_else(|| long(Properties::LONG_CORRELATION_ID))?)
        }
        "JMSMessageID" => text(properties.message_id?),
        "JMSType" => text(properties.kind.or_else(|| long(Properties::LONG_TYPE))?),
        "JMSPriority" => Operand::Integer(properties.priority.unwrap_or(DEFAULT_PRIORITY).into()),
        "JMSTimestamp" => {
            let from_seconds = || properties.timestamp?.saturating_mul(1000).try_into().ok();
            Operand::Integer(input.jms_timestamp.or_else(from_seconds)?)
        }
        "JMSDeliveryMode" => {
            Operand::Text(if properties.is_persistent() { "PERSISTENT" } else { "NON_PERSISTENT" })
        }
        _ => header_operand(properties.header(name)?, input)?,
    })
}

pub(super) fn header_operand<'a>(value: Value<'a>, input: &SelectorInput) -> Option<Operand<'a>> {
    Some(match value {
        Value::Void => return None,
        Value::Bool(value) => Operand::Bool(value),
        Value::Integer(value) => Operand::Integer(value),
        Value::Float(value) => Operand::Float(value),
        Value::Decimal { scale, digits } => {
            Operand::Float(f64::from(digits) / 10f64.powi(scale.into()))
        }
        Value::Timestamp(seconds) => Operand::Integer(seconds.try_into().ok()?),
        Value::Text(bytes) if input.has_text_headers => {
            str::from_utf8(bytes).map_or(Operand::Opaque, Operand::Untyped)
        }
        Value::Text(bytes) => text(bytes),
        Value::Bytes(_) | Value::Array(_) | Value::Table(_) => Operand::Opaque,
    })
}

fn text(bytes: &[u8]) -> Operand<'_> {
    str::from_utf8(bytes).map_or(Operand::Opaque, Operand::Text)
}

impl Operand<'_> {
    pub(super) fn coerce_to(self, other: Operand) -> Self {
        match (self, other) {
            (Self::Untyped(_), Operand::Integer(_) | Operand::Float(_)) => self.number(),
            (Self::Untyped(text), Operand::Bool(_)) => {
                text.to_ascii_lowercase().parse().map_or(Self::Opaque, Self::Bool)
            }
            (Self::Untyped(text), _) => Self::Text(text),
            _ => self,
        }
    }

    fn number(self) -> Self {
        let Self::Untyped(text) = self else { return self };
        let text = text.trim();
        text.parse()
            .map(Self::Integer)
            .or_else(|_| text.parse().map(Self::Float))
            .unwrap_or(Self::Opaque)
    }

    pub(super) fn float(self) -> Option<f64> {
        match self {
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }
}

impl<'a> From<&'a Literal> for Operand<'a> {
    fn from(literal: &'a Literal) -> Self {
        match literal {
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Integer(value) => Self::Integer(*value),
            Literal::Float(value) => Self::Float(*value),
            Literal::Text(text) => Self::Text(text),
        }
    }
}

/// A message as selectors and headers exchanges see it.
#[derive(Debug, Clone, Copy, Default)]
pub struct SelectorInput<'a> {
    pub properties: Properties<'a>,
    /// Whether the protocol has only text headers, so that their text may stand for a number or a
    /// boolean.
    pub(crate) has_text_headers: bool,
    /// The timestamp in milliseconds, where the properties have only seconds.
    pub(crate) jms_timestamp: Option<i64>,
}
