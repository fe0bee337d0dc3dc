//! A message on its way from another broker into this one's store, as a PUBLISH of MQTT 5.

use ferrymq_broker::Gateway;
use ferrymq_message::{Draft, Refusal, RefusalKind};

use crate::client::{Publication, put_publish};
use crate::codec::encode::Encoder;
use crate::codec::packet::decode_publish;
use crate::codec::{MAX_PACKET_SIZE, Version, split_packet};
use crate::mapping::{Scratch, to_draft};

impl Publication<'_> {
    pub fn to_packet(&self) -> Vec<u8> {
        let message = Publication { id: 1, is_duplicate: false, ..*self };
        let mut packet = Vec::new();
        put_publish(Encoder::new(Version::V5, None), &message, None, &mut Vec::new(), &mut packet);
        packet
    }
}

/// Keeps [a packet](Publication::to_packet) as its topic's message, and routes it nowhere.
pub fn adopt_retained(gateway: &mut Gateway, packet: &[u8]) -> Result<(), Refusal> {
    with_draft(gateway, packet, Gateway::adopt_retained)
}

/// Puts [a packet](Publication::to_packet) into `queue`, and nowhere else.
pub fn adopt_queued(gateway: &mut Gateway, queue: &str, packet: &[u8]) -> Result<(), Refusal> {
    with_draft(gateway, packet, |gateway, draft| gateway.adopt_queued(&[queue], draft))
}

fn with_draft(
    gateway: &mut Gateway,
    mut packet: &[u8],
    adopt: impl FnOnce(&mut Gateway, &Draft) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let packet = split_packet(&mut packet, Version::V5, MAX_PACKET_SIZE).ok().flatten();
    let decoded = packet.and_then(|(first, body)| decode_publish(first, body, Version::V5).ok());
    let (message, _) =
        decoded.ok_or_else(|| RefusalKind::PreconditionFailed.because("that is no PUBLISH"))?;
    let now = gateway.now();
    adopt(gateway, &to_draft(&message, now, &mut Scratch::default()))
}
