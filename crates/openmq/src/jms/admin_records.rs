//! The classes of Open MQ that the admin service's messages hold.

use ferrymq_api::{DestinationInfo, DestinationKind, DurableInfo};
use ferrymq_message::codec::Malformed;
use serde_json::Value;

use crate::admin::Attributes;
use crate::java::{self, Class, Field, Object};

const DESTINATION: Class = Class {
    name: "com.sun.messaging.jmq.util.admin.DestinationInfo",
    version: 7_043_096_792_121_903_858,
};
const DURABLE: Class = Class {
    name: "com.sun.messaging.jmq.util.admin.DurableInfo",
    version: 2_435_222_814_345_146_809,
};
const CONSUMER: Class = Class {
    name: "com.sun.messaging.jmq.util.admin.ConsumerInfo",
    version: (-3_322_006_453_099_714_245_i64).cast_unsigned(),
};

/// The bits of a destination's type.
const QUEUE: i32 = 1;
const TOPIC: i32 = 2;
const TEMPORARY: i32 = 0x10;

const UNLIMITED: i32 = -1;
const CLUSTER_SCOPE: i32 = 1;
/// These are in the order of their numbers.
const LIMIT_BEHAVIORS: [&str; 4] =
    ["FLOW_CONTROL", "REMOVE_OLDEST", "REJECT_NEWEST", "REMOVE_LOW_PRIORITY"];

/// For each attribute that may promise something, its bit in `updateMask` and its field.
const ATTRIBUTES: [(&str, i64, &str); 9] = [
    ("maxNumMsgs", 0x4, "maxMessages"),
    ("maxTotalMsgBytes", 0x8, "maxMessageBytes"),
    ("maxBytesPerMsg", 0x10, "maxMessageSize"),
    ("isLocalOnly", 0x20, "destScope"),
    ("limitBehavior", 0x40, "destLimitBehavior"),
    ("maxNumActiveConsumers", 0x200, "maxActiveConsumers"),
    ("maxNumProducers", 0x800, "maxProducers"),
    ("useDMQ", 0x4000, "useDMQ"),
    ("validateXMLSchemaEnabled", 0x8000, "validateXMLSchemaEnabled"),
];

pub(super) struct NewDestination {
    pub kind: DestinationKind,
    pub name: String,
    pub attributes: Attributes,
}

pub(super) fn kind_of(destination_type: i64) -> DestinationKind {
    if destination_type & i64::from(QUEUE) != 0 {
        DestinationKind::Queue
    } else {
        DestinationKind::Topic
    }
}

pub(super) fn read_new_destination(body: &[u8]) -> Result<NewDestination, Malformed> {
    let fields = java::read_object(body, DESTINATION.name)?;
    let number = |name| fields.get(name).and_then(Value::as_i64).ok_or(Malformed);
    let mut attributes = Attributes::new();
    for (attribute, bit, field) in ATTRIBUTES {
        if number("updateMask")? & bit == 0 {
            continue;
        }
        let value = match field {
            "destScope" => (number(field)? != i64::from(CLUSTER_SCOPE)).to_string(),
            "destLimitBehavior" => {
                let index = usize::try_from(number(field)?).map_err(|_| Malformed)?;
                (*LIMIT_BEHAVIORS.get(index).ok_or(Malformed)?).to_owned()
            }
            _ => fields.get(field).ok_or(Malformed)?.to_string(),
        };
        attributes.insert(attribute.to_owned(), value);
    }
    let name = fields.get("name").and_then(Value::as_str).ok_or(Malformed)?.to_owned();
    Ok(NewDestination { kind: kind_of(number("type")?), name, attributes })
}

pub(super) fn write_destinations(all: &[DestinationInfo], max_message_size: u32) -> Vec<u8> {
    java::vector(all.iter().map(|it| destination(it, max_message_size)).collect())
}

pub(super) fn write_durables(all: &[DurableInfo]) -> Vec<u8> {
    java::vector(all.iter().map(durable).collect())
}

fn destination(info: &DestinationInfo, max_message_size: u32) -> Object<'_> {
    let DestinationInfo { limits, consumers, .. } = info;
    let kind = if info.kind == DestinationKind::Queue { QUEUE } else { TOPIC };
    let kind = kind | if info.temporary { TEMPORARY } else { 0 };
    let max_active = if limits.has_one_active_consumer { 1 } else { u64::MAX };
    let behavior = LIMIT_BEHAVIORS.iter().position(|it| *it == limits.behavior());
    let unlimited = || Field::Int(UNLIMITED);
    let fields = vec![
        ("type", Field::Int(kind)),
        ("fulltype", Field::Int(kind)),
        ("autocreated", Field::Bool(!info.durable)),
        ("nMessages", int(info.messages)),
        ("nUnackMessages", int(info.unacknowledged)),
        ("nMessageBytes", Field::Long(info.bytes.cast_signed())),
        ("nConsumers", int(*consumers)),
        ("naConsumers", int(max_active.min(*consumers))),
        ("nfConsumers", int(consumers.saturating_sub(max_active))),
        ("maxMessages", limits.max_messages.map_or_else(unlimited, int)),
        (
            "maxMessageBytes",
            Field::Long(limits.max_bytes.map_or(UNLIMITED.into(), u64::cast_signed)),
        ),
        ("maxMessageSize", Field::Long(max_message_size.into())),
        ("maxActiveConsumers", if limits.has_one_active_consumer { int(1) } else { unlimited() }),
        ("maxFailoverConsumers", unlimited()),
        ("maxProducers", unlimited()),
        ("maxPrefetch", unlimited()),
        ("destLimitBehavior", int(behavior.unwrap_or_default() as u64)),
        ("destScope", Field::Int(CLUSTER_SCOPE)),
        ("useDMQ", Field::Bool(true)),
        ("name", Field::Text(Some(&info.name))),
    ];
    Object { class: DESTINATION, fields }
}

fn durable(info: &DurableInfo) -> Object<'_> {
    let consumer =
        vec![("type", Field::Int(TOPIC)), ("destination", Field::Text(Some(&info.topic)))];
    let fields = vec![
        ("isDurable", Field::Bool(true)),
        ("isShared", Field::Bool(info.is_shared)),
        ("isJMSShared", Field::Bool(info.is_shared)),
        ("isActive", Field::Bool(info.consumers > 0)),
        ("activeCount", int(info.consumers)),
        ("nMessages", int(info.messages)),
        ("name", Field::Text(Some(&info.name))),
        ("clientID", Field::Text(Some(&*info.client_id).filter(|it| !it.is_empty()))),
        ("consumer", Field::Object(Object { class: CONSUMER, fields: consumer })),
    ];
    Object { class: DURABLE, fields }
}

fn int(count: u64) -> Field<'static> {
    Field::Int(count.try_into().unwrap_or(i32::MAX))
}
