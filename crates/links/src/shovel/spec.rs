//! The value of a shovel's parameter.

use std::fmt;

use ferrymq_message::{Properties, TableBuf};
use ferrymq_net::ClientTls;
use serde_json::Value;

use crate::amqp::transfer::{AckMode, TransferSpec};
use crate::amqp::uri::AmqpUri;
use crate::fields::{Fields, scalar};

/// As in RabbitMQ, a URI that names no virtual host means this one, wherever the shovel is.
const USUAL_VHOST: &str = "/";
const OLDER_KEYS: [(&str, &str); 5] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", "src-delete-after"),
    ("add-forward-headers", "dest-add-forward-headers"),
    ("add-timestamp-header", "dest-add-timestamp-header"),
    ("publish-properties", "dest-publish-properties"),
];

#[derive(PartialEq)]
pub(crate) struct ShovelSpec {
    pub source_uris: Vec<AmqpUri>,
    pub source: Source,
    pub consumer_arguments: TableBuf,
    pub delete_after: DeleteAfter,
    pub destination_uris: Vec<AmqpUri>,
    pub destination: Destination,
    /// The properties that every message is given, encoded.
    pub properties: Option<Vec<u8>>,
    pub adds_forward_headers: bool,
    pub adds_timestamp: bool,
    /// Where the replies go, at the destination, that are for queues which only the source has.
    pub reply_exchange: Option<String>,
    pub transfer: TransferSpec,
}

#[derive(PartialEq)]
pub(crate) enum Source {
    Queue(Queue),
    Exchange { name: String, key: String },
}

#[derive(PartialEq)]
pub(crate) enum Destination {
    Queue(Queue),
    /// A queue of this broker, where each message keeps the exchange and the key that it had.
    QueueWithAddress(String),
    /// A message keeps whichever of the two is not given.
    Exchange {
        name: Option<String>,
        key: Option<String>,
    },
}

#[derive(PartialEq)]
pub(crate) struct Queue {
    pub name: String,
    /// The arguments to declare it with if it is missing. A queue that is predeclared has none.
    pub arguments: Option<TableBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

impl ShovelSpec {
    pub(crate) fn parse(value: &Value, tls: &ClientTls) -> Result<Self, String> {
        let mut fields = Fields::of(value)?;
        for (older, newer) in OLDER_KEYS {
            fields.rename(older, newer);
        }
        for key in ["src-protocol", "dest-protocol"] {
            fields.choice(key, &[("amqp091", ()), ("local", ())])?;
        }
        // RabbitMQ's own features mark their shovels with these.
        fields.take("internal");
        fields.take("internal_owner");
        let mut uris = |key| AmqpUri::parse_all(key, fields.take(key), USUAL_VHOST, tls);
        let (source_uris, destination_uris) = (uris("src-uri")?, uris("dest-uri")?);
        let spec = Self {
            source: source(&mut fields)?,
            consumer_arguments: fields.table("src-consumer-args")?,
            delete_after: delete_after(fields.take("src-delete-after"))?,
            destination: destination(&mut fields, &destination_uris)?,
            properties: properties(fields.take("dest-publish-properties"))
                .map_err(|cause| format!("dest-publish-properties: {cause}"))?,
            adds_forward_headers: fields.flag("dest-add-forward-headers")?,
            adds_timestamp: fields.flag("dest-add-timestamp-header")?,
            reply_exchange: fields.name("dest-reply-exchange")?.filter(|it| !it.is_empty()),
            transfer: TransferSpec {
                drops_unroutable: fields.flag("dest-drop-unroutable")?,
                ..TransferSpec::read(&mut fields, "src-prefetch-count")?
            },
            source_uris,
            destination_uris,
        };
        if spec.transfer.ack_mode == AckMode::NoAck && spec.delete_after != DeleteAfter::Never {
            return Err("with no-ack, src-delete-after would lose the messages that follow".into());
        }
        fields.finish().map(|()| spec)
    }

    pub(crate) fn uris(&self) -> impl Iterator<Item = &AmqpUri> {
        self.source_uris.iter().chain(&self.destination_uris)
    }

    /// The keys that say where messages come from and go to, with their values.
    pub(crate) fn places(&self) -> Vec<(&'static str, &str)> {
        let mut all = match &self.source {
            Source::Queue(queue) => vec![("src-queue", &*queue.name)],
            Source::Exchange { name, key } => {
                vec![("src-exchange", &**name), ("src-exchange-key", key)]
            }
        };
        match &self.destination {
            Destination::Queue(Queue { name, .. }) | Destination::QueueWithAddress(name) => {
                all.push(("dest-queue", name));
            }
            Destination::Exchange { name, key } => {
                all.extend(name.as_deref().map(|it| ("dest-exchange", it)));
                all.extend(key.as_deref().map(|it| ("dest-exchange-key", it)));
            }
        }
        all
    }
}

impl Source {
    /// The exchange and the key.
    pub(crate) fn binding(&self) -> Option<[&str; 2]> {
        if let Self::Exchange { name, key } = self { Some([name, key]) } else { None }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Queue(queue) => write!(f, "queue '{}'", queue.name),
            Self::Exchange { name, key } => write!(f, "exchange '{name}' by '{key}'"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Queue(Queue { name, .. }) | Self::QueueWithAddress(name) => {
                write!(f, "queue '{name}'")
            }
            Self::Exchange { name: Some(name), .. } => write!(f, "exchange '{name}'"),
            Self::Exchange { name: None, .. } => write!(f, "each message's own exchange"),
        }
    }
}

fn source(fields: &mut Fields) -> Result<Source, String> {
    let key = fields.name("src-exchange-key")?.unwrap_or_default();
    match (queue(fields, "src")?, fields.name("src-exchange")?) {
        (Some(queue), None) => Ok(Source::Queue(queue)),
        (None, Some(name)) => Ok(Source::Exchange { name, key }),
        _ => Err("give either src-queue or src-exchange".to_owned()),
    }
}

fn destination(fields: &mut Fields, uris: &[AmqpUri]) -> Result<Destination, String> {
    let key = fields.name("dest-exchange-key")?;
    let keeps_address = fields.flag("dest-keep-address")?;
    match (queue(fields, "dest")?, fields.name("dest-exchange")?) {
        (Some(_), Some(_)) => Err("give dest-queue or dest-exchange, and not both".to_owned()),
        (Some(queue), None) if keeps_address && matches!(uris, [uri] if uri.remote.is_none()) => {
            Ok(Destination::QueueWithAddress(queue.name))
        }
        _ if keeps_address => Err("dest-keep-address needs a dest-queue of this broker".to_owned()),
        (Some(queue), None) => Ok(Destination::Queue(queue)),
        (None, name) => Ok(Destination::Exchange { name, key }),
    }
}

fn queue(fields: &mut Fields, end: &str) -> Result<Option<Queue>, String> {
    let arguments = fields.table(&format!("{end}-queue-args"))?;
    let arguments = (!fields.flag(&format!("{end}-predeclared"))?).then_some(arguments);
    match fields.name(&format!("{end}-queue"))? {
        Some(name) if name.is_empty() => Err(format!("{end}-queue must not be empty")),
        name => Ok(name.map(|name| Queue { name, arguments })),
    }
}

fn delete_after(value: Option<Value>) -> Result<DeleteAfter, String> {
    match value {
        Some(value) if value == "queue-length" => Ok(DeleteAfter::QueueLength),
        Some(value) if value != "never" => scalar(&value)
            .map(DeleteAfter::Count)
            .ok_or_else(|| "src-delete-after must be never, queue-length or a count".to_owned()),
        _ => Ok(DeleteAfter::Never),
    }
}

fn properties(value: Option<Value>) -> Result<Option<Vec<u8>>, String> {
    let Some(value) = value.filter(|it| *it != Value::Array(Vec::new())) else { return Ok(None) };
    let mut fields = Fields::of(&value)?;
    let texts = [
        "content_type",
        "content_encoding",
        "correlation_id",
        "reply_to",
        "expiration",
        "message_id",
        "type",
        "user_id",
        "app_id",
        "cluster_id",
    ];
    let texts = texts.into_iter().map(|key| Ok((key, fields.name(key)?)));
    let texts = texts.collect::<Result<Vec<_>, String>>()?;
    let text =
        |wanted| texts.iter().find(|(key, _)| *key == wanted)?.1.as_deref().map(str::as_bytes);
    let properties = Properties {
        content_type: text("content_type"),
        content_encoding: text("content_encoding"),
        headers: None,
        delivery_mode: fields.number("delivery_mode", 1..=2)?,
        priority: fields.number("priority", 0..=u8::MAX)?,
        correlation_id: text("correlation_id"),
        reply_to: text("reply_to"),
        expiration: text("expiration"),
        message_id: text("message_id"),
        timestamp: fields.number("timestamp", 0..=u64::MAX)?,
        kind: text("type"),
        user_id: text("user_id"),
        app_id: text("app_id"),
        cluster_id: text("cluster_id"),
    };
    fields.finish().map(|()| Some(properties.to_vec()))
}
