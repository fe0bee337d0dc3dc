//! What a handler comes to: a response, or an error in RabbitMQ's form.

use std::convert::Infallible;
use std::fmt::Display;

use bytes::Bytes;
use ferrymq_broker::{Refusal, RefusalKind, VhostError};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::{Value, json};

pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;
pub(crate) type Answer = Result<Response, Error>;

pub(crate) const JSON: &str = "application/json";

#[derive(Debug)]
pub(crate) struct Error {
    pub status: StatusCode,
    name: &'static str,
    pub reason: String,
}

impl Error {
    pub(crate) fn new(status: StatusCode, name: &'static str, reason: impl Display) -> Self {
        Self { status, name, reason: reason.to_string() }
    }

    pub(crate) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    /// RabbitMQ's clients expect 401 for every refusal, never 403.
    pub(crate) fn unauthorized(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorized", reason)
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    pub(crate) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({"error": self.name, "reason": self.reason})
    }

    pub(crate) fn into_response(self) -> Response {
        respond(self.status, JSON, self.to_json().to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.kind {
            RefusalKind::AccessRefused => Self::unauthorized(refusal.detail),
            RefusalKind::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", refusal.detail),
            RefusalKind::Unavailable => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", refusal.detail)
            }
            _ => Self::bad_request(refusal.detail),
        }
    }
}

impl From<VhostError> for Error {
    fn from(error: VhostError) -> Self {
        match error {
            VhostError::NotFound { .. } => Self::new(StatusCode::NOT_FOUND, "not_found", error),
            _ => Self::unauthorized(error),
        }
    }
}

pub(crate) fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(crate) fn document(value: Value) -> Answer {
    Ok(respond(StatusCode::OK, JSON, value.to_string()))
}

pub(crate) fn found(value: Option<Value>) -> Answer {
    document(value.ok_or_else(Error::not_found)?)
}

pub(crate) fn done() -> Answer {
    Ok(empty(StatusCode::NO_CONTENT))
}

pub(crate) fn stored(was_there: bool) -> Answer {
    Ok(empty(if was_there { StatusCode::NO_CONTENT } else { StatusCode::CREATED }))
}

pub(crate) fn deleted(was_there: bool) -> Answer {
    if was_there { done() } else { Err(Error::not_found()) }
}
