//! A WebSocket client that carries another protocol's byte stream.

use anyhow::{Result, bail, ensure};
use memchr::memmem;

use super::{Decoder, Listener};
use crate::link::{Link, Target};

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const OPCODE_BITS: u8 = 0x0F;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const PING: u8 = 9;
const PONG: u8 = 10;
const LENGTH_IN_2_BYTES: u8 = 126;
const LENGTH_IN_8_BYTES: u8 = 127;

/// The key and the mask guard against proxies, of which loopback has none, so they are constant.
const KEY: &str = "bG9hZGdlbi1sb29wYmFjaw==";
const MASK: [u8; 4] = *b"load";

pub fn open(target: Target, ports: [u16; 2], path: &str, subprotocol: &str) -> Result<Link> {
    let mut link = target.connect(ports)?;
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {KEY}\r\n\
         Sec-WebSocket-Protocol: {subprotocol}\r\n\r\n"
    );
    link.send(request.as_bytes())?;
    let response = link.receive(|input| {
        let end = memmem::find(input, b"\r\n\r\n");
        Ok(end.map(|end| (String::from_utf8_lossy(&input[..end]).into_owned(), end + 4)))
    })?;
    ensure!(response.starts_with("HTTP/1.1 101"), "WebSocket upgrade refused: {response:?}");
    Ok(link)
}

pub fn text(content: &[u8]) -> Vec<u8> {
    encode(TEXT, content)
}

/// Blocking: the content of the next frames, through the one that contains `terminator`.
pub fn receive_through(link: &mut Link, terminator: u8) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    while !content.contains(&terminator) {
        let mut reply = Vec::new();
        link.receive(|input| {
            let Some(frame) = parse(input) else {
                return Ok(None);
            };
            content.extend(frame.data(&mut reply)?);
            Ok(Some(((), frame.length)))
        })?;
        link.send(&reply)?;
    }
    Ok(content)
}

pub struct WebSocketDecoder<D> {
    inner: D,
    /// The start of an inner frame that continues in the next WebSocket frame.
    partial: Vec<u8>,
}

impl<D> WebSocketDecoder<D> {
    pub fn new(inner: D) -> Self {
        Self { inner, partial: Vec::new() }
    }
}

impl<D: Decoder> Decoder for WebSocketDecoder<D> {
    fn decode(&mut self, input: &[u8], reply: &mut Vec<u8>, on: &mut Listener) -> Result<usize> {
        let mut used = 0;
        let mut inner_reply = Vec::new();
        while let Some(frame) = parse(&input[used..]) {
            let data = frame.data(reply)?;
            if self.partial.is_empty() {
                let taken = self.inner.decode(data, &mut inner_reply, on)?;
                self.partial.extend_from_slice(&data[taken..]);
            } else {
                self.partial.extend_from_slice(data);
                let taken = self.inner.decode(&self.partial, &mut inner_reply, on)?;
                self.partial.drain(..taken);
            }
            used += frame.length;
        }
        if !inner_reply.is_empty() {
            reply.extend(text(&inner_reply));
        }
        Ok(used)
    }

    fn close_frame(&self) -> Vec<u8> {
        text(&self.inner.close_frame())
    }
}

struct Frame<'a> {
    opcode: u8,
    content: &'a [u8],
    /// The length of the whole frame.
    length: usize,
}

impl<'a> Frame<'a> {
    /// The inner protocol's bytes. A control frame has none, but may need a reply.
    fn data(&self, reply: &mut Vec<u8>) -> Result<&'a [u8]> {
        match self.opcode {
            CONTINUATION | TEXT | BINARY => return Ok(self.content),
            PING => reply.extend(encode(PONG, self.content)),
            PONG => {}
            _ => bail!("the broker closed the WebSocket: {}", self.content.escape_ascii()),
        }
        Ok(&[])
    }
}

fn parse(input: &[u8]) -> Option<Frame<'_>> {
    let (&[first, second], rest) = input.split_first_chunk()?;
    let (size, rest) = match second {
        LENGTH_IN_2_BYTES => (u16::from_be_bytes(*rest.first_chunk()?).into(), &rest[2..]),
        LENGTH_IN_8_BYTES => (u64::from_be_bytes(*rest.first_chunk()?) as usize, &rest[8..]),
        size => (size.into(), rest),
    };
    let (content, rest) = rest.split_at_checked(size)?;
    Some(Frame { opcode: first & OPCODE_BITS, content, length: input.len() - rest.len() })
}

fn encode(opcode: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![FINAL | opcode];
    if content.len() < LENGTH_IN_2_BYTES.into() {
        bytes.push(MASKED | content.len() as u8);
    } else if let Ok(size) = u16::try_from(content.len()) {
        bytes.push(MASKED | LENGTH_IN_2_BYTES);
        bytes.extend(size.to_be_bytes());
    } else {
        bytes.push(MASKED | LENGTH_IN_8_BYTES);
        bytes.extend((content.len() as u64).to_be_bytes());
    }
    bytes.extend(MASK);
    bytes.extend(content.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::decode_bytewise;
    use crate::wire::stomp::StompDecoder;

    #[test]
    fn inner_frames_may_span_and_share_frames_around_a_ping() {
        let frame = |first: u8, content: &[u8]| [&[first, content.len() as u8], content].concat();
        let bytes = [
            frame(TEXT, b"MESSAGE\n\no"),
            frame(FINAL | PING, b"?"),
            frame(FINAL | CONTINUATION, b"ne\0MESSAGE\n\ntwo\0"),
        ];
        let (bodies, reply) = decode_bytewise(WebSocketDecoder::new(StompDecoder), &bytes.concat());
        assert_eq!(bodies, [b"one", b"two"]);
        assert_eq!(reply, encode(PONG, b"?"));
    }
}
