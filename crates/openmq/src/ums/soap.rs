//! The XML API: fields in a header block of a SOAP 1.1 envelope, and the rest as the message.
//!
//! An envelope is never rebuilt. UMS's header block is cut out of its text, and another put in.

use std::ops::Range;

use bytes::Bytes;
use ferrymq_message::Nesting;
use ferrymq_net::http::Response;
use hyper::StatusCode;

use super::command::{Command, Fields, Reply, Verb};
use super::response::one_line;
use super::soap_message::SoapMessage;
use super::xml::{self, Element, Escaped, Namespace, SOAP, UMS};
use crate::error::{OpenMqError, Status};

/// Gives `None` if the request names an unknown service.
pub(super) fn read(
    content_type: String,
    content: Bytes,
    nesting: Nesting,
) -> Result<Option<Command>, OpenMqError> {
    let soap_message = SoapMessage { content_type, content };
    let (text, wrapping) = soap_message.open()?;
    let mut outline = Outline::of(&text, nesting)?;
    let fields = outline.fields.take().ok_or_else(|| {
        Status::BadRequest.because(format_args!(
            "the Header needs a MessageHeader with a Service, in the namespace {UMS}"
        ))
    })?;
    let Some(verb) = Verb::of(&fields) else { return Ok(None) };
    if fields.get("domain").is_some_and(|it| !matches!(it, "queue" | "topic")) {
        return Err(Status::BadRequest.because("domain must be queue or topic"));
    }
    let message =
        (verb == Verb::Send).then(|| wrapping.around(&outline.with_block(&text, "")).to_stored());
    Command::new(verb, fields, message.unwrap_or_default()).map(Some)
}

/// A message that is not SOAP becomes the text of the body or, if XML cannot hold it, an attachment.
pub(super) fn write(reply: &Reply) -> Response {
    let fields = reply.fields().into_iter().chain(reply.sid.clone().map(|sid| ("sid", sid)));
    let attributes: String =
        fields.map(|(name, value)| format!(" ums:{name}=\"{}\"", Escaped(&value))).collect();
    let block = format!(
        "<ums:MessageHeader xmlns:ums=\"{UMS}\" ums:id=\"1.0\" ums:version=\"1.1\">\
         <ums:Service{attributes}/></ums:MessageHeader>"
    );
    let message = reply.message.clone().unwrap_or_default();
    if let Some(Ok(response)) = SoapMessage::from_stored(&message).map(|it| forward(&it, &block)) {
        return response;
    }
    let soap_message = match str::from_utf8(&message).ok().filter(|it| xml::can_hold(it)) {
        Some(text) => SoapMessage::new(envelope(&block, Escaped(text))),
        None => SoapMessage::with_attachment(&envelope(&block, ""), &message),
    };
    soap_message.into_response(StatusCode::OK)
}

/// Clients look for the cause where Open MQ has its stack trace.
pub(super) fn fault(cause: &str) -> Response {
    let fault = format!(
        "<SOAP-ENV:Fault><faultcode>SOAP-ENV:Server</faultcode>\
         <faultstring>Server Error</faultstring>\
         <detail><ums:StackTrace xmlns:ums=\"{UMS}\">{}</ums:StackTrace></detail></SOAP-ENV:Fault>",
        Escaped(&one_line(cause))
    );
    SoapMessage::new(envelope("", fault)).into_response(StatusCode::INTERNAL_SERVER_ERROR)
}

fn envelope(header: &str, body: impl std::fmt::Display) -> String {
    format!(
        "<SOAP-ENV:Envelope xmlns:SOAP-ENV=\"{SOAP}\"><SOAP-ENV:Header>{header}</SOAP-ENV:Header>\
         <SOAP-ENV:Body>{body}</SOAP-ENV:Body></SOAP-ENV:Envelope>"
    )
}

fn forward(soap_message: &SoapMessage, block: &str) -> Result<Response, OpenMqError> {
    let (text, wrapping) = soap_message.open()?;
    let outline = Outline::of(&text, Nesting::MAX)?;
    // SOAP gives this status to every fault, whoever wrote it.
    let status = if outline.is_fault { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
    Ok(wrapping.around(&outline.with_block(&text, block)).into_response(status))
}

/// Where the parts of an envelope are in its text.
#[derive(Default)]
struct Outline<'a> {
    envelope: Range<usize>,
    /// The first `Header`'s tag, and where its end tag is, or else its `/>`.
    header: Option<(&'a str, Range<usize>)>,
    body_start: Option<usize>,
    /// UMS's header blocks.
    blocks: Vec<Range<usize>>,
    fields: Option<Fields>,
    is_fault: bool,
}

impl<'a> Outline<'a> {
    fn of(text: &'a str, nesting: Nesting) -> Result<Self, OpenMqError> {
        let mut outline = Self::default();
        xml::walk(text, nesting.xml, |path| outline.note(path))?;
        if outline.body_start.is_none() {
            return Err(Status::BadRequest.because(format_args!(
                "the XML must be an Envelope with a Body, in the namespace {SOAP}"
            )));
        }
        Ok(outline)
    }

    fn note(&mut self, path: &[Element<'a>]) {
        let soap = |it: &Element, name| it.namespace == Namespace::Soap && it.local_name == name;
        let ums = |it: &Element, name| it.namespace == Namespace::Ums && it.local_name == name;
        match path {
            [root, ..] if !soap(root, "Envelope") => {}
            [envelope] => self.envelope = envelope.start..envelope.end.end,
            [_, header] if soap(header, "Header") => {
                self.header.get_or_insert((header.tag, header.end.clone()));
            }
            [_, body] if soap(body, "Body") => self.body_start = Some(body.start),
            [_, body, child] if soap(body, "Body") => self.is_fault |= soap(child, "Fault"),
            [_, header, block, within @ ..]
                if soap(header, "Header") && ums(block, "MessageHeader") =>
            {
                match within {
                    [] => self.blocks.push(block.start..block.end.end),
                    [service] if ums(service, "Service") && self.fields.is_none() => {
                        let own =
                            service.attributes.iter().filter(|it| it.namespace == Namespace::Ums);
                        let own = own.map(|it| (it.local_name.to_owned(), it.value.to_string()));
                        self.fields = Some(Fields(own.collect()));
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// The envelope with `block` as its last header block, and without those that UMS had there.
    fn with_block(&self, text: &str, block: &str) -> String {
        let (place, addition) = match self.header.clone() {
            Some((tag, end)) if text[end.clone()] == *"/>" => (end, format!(">{block}</{tag}>")),
            Some((_, end)) => (end.start..end.start, block.to_owned()),
            None => {
                let at = self.body_start.unwrap_or(self.envelope.start);
                let header = "SOAP-ENV:Header";
                (at..at, format!("<{header} xmlns:SOAP-ENV=\"{SOAP}\">{block}</{header}>"))
            }
        };
        let mut edits: Vec<_> = self.blocks.iter().map(|it| (it.clone(), "")).collect();
        edits.push((place, &addition));
        edits.sort_by_key(|(range, _)| range.start);
        let mut edited = String::new();
        let mut done = self.envelope.start;
        for (range, replacement) in edits {
            edited.extend([&text[done..range.start], replacement]);
            done = range.end;
        }
        edited + &text[done..self.envelope.end]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A JMS client may have stored any of these.
    #[test]
    fn a_block_fits_into_any_envelope() {
        let old = format!("<MessageHeader xmlns='{UMS}'/>");
        let made = format!("<SOAP-ENV:Header xmlns:SOAP-ENV=\"{SOAP}\"><new/></SOAP-ENV:Header>");
        for (before, after) in [
            (String::new(), &*made),
            ("<e:Header />".to_owned(), "<e:Header ><new/></e:Header>"),
            (format!("<e:Header>{old}<a/>{old}</e:Header>"), "<e:Header><a/><new/></e:Header>"),
        ] {
            let wrap =
                |it: &str| format!("<e:Envelope xmlns:e='{SOAP}'>{it}<e:Body/></e:Envelope>");
            let text = format!("<?xml version='1.0'?>{}\n", wrap(&before));
            assert_eq!(
                Outline::of(&text, Nesting::MAX).unwrap().with_block(&text, "<new/>"),
                wrap(after)
            );
        }
    }
}
