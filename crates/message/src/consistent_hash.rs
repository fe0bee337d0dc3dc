//! The consistent-hash exchange, by weighted rendezvous hashing.
//!
//! Each binding scores each message from the two names alone. So the choice is the same after a
//! restart, and a binding that comes or goes moves only the messages that are its own.

use crate::properties::Properties;
use crate::table::{Table, Value};

pub const HASH_HEADER: &str = "hash-header";
pub const HASH_PROPERTY: &str = "hash-property";

/// What is hashed.
pub enum HashedField {
    RoutingKey,
    Header(Box<str>),
    MessageId,
    CorrelationId,
    Timestamp,
}

impl HashedField {
    /// Reads what is to be hashed. The error has the argument at fault, and why.
    pub fn from_arguments(arguments: Table) -> Result<Self, (&'static str, &'static str)> {
        match (arguments.get(HASH_HEADER), arguments.get(HASH_PROPERTY)) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(name), None) => name
                .as_str()
                .map(|it| Self::Header(it.into()))
                .ok_or((HASH_HEADER, "it must be text")),
            (None, Some(Value::Text(b"message_id"))) => Ok(Self::MessageId),
            (None, Some(Value::Text(b"correlation_id"))) => Ok(Self::CorrelationId),
            (None, Some(Value::Text(b"timestamp"))) => Ok(Self::Timestamp),
            (None, Some(_)) => {
                Err((HASH_PROPERTY, "it must be message_id, correlation_id or timestamp"))
            }
            (Some(_), Some(_)) => {
                Err((HASH_PROPERTY, "it cannot be given together with hash-header"))
            }
        }
    }

    /// The hash of a message with this routing key and these properties.
    #[inline]
    pub fn hash_of(&self, key: &str, properties: &Properties) -> u64 {
        match self {
            Self::RoutingKey => hash(0, key.as_bytes()),
            Self::Header(name) => match properties.header(name) {
                Some(Value::Text(bytes) | Value::Bytes(bytes)) => hash(0, bytes),
                other => hash(0, other.map(|it| it.to_string()).unwrap_or_default().as_bytes()),
            },
            Self::MessageId => hash(0, properties.message_id.unwrap_or_default()),
            Self::CorrelationId => hash(0, properties.correlation_id.unwrap_or_default()),
            Self::Timestamp => hash(0, &properties.timestamp.unwrap_or_default().to_be_bytes()),
        }
    }
}

/// What a destination draws for a message. Among bindings of one weight the highest draw wins.
#[inline]
pub fn draw(message_hash: u64, destination: &str) -> u64 {
    hash(message_hash, destination.as_bytes()) >> 12
}

/// The score of a [`draw`] by a binding of that weight. The highest takes the message.
#[inline]
pub fn score(draw: u64, weight: u32) -> f64 {
    let uniform = (draw as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(weight) / -uniform.ln()
}

/// A binding's key is its weight.
pub fn weight(key: &str) -> Option<u32> {
    key.parse().ok().filter(|weight| *weight > 0)
}

/// FNV-1a, finished with SplitMix64's mixer. It is written out because it must never change.
#[inline]
fn hash(seed: u64, bytes: &[u8]) -> u64 {
    let sum = bytes.iter().fold(seed ^ 0xcbf2_9ce4_8422_2325, |sum, byte| {
        (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    });
    let sum = (sum ^ sum >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let sum = (sum ^ sum >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    sum ^ sum >> 31
}
