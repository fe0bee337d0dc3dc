//! The attributes of a new destination, by the names that `imqcmd -o` gives them.

use std::collections::BTreeMap;
use std::fmt::Display;

use ferrymq_api::DestinationLimits;
use ferrymq_message::{Refusal, RefusalKind, TableBuf, Value};
use ferrymq_queue::QueueSpec;
use ferrymq_queue::arguments::{Argument, MAX_BYTES, MAX_LENGTH, OVERFLOW, SINGLE_ACTIVE};

pub type Attributes = BTreeMap<String, String>;

/// The arguments of a queue that has these attributes. One that would promise what FerryMQ does not
/// do is refused.
pub(super) fn queue_arguments(attributes: &Attributes) -> Result<TableBuf, Refusal> {
    let mut arguments = TableBuf::default();
    let mut is_limited = false;
    let mut overflow = "reject-publish";
    for (name, value) in attributes {
        let mut limit = |argument: &Argument| {
            let limit = parse_limit(name, value)?;
            is_limited |= limit.is_some();
            arguments.extend(limit.map(|it| (argument.name, Value::Integer(it))));
            Ok::<_, Refusal>(())
        };
        match (name.as_str(), value.to_ascii_uppercase().as_str()) {
            ("maxNumMsgs", _) => limit(&MAX_LENGTH)?,
            ("maxTotalMsgBytes", _) => limit(&MAX_BYTES)?,
            ("limitBehavior", "REJECT_NEWEST") => {}
            ("limitBehavior", "REMOVE_OLDEST") => overflow = "drop-head",
            ("maxNumActiveConsumers", "1") => arguments.push(SINGLE_ACTIVE.name, Value::Bool(true)),
            ("maxNumActiveConsumers" | "maxNumProducers" | "maxBytesPerMsg", "-1")
            | ("useDMQ", "TRUE")
            | ("isLocalOnly" | "validateXMLSchemaEnabled", "FALSE") => {}
            // These only tune how Open MQ deals messages out.
            ("consumerFlowLimit" | "localDeliveryPreferred" | "maxNumBackupConsumers", _) => {}
            _ => {
                return Err(refuse(format_args!(
                    "FerryMQ cannot honour {name}={value}; a queue may have maxNumMsgs, \
                     maxTotalMsgBytes, maxNumActiveConsumers=1, and the limitBehavior \
                     REJECT_NEWEST or REMOVE_OLDEST"
                )));
            }
        }
    }
    if is_limited {
        arguments.push(OVERFLOW.name, Value::text(overflow));
    }
    Ok(arguments)
}

/// The limits that a queue was declared with.
pub(super) fn limits_of(spec: &QueueSpec) -> DestinationLimits {
    let number = |argument| spec.get(argument)?.as_integer()?.try_into().ok();
    let overflow = spec.get(&OVERFLOW).and_then(Value::as_str);
    DestinationLimits {
        max_messages: number(&MAX_LENGTH),
        max_bytes: number(&MAX_BYTES),
        rejects_newest: overflow.is_some_and(|it| it.starts_with("reject")),
        has_one_active_consumer: spec.get(&SINGLE_ACTIVE).is_some_and(Value::is_true),
    }
}

/// `None` for no limit, which Open MQ writes as -1 or 0.
fn parse_limit(name: &str, value: &str) -> Result<Option<i64>, Refusal> {
    let lower = value.to_ascii_lowercase();
    let units = [("b", 1), ("k", 1 << 10), ("m", 1 << 20), ("", 1)];
    let number = units.into_iter().find_map(|(suffix, unit): (_, i64)| {
        lower.strip_suffix(suffix)?.parse::<i64>().ok().filter(|it| *it >= -1)?.checked_mul(unit)
    });
    let number = number.ok_or_else(|| refuse(format_args!("{name} must be a number, or -1")))?;
    Ok(Some(number).filter(|it| *it > 0))
}

fn refuse(reason: impl Display) -> Refusal {
    RefusalKind::PreconditionFailed.because(reason)
}
