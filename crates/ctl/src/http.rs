//! One exchange with a management API, FerryMQ's or RabbitMQ's.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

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

/// The items of a list in an answer.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A text in an answer.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns once the head of a successful answer is here.
pub(crate) fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Full<Bytes>>,
    patience: Duration,
) -> Result<Incoming, Error> {
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    let response = within(patience, async { exchange.await.map_err(io::Error::other) })?;
    if response.status().is_success() {
        Ok(response.into_body())
    } else {
        Err(refusal(response, patience))
    }
}

fn refusal(response: Response<Incoming>, patience: Duration) -> Error {
    let status = response.status();
    let answer = read_json(response.into_body(), patience).unwrap_or_default();
    let reason = answer["reason"].as_str().map_or_else(|| format!("HTTP {status}"), str::to_owned);
    Error::Refused { status: status.as_u16(), reason }
}

/// An empty body is `null`.
pub(crate) fn read_json(body: Incoming, patience: Duration) -> Result<Value, Error> {
    let whole = Limited::new(body, LARGEST_ANSWER).collect();
    let bytes = within(patience, async { whole.await.map_err(io::Error::other) })?.to_bytes();
    if bytes.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(&bytes)
        .map_err(|error| io::Error::other(format!("the answer is not JSON: {error}")).into())
}

/// An overview lists those of every node of a cluster.
pub(crate) fn own_listeners(overview: &Value) -> impl Iterator<Item = &Value> {
    items(&overview["listeners"]).iter().filter(|it| it["node"] == overview["node"])
}
