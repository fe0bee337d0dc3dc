//! The Simple API: fields in the query string and in headers, and the message as the body.

use std::borrow::Cow;

use bytes::Bytes;
use ferrymq_net::http::{Request, Response};
use hyper::StatusCode;
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::command::{Fields, Reply};
use super::response::{TEXT, response};
use super::soap_message::SoapMessage;

pub(super) const REPLY_HEADERS: &str =
    "ums.service, ums.status, ums.mom, ums.destination, ums.domain";
/// The fields that a request header of the same name sets too.
const REQUEST_HEADERS: [&str; 9] =
    ["service", "sid", "user", "password", "transacted", "destination", "domain", "timeout", "mom"];
const ESCAPED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// A `+` stays, since clients send it unescaped. A header beats the query string.
pub(super) fn fields(request: &Request) -> Fields {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let items = request.uri().query().unwrap_or_default().split('&');
    let in_query = items.filter_map(|it| it.split_once('=')).map(|it| (decode(it.0), decode(it.1)));
    let in_headers = REQUEST_HEADERS.into_iter().filter_map(|name| {
        let value = request.headers().get(name)?.as_bytes();
        Some((name.to_owned(), String::from_utf8_lossy(value).into_owned()))
    });
    Fields(in_query.chain(in_headers).collect())
}

/// Replaces what is not UTF-8 with U+FFFD.
pub(super) fn text(body: Bytes) -> Bytes {
    match String::from_utf8_lossy(&body) {
        Cow::Owned(repaired) => repaired.into(),
        Cow::Borrowed(_) => body,
    }
}

pub(super) fn write(reply: Reply) -> Response {
    let headers = reply.fields().into_iter().filter_map(|(name, value)| {
        let value = utf8_percent_encode(&value, ESCAPED_IN_HEADERS).to_string();
        HeaderName::try_from(format!("ums.{name}")).ok().zip(HeaderValue::try_from(value).ok())
    });
    let body = reply.sid.map(Bytes::from).or(reply.message).unwrap_or_default();
    let mut response = match SoapMessage::from_stored(&body) {
        Some(soap_message) => soap_message.into_response(StatusCode::OK),
        None if str::from_utf8(&body).is_ok() => response(StatusCode::OK, TEXT, body),
        None => response(StatusCode::OK, "application/octet-stream", body),
    };
    response.headers_mut().extend(headers);
    response
}
