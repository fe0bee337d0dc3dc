//! The wire format of all three versions. Decoding borrows, and checks every rule that a packet
//! can break on its own.

pub(crate) mod connect;
pub(crate) mod encode;
pub(crate) mod kind;
pub(crate) mod packet;
pub(crate) mod properties;
pub(crate) mod reason;

use ferrymq_message::codec::{Cursor, Malformed};

use self::reason::{MALFORMED_PACKET, MqttError, PACKET_TOO_LARGE};

/// The first byte, four of length, and the most that those can count.
pub(crate) const MAX_PACKET_SIZE: usize = 5 + 0x0fff_ffff;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V3_1,
    V3_1_1,
    V5,
}

/// Takes a packet's first byte and body off `input`, if it is whole.
#[inline]
pub(crate) fn split_packet<'a>(
    input: &mut &'a [u8],
    version: Version,
    max_size: usize,
) -> Result<Option<(u8, &'a [u8])>, MqttError> {
    let mut fields = Cursor::new(input);
    let Ok(first) = fields.u8() else { return Ok(None) };
    let Some(len) = try_varint(&mut fields, version)? else { return Ok(None) };
    let size = input.len() - fields.rest().len() + len as usize;
    if size > max_size {
        return Err(PACKET_TOO_LARGE
            .because(format_args!("a packet of {size} bytes is larger than {max_size}")));
    }
    let body = fields.take(len as usize).ok();
    Ok(body.inspect(|_| *input = fields.rest()).map(|body| (first, body)))
}

/// Returns `None` if the input ends within the number.
#[inline]
pub(crate) fn try_varint(input: &mut Cursor, version: Version) -> Result<Option<u32>, MqttError> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let Ok(byte) = input.u8() else { return Ok(None) };
        value |= u32::from(byte & 0x7f) << shift;
        if byte == 0 && shift > 0 && version == Version::V5 {
            break;
        } else if byte < 0x80 {
            return Ok(Some(value));
        }
    }
    Err(MALFORMED_PACKET.because("a variable byte integer has too many bytes"))
}

#[inline]
fn varint(input: &mut Cursor) -> Result<u32, MqttError> {
    try_varint(input, Version::V5)?.ok_or_else(|| Malformed.into())
}

fn string<'a>(input: &mut Cursor<'a>) -> Result<&'a str, MqttError> {
    as_string(input.bytes16()?).ok_or_else(bad_string)
}

/// Reads a string that only has to be checked.
#[inline]
fn string_bytes<'a>(input: &mut Cursor<'a>) -> Result<&'a [u8], MqttError> {
    Some(input.bytes16()?).filter(|bytes| is_string(bytes)).ok_or_else(bad_string)
}

fn bad_string() -> MqttError {
    MALFORMED_PACKET.because("a string is not UTF-8, or has a NUL")
}

/// Whether MQTT can carry `bytes` as a string. Most are short and ASCII, which is quicker to check.
#[inline]
pub(crate) fn is_string(bytes: &[u8]) -> bool {
    let is_short_ascii = bytes.len() <= 64 && bytes.iter().all(|byte| (1..0x80).contains(byte));
    is_short_ascii || as_string(bytes).is_some()
}

/// Returns `bytes` as a string, if MQTT can carry them as one.
pub(crate) fn as_string(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| text.len() <= u16::MAX.into() && !text.contains('\0'))
}

fn expect_end(input: Cursor) -> Result<(), MqttError> {
    if input.is_empty() {
        Ok(())
    } else {
        Err(MALFORMED_PACKET.because("a packet has surplus bytes"))
    }
}
