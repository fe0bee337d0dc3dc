//! The one kind of id.

use ferrymq_message::codec::{Cursor, Malformed};

/// Names a queue, connection or consumer, uniquely across nodes and restarts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    /// Drawn at random each time that a node starts.
    pub boot: u64,
    pub serial: u64,
}

impl Id {
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.boot) << 64 | u128::from(self.serial)).to_be_bytes()
    }

    pub fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        Ok(Self { boot: input.u64()?, serial: input.u64()? })
    }
}
