//! The query's `columns`, which narrows an answer to some fields.

use hyper::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::answer::{Answer, JSON, Typed, respond, to_json};
use crate::call::ApiCall;

/// Responses with one object, narrowed as a list's items are.
pub(crate) fn narrowed<T: Serialize>(call: &ApiCall, object: T) -> Answer<T> {
    Ok(Typed::new(respond(StatusCode::OK, JSON, keep_columns(call, to_json(&object)).to_string())))
}

/// A dot in a column leads into an object.
pub(super) fn keep_columns(call: &ApiCall, item: Value) -> Value {
    let Some(columns) = call.option("columns") else { return item };
    let mut kept = Value::Object(Map::new());
    for column in columns.split(',').map(str::trim) {
        if let Some(value) = at(&item, column) {
            *column.split('.').fold(&mut kept, |object, name| &mut object[name]) = value.clone();
        }
    }
    kept
}

pub(super) fn at<'a>(item: &'a Value, column: &str) -> Option<&'a Value> {
    column.split('.').try_fold(item, |object, name| object.get(name))
}
