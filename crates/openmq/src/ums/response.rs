//! Plain HTTP responses.

use bytes::Bytes;
use ferrymq_net::http::Response;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};

pub(super) const TEXT: &str = "text/plain;charset=UTF-8";
/// A cause may quote its request, which may be long.
const MAX_CAUSE_BYTES: usize = 1000;

/// A content type that no header can hold is left out.
pub(super) fn response(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into().into());
    *response.status_mut() = status;
    let content_type = HeaderValue::from_str(content_type).ok();
    response.headers_mut().extend(content_type.map(|it| (header::CONTENT_TYPE, it)));
    response
}

pub(super) fn line(status: StatusCode, text: &str) -> Response {
    response(status, TEXT, one_line(text))
}

/// Shortens the text, and spells out its control characters.
pub(super) fn one_line(text: &str) -> String {
    let mut line = String::new();
    for it in text[..text.floor_char_boundary(MAX_CAUSE_BYTES)].chars() {
        if it.is_control() { line.extend(it.escape_default()) } else { line.push(it) }
    }
    line
}
