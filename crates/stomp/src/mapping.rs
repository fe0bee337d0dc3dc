//! Headers to a message's properties, and back.

use ferrymq_message::{ArrayBuf, MAX_NAME_LEN, Message, Properties, SELECTOR, TableBuf, Value};
use ferrymq_queue::QueueSpec;
use smallvec::SmallVec;

use crate::destination::{PREFIXES, REPLY_QUEUE};
use crate::error::Error;
use crate::parser::{Frame, is_true, number};
use crate::writer::Writer;

/// What only the broker may say in a MESSAGE. No message's own header can pose as one of these.
const RESERVED: [&[u8]; 8] = [
    b"",
    b"ack",
    b"content-length",
    b"destination",
    b"message-id",
    b"subscription",
    b"user-id",
    b"x-retained",
];

/// Encodes the properties of a SEND into `out`. `reply_to` stands in for the header of that name.
#[inline]
pub(crate) fn encode_properties(
    frame: &Frame,
    reply_to: Option<&[u8]>,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let mut properties = Properties::default();
    let mut others = SmallVec::<[_; 8]>::new();
    let mut priority = None;
    let mut timestamp = None;
    // Backwards, so that the first of a repeated header is the one that stays.
    for (name, value) in frame.headers.iter().rev() {
        let (name, value) = (&**name, &**value);
        let text = match name {
            b"destination" | b"content-length" | b"receipt" | b"transaction" => continue,
            b"content-type" => &mut properties.content_type,
            b"content-encoding" => &mut properties.content_encoding,
            b"correlation-id" => &mut properties.correlation_id,
            b"reply-to" => &mut properties.reply_to,
            b"expiration" => &mut properties.expiration,
            b"amqp-message-id" => &mut properties.message_id,
            b"type" => &mut properties.kind,
            b"user-id" => &mut properties.user_id,
            b"app-id" => &mut properties.app_id,
            _ => {
                match name {
                    b"persistent" => {
                        properties.delivery_mode = is_true(value).then_some(Properties::PERSISTENT)
                    }
                    b"priority" => priority = Some(value),
                    b"timestamp" => timestamp = Some(value),
                    b"message-id" => {
                        return Err(Error::new(
                            "Invalid header",
                            "'message-id' is not allowed on 'SEND'.\n",
                        ));
                    }
                    _ => others.push((short(name, name)?, Value::Text(value))),
                }
                continue;
            }
        };
        // Only the first of its name has to fit.
        let first = || frame.headers.iter().find(|(it, _)| **it == *name).map_or(value, |it| &it.1);
        *text = Some(short(name, if value.len() > MAX_NAME_LEN { first() } else { value })?);
    }
    properties.priority = priority.map(|it| number("priority", it)).transpose()?;
    properties.timestamp = timestamp.map(|it| number("timestamp", it)).transpose()?;
    others.reverse();
    others.sort_by_key(|(name, _)| *name);
    others.dedup_by_key(|(name, _)| *name);
    let headers: TableBuf = others.into_iter().collect();
    properties.headers = (!headers.is_empty()).then(|| headers.as_table());
    properties.reply_to = reply_to.or(properties.reply_to);
    out.clear();
    properties.encode(out);
    Ok(())
}

fn short<'a>(header: &[u8], text: &'a [u8]) -> Result<&'a [u8], Error> {
    if text.len() > MAX_NAME_LEN {
        let header = String::from_utf8_lossy(header);
        return Err(Error::new(
            "Invalid header",
            format_args!("'{header}' is longer than {MAX_NAME_LEN} bytes.\n"),
        ));
    }
    Ok(text)
}

/// Writes a message's headers and properties, in RabbitMQ's order.
#[inline]
pub(crate) fn put_properties(frame: &mut Writer, message: &Message) {
    if message.encoded_properties() == [0, 0] {
        return;
    }
    let properties = message.properties();
    let start = frame.out.len();
    put_typed_properties(frame, &properties);
    let Some(headers) = properties.headers else { return };
    // Headers come first, yet one that is named like a property must not hide it.
    let typed = frame.out.split_off(start);
    let is_typed = |name: &[u8]| {
        typed
            .split(|byte| *byte == b'\n')
            .any(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(b":")))
    };
    let mut headers: SmallVec<[_; 8]> =
        headers.iter().filter(|(name, _)| !RESERVED.contains(name) && !is_typed(name)).collect();
    headers.sort_by_key(|(name, _)| *name);
    for (name, value) in headers {
        match value {
            Value::Text(text) => frame.header(name, text),
            Value::Integer(_) | Value::Bool(_) => frame.header(name, value.to_string().as_bytes()),
            _ => {}
        }
    }
    frame.raw(&typed);
}

fn put_typed_properties(frame: &mut Writer, properties: &Properties) {
    let put = |frame: &mut Writer, name, text: Option<&[u8]>| {
        if let Some(text) = text {
            frame.header(name, text);
        }
    };
    put(frame, "app-id", properties.app_id);
    put(frame, "user-id", properties.user_id);
    put(frame, "type", properties.kind);
    if let Some(seconds) = properties.timestamp {
        frame.number("timestamp", seconds);
    }
    put(frame, "amqp-message-id", properties.message_id);
    put(frame, "expiration", properties.expiration);
    put(frame, "reply-to", properties.reply_to.map(reply_destination).as_deref());
    put(frame, "correlation-id", properties.correlation_id);
    if let Some(priority) = properties.priority {
        frame.number("priority", priority);
    }
    put(frame, "persistent", properties.is_persistent().then_some(b"true"));
    put(frame, "content-encoding", properties.content_encoding);
    put(frame, "content-type", properties.content_type);
}

/// A reply address as something that a client can SEND to.
fn reply_destination(reply_to: &[u8]) -> Vec<u8> {
    let is_destination = PREFIXES.iter().any(|prefix| reply_to.starts_with(prefix.as_bytes()));
    [if is_destination { b"" } else { REPLY_QUEUE.as_bytes() }, reply_to].concat()
}

/// A SUBSCRIBE's selector, as an argument of its consumer or its binding.
pub(crate) fn selector(frame: &Frame) -> TableBuf {
    frame.get("selector").map(|text| (SELECTOR, Value::Text(text))).into_iter().collect()
}

pub(crate) fn consumer_arguments(frame: &Frame) -> Result<TableBuf, Error> {
    const OFFSET: &str = "x-stream-offset";
    let offset = frame.text(OFFSET)?.map(|text| match text.split_once('=') {
        Some(("offset", offset)) => number(OFFSET, offset.as_bytes()).map(Value::Integer),
        Some(("timestamp", seconds)) => number(OFFSET, seconds.as_bytes()).map(Value::Timestamp),
        _ => Ok(text.parse().map_or(Value::text(text), Value::Integer)),
    });
    let filter = frame
        .text("x-stream-filter")?
        .map(|values| values.split(',').map(Value::text).collect::<ArrayBuf>());
    let arguments = [
        ("x-priority", frame.number("x-priority")?.map(Value::Integer)),
        (OFFSET, offset.transpose()?),
        ("x-stream-filter", filter.as_ref().map(ArrayBuf::as_value)),
        ("x-stream-match-unfiltered", frame.flag("x-stream-match-unfiltered").map(Value::Bool)),
    ];
    Ok(arguments.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

/// What a frame's headers say of the queue that it needs.
pub(crate) struct QueueHeaders {
    pub durable: Option<bool>,
    exclusive: Option<bool>,
    auto_delete: Option<bool>,
    arguments: TableBuf,
}

impl QueueHeaders {
    /// Whether the frame asks for a particular kind of queue. If not, it takes one as it is.
    #[inline]
    pub(crate) fn are_in(frame: &Frame) -> bool {
        frame.headers.iter().any(|(name, value)| match &**name {
            b"durable" | b"exclusive" | b"auto-delete" => true,
            name => name.starts_with(b"x-") && QueueSpec::argument_from_text(name, value).is_some(),
        })
    }

    pub(crate) fn of(frame: &Frame) -> Self {
        let arguments = frame
            .headers
            .iter()
            .filter_map(|(name, text)| Some((name, QueueSpec::argument_from_text(name, text)?)));
        Self {
            durable: frame.flag("durable").or(frame.flag("persistent")),
            exclusive: frame.flag("exclusive"),
            auto_delete: frame.flag("auto-delete"),
            arguments: arguments.collect(),
        }
    }

    /// The queue of a `/queue` destination is durable and shared, or else private to the connection.
    pub(crate) fn for_named_queue(self) -> QueueSpec {
        let durable = self.durable.unwrap_or(true);
        self.or(QueueSpec {
            durable,
            exclusive: !durable,
            auto_delete: !durable,
            ..QueueSpec::default()
        })
    }

    pub(crate) fn for_topic_subscription(self) -> QueueSpec {
        self.or(QueueSpec { auto_delete: true, ..QueueSpec::default() })
    }

    pub(crate) fn for_exchange_subscription(self) -> QueueSpec {
        self.or(QueueSpec { exclusive: true, auto_delete: true, ..QueueSpec::default() })
    }

    fn or(self, default: QueueSpec) -> QueueSpec {
        QueueSpec {
            durable: self.durable.unwrap_or(default.durable),
            exclusive: self.exclusive.unwrap_or(default.exclusive),
            auto_delete: self.auto_delete.unwrap_or(default.auto_delete),
            arguments: self.arguments,
        }
    }
}
