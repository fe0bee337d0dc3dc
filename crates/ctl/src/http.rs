//! One exchange with a management API, FerryMQ's or RabbitMQ's.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_api::ErrorBody;
use ferrymq_http_client::Stream;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::wait::within;

const LARGEST_ANSWER: usize = 1 << 30;

/// A request's path, in which each `{}` is one of the names that follow, whatever it holds.
macro_rules! request_path {
    ($template:literal $(, $name:expr)*) => {
        &format!($template $(, percent_encoding::utf8_percent_encode(
            $name,
            percent_encoding::NON_ALPHANUMERIC,
        ))*)
    };
}
pub(crate) use request_path as path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no broker is running on {}; start one, or name its folder with --data-dir", .0.display())]
    NotRunning(PathBuf),
    #[error("no permission to open {}; run this as the broker's user, or as root", .0.display())]
    Forbidden(PathBuf),
    /// The broker answered, with an HTTP status that is no success.
    #[error("{reason}")]
    Refused { status: u16, reason: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Takes 404 for an answer.
pub(crate) fn if_found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused { status: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// The items of a list in an answer that has no type, such as one of RabbitMQ.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A text in an answer that has no type.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns once the head of a successful answer is here.
pub(crate) fn send(
    stream: Box<dyn Stream>,
    request: Request<Full<Bytes>>,
    timeout: Duration,
) -> Result<Incoming, Error> {
    let response = within(timeout, ferrymq_http_client::send(stream, request))?;
    if response.status().is_success() {
        Ok(response.into_body())
    } else {
        Err(refusal(response, timeout))
    }
}

fn refusal(response: Response<Incoming>, timeout: Duration) -> Error {
    let status = response.status();
    let answer = read_json(response.into_body(), timeout).and_then(typed::<ErrorBody>);
    let reason = answer.map_or_else(|_| format!("HTTP {status}"), |it| it.reason);
    Error::Refused { status: status.as_u16(), reason }
}

/// An empty body is `null`.
pub(crate) fn read_json(body: Incoming, timeout: Duration) -> Result<Value, Error> {
    let bytes = within(timeout, ferrymq_http_client::read_body(body, LARGEST_ANSWER))?;
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(&bytes)
        .map_err(|error| io::Error::other(format!("the answer is not JSON: {error}")).into())
}

/// Reads an answer of FerryMQ as one of the types of [`ferrymq_api`].
pub(crate) fn typed<T: DeserializeOwned>(answer: Value) -> Result<T, Error> {
    serde_json::from_value(answer).map_err(|error| {
        let reason = format!("cannot read the answer; is the broker of another version? {error}");
        io::Error::other(reason).into()
    })
}
