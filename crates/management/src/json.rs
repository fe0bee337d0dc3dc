//! Reading JSON, and converting it to and from the broker's tables.

use std::borrow::Cow;
use std::str::FromStr;

use base64::prelude::*;
use bytes::Bytes;
use ferrymq_api::Object;
use ferrymq_message::{Nesting, Table, TableBuf, Timestamp, Value};
use ferrymq_net::json::to_table;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value as Json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::task::spawn_blocking;

use crate::answer::Error;

/// A larger body is parsed on the blocking pool.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// The text may start with a byte order mark, as some editors save it.
pub(crate) async fn parse<T: DeserializeOwned + Send + 'static>(
    bytes: Bytes,
    nesting: Nesting,
) -> Result<T, Error> {
    let is_large = bytes.len() > MAX_INLINE_BYTES;
    let parse = move || {
        ferrymq_net::json::check_nesting(&bytes, nesting.json).map_err(Error::bad_request)?;
        parse_json(&bytes).map_err(Error::bad_request)
    };
    if is_large { spawn_blocking(parse).await? } else { parse() }
}

/// The bytes are UTF-8, or what a byte order mark says. To replace one that is neither would change
/// a name or a password.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let sound = text.lines().take_while(|it| !it.contains(char::REPLACEMENT_CHARACTER));
        return Err(format!("line {} is not UTF-8 text; save it as UTF-8", sound.count() + 1));
    }
    serde_json::from_str(&text).map_err(|error| error.to_string())
}

pub(crate) fn from_table(table: Table) -> Object {
    let field = |(name, value)| (String::from_utf8_lossy(name).into_owned(), from_value(value));
    // Of a repeated name the first counts.
    table.iter().map(field).collect::<Vec<_>>().into_iter().rev().collect()
}

pub(crate) fn from_value(value: Value) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(value) => value.into(),
        Value::Integer(value) => value.into(),
        Value::Float(value) => value.into(),
        Value::Decimal { scale, digits } => (f64::from(digits) / 10f64.powi(scale.into())).into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Text(bytes) | Value::Bytes(bytes) => from_bytes(bytes).into(),
        Value::Array(items) => items.iter().map(from_value).collect(),
        Value::Table(table) => from_table(table).into(),
    }
}

/// Bytes that are not UTF-8 are shown as RabbitMQ shows them.
pub(crate) fn from_bytes(bytes: &[u8]) -> String {
    let shown = |_| format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes));
    str::from_utf8(bytes).map_or_else(shown, str::to_owned)
}

/// A JSON value in the encoding of a table's values.
pub(crate) struct ValueBuf(TableBuf);

impl ValueBuf {
    pub(crate) fn new(json: &Json) -> Result<Self, Error> {
        to_table(&Map::from_iter([(String::new(), json.clone())]))
            .map(Self)
            .map_err(Error::bad_request)
    }

    pub(crate) fn as_value(&self) -> Value<'_> {
        self.0.as_table().get("").unwrap_or(Value::Void)
    }
}

/// A JSON object that stands for a table. RabbitMQ writes an empty one as `[]` at times.
#[derive(Debug, Clone, Default)]
pub(crate) struct Fields(pub TableBuf);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Json::deserialize(input)? {
            Json::Object(object) => to_table(&object).map(Self).map_err(de::Error::custom),
            Json::Null => Ok(Self::default()),
            Json::Array(items) if items.is_empty() => Ok(Self::default()),
            _ => Err(de::Error::custom("expected an object")),
        }
    }
}

impl JsonSchema for Fields {
    fn schema_name() -> Cow<'static, str> {
        "Fields".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object"})
    }
}

/// A list, or one text with commas between.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of tags, or one text with commas between them")]
pub(crate) enum Tags {
    List(Vec<String>),
    Text(String),
}

impl Tags {
    pub(crate) fn into_list(self) -> Vec<String> {
        let joined = match self {
            Self::List(tags) => tags.join(","),
            Self::Text(text) => text,
        };
        joined.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
    }
}

/// For a number or a boolean, which scripts often put in quotes.
pub(crate) fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    input: D,
) -> Result<T, D::Error> {
    let json = match Json::deserialize(input)? {
        Json::String(text) => Json::from_str(&text).unwrap_or(Json::String(text)),
        other => other,
    };
    // Some languages write every number with a point.
    let is_whole = |number: &f64| json.is_f64() && (*number as i64) as f64 == *number;
    let json = json.as_f64().filter(is_whole).map_or(json, |number| (number as i64).into());
    T::deserialize(json).map_err(de::Error::custom)
}

/// Serde's own error would quote the value, and that of an import goes to the log.
pub(crate) fn secret<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(Json::deserialize(input)?)
        .map_err(|_| de::Error::custom("a password or its hash must be text, in quotes"))
}

/// A time as RFC 3339 writes it, unless its year has over four digits.
pub(crate) fn date(time: Timestamp) -> Option<String> {
    let time = OffsetDateTime::from_unix_timestamp_nanos(i128::from(time.0) * 1_000_000).ok()?;
    time.format(&Rfc3339).ok()
}

/// The API gives rates to one decimal place.
pub(crate) fn rounded(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}
