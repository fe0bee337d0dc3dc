//! The two ways in which the dialect's frames are written: as STOMP has them, and as JSON objects.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use ferrymq_message::Message;
use ferrymq_net::{END_OF_MESSAGE, EncodeText, Output, encode_all, json};
use ferrymq_stomp::codec::{
    FRAME_END, Frame, MAX_HEAD_BYTES, MAX_HEADERS, Parser, Version, Writer,
};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;

/// JSON may take this many times the bytes of the body that it holds.
const JSON_EXPANSION: usize = 4;
const MAX_JSON_HEAD: usize = 128 << 10;
/// A body is turned into JSON this much at a time. As a multiple of three, it needs no padding in base64.
const ENCODED_PIECE: usize = 24 << 10;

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

impl<'a> Body<'a> {
    fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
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
    /// `body` must be borrowed from `message`.
    pub(super) fn write_message(
        self,
        headers: &[(&str, Cow<str>)],
        body: Body,
        message: &Message,
        out: &mut Output,
    ) {
        let plain = ferrymq_net::Body::part_of(message, body.bytes());
        out.frame_with_body(
            |out| self.put_head("MESSAGE", headers, Some(body), out),
            self.encoding(body).map_or(plain, |encode| plain.encoded(encode)),
            self.tail(),
        );
    }

    pub(super) fn to_vec(
        self,
        command: &str,
        headers: &[(&str, Cow<str>)],
        body: Option<Body>,
    ) -> Vec<u8> {
        let mut out = Vec::new();
        self.put_head(command, headers, body, &mut out);
        let body = body.unwrap_or(Body::Text(""));
        match self.encoding(body) {
            Some(encode) => encode_all(encode, body.bytes(), &mut out),
            None => out.extend_from_slice(body.bytes()),
        }
        out.extend_from_slice(self.tail());
        out
    }

    /// Writes all that comes before the body. Of a repeated header only the first is written. With
    /// a body comes its `content-length`.
    fn put_head(
        self,
        command: &str,
        headers: &[(&str, Cow<str>)],
        body: Option<Body>,
        out: &mut Vec<u8>,
    ) {
        let length = body.map(|it| ("content-length", Cow::from(it.bytes().len().to_string())));
        let unique: BTreeMap<_, _> =
            headers.iter().rev().chain(&length).map(|(name, value)| (*name, value)).collect();
        match self {
            Self::Frames => {
                let version = if command == "CONNECTED" { Version::V1_0 } else { Version::V1_2 };
                let mut frame = Writer::new(command, version, out);
                for (name, value) in unique {
                    frame.header(name, value.as_bytes());
                }
                frame.end_headers();
            }
            Self::Json => {
                let kind = match body {
                    Some(Body::Bytes(_)) => r#""type":"bytes","encoder":"base64""#,
                    Some(Body::Text(_)) | None => r#""type":"text""#,
                };
                let headers = json!(unique);
                let head = format!(
                    r#"{{"command":"{command}","headers":{headers},"body":{{{kind},"text":""#
                );
                out.extend_from_slice(head.as_bytes());
            }
        }
    }

    fn encoding(self, body: Body) -> Option<EncodeText> {
        match (self, body) {
            (Self::Frames, _) => None,
            (Self::Json, Body::Text(_)) => Some(escape_json),
            (Self::Json, Body::Bytes(_)) => Some(encode_base64),
        }
    }

    fn tail(self) -> &'static [u8] {
        match self {
            Self::Frames => FRAME_END,
            Self::Json => br#""}}"#,
        }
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

/// `text` is UTF-8. A character that the piece's end would cut is left for the next piece.
fn escape_json(text: &[u8], out: &mut Vec<u8>) -> usize {
    let piece = &text[..text.len().min(ENCODED_PIECE)];
    let piece = piece.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let quoted = json!(piece).to_string();
    out.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
    piece.len()
}

fn encode_base64(bytes: &[u8], out: &mut Vec<u8>) -> usize {
    let piece = &bytes[..bytes.len().min(ENCODED_PIECE)];
    out.extend_from_slice(STANDARD.encode(piece).as_bytes());
    piece.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_of_a_body_of_many_pieces_reads_back_whole() {
        let text = "é\"\n😀".repeat(ENCODED_PIECE);
        let shifted = format!("x{text}");
        for body in [Body::Text(&text), Body::Text(&shifted), Body::Bytes(shifted.as_bytes())] {
            let json = Syntax::Json.to_vec("MESSAGE", &[("a", "\"".into())], Some(body));
            let command = from_json(&json).unwrap();
            assert_eq!(command.get("a"), Some("\""));
            assert!(command.body == body.bytes());
        }
    }
}
