//! The constants of Java's serialized streams.

pub(super) const STREAM_HEADER: [u8; 4] = [0xac, 0xed, 0, 5];
pub(super) const FIRST_HANDLE: u32 = 0x7e_0000;

pub(super) const NULL: u8 = 0x70;
pub(super) const REFERENCE: u8 = 0x71;
pub(super) const CLASS: u8 = 0x72;
pub(super) const OBJECT: u8 = 0x73;
pub(super) const STRING: u8 = 0x74;
pub(super) const ARRAY: u8 = 0x75;
pub(super) const BLOCK: u8 = 0x77;
pub(super) const END_OF_BLOCK: u8 = 0x78;
pub(super) const LONG_STRING: u8 = 0x7c;

/// The flags of a class. One that writes itself has a block behind its fields.
pub(super) const WRITES_ITSELF: u8 = 1;
pub(super) const SERIALIZABLE: u8 = 2;
