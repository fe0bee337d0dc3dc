//! A retained message on its way from another broker, as a PUBLISH of MQTT 5.

use ferrymq_broker::Gateway;
use ferrymq_message::{Refusal, RefusalKind};

use crate::client::{Publication, put_publish};
use crate::codec::encode::Encoder;
use crate::codec::packet::decode_publish;
use crate::codec::{MAX_PACKET_SIZE, Version, split_packet};
use crate::mapping::{Scratch, to_draft};

pub fn encode_retained(message: &Publication) -> Vec<u8> {
    let message = Publication { id: 1, is_duplicate: false, retain: true, ..*message };
    let mut packet = Vec::new();
    put_publish(Encoder::new(Version::V5, None), &message, None, &mut Vec::new(), &mut packet);
    packet
}

/// Keeps what [`encode_retained`] has made as its topic's message, and routes it nowhere.
pub fn adopt_retained(gateway: &mut Gateway, mut packet: &[u8]) -> Result<(), Refusal> {
    let packet = split_packet(&mut packet, Version::V5, MAX_PACKET_SIZE).ok().flatten();
    let decoded = packet.and_then(|(first, body)| decode_publish(first, body, Version::V5).ok());
    let (message, _) =
        decoded.ok_or_else(|| RefusalKind::PreconditionFailed.because("that is no PUBLISH"))?;
    let now = gateway.now();
    gateway.adopt_retained(&to_draft(&message, now, &mut Scratch::default()))
}
