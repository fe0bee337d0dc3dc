//! Reading frames by borrowing, in time linear in their size however they are cut up.

use std::borrow::Cow;
use std::str::FromStr;

use memchr::{memchr, memchr2};
use smallvec::SmallVec;

use crate::Version;
use crate::error::Error;

/// The limit for the command and all headers together.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 1000;

type Text<'a> = Cow<'a, [u8]>;

#[derive(Debug, Default, PartialEq)]
pub struct Frame<'a> {
    pub command: &'a [u8],
    pub headers: SmallVec<[(Text<'a>, Text<'a>); 6]>,
    pub body: &'a [u8],
}

/// A frame that outlives its input.
#[derive(Default)]
pub(crate) struct OwnedFrame {
    command: Vec<u8>,
    headers: Vec<(Vec<u8>, Vec<u8>)>,
    body: Vec<u8>,
}

impl OwnedFrame {
    #[cold]
    pub(crate) fn copy_of(frame: &Frame) -> Self {
        let headers = frame.headers.iter().map(|(name, value)| (name.to_vec(), value.to_vec()));
        Self {
            command: frame.command.to_vec(),
            headers: headers.collect(),
            body: frame.body.to_vec(),
        }
    }

    pub(crate) fn as_frame(&self) -> Frame<'_> {
        let headers = self.headers.iter().map(|(name, value)| (name.into(), value.into()));
        Frame { command: &self.command, headers: headers.collect(), body: &self.body }
    }
}

impl Frame<'_> {
    /// Of a repeated header, the first counts.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.headers
            .iter()
            .find(|(found, _)| **found == *name.as_bytes())
            .map(|(_, value)| &**value)
    }

    #[inline]
    pub(crate) fn text(&self, name: &str) -> Result<Option<&str>, Error> {
        self.get(name)
            .map(str::from_utf8)
            .transpose()
            .map_err(|_| Error::invalid_value(name, "UTF-8"))
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        self.get(name).map(|value| number(name, value)).transpose()
    }

    /// Anything but `true` is false.
    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(is_true)
    }

    pub(crate) fn command_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.command)
    }
}

pub(crate) fn number<T: FromStr>(header: &str, value: &[u8]) -> Result<T, Error> {
    let number = str::from_utf8(value.trim_ascii()).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| Error::invalid_value(header, "a whole number within its range"))
}

pub(crate) fn is_true(value: &[u8]) -> bool {
    value.trim_ascii().eq_ignore_ascii_case(b"true")
}

pub(crate) fn is_connect(command: &[u8]) -> bool {
    matches!(command, b"CONNECT" | b"STOMP")
}

/// Returns the command of the frame that `input` starts with, even if the frame is not whole.
/// No command is longer than 16 bytes.
#[inline]
pub(crate) fn first_command(input: &[u8]) -> Option<&[u8]> {
    let start = input.iter().position(|byte| !matches!(byte, b'\n' | b'\r' | 0))?;
    let len = input[start..].iter().take(16).position(|byte| matches!(byte, b'\n' | b'\r'))?;
    Some(&input[start..start + len])
}

/// Remembers what an unfinished frame is waiting for, so that it is not parsed again in vain.
#[derive(Debug, Clone, Default)]
pub enum Parser {
    #[default]
    Fresh,
    /// The end of a line, after this many bytes.
    NeedsLine(usize),
    /// A NUL, after `scanned` bytes and before `limit`.
    NeedsNul {
        scanned: usize,
        limit: usize,
    },
    NeedsBytes(usize),
}

impl Parser {
    /// Takes the next frame off `input`, if it is whole. Heart-beats are skipped.
    #[inline]
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        version: Version,
        max_body: usize,
    ) -> Result<Option<Frame<'a>>, Error> {
        while let [b'\n' | b'\r' | 0, rest @ ..] = input {
            *input = rest;
        }
        if input.is_empty() || self.is_still_waiting(input) {
            return Ok(None);
        }
        let mut frame = Frame::default();
        let Some(start) = parse_head(input, version, &mut frame)? else {
            *self = Self::NeedsLine(input.len());
            return Ok(None);
        };
        let too_large = || Error::malformed(format_args!("A body may have {max_body} bytes.\n"));
        let limit = start + max_body + 1;
        // Some clients copy a message's headers into their ACK or NACK, which has no body.
        let length = match frame.command {
            b"ACK" | b"NACK" => None,
            _ => {
                frame.number::<usize>("content-length").map_err(|it| Error::malformed(it.detail))?
            }
        };
        let end = match length.or_else(|| memchr(0, &input[start..])) {
            Some(length) if length > max_body => return Err(too_large()),
            Some(length) => start + length,
            None if input.len() >= limit => return Err(too_large()),
            None => {
                *self = Self::NeedsNul { scanned: input.len(), limit };
                return Ok(None);
            }
        };
        match input.get(end) {
            Some(0) => {
                frame.body = &input[start..end];
                *input = &input[end + 1..];
                *self = Self::Fresh;
                Ok(Some(frame))
            }
            Some(_) => {
                Err(Error::malformed("No NUL follows the body. Does content-length count bytes?\n"))
            }
            None => {
                *self = Self::NeedsBytes(end + 1);
                Ok(None)
            }
        }
    }

    #[inline]
    fn is_still_waiting(&mut self, input: &[u8]) -> bool {
        let (scanned, limit, stop) = match self {
            Self::Fresh => return false,
            Self::NeedsBytes(needed) => return input.len() < *needed,
            Self::NeedsLine(scanned) => (scanned, MAX_HEAD_BYTES, b'\n'),
            Self::NeedsNul { scanned, limit } => (scanned, *limit, 0),
        };
        let new = &input[std::mem::replace(scanned, input.len())..];
        input.len() < limit && memchr2(stop, 0, new).is_none()
    }
}

/// Returns where the body starts, if the head is whole.
#[inline]
fn parse_head<'a>(
    input: &'a [u8],
    version: Version,
    frame: &mut Frame<'a>,
) -> Result<Option<usize>, Error> {
    let head = &input[..input.len().min(MAX_HEAD_BYTES)];
    let mut at = 0;
    loop {
        let line = match memchr2(b'\n', 0, &head[at..]).map(|len| head[at..].split_at(len)) {
            Some((line, [b'\n', ..])) => line,
            Some(_) => {
                return Err(Error::malformed(
                    "A blank line must follow the headers, before the NUL.\n",
                ));
            }
            None if head.len() < MAX_HEAD_BYTES => return Ok(None),
            None => {
                return Err(Error::malformed(format_args!(
                    "The headers may have {MAX_HEAD_BYTES} bytes together.\n"
                )));
            }
        };
        let is_first = at == 0;
        at += line.len() + 1;
        match line.strip_suffix(b"\r").unwrap_or(line) {
            command if is_first => frame.command = command,
            [] => return Ok(Some(at)),
            _ if frame.headers.len() == MAX_HEADERS => {
                return Err(Error::malformed(format_args!(
                    "A frame may have {MAX_HEADERS} headers.\n"
                )));
            }
            line => frame.headers.push(parse_header(line, version, frame.command)?),
        }
    }
}

/// A CONNECT frame comes before any version is agreed, and so is read as 1.0, with no escapes.
/// It keeps its spaces, since whether they are padding depends on the version that it asks for.
#[inline]
fn parse_header<'a>(
    line: &'a [u8],
    version: Version,
    command: &[u8],
) -> Result<(Text<'a>, Text<'a>), Error> {
    let colon = line.iter().position(|byte| *byte == b':');
    let colon = colon.ok_or_else(|| Error::malformed("A header line has no colon.\n"))?;
    let (name, value) = (&line[..colon], &line[colon + 1..]);
    if version == Version::V1_0 || memchr(b'\\', line).is_none() {
        let is_padded = version == Version::V1_0 && !is_connect(command);
        let padding = value.iter().take_while(|byte| is_padded && **byte == b' ').count();
        return Ok((name.into(), value[padding..].into()));
    }
    Ok((unescape(name)?.into(), unescape(value)?.into()))
}

fn unescape(text: &[u8]) -> Result<Vec<u8>, Error> {
    let mut plain = Vec::with_capacity(text.len());
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()) {
            None => byte,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b'c')) => b':',
            Some(Some(b'\\')) => b'\\',
            Some(_) => {
                return Err(Error::malformed(
                    "A backslash in a header must begin \\n, \\r, \\c or \\\\.\n",
                ));
            }
        });
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `stream` in pieces, and describes each frame or the error.
    fn parse(stream: &[u8], piece: usize, version: Version) -> Vec<String> {
        let mut parser = Parser::default();
        let mut kept = Vec::new();
        let mut seen = Vec::new();
        for piece in stream.chunks(piece) {
            kept.extend_from_slice(piece);
            let mut input = &kept[..];
            loop {
                match parser.next(&mut input, version, 8) {
                    Ok(Some(frame)) => {
                        let key = frame.get("k").unwrap_or_default().escape_ascii();
                        seen.push(format!(
                            "{} {key} {}",
                            frame.command_name(),
                            frame.body.escape_ascii()
                        ));
                    }
                    Ok(None) => break,
                    Err(error) => return [seen, vec![error.detail.trim().to_owned()]].concat(),
                }
            }
            kept = input.to_vec();
        }
        seen
    }

    #[test]
    fn every_way_of_cutting_a_stream_gives_the_same_frames() {
        let stream =
            b"\r\nA\r\nk:a\\cb\r\nk:2\r\n\r\nbody\0\n\0SEND\ncontent-length:3\n\nx\0y\0C\n\n\0";
        for piece in 1..stream.len() {
            assert_eq!(parse(stream, piece, Version::V1_2), ["A a:b body", "SEND  x\\x00y", "C  "]);
        }
    }

    #[test]
    fn version_1_0_has_no_escapes() {
        assert_eq!(parse(b"A\nk: C:\\new\n\n\0", 99, Version::V1_0), ["A C:\\\\new "]);
    }

    #[test]
    fn each_limit_is_enforced_without_waiting_for_the_end() {
        let many_headers = format!("A\n{}", "k:v\n".repeat(MAX_HEADERS + 1));
        for (stream, cause) in [
            (&b"SEND\ncontent-length:9\n\n"[..], "A body may have 8 bytes."),
            (b"A\n\n123456789", "A body may have 8 bytes."),
            (&[b'A'; MAX_HEAD_BYTES], "The headers may have 65536 bytes together."),
            (many_headers.as_bytes(), "A frame may have 1000 headers."),
        ] {
            assert_eq!(parse(stream, 7, Version::V1_2), [cause]);
        }
    }
}
