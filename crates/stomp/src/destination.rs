//! Destinations: reading those that clients name, and writing the one that a message came by.

use std::borrow::Cow;

use ferrymq_message::{MAX_NAME_LEN, Message};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::Version;
use crate::error::Error;
use crate::parser::Frame;
use crate::writer::{Writer, escape};

pub(crate) const TEMP_QUEUE: &str = "/temp-queue/";
pub(crate) const REPLY_QUEUE: &str = "/reply-queue/";
pub(crate) const PREFIXES: [&str; 6] =
    [TEMP_QUEUE, "/exchange/", "/topic/", "/queue/", "/amq/queue/", REPLY_QUEUE];

const ENCODED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

#[derive(Debug, PartialEq)]
pub(crate) enum Destination<'a> {
    /// A queue that is declared if need be.
    Queue(Cow<'a, str>),
    ExistingQueue(Cow<'a, str>),
    /// A queue of this connection's own, by the name that the connection gives it.
    TempQueue(&'a str),
    Topic {
        key: Cow<'a, str>,
        has_slashes: bool,
    },
    /// Without its prefix it is a destination only if the exchange exists.
    Exchange {
        name: Cow<'a, str>,
        key: Cow<'a, str>,
        prefix: Prefix,
    },
}

/// Whether a destination starts with `/exchange`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Prefix {
    Given,
    Omitted,
}

impl<'a> Destination<'a> {
    /// The frame's destination, and its text.
    #[inline]
    pub(crate) fn of(frame: &'a Frame) -> Result<(Self, &'a str), Error> {
        let text = frame.text("destination")?.ok_or_else(|| {
            Error::new(
                "Missing destination",
                format_args!("\"{}\" must include a 'destination' header\n", frame.command_name()),
            )
        })?;
        Ok((Self::parse(text)?, text))
    }

    /// The exchange and key that a SEND goes by. A temporary queue's real name is its connection's
    /// to tell.
    #[inline]
    pub(crate) fn route<'b>(&'b self, topic_exchange: &'b str) -> (&'b str, &'b str) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => ("", name),
            Self::TempQueue(name) => ("", name),
            Self::Topic { key, .. } => (topic_exchange, key),
            Self::Exchange { name, key, .. } => (name, key),
        }
    }

    #[inline]
    fn parse(text: &'a str) -> Result<Self, Error> {
        let Some(path) = text.strip_prefix('/') else {
            return name(text).map(Self::Queue).ok_or_else(|| match text {
                "" => Error::new("Invalid destination", "Destination cannot be blank"),
                _ => invalid(text, "queue"),
            });
        };
        let first_len =
            if path.starts_with("amq/queue/") { 9 } else { path.find('/').unwrap_or(path.len()) };
        let (first, tail) = path.split_at(first_len);
        let rest = tail.get(1..).unwrap_or_default();
        let one_name = || name(rest).filter(|_| !rest.contains('/'));
        let (destination, kind) = match first {
            "queue" => (one_name().map(Self::Queue), "queue"),
            "amq/queue" => (one_name().map(Self::ExistingQueue), "amqqueue"),
            "reply-queue" => (name(rest).map(Self::ExistingQueue), "reply_queue"),
            "temp-queue" => (name(rest).map(|_| Self::TempQueue(rest)), "temp_queue"),
            "topic" => (topic(rest), "topic"),
            "exchange" => (exchange(rest, Prefix::Given), "exchange"),
            _ => return exchange(path, Prefix::Omitted).ok_or_else(|| unknown(text)),
        };
        destination.ok_or_else(|| invalid(tail, kind))
    }
}

/// Where a SEND to some destination goes.
pub struct Route {
    pub exchange: String,
    pub key: String,
    /// Whether it declares the queue that its key names, if that is not there.
    pub declares: bool,
}

/// The error is the text that an ERROR frame would have.
pub fn route_of(destination: &str, topic_exchange: &str) -> Result<Route, String> {
    let destination = Destination::parse(destination).map_err(|it| it.detail.trim().to_owned())?;
    if let Destination::TempQueue(_) = destination {
        return Err("a temporary queue is known by that name only to its own connection".to_owned());
    }
    let (exchange, key) = destination.route(topic_exchange);
    let declares = matches!(destination, Destination::Queue(_));
    Ok(Route { exchange: exchange.to_owned(), key: key.to_owned(), declares })
}

/// Only upper-case `%2F` is decoded, as in RabbitMQ.
#[inline]
fn decode(text: &str) -> Option<Cow<'_, str>> {
    let decoded: Cow<str> =
        if text.contains('%') { text.replace("%2F", "/").into() } else { text.into() };
    (decoded.len() <= MAX_NAME_LEN).then_some(decoded)
}

#[inline]
fn name(text: &str) -> Option<Cow<'_, str>> {
    decode(text).filter(|name| !name.is_empty())
}

#[inline]
fn topic(text: &str) -> Option<Destination<'_>> {
    let has_slashes = text.contains('/');
    let key =
        if has_slashes { name(&text.replace('/', "."))?.into_owned().into() } else { name(text)? };
    Some(Destination::Topic { key, has_slashes })
}

fn exchange(text: &str, prefix: Prefix) -> Option<Destination<'_>> {
    let (exchange, key) = text.split_once('/').unwrap_or((text, ""));
    Some(Destination::Exchange {
        name: name(exchange)?,
        key: decode(key).filter(|_| !key.contains('/'))?,
        prefix,
    })
}

fn invalid(text: &str, kind: &str) -> Error {
    let hint = if text.len() > MAX_NAME_LEN {
        format!("A name or key may have {MAX_NAME_LEN} bytes.\n")
    } else {
        String::new()
    };
    Error::new(
        "Invalid destination",
        format_args!("'{text}' is not a valid {kind} destination\n{hint}"),
    )
}

pub(crate) fn unknown(text: &str) -> Error {
    Error::new(
        "Unknown destination",
        format_args!(
            "'{text}' is not a valid destination.\nValid destination types are: \
             /temp-queue, /exchange, /topic, /queue, /amq/queue, /reply-queue/.\n"
        ),
    )
}

/// Writes the `destination` of a MESSAGE, which follows from the message's route.
#[inline]
pub(crate) fn put_route(
    frame: &mut Writer,
    message: &Message,
    topic_exchange: &str,
    with_slashes: bool,
    version: Version,
) {
    let put_name = |frame: &mut Writer, name| {
        for piece in percent_encode(name, ENCODED) {
            escape(piece.as_bytes(), version, frame.out);
        }
    };
    let exchange = message.exchange();
    let key = message.routing_key();
    if exchange.is_empty() {
        frame.raw(b"destination:/queue/");
    } else if exchange == topic_exchange.as_bytes() {
        frame.raw(b"destination:/topic/");
    } else {
        frame.raw(b"destination:/exchange/");
        put_name(frame, exchange);
        frame.raw(if key.is_empty() { b"" } else { b"/" });
    }
    let start = frame.out.len();
    put_name(frame, key);
    if with_slashes && exchange == topic_exchange.as_bytes() {
        frame.out[start..].iter_mut().filter(|byte| **byte == b'.').for_each(|dot| *dot = b'/');
    }
    frame.raw(b"\n");
}
