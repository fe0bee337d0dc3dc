//! What a handler returns: a response, or an error in RabbitMQ's form.

use std::convert::Infallible;
use std::fmt::Display;
use std::marker::PhantomData;

use bytes::Bytes;
use ferrymq_api::ErrorBody;
use ferrymq_catalog::VhostError;
use ferrymq_message::{Refusal, RefusalKind};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinError;

pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;
pub(crate) type Answer<T = NoDocument> = Result<Typed<T>, Error>;

/// A response whose body is the JSON of a `T`. The OpenAPI description takes its schema from that.
pub(crate) struct Typed<T> {
    pub response: Response,
    body: PhantomData<fn() -> T>,
}

/// The body is empty, or is not JSON.
pub(crate) enum NoDocument {}

impl<T> Typed<T> {
    /// The caller answers for the body being what `T` says.
    pub(crate) fn new(response: Response) -> Self {
        Self { response, body: PhantomData }
    }
}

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

    pub(crate) fn into_body(self) -> ErrorBody {
        ErrorBody { error: self.name.to_owned(), reason: self.reason }
    }

    pub(crate) fn into_response(self) -> Response {
        respond_json(self.status, &self.into_body())
    }
}

/// A task has panicked.
impl From<JoinError> for Error {
    fn from(_: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", "see the broker's log")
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
            VhostError::BackendDown => Self::unavailable(error),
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

/// The fields of each object come in alphabetical order, so that two exports can be compared.
pub(crate) fn to_json(body: &impl Serialize) -> Value {
    serde_json::to_value(body).expect("the maps of an answer have texts for keys")
}

pub(crate) fn respond_json(status: StatusCode, body: &impl Serialize) -> Response {
    respond(status, JSON, to_json(body).to_string())
}

pub(crate) fn document<T: Serialize>(body: T) -> Answer<T> {
    Ok(Typed::new(respond_json(StatusCode::OK, &body)))
}

pub(crate) fn found<T: Serialize>(body: Option<T>) -> Answer<T> {
    document(body.ok_or_else(Error::not_found)?)
}

pub(crate) fn done() -> Answer {
    Ok(Typed::new(empty(StatusCode::NO_CONTENT)))
}

pub(crate) fn stored(was_there: bool) -> Answer {
    if was_there { done() } else { Ok(Typed::new(empty(StatusCode::CREATED))) }
}

pub(crate) fn deleted(was_there: bool) -> Answer {
    if was_there { done() } else { Err(Error::not_found()) }
}
