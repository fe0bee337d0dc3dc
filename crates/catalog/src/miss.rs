//! Why a message does not follow a binding, in words that go on from "the binding".

use ferrymq_message::near_miss::{Distance, KeyMiss, Wanted};
use ferrymq_message::{
    HasPattern, Message, RoutingKey, Selector, SelectorInput, Table, Value, header_match,
};

use crate::binding::Binding;
use crate::exchange_spec::ExchangeKind;

/// So many of a message's headers are tried with another type.
const MAX_RETYPED_HEADERS: usize = 32;

/// A message at an exchange, for comparing with the bindings that do not match it.
#[derive(Clone, Copy)]
pub struct Unmatched<'a> {
    pub kind: ExchangeKind,
    pub key: RoutingKey<'a>,
    pub headers: Table<'a>,
}

impl Unmatched<'_> {
    pub fn distance(self, binding: &Binding) -> Distance {
        match self.kind {
            ExchangeKind::Headers => header_match::miss(binding.other_arguments(), self.headers).0,
            _ => self.compare_key(binding, |it| it.distance()).unwrap_or(Distance::FAR),
        }
    }

    pub fn reason(self, binding: &Binding) -> String {
        match self.kind {
            ExchangeKind::Headers => header_match::miss(binding.other_arguments(), self.headers).1,
            ExchangeKind::Random | ExchangeKind::LocalRandom => "is not the one drawn".to_owned(),
            _ => self
                .compare_key(binding, |it| it.reason())
                .unwrap_or_else(|| "is not the one that the hash picks".to_owned()),
        }
    }

    fn compare_key<T>(self, binding: &Binding, ask: impl FnOnce(KeyMiss) -> T) -> Option<T> {
        let compare = |wanted| Some(ask(KeyMiss { wanted, given: self.key }));
        match self.kind {
            ExchangeKind::Topic => compare(Wanted::Pattern(binding.pattern())),
            ExchangeKind::Direct => compare(Wanted::Name(&binding.key())),
            _ => None,
        }
    }
}

/// Names a header with which the selector would match, if it were a number instead of text, or the
/// other way round.
pub fn why_deselected(selector: &Selector, message: &Message, input: &SelectorInput) -> String {
    let headers = input.properties.headers.unwrap_or_default();
    let wrong_type = headers.iter().take(MAX_RETYPED_HEADERS).find_map(|(name, given)| {
        let text = given.to_string();
        let other = match given {
            Value::Integer(_) | Value::Float(_) | Value::Bool(_) => Value::text(&text),
            _ => (text.parse().map(Value::Integer).ok())
                .or_else(|| text.parse().map(Value::Float).ok())
                .or_else(|| text.parse().map(Value::Bool).ok())?,
        };
        let retyped = message.with_header(str::from_utf8(name).ok()?, other);
        let would_match = selector.matches(&retyped.selector_input());
        would_match.then(|| header_match::wants_other(name, other, given))
    });
    format!("has a selector that {}", wrong_type.as_deref().unwrap_or("says no"))
}
