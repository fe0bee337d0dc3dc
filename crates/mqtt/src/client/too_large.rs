//! Passing over a PUBLISH that is too large, with none of it in memory.

use ferrymq_message::Qos;
use ferrymq_message::codec::Cursor;

use crate::codec::reason::MqttError;
use crate::codec::{Version, kind, try_varint};

pub(super) enum Skipped {
    /// The input starts with a packet that is to be read.
    Nothing,
    NeedsInput,
    Message(Qos),
}

/// `skipping` is how many bytes of the last such message are yet to come.
#[inline]
pub(super) fn skip_too_large(
    input: &mut &[u8],
    version: Version,
    max_size: usize,
    skipping: &mut usize,
) -> Result<Skipped, MqttError> {
    let skipped = input.len().min(*skipping);
    (*input, *skipping) = (&input[skipped..], *skipping - skipped);
    let mut fields = Cursor::new(input);
    let Ok(first) = fields.u8() else { return Ok(Skipped::NeedsInput) };
    let Some(len) = try_varint(&mut fields, version)? else { return Ok(Skipped::NeedsInput) };
    let size = input.len() - fields.rest().len() + len as usize;
    let qos = Qos::from_level(first >> 1 & 3)
        .filter(|_| first & 0xf0 == kind::PUBLISH && size > max_size);
    let Some(qos) = qos else { return Ok(Skipped::Nothing) };
    *skipping = size;
    Ok(Skipped::Message(qos))
}
