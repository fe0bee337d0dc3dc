//! MQTT packets: splitting and building.

use anyhow::{Result, bail};

pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const DISCONNECT: u8 = 0xE0;

pub const RETAIN: u8 = 1;

/// These properties start with their length: an expiry of an hour, a content type, a response topic, correlation data and
/// two user properties. A broker may change their order and the expiry, but not their length.
pub const PROPERTIES: &[u8] = b"\x52\x02\0\0\x0e\x10\x03\0\x0atext/plain\x08\0\x0dreplies/first\
    \x09\0\x0812345678\x26\0\x04site\0\x05north\x26\0\x04unit\0\x0ecelsius-tenths";

pub struct Packet<'a> {
    pub header: u8,
    pub content: &'a [u8],
    /// The length of the whole packet.
    pub length: usize,
}

#[inline]
pub fn parse(input: &[u8]) -> Result<Option<Packet<'_>>> {
    let mut remaining = 0;
    for place in 0..4 {
        let Some(&byte) = input.get(1 + place) else {
            return Ok(None);
        };
        remaining |= usize::from(byte & 0x7F) << (7 * place);
        if byte < 0x80 {
            let length = 2 + place + remaining;
            let content = input.get(2 + place..length);
            return Ok(content.map(|content| Packet { header: input[0], content, length }));
        }
    }
    bail!("malformed MQTT packet length")
}

pub fn packet(header: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let mut bytes = vec![header];
    let mut remaining = content.len();
    while remaining >= 0x80 {
        bytes.push(remaining as u8 | 0x80);
        remaining >>= 7;
    }
    bytes.push(remaining as u8);
    bytes.extend(content);
    bytes
}

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// What follows the string that `bytes` start with.
#[inline]
pub fn after_string(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.get(u16::from_be_bytes(*length).into()..)
}

const _: () = assert!(PROPERTIES[0] as usize == PROPERTIES.len() - 1);
