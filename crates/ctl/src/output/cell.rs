//! How one value is written: plainly, or in the Erlang notation that rabbitmqctl's callers parse.

use serde_json::{Value, json};

use crate::http::items;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Plain,
    /// An AMQP field table.
    Fields,
    /// A document, which rabbitmqctl keeps as JSON text even within JSON.
    Document,
    /// The name of a connection or channel, in place of the id of an Erlang process.
    Pid,
    Protocol,
}

impl Kind {
    pub(crate) fn to_json(self, value: &Value, is_rabbitmqctl: bool) -> Value {
        match (self, value) {
            (Self::Pid, Value::String(name)) => pid(name).into(),
            _ if !is_rabbitmqctl => value.clone(),
            (_, Value::Null) => "".into(),
            (Self::Fields, _) => typed_fields(value),
            (Self::Document, _) => value.to_string().into(),
            (Self::Protocol, _) if value == AMQP => json!([0, 9, 1]),
            _ => value.clone(),
        }
    }

    pub(crate) fn to_text(self, value: &Value, is_rabbitmqctl: bool) -> String {
        match self {
            Self::Pid => value.as_str().map(pid).unwrap_or_default(),
            Self::Document if !value.is_null() => value.to_string(),
            Self::Fields if is_rabbitmqctl => erlang_term(value),
            Self::Protocol if is_rabbitmqctl && value == AMQP => "{0,9,1}".to_owned(),
            _ => plain(value),
        }
    }
}

const AMQP: &str = "AMQP 0-9-1";

/// A name as one word, so that a shell loop can pass it on.
pub(crate) fn pid(name: &str) -> String {
    format!("<{}>", name.replace(' ', ""))
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(plain), ", ")),
        other => other.to_string(),
    }
}

fn erlang_term(value: &Value) -> String {
    let field = |(name, value)| format!("{{{},{}}}", json!(name), erlang_term(value));
    match value {
        Value::Object(fields) => format!("[{}]", joined(fields.iter().map(field), ",")),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(erlang_term), ",")),
        Value::Null => "[]".to_owned(),
        other => other.to_string(),
    }
}

/// `[name, type, value]` for each field.
fn typed_fields(table: &Value) -> Value {
    let fields = table.as_object().into_iter().flatten().map(|(name, value)| {
        let (kind, value) = typed(value);
        json!([name, kind, value])
    });
    fields.collect()
}

fn typed(value: &Value) -> (&'static str, Value) {
    match value {
        Value::Object(_) => ("table", typed_fields(value)),
        Value::Array(_) => ("array", items(value).iter().map(|it| json!(typed(it))).collect()),
        Value::Null => ("void", Value::Null),
        Value::Bool(_) => ("bool", value.clone()),
        Value::Number(number) => (if number.is_f64() { "double" } else { "long" }, value.clone()),
        Value::String(_) => ("longstr", value.clone()),
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
