//! The queue arguments that the broker knows. Without their `x-`, most are also keys of policies.

use std::cmp;
use std::time::Duration;

use ferrymq_message::{MAX_NAME_LEN, Value};

use crate::queue_type::QueueType;

/// Gives a classic queue JMS's ten priorities. Unlike `x-max-priority` it is not compared at a
/// redeclaration, so a client that knows nothing of it can declare the same queue.
pub const JMS_PRIORITIES: &str = "x-jms-priorities";

pub struct Argument {
    pub name: &'static str,
    value_type: ValueType,
    /// The types of queue that take this argument.
    pub(crate) types: &'static [QueueType],
    pub(crate) source: Source,
    /// What an operator policy's value does to an ordinary policy's. `None` if it may have none.
    pub(crate) by_operator: Option<Override>,
}

/// Where a queue's value comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// The declaration alone.
    Declaration,
    /// The declaration, or else the policy.
    DeclarationOrPolicy,
    /// The policy, or else the declaration.
    PolicyOrDeclaration,
    /// The lower of the two.
    Lowest,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Override {
    Lowers,
    Raises,
    Replaces,
}

/// What an argument's value must be.
#[derive(Clone, Copy)]
enum ValueType {
    Integer { min: i64, max: i64 },
    Boolean,
    Name,
    Age,
    OneOf(&'static [&'static str]),
}

const COUNT: ValueType = ValueType::Integer { min: 0, max: i64::MAX };
const POSITIVE: ValueType = ValueType::Integer { min: 1, max: i64::MAX };
const QUORUM: &[QueueType] = &[QueueType::Quorum];
const CLASSIC_AND_QUORUM: &[QueueType] = &[QueueType::Classic, QueueType::Quorum];
const EVERY_TYPE: &[QueueType] = &[QueueType::Classic, QueueType::Quorum, QueueType::Stream];

const fn argument(
    name: &'static str,
    value_type: ValueType,
    types: &'static [QueueType],
    source: Source,
) -> Argument {
    let by_operator = if matches!(source, Source::Lowest) { Some(Override::Lowers) } else { None };
    Argument { name, value_type, types, source, by_operator }
}

pub const QUEUE_TYPE: Argument = argument(
    "x-queue-type",
    ValueType::OneOf(&["classic", "quorum", "stream"]),
    EVERY_TYPE,
    Source::Declaration,
);
pub(crate) const MAX_PRIORITY: Argument = argument(
    "x-max-priority",
    ValueType::Integer { min: 0, max: 255 },
    &[QueueType::Classic],
    Source::Declaration,
);
pub const SINGLE_ACTIVE: Argument = argument(
    "x-single-active-consumer",
    ValueType::Boolean,
    CLASSIC_AND_QUORUM,
    Source::Declaration,
);
pub(crate) const MESSAGE_TTL: Argument =
    argument("x-message-ttl", COUNT, CLASSIC_AND_QUORUM, Source::Lowest);
pub(crate) const EXPIRES: Argument =
    argument("x-expires", POSITIVE, CLASSIC_AND_QUORUM, Source::Lowest);
pub const MAX_LENGTH: Argument =
    argument("x-max-length", COUNT, CLASSIC_AND_QUORUM, Source::Lowest);
pub const MAX_BYTES: Argument = argument("x-max-length-bytes", COUNT, EVERY_TYPE, Source::Lowest);
pub(crate) const MAX_AGE: Argument =
    argument("x-max-age", ValueType::Age, &[QueueType::Stream], Source::Lowest);
pub(crate) const DELIVERY_LIMIT: Argument = argument(
    "x-delivery-limit",
    ValueType::Integer { min: -1, max: i64::MAX },
    QUORUM,
    Source::Lowest,
);
pub const OVERFLOW: Argument = argument(
    "x-overflow",
    ValueType::OneOf(&["drop-head", "drop-new", "reject-publish", "reject-publish-dlx"]),
    CLASSIC_AND_QUORUM,
    Source::DeclarationOrPolicy,
)
.which_an_operator(Override::Replaces);
pub const DEAD_LETTER_EXCHANGE: Argument = argument(
    "x-dead-letter-exchange",
    ValueType::Name,
    CLASSIC_AND_QUORUM,
    Source::DeclarationOrPolicy,
);
pub const DEAD_LETTER_KEY: Argument = argument(
    "x-dead-letter-routing-key",
    ValueType::Name,
    CLASSIC_AND_QUORUM,
    Source::DeclarationOrPolicy,
);
pub(crate) const DEAD_LETTER_STRATEGY: Argument = argument(
    "x-dead-letter-strategy",
    ValueType::OneOf(&["at-most-once", "at-least-once"]),
    QUORUM,
    Source::DeclarationOrPolicy,
);
pub(crate) const CONSUMER_TIMEOUT: Argument =
    argument("x-consumer-timeout", COUNT, CLASSIC_AND_QUORUM, Source::DeclarationOrPolicy);
pub(crate) const RETRY_TYPE: Argument = argument(
    "x-delayed-retry-type",
    ValueType::OneOf(&["all", "failed", "returned", "disabled"]),
    QUORUM,
    Source::PolicyOrDeclaration,
)
.which_an_operator(Override::Replaces);
pub(crate) const RETRY_MIN: Argument =
    argument("x-delayed-retry-min", POSITIVE, QUORUM, Source::Lowest)
        .which_an_operator(Override::Raises);
pub(crate) const RETRY_MAX: Argument =
    argument("x-delayed-retry-max", POSITIVE, QUORUM, Source::Lowest);

/// The arguments that are checked at a declaration and compared at the next. Others are kept and
/// ignored.
pub(crate) const KNOWN: &[Argument] = &[
    QUEUE_TYPE,
    MAX_PRIORITY,
    SINGLE_ACTIVE,
    MESSAGE_TTL,
    EXPIRES,
    MAX_LENGTH,
    MAX_BYTES,
    MAX_AGE,
    DELIVERY_LIMIT,
    OVERFLOW,
    DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_KEY,
    DEAD_LETTER_STRATEGY,
    CONSUMER_TIMEOUT,
    RETRY_TYPE,
    RETRY_MIN,
    RETRY_MAX,
];

impl Argument {
    const fn which_an_operator(self, by_operator: Override) -> Self {
        Self { by_operator: Some(by_operator), ..self }
    }

    /// The lower of two values of a limit.
    pub(crate) fn lower<'a>(&self, one: Value<'a>, other: Value<'a>) -> Value<'a> {
        cmp::min_by_key(one, other, |it| self.magnitude(*it))
    }

    pub(crate) fn higher<'a>(&self, one: Value<'a>, other: Value<'a>) -> Value<'a> {
        cmp::max_by_key(one, other, |it| self.magnitude(*it))
    }

    /// A negative number is no limit, and so is the highest.
    fn magnitude(&self, value: Value) -> u64 {
        let magnitude = match self.value_type {
            ValueType::Age => value.as_str().and_then(parse_age).map(|it| it.as_secs()),
            _ => value.as_integer().map(i64::cast_unsigned),
        };
        magnitude.unwrap_or(u64::MAX)
    }

    pub(crate) fn policy_key(&self) -> &'static str {
        self.name.trim_start_matches("x-")
    }

    /// Checks a value of this argument. The error says what is wrong with it.
    pub(crate) fn check(&self, value: Value) -> Result<(), String> {
        let expected = match (self.value_type, value) {
            (ValueType::Integer { min, max }, Value::Integer(it)) if (min..=max).contains(&it) => {
                return Ok(());
            }
            (ValueType::Boolean, Value::Bool(_)) => return Ok(()),
            (ValueType::Name, _) if value.as_str().is_some_and(|it| it.len() <= MAX_NAME_LEN) => {
                return Ok(());
            }
            (ValueType::Age, _) if value.as_str().and_then(parse_age).is_some() => return Ok(()),
            (ValueType::OneOf(words), _)
                if value.as_str().is_some_and(|it| words.contains(&it)) =>
            {
                return Ok(());
            }
            (ValueType::Integer { min, max: i64::MAX }, _) => {
                format!("an integer of {min} or more")
            }
            (ValueType::Integer { min, max }, _) => format!("an integer from {min} to {max}"),
            (ValueType::Boolean, _) => "a boolean".to_owned(),
            (ValueType::Name, _) => "text of at most 255 bytes".to_owned(),
            (ValueType::Age, _) => {
                "an age such as 7D, in one of the units Y, M, D, h, m and s".to_owned()
            }
            (ValueType::OneOf(words), _) => format!("one of {}", words.join(", ")),
        };
        Err(format!("'{value}' is not {expected}"))
    }

    /// Reads a value from a text header. Text that does not fit stays text, and
    /// [`check`](Self::check) then refuses it.
    pub(crate) fn read_text<'a>(&self, text: &'a [u8]) -> Value<'a> {
        let typed = str::from_utf8(text).ok().and_then(|text| match self.value_type {
            ValueType::Integer { .. } => text.trim().parse().ok().map(Value::Integer),
            ValueType::Boolean => text.trim().parse().ok().map(Value::Bool),
            ValueType::Name | ValueType::Age | ValueType::OneOf(_) => None,
        });
        typed.unwrap_or(Value::Text(text))
    }
}

pub(crate) fn parse_age(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400;
    let units = [("Y", 365 * DAY), ("M", 31 * DAY), ("D", DAY), ("h", 3600), ("m", 60), ("s", 1)];
    let (count, seconds) =
        units.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    Some(Duration::from_secs(count.parse::<u64>().ok()?.saturating_mul(seconds)))
}
