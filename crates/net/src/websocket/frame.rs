//! The opcodes and close codes of RFC 6455, and writing its frames.

use bytes::BufMut;

pub(super) const FINAL: u8 = 0x80;
pub(super) const CONTINUATION: u8 = 0;
pub(super) const TEXT: u8 = 1;
pub(super) const BINARY: u8 = 2;
pub(super) const CLOSE: u8 = 8;
pub(super) const PING: u8 = 9;
pub(super) const PONG: u8 = 10;

pub(super) const NORMAL_CLOSURE: u16 = 1000;
pub(super) const PROTOCOL_ERROR: u16 = 1002;
pub(super) const UNSUPPORTED_DATA: u16 = 1003;
pub(super) const INVALID_PAYLOAD: u16 = 1007;
pub(super) const TOO_BIG: u16 = 1009;

pub(super) fn put_control(out: &mut Vec<u8>, opcode: u8, payload: &[u8]) {
    out.put_slice(&[FINAL | opcode, payload.len() as u8]);
    out.put_slice(payload);
}

/// Leaves room for a header with a 16-bit length. Other sizes move the payload.
#[inline]
pub(crate) fn start_message(out: &mut Vec<u8>) {
    out.put_slice(&[0, 126, 0, 0]);
}

/// Fills in the header at `start`. The payload is all that follows it, and `shared_len` more bytes
/// that are not in `out`.
#[inline]
pub(crate) fn finish_message(
    out: &mut Vec<u8>,
    start: usize,
    shared_len: usize,
    may_be_text: bool,
) {
    let payload = &out[start + 4..];
    let len = payload.len() + shared_len;
    out[start] = FINAL | if may_be_text && str::from_utf8(payload).is_ok() { TEXT } else { BINARY };
    match u16::try_from(len) {
        Ok(0) => out.truncate(start),
        Ok(short @ ..126) => _ = out.splice(start + 1..start + 4, [short as u8]),
        Ok(len) => out[start + 2..start + 4].copy_from_slice(&len.to_be_bytes()),
        Err(_) => {
            _ = out.splice(start + 1..start + 4, [&[127], &(len as u64).to_be_bytes()[..]].concat())
        }
    }
}
