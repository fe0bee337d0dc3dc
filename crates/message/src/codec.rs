//! Reading big-endian fields from a slice, for the store's formats and the wire's alike.

use bytes::BufMut;

/// The bytes ended early or do not mean what they should.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("truncated or malformed field")]
pub struct Malformed;

/// A cursor whose reads borrow from the input and never panic.
#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What has not been read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..len).ok_or(Malformed)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    /// An integer of seven bits to a byte, the lowest first.
    #[inline]
    pub fn varint(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    /// Bytes behind a one-byte length.
    #[inline]
    pub fn bytes8(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u8()?;
        self.take(len.into())
    }

    /// Bytes behind a two-byte length.
    #[inline]
    pub fn bytes16(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u16()?;
        self.take(len.into())
    }

    /// Bytes behind a four-byte length.
    #[inline]
    pub fn bytes32(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.u32()?;
        self.take(len as usize)
    }

    /// Bytes behind a [`varint`](Self::varint) length.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len = self.varint()?;
        self.take(len.try_into().map_err(|_| Malformed)?)
    }
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str, Malformed> {
    str::from_utf8(bytes).map_err(|_| Malformed)
}

#[inline]
pub fn varint_len(value: usize) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Writes what [`Cursor`] reads, beyond the integers that [`BufMut`] has.
///
/// A fixed-width length cuts bytes that would overflow it, so the output stays well formed.
pub trait Put {
    fn put_varint(&mut self, value: u64);
    fn put_bytes8(&mut self, bytes: &[u8]);
    fn put_bytes16(&mut self, bytes: &[u8]);
    fn put_bytes32(&mut self, bytes: &[u8]);
    fn put_varbytes(&mut self, bytes: &[u8]);
    /// Whatever `write` appends, behind its four-byte length.
    fn put_sized(&mut self, write: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline]
    fn put_bytes8(&mut self, bytes: &[u8]) {
        let len = u8::try_from(bytes.len()).unwrap_or(u8::MAX);
        self.push(len);
        self.extend_from_slice(&bytes[..len.into()]);
    }

    #[inline]
    fn put_bytes16(&mut self, bytes: &[u8]) {
        let len = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        self.put_u16(len);
        self.extend_from_slice(&bytes[..len.into()]);
    }

    #[inline]
    fn put_bytes32(&mut self, bytes: &[u8]) {
        self.put_sized(|out| out.extend_from_slice(bytes));
    }

    #[inline]
    fn put_varbytes(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_sized(&mut self, write: impl FnOnce(&mut Self)) {
        self.put_u32(0);
        let start = self.len();
        write(self);
        let len = u32::try_from(self.len() - start).unwrap_or(u32::MAX);
        self.truncate(start + len as usize);
        self[start - 4..start].copy_from_slice(&len.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for value in (0..64).flat_map(|bit| [1 << bit, u64::MAX >> bit]) {
            let mut bytes = Vec::new();
            bytes.put_varint(value);
            assert_eq!(Cursor::new(&bytes).varint(), Ok(value));
            bytes.pop();
            assert_eq!(Cursor::new(&bytes).varint(), Err(Malformed));
        }
    }

    #[test]
    fn a_length_past_the_end_is_malformed() {
        assert_eq!(Cursor::new(b"\x03ab").bytes8(), Err(Malformed));
        assert_eq!(Cursor::new(b"\xff\xff\xff\xff").bytes32(), Err(Malformed));
    }
}
