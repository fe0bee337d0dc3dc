//! The 32 bytes that name a JMS message: a timestamp, an address, a port and a sequence number.

use std::fmt;
use std::net::Ipv6Addr;

use bytes::{Buf, BufMut};
use ferrymq_message::Timestamp;

/// An address that starts so has six random bytes next, and an IPv4 address at its end.
const WITH_RANDOM_BYTES: [u8; 4] = [0xff, 0, 0, 0];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct MessageId(pub [u8; 32]);

impl MessageId {
    /// Makes an id for a message that no Java client has named. `number` is unique within `source`.
    pub(crate) fn new(timestamp: Timestamp, source: u64, number: u64) -> Self {
        let mut id = [0; 32];
        let mut out = &mut id[..];
        out.put_u64(timestamp.0);
        out.put_slice(&WITH_RANDOM_BYTES);
        out.put_uint(source & ((1 << 48) - 1), 6);
        out.put_slice(&[0xff, 0xff, 0, 0, 0, 0]);
        out.put_u64(number);
        Self(id)
    }

    pub(crate) fn timestamp(&self) -> u64 {
        (&self.0[..]).get_u64()
    }
}

/// Writes the id as the Java client shows it in `JMSMessageID`.
impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = &self.0[8..];
        let address = Ipv6Addr::from_bits(fields.get_u128());
        let port = fields.get_i32();
        let sequence = fields.get_i32();
        write!(f, "ID:{sequence}-")?;
        match (address.octets(), address.to_ipv4_mapped()) {
            ([0xff, 0, 0, 0, a, b, c, d, e, g, _, _, w, x, y, z], _) => {
                write!(f, "{w}.{x}.{y}.{z}({a:x}:{b:x}:{c:x}:{d:x}:{e:x}:{g:x})")?;
            }
            (_, Some(address)) => address.fmt(f)?,
            (_, None) => f.write_str(&address.segments().map(|it| format!("{it:x}")).join(":"))?,
        }
        write!(f, "-{port}-{}", self.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_as_the_java_client_shows_it() {
        let mut id = MessageId::new(Timestamp(1_798_217_139_401), 0xb69d_08d2_14c6, 14);
        id.0[20..24].copy_from_slice(&[127, 0, 0, 1]);
        id.0[24..28].copy_from_slice(&(-369_477_640i32).to_be_bytes());
        assert_eq!(id.to_string(), "ID:14-127.0.0.1(b6:9d:8:d2:14:c6)--369477640-1798217139401");
    }
}
