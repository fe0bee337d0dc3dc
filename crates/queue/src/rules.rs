//! What a queue's arguments and policies come to. Unlike the arguments, this can change.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_message::{Table, Value, exchange_name};

use crate::arguments;
use crate::arguments::{Argument, JMS_PRIORITIES, Source, parse_age};
use crate::dead_letter::{DEAD_MESSAGE_QUEUE, DeadLetterReason, DeadLetterRoute};
use crate::dead_letter_strategy::DeadLetterStrategy;
use crate::policy::AppliedPolicies;
use crate::queue_type::QueueType;
use crate::retry_delay::RetryDelay;
use crate::spec::{QueueIdentity, QueueSpec};

const DEFAULT_DELIVERY_LIMIT: u64 = 20;
/// The dead message queue takes no more expired messages once it has this many, or this many bytes.
const DEAD_MESSAGE_QUEUE_LENGTH: u64 = 100_000;
const DEAD_MESSAGE_QUEUE_BYTES: u64 = 256 << 20;
/// These arguments would drop what the dead message queue keeps, so no policy sets them there.
const DROPPING: [&Argument; 4] = [
    &arguments::MESSAGE_TTL,
    &arguments::EXPIRES,
    &arguments::OVERFLOW,
    &arguments::DELIVERY_LIMIT,
];

#[derive(Debug, Clone, Default)]
pub struct QueueRules {
    pub policies: AppliedPolicies,
    pub message_ttl: Option<Duration>,
    /// How long the queue may go unused.
    pub expires: Option<Duration>,
    pub(crate) max_length: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) overflow: Overflow,
    pub dead_letter_route: Option<Arc<DeadLetterRoute>>,
    pub(crate) delivery_limit: Option<u64>,
    is_default_delivery_limit: bool,
    /// Whether expired messages go to the dead message queue, as they do from a durable queue that
    /// Open MQ's clients have made.
    keeps_expired: bool,
    consumer_timeout: Option<Duration>,
    is_stream: bool,
    pub(crate) retry_delay: Option<RetryDelay>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    /// What arrives over the limit is dropped, and its publisher is not told.
    DropNew,
    Reject,
    RejectAndDeadLetter,
}

impl QueueRules {
    pub fn new(
        queue: &QueueIdentity,
        policies: AppliedPolicies,
        consumer_timeout: Option<Duration>,
    ) -> Self {
        let spec = &queue.spec;
        let kind = spec.queue_type();
        let is_dead_message_queue = is_dead_message_queue(&queue.name, kind);
        let value = |argument: &Argument| resolve(&queue.name, spec, &policies, argument);
        let text = |argument| value(argument).and_then(Value::as_str);
        // A negative number is no limit, and so becomes the highest.
        let number = |argument| value(argument).and_then(Value::as_integer).map(i64::cast_unsigned);
        // A queue may have been stored with any value, from before an argument was known.
        let valid_number = |argument: &'static Argument| {
            value(argument).filter(|it| argument.check(*it).is_ok()).and(number(argument))
        };
        let dead_letter_route =
            text(&arguments::DEAD_LETTER_EXCHANGE).map(|exchange| DeadLetterRoute {
                exchange: exchange_name(exchange).into(),
                key: text(&arguments::DEAD_LETTER_KEY).map(Into::into),
                at_least_once: text(&arguments::DEAD_LETTER_STRATEGY) == Some("at-least-once"),
            });
        let own_timeout = number(&arguments::CONSUMER_TIMEOUT).map(Duration::from_millis);
        let delivery_limit = number(&arguments::DELIVERY_LIMIT);
        let is_default_delivery_limit =
            delivery_limit.is_none() && kind == QueueType::Quorum && !is_dead_message_queue;
        let is_jms = spec.arguments.as_table().get(JMS_PRIORITIES).is_some_and(Value::is_true);
        Self {
            policies: policies.clone(),
            message_ttl: number(&arguments::MESSAGE_TTL).map(Duration::from_millis),
            expires: number(&arguments::EXPIRES).map(Duration::from_millis),
            max_length: number(&arguments::MAX_LENGTH)
                .or(is_dead_message_queue.then_some(DEAD_MESSAGE_QUEUE_LENGTH)),
            max_bytes: number(&arguments::MAX_BYTES)
                .or(is_dead_message_queue.then_some(DEAD_MESSAGE_QUEUE_BYTES)),
            max_age: text(&arguments::MAX_AGE).and_then(parse_age),
            overflow: match text(&arguments::OVERFLOW) {
                Some("drop-new") => Overflow::DropNew,
                Some("reject-publish") => Overflow::Reject,
                Some("reject-publish-dlx") => Overflow::RejectAndDeadLetter,
                None if is_dead_message_queue => Overflow::Reject,
                _ => Overflow::DropHead,
            },
            dead_letter_route: dead_letter_route.map(Arc::new),
            delivery_limit: delivery_limit
                .or(is_default_delivery_limit.then_some(DEFAULT_DELIVERY_LIMIT)),
            is_default_delivery_limit,
            keeps_expired: is_jms && queue.survives_restart() && !is_dead_message_queue,
            consumer_timeout: own_timeout
                .or(consumer_timeout)
                .filter(|it| !it.is_zero() && kind != QueueType::Stream),
            is_stream: kind == QueueType::Stream,
            retry_delay: RetryDelay::new(
                text(&arguments::RETRY_TYPE),
                valid_number(&arguments::RETRY_MIN),
                valid_number(&arguments::RETRY_MAX),
            ),
        }
    }

    /// How long a consumer with these arguments may hold a delivery, if it `is_timed` at all.
    #[inline]
    pub fn timeout_of(&self, is_timed: bool, arguments: Table) -> Option<Duration> {
        let own = arguments.get(arguments::CONSUMER_TIMEOUT.name).and_then(Value::as_integer);
        let timeout = own.map(|it| Duration::from_millis(it.cast_unsigned()));
        timeout.or(self.consumer_timeout).filter(|it| is_timed && !self.is_stream && !it.is_zero())
    }

    /// Whether no argument or policy has set anything, so that the broker's own timeout is all.
    pub fn is_plain(&self, consumer_timeout: Option<Duration>) -> bool {
        matches!(
            self,
            Self {
                policies: AppliedPolicies { ordinary: None, operator: None },
                message_ttl: None,
                expires: None,
                max_length: None,
                max_bytes: None,
                max_age: None,
                overflow: Overflow::DropHead,
                dead_letter_route: None,
                delivery_limit: None,
                is_default_delivery_limit: false,
                keeps_expired: false,
                consumer_timeout: own,
                is_stream: false,
                retry_delay: None,
            } if *own == consumer_timeout
        )
    }

    /// Whether a message that leaves for this reason goes to the dead message queue, for want of a
    /// dead-letter exchange.
    pub fn uses_dead_message_queue(&self, reason: DeadLetterReason) -> bool {
        match reason {
            DeadLetterReason::DeliveryLimit => self.is_default_delivery_limit,
            DeadLetterReason::Expired => self.keeps_expired,
            DeadLetterReason::Rejected | DeadLetterReason::MaxLength => false,
        }
    }

    /// What becomes of the queue's dead letters.
    pub(crate) fn dead_letter_strategy(&self) -> DeadLetterStrategy {
        match &self.dead_letter_route {
            None => DeadLetterStrategy::Disabled,
            Some(route) if route.at_least_once => DeadLetterStrategy::AtLeastOnce,
            Some(_) => DeadLetterStrategy::AtMostOnce,
        }
    }

    #[inline]
    pub fn is_limited(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    pub fn may_refuse(&self) -> bool {
        self.is_limited()
            && matches!(self.overflow, Overflow::Reject | Overflow::RejectAndDeadLetter)
    }

    #[inline]
    pub fn drops_new(&self) -> bool {
        self.overflow == Overflow::DropNew
    }

    /// How often a message may be requeued.
    pub fn delivery_limit(&self) -> Option<u64> {
        self.delivery_limit.filter(|it| it.cast_signed() >= 0)
    }

    /// Whether so many messages, with bodies of `bytes` in all, are over a limit.
    pub(crate) fn is_exceeded_by(&self, messages: u64, bytes: u64) -> bool {
        self.max_length.is_some_and(|max| messages > max)
            || self.max_bytes.is_some_and(|max| bytes > max)
    }
}

fn is_dead_message_queue(name: &str, kind: QueueType) -> bool {
    name == DEAD_MESSAGE_QUEUE && kind != QueueType::Stream
}

/// The value that holds, of those that a queue's declaration and its policies give an argument.
pub(crate) fn resolve<'a>(
    name: &str,
    spec: &'a QueueSpec,
    policies: &'a AppliedPolicies,
    argument: &Argument,
) -> Option<Value<'a>> {
    let kind = spec.queue_type();
    let is_exempt =
        is_dead_message_queue(name, kind) && DROPPING.iter().any(|it| it.name == argument.name);
    let declared = spec.get(argument);
    let by_policy = policies.value(argument).filter(|_| !is_exempt);
    // As in RabbitMQ, a quorum queue's policy decides on overflow, unlike a classic one's.
    let is_policy_first = argument.source == Source::PolicyOrDeclaration
        || (kind == QueueType::Quorum && argument.name == arguments::OVERFLOW.name);
    let value = match (declared, by_policy) {
        (Some(one), Some(other)) if argument.source == Source::Lowest => {
            Some(argument.lower(one, other))
        }
        _ if is_policy_first => by_policy.or(declared),
        _ => declared.or(by_policy),
    };
    value.filter(|_| argument.types.contains(&kind))
}
