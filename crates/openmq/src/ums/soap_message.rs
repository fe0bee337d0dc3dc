//! A SOAP message as MIME: an envelope alone, or as the first part with attachments behind it.
//!
//! It is stored in the form that Open MQ's `MessageTransformer` reads and writes:
//!
//! ```text
//! length u32 | MIME headers as a serialized Hashtable | length u32 | content
//! ```

use std::borrow::Cow;
use std::ops::Range;

use bytes::{BufMut, Bytes};
use encoding_rs::{Encoding, UTF_8};
use ferrymq_message::codec::Cursor;
use ferrymq_net::http::Response;
use hyper::StatusCode;
use memchr::{memchr, memmem};
use mime::Mime;

use super::response::response;
use super::xml;
use crate::envelope::fingerprint;
use crate::error::{OpenMqError, Status};
use crate::java;

const XML: &str = "text/xml;charset=utf-8";
const CONTENT_TYPE: &str = "Content-Type";
const MAX_TYPE_BYTES: usize = 1000;
const MAX_PART_HEADERS: usize = 100;
/// Open MQ stores all of a request's headers.
const MAX_STORED_HEADER_BYTES: usize = 1 << 20;

pub(super) struct SoapMessage {
    pub content_type: String,
    pub content: Bytes,
}

/// A SOAP message with its envelope taken out.
pub(super) struct Wrapping<'a> {
    content_type: &'a str,
    before: Vec<u8>,
    after: &'a [u8],
}

impl SoapMessage {
    pub(super) fn new(envelope: String) -> Self {
        Self { content_type: XML.to_owned(), content: envelope.into() }
    }

    pub(super) fn with_attachment(envelope: &str, attachment: &[u8]) -> Self {
        // No bytes hold their own digest.
        let boundary = format!("part-{:016x}", fingerprint(attachment));
        let before = format!(
            "--{boundary}\r\n{CONTENT_TYPE}: {XML}\r\n\r\n{envelope}\r\n\
             --{boundary}\r\n{CONTENT_TYPE}: application/octet-stream\r\n\r\n"
        );
        let after = format!("\r\n--{boundary}--\r\n");
        Self {
            content_type: format!("multipart/related; type=\"text/xml\"; boundary=\"{boundary}\""),
            content: [before.as_bytes(), attachment, after.as_bytes()].concat().into(),
        }
    }

    /// Returns `None` for a message that is not SOAP.
    pub(super) fn from_stored(stored: &Bytes) -> Option<Self> {
        let mut input = Cursor::new(stored);
        let headers = input.bytes32().ok()?;
        let content = input.bytes32().ok()?;
        if headers.len() > MAX_STORED_HEADER_BYTES || !input.is_empty() {
            return None;
        }
        let headers = java::read_map(headers, MAX_STORED_HEADER_BYTES).ok()?;
        let (_, given) =
            headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(CONTENT_TYPE))?;
        let content_type = given.as_str().filter(|it| soap_type(it).is_ok())?.to_owned();
        Some(Self { content_type, content: stored.slice_ref(content) })
    }

    pub(super) fn to_stored(&self) -> Bytes {
        let headers = java::table(&[(CONTENT_TYPE, &self.content_type)]);
        let mut stored = Vec::new();
        for part in [&*headers, &*self.content] {
            stored.put_u32(part.len() as u32);
            stored.put_slice(part);
        }
        stored.into()
    }

    pub(super) fn into_response(self, status: StatusCode) -> Response {
        response(status, &self.content_type, self.content)
    }

    /// Returns the text of the envelope, and the rest.
    pub(super) fn open(&self) -> Result<(Cow<'_, str>, Wrapping<'_>), OpenMqError> {
        let kind = soap_type(&self.content_type)?;
        if kind.type_() != mime::MULTIPART {
            let bare = Wrapping { content_type: XML, before: Vec::new(), after: &[] };
            return Ok((decode(&self.content, Some(&kind))?, bare));
        }
        let boundary = kind.get_param(mime::BOUNDARY).map_or("", |it| it.as_str());
        let part = first_part(&self.content, boundary).ok_or_else(|| {
            bad("the parts do not start and end with the boundary that Content-Type names")
        })?;
        let mut headers = [httparse::EMPTY_HEADER; MAX_PART_HEADERS];
        let Ok(httparse::Status::Complete((len, headers))) =
            httparse::parse_headers(&self.content[part.clone()], &mut headers)
        else {
            return Err(bad("the headers of the first part are malformed"));
        };
        // The envelope goes back in UTF-8, and with another length.
        let mut before = format!("--{boundary}\r\n{CONTENT_TYPE}: {XML}\r\n").into_bytes();
        let mut kind = None;
        for httparse::Header { name, value } in headers {
            if name.eq_ignore_ascii_case(CONTENT_TYPE) {
                kind = String::from_utf8_lossy(value).parse().ok();
            } else if !name.eq_ignore_ascii_case("Content-Length") {
                before.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
            }
        }
        before.extend(b"\r\n");
        let envelope = decode(&self.content[part.start + len..part.end], kind.as_ref())?;
        let after = &self.content[part.end..];
        Ok((envelope, Wrapping { content_type: &self.content_type, before, after }))
    }
}

impl Wrapping<'_> {
    pub(super) fn around(self, envelope: &str) -> SoapMessage {
        let content = [&self.before, envelope.as_bytes(), self.after].concat().into();
        SoapMessage { content_type: self.content_type.to_owned(), content }
    }
}

fn soap_type(content_type: &str) -> Result<Mime, OpenMqError> {
    let is_sound = content_type.len() <= MAX_TYPE_BYTES && content_type.is_ascii();
    let kind = content_type.trim().parse::<Mime>().ok().filter(|_| is_sound);
    kind.filter(|it| matches!(it.essence_str(), "text/xml" | "multipart/related")).ok_or_else(
        || {
            Status::Unsupported.because(format_args!(
            "Content-Type must be text/xml or multipart/related, in at most {MAX_TYPE_BYTES} bytes"
        ))
        },
    )
}

/// The part runs from its headers to the line break before the next boundary.
fn first_part(content: &[u8], boundary: &str) -> Option<Range<usize>> {
    let delimiter = format!("\n--{boundary}");
    let is_first = content.starts_with(&delimiter.as_bytes()[1..]);
    let line = if is_first { 0 } else { memmem::find(content, delimiter.as_bytes())? + 1 };
    let start = line + memchr(b'\n', &content[line..])? + 1;
    let part = &content[start..][..memmem::find(&content[start..], delimiter.as_bytes())?];
    let end = start + part.strip_suffix(b"\r").unwrap_or(part).len();
    memmem::rfind(&content[end..], format!("{delimiter}--").as_bytes())?;
    Some(start..end).filter(|_| !boundary.is_empty())
}

/// The byte order mark decides, or else the content type, or else the declaration (RFC 7303).
fn decode<'a>(envelope: &'a [u8], kind: Option<&Mime>) -> Result<Cow<'a, str>, OpenMqError> {
    let given = kind.and_then(|it| it.get_param(mime::CHARSET)).map(|it| it.as_str());
    let label = given.or_else(|| xml::declared_encoding(envelope));
    let encoding = label.map_or(Some(UTF_8), |it| Encoding::for_label(it.as_bytes()));
    match encoding.ok_or_else(|| bad("the charset is unknown"))?.decode(envelope) {
        (text, _, false) => Ok(text),
        (text, encoding, true) => {
            let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            Err(xml::syntax_error(&text, at, format_args!("the bytes are not {}", encoding.name())))
        }
    }
}

fn bad(reason: &str) -> OpenMqError {
    Status::BadRequest.because(reason)
}
