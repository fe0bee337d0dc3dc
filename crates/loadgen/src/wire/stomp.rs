//! A STOMP 1.2 client, over TCP or WebSocket.
//!
//! Bodies here contain neither NUL nor a line feed, so a frame ends at its first NUL and its body
//! starts after its last line feed. Any other body shows up as corrupt.

use anyhow::{Result, bail};
use memchr::{memchr, memrchr};

use super::websocket::{self, WebSocketDecoder};
use super::{Client, Decoder, Event, Listener, PASSWORD, Publisher, Template, USER};
use crate::link::{Link, Target};

const TCP_PORTS: [u16; 2] = [61613, 61614];
const WEBSOCKET_PORTS: [u16; 2] = [15674, 15673];

#[derive(Clone, Copy)]
pub enum Transport {
    Tcp,
    WebSocket,
}

/// A subscriber that does not acknowledge.
pub fn subscriber(target: Target, transport: Transport, destination: &str) -> Result<Client> {
    let mut connection = Connection::open(target, transport)?;
    let subscribe =
        format!("SUBSCRIBE\nid:0\ndestination:{destination}\nack:auto\nreceipt:0\n\n\0");
    connection.request(&subscribe, "RECEIPT")?;
    Ok(match transport {
        Transport::Tcp => Client::new(connection.link, StompDecoder),
        Transport::WebSocket => Client::new(connection.link, WebSocketDecoder::new(StompDecoder)),
    })
}

/// A publisher over TCP that asks for no receipts.
pub fn publisher(target: Target, destination: &str, body: &[u8]) -> Result<Publisher> {
    let connection = Connection::open(target, Transport::Tcp)?;
    let head = format!("SEND\ndestination:{destination}\ncontent-length:{}\n\n", body.len());
    let bytes = [head.as_bytes(), body, b"\0"].concat();
    Ok(Publisher {
        client: Client::new(connection.link, StompDecoder),
        template: Template::new(bytes, head.len()),
        confirmed: None,
    })
}

struct Connection {
    link: Link,
    transport: Transport,
}

impl Connection {
    fn open(target: Target, transport: Transport) -> Result<Self> {
        let link = match transport {
            Transport::Tcp => target.connect(TCP_PORTS)?,
            Transport::WebSocket => websocket::open(target, WEBSOCKET_PORTS, "/ws", "v12.stomp")?,
        };
        let mut connection = Self { link, transport };
        let connect = format!(
            "CONNECT\naccept-version:1.2\nhost:/\nheart-beat:0,0\n\
             login:{USER}\npasscode:{PASSWORD}\n\n\0"
        );
        connection.request(&connect, "CONNECTED")?;
        Ok(connection)
    }

    fn request(&mut self, frame: &str, expected: &str) -> Result<()> {
        let answer = match self.transport {
            Transport::Tcp => {
                self.link.send(frame.as_bytes())?;
                let up_to_nul =
                    |input: &[u8]| memchr(0, input).map(|n| (input[..n].to_vec(), n + 1));
                self.link.receive(|input| Ok(up_to_nul(input)))?
            }
            Transport::WebSocket => {
                self.link.send(&websocket::text(frame.as_bytes()))?;
                websocket::receive_through(&mut self.link, 0)?
            }
        };
        expect(&answer, expected)
    }
}

pub(super) struct StompDecoder;

impl Decoder for StompDecoder {
    fn decode(&mut self, input: &[u8], _reply: &mut Vec<u8>, on: &mut Listener) -> Result<usize> {
        let mut rest = input.trim_ascii_start();
        while let Some(end) = memchr(0, rest) {
            let frame = &rest[..end];
            expect(frame, "MESSAGE")?;
            on(Event::Message(&frame[memrchr(b'\n', frame).map_or(0, |at| at + 1)..]));
            rest = rest[end + 1..].trim_ascii_start();
        }
        Ok(input.len() - rest.len())
    }

    fn close_frame(&self) -> Vec<u8> {
        b"DISCONNECT\n\n\0".to_vec()
    }
}

#[inline]
fn expect(frame: &[u8], command: &str) -> Result<()> {
    if !frame.trim_ascii_start().starts_with(command.as_bytes()) {
        bail!("expected STOMP {command}, got {:?}", String::from_utf8_lossy(frame));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::decode_bytewise;

    #[test]
    fn accepts_both_line_endings_and_padding_between_frames() {
        let bytes = b"MESSAGE\na:b\n\none\0\n\nMESSAGE\r\na:b\r\n\r\ntwo\0\r\n";
        assert_eq!(decode_bytewise(StompDecoder, bytes).0, [b"one", b"two"]);
    }
}
