//! Reading the JSON object of a parameter. No error quotes a value, which may be a password.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ferrymq_api::Object;
use ferrymq_message::{MAX_NAME_LEN, TableBuf};
use serde_json::Value;

/// The fields that have not been read yet.
pub(crate) struct Fields(Object);

impl Fields {
    pub(crate) fn of(value: &Value) -> Result<Self, String> {
        let mut object = value.as_object().ok_or("the value must be a JSON object")?.clone();
        object.retain(|_, value| !value.is_null());
        Ok(Self(object))
    }

    /// RabbitMQ has an older name for some keys, and prefers the newer.
    pub(crate) fn rename(&mut self, older: &str, newer: &str) {
        if let Some(value) = self.0.remove(older) {
            self.0.entry(newer).or_insert(value);
        }
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<Value> {
        self.0.remove(key)
    }

    /// The text fits into a short string of AMQP.
    pub(crate) fn name(&mut self, key: &str) -> Result<Option<String>, String> {
        let as_name =
            |value: &Value| Some(value.as_str()?.to_owned()).filter(|it| it.len() <= MAX_NAME_LEN);
        self.read(key, format_args!("text of at most {MAX_NAME_LEN} bytes"), as_name)
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<bool, String> {
        Ok(self.read(key, "true or false", scalar)?.unwrap_or(false))
    }

    pub(crate) fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, String> {
        let expected = format_args!("a whole number from {} to {}", range.start(), range.end());
        self.read(key, expected, |value| scalar(value).filter(|it| range.contains(it)))
    }

    pub(crate) fn choice<T: Copy>(
        &mut self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let choose = |value: &Value| Some(choices.iter().find(|(word, _)| value == word)?.1);
        self.read(key, words.join(" or "), choose)
    }

    /// RabbitMQ writes an empty table as `[]` at times.
    pub(crate) fn table(&mut self, key: &str) -> Result<TableBuf, String> {
        match self.take(key) {
            Some(Value::Object(object)) => {
                ferrymq_net::json::to_table(&object).map_err(|cause| format!("{key}: {cause}"))
            }
            Some(value) if value != Value::Array(Vec::new()) => {
                Err(format!("{key} must be an object"))
            }
            _ => Ok(TableBuf::default()),
        }
    }

    /// Fails if a field is left.
    pub(crate) fn finish(self) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |key| Err(format!("there is no key {key:?}")))
    }

    fn read<T>(
        &mut self,
        key: &str,
        expected: impl Display,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.take(key) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| format!("{key} must be {expected}"))
    }
}

/// A number or a boolean, which scripts often put in quotes.
pub(crate) fn scalar<T: FromStr>(value: &Value) -> Option<T> {
    match value {
        Value::String(text) => text.parse().ok(),
        Value::Number(_) | Value::Bool(_) => value.to_string().parse().ok(),
        _ => None,
    }
}
