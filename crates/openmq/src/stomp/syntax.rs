//! The two ways in which the dialect's frames are written: as STOMP has them, and as JSON objects.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use ferrymq_net::{END_OF_MESSAGE, json};
use ferrymq_stomp::codec::{Frame, MAX_HEAD_BYTES, MAX_HEADERS, Parser, Version, Writer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

/// JSON may take this many times the bytes of the body that it holds.
const JSON_EXPANSION: usize = 4;
const MAX_JSON_HEAD: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Frames,
    Json,
}

/// A client's frame.
pub(super) struct Command<'a> {
    pub name: String,
    /// Of a repeated header the last counts.
    pub headers: BTreeMap<String, String>,
    pub body: Cow<'a, [u8]>,
    pub is_bytes: bool,
}

impl Command<'_> {
    pub(super) fn into_owned(self) -> Command<'static> {
        Command {
            name: self.name,
            headers: self.headers,
            body: self.body.into_owned().into(),
            is_bytes: self.is_bytes,
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Text(&'a str),
    Bytes(&'a [u8]),
}

#[derive(Deserialize)]
struct JsonFrame {
    command: String,
    #[serde(deserialize_with = "JsonHeaders::read")]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: JsonBody,
}

/// This holds headers to the limits of a frame as they are read, since a map takes many times their bytes.
struct JsonHeaders;

impl JsonHeaders {
    fn read<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, String>, D::Error> {
        json.deserialize_map(Self)
    }
}

impl<'de> Visitor<'de> for JsonHeaders {
    type Value = BTreeMap<String, String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut headers = BTreeMap::new();
        let mut bytes = 0;
        while let Some((name, value)) = map.next_entry::<String, String>()? {
            bytes += name.len() + value.len();
            headers.insert(name, value);
            if headers.len() > MAX_HEADERS || bytes > MAX_HEAD_BYTES {
                return Err(de::Error::custom(format_args!(
                    "it may have {MAX_HEADERS} headers, of {MAX_HEAD_BYTES} bytes together"
                )));
            }
        }
        Ok(headers)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonBody {
    #[serde(rename = "type")]
    kind: JsonBodyKind,
    #[serde(rename = "encoder")]
    _encoder: Option<JsonEncoder>,
    text: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JsonBodyKind {
    #[default]
    Text,
    Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum JsonEncoder {
    Base64,
}

#[derive(Clone)]
pub(super) enum Reader {
    Frames(Parser),
    /// The number is how much of an unfinished message has been searched for its end.
    Json(usize),
}

impl Reader {
    pub(super) fn new(syntax: Syntax) -> Self {
        match syntax {
            Syntax::Frames => Self::Frames(Parser::default()),
            Syntax::Json => Self::Json(0),
        }
    }

    /// Takes the next frame off `input`, if it is whole. `max_body` is `None` before the login,
    /// when there are no escapes either.
    pub(super) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        max_body: Option<usize>,
        max_nesting: usize,
    ) -> Result<Option<Command<'a>>, String> {
        match self {
            Self::Frames(parser) => {
                let version = if max_body.is_some() { Version::V1_2 } else { Version::V1_0 };
                let frame = parser.next(input, version, max_body.unwrap_or(4096));
                Ok(frame.map_err(|error| error.detail.trim_end().to_owned())?.map(from_frame))
            }
            Self::Json(searched) => loop {
                let limit = MAX_JSON_HEAD + JSON_EXPANSION * max_body.unwrap_or(0);
                let end =
                    memchr::memchr(END_OF_MESSAGE, &input[*searched..]).map(|len| *searched + len);
                if end.unwrap_or(input.len()) > limit {
                    return Err(format!("a JSON frame may have {limit} bytes"));
                }
                *searched = if end.is_some() { 0 } else { input.len() };
                let Some(end) = end else { return Ok(None) };
                let message = &input[..end];
                *input = &input[end + 1..];
                // A blank message is a heart-beat.
                if !message.trim_ascii().is_empty() {
                    json::check_nesting(message, max_nesting).map_err(|it| it.to_string())?;
                    return from_json(message).map(Some);
                }
            },
        }
    }
}

fn from_frame(frame: Frame<'_>) -> Command<'_> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    Command {
        name: text(frame.command),
        headers: frame.headers.iter().map(|(name, value)| (text(name), text(value))).collect(),
        is_bytes: frame.get("content-length").is_some(),
        body: frame.body.into(),
    }
}

fn from_json(message: &[u8]) -> Result<Command<'static>, String> {
    let JsonFrame { command, headers, body } = serde_json::from_slice(message)
        .map_err(|error| format!("the JSON is not a frame: {error}"))?;
    let is_bytes = body.kind == JsonBodyKind::Bytes || headers.contains_key("content-length");
    let body = match body.kind {
        JsonBodyKind::Text => body.text.into_bytes(),
        JsonBodyKind::Bytes => STANDARD_PAD_INDIFFERENT
            .decode(body.text)
            .map_err(|error| format!("the body is not base64: {error}"))?,
    };
    Ok(Command { name: command, headers, body: body.into(), is_bytes })
}

impl Syntax {
    /// Of a repeated header only the first is written. With a body comes its `content-length`.
    pub(super) fn write(
        self,
        command: &str,
        headers: &[(&str, Cow<str>)],
        body: Option<Body>,
        out: &mut Vec<u8>,
    ) {
        let bytes = match body {
            Some(Body::Text(text)) => text.as_bytes(),
            Some(Body::Bytes(bytes)) => bytes,
            None => &[],
        };
        let length = body.map(|_| ("content-length", Cow::from(bytes.len().to_string())));
        let unique: BTreeMap<_, _> =
            headers.iter().rev().chain(&length).map(|(name, value)| (*name, value)).collect();
        match self {
            Self::Frames => {
                let mut frame = Writer::new(
                    command,
                    if command == "CONNECTED" { Version::V1_0 } else { Version::V1_2 },
                    out,
                );
                for (name, value) in unique {
                    frame.header(name, value.as_bytes());
                }
                frame.end(bytes);
            }
            Self::Json => {
                let body = match body.unwrap_or(Body::Text("")) {
                    Body::Text(text) => json!({"type": "text", "text": text}),
                    Body::Bytes(bytes) => {
                        json!({"type": "bytes", "encoder": "base64", "text": STANDARD.encode(bytes)})
                    }
                };
                _ = serde_json::to_writer(
                    out,
                    &json!({"command": command, "headers": unique, "body": body}),
                );
            }
        }
    }

    pub(super) fn to_vec(
        self,
        command: &str,
        headers: &[(&str, Cow<str>)],
        body: Option<Body>,
    ) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(command, headers, body, &mut out);
        out
    }

    pub(super) fn receipt(self, id: &str) -> Vec<u8> {
        self.to_vec("RECEIPT", &[("receipt-id", id.into())], None)
    }

    pub(super) fn error(self, message: &str, receipt: Option<&str>) -> Vec<u8> {
        let mut headers = vec![("message", message.into())];
        if let Some(id) = receipt {
            headers.push(("receipt-id", id.into()));
        }
        self.to_vec("ERROR", &headers, Some(Body::Text(message)))
    }
}
