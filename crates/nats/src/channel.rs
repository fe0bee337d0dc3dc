//! Frames from one node to another, each once and in order, over a [direct](crate::direct) connection
//! that may break, or over core NATS, which may drop any.
//!
//! A channel is a stream of bytes each way. A packet has the sender, how much that has received,
//! and the offset of the bytes that follow. What is not acknowledged in time is sent again.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{io, mem};

use async_nats::Subscriber;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use ferrymq_catalog::NodeId;
use ferrymq_message::codec::Cursor;
use ferrymq_replication::{Cluster, OutgoingFrame};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use crate::connection::Reminder;
use crate::direct::{Connection, Direct, MAX_PACKET_BYTES};
use crate::failure_detector::FailureDetector;
use crate::subjects::node_subject;

const PACKET_BYTES: usize = MAX_PACKET_BYTES - HEADER_BYTES;
const HEADER_BYTES: usize = 24;
/// How much may be unacknowledged. It is well below what makes NATS drop a slow client.
const WINDOW_BYTES: usize = 4 << 20;
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// A direct connection loses nothing while it works, so it is given up only after this long.
const DIRECT_RESEND_AFTER: Duration = Duration::from_secs(1);
/// The wait for the next attempt at one, after it has worked and after it has not.
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// An acknowledgement waits no longer than this for bytes to go with.
const TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Channel {
    /// The bytes from the offset `acknowledged` on. The first `sent` of them are on their way.
    outgoing: BytesMut,
    acknowledged: u64,
    sent: usize,
    resend_at: Option<Instant>,
    /// After a loss it sends one packet at a time until one arrives.
    is_probing: bool,
    /// The start of a frame.
    incoming: BytesMut,
    received: u64,
    /// How many bytes have come since the last packet went.
    unacknowledged_bytes: usize,
    /// A frame could not be read. None behind it is delivered: batches are confirmed by the
    /// last number, so the confirm of a later one would cover what was lost.
    is_broken: bool,
    direct: Option<Connection>,
    /// No direct connection is tried before this.
    connect_at: Option<Instant>,
}

impl Channel {
    fn push(&mut self, frame: &[u8]) {
        self.outgoing.put_u64(frame.len() as u64);
        self.outgoing.put_slice(frame);
    }

    fn patience(&self) -> Duration {
        if self.direct.is_some() { DIRECT_RESEND_AFTER } else { RESEND_AFTER }
    }

    /// What is on its way is sent again, since the new way may overtake it.
    fn switch_to(&mut self, direct: Option<Connection>, now: Instant) {
        if mem::replace(&mut self.direct, direct).is_some() {
            self.connect_at = Some(now + RECONNECT_AFTER);
        }
        self.sent = 0;
        self.resend_at = None;
    }

    /// The other node has sent again through NATS what this one has acknowledged directly.
    fn note_repeat(&mut self, now: Instant) {
        if self.direct.as_ref().is_some_and(|it| it.opened + 2 * DIRECT_RESEND_AFTER < now) {
            self.switch_to(None, now);
        }
    }

    fn should_connect(&self, now: Instant) -> bool {
        self.direct.is_none()
            && !self.outgoing.is_empty()
            && self.connect_at.is_none_or(|it| it <= now)
    }

    fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && self.unacknowledged_bytes == 0
    }

    fn next_packet(&mut self, from: NodeId, now: Instant, is_tick: bool) -> Option<Bytes> {
        if self.resend_at.take_if(|due| *due <= now).is_some() {
            self.switch_to(None, now);
            self.is_probing = true;
        } else if self.direct.as_ref().is_some_and(Connection::is_closed) {
            self.switch_to(None, now);
        }
        let window = if self.is_probing { PACKET_BYTES } else { WINDOW_BYTES };
        let end = self.outgoing.len().min(self.sent + PACKET_BYTES).min(window).max(self.sent);
        if end == self.sent
            && self.unacknowledged_bytes < if is_tick { 1 } else { WINDOW_BYTES / 4 }
        {
            return None;
        }
        let mut packet = Vec::with_capacity(HEADER_BYTES + end - self.sent);
        packet.put_u64(from.0);
        packet.put_u64(self.received);
        packet.put_u64(self.acknowledged + self.sent as u64);
        packet.put_slice(&self.outgoing[self.sent..end]);
        self.resend_at = self.resend_at.or((end > 0).then(|| now + self.patience()));
        self.sent = end;
        self.unacknowledged_bytes = 0;
        Some(packet.into())
    }

    /// Takes what follows the sender in a packet. `deliver` returns whether it could read the frame.
    /// Returns whether the packet had only bytes that were known.
    fn take(
        &mut self,
        mut packet: Cursor,
        now: Instant,
        mut deliver: impl FnMut(&[u8]) -> bool,
    ) -> bool {
        // A packet that is cut short is not acknowledged, and so comes again.
        let (Ok(acknowledged), Ok(offset)) = (packet.u64(), packet.u64()) else { return false };
        let progress =
            (acknowledged.saturating_sub(self.acknowledged) as usize).min(self.outgoing.len());
        if progress > 0 {
            self.outgoing.advance(progress);
            self.acknowledged += progress as u64;
            self.sent = self.sent.saturating_sub(progress);
            self.is_probing = false;
            self.resend_at = (self.sent > 0).then(|| now + self.patience());
        }
        self.unacknowledged_bytes += packet.rest().len();
        let known = self.received.checked_sub(offset);
        let new = known.and_then(|known| packet.rest().get(known as usize..)).unwrap_or_default();
        self.received += new.len() as u64;
        self.incoming.put_slice(new);
        while let Some((len, rest)) = self.incoming.split_first_chunk()
            && let Some(frame) = rest.get(..u64::from_be_bytes(*len) as usize)
        {
            self.is_broken = self.is_broken || !deliver(frame);
            self.incoming.advance(8 + frame.len());
        }
        // A large message must not leave its buffer behind.
        for buffer in [&mut self.incoming, &mut self.outgoing] {
            if buffer.is_empty() {
                *buffer = BytesMut::new();
            }
        }
        known.is_some() && new.is_empty() && !packet.rest().is_empty()
    }
}

/// Serves all of this node's channels.
pub(crate) async fn run(
    cluster: &Cluster,
    detector: &FailureDetector,
    direct: Option<&Direct>,
    mut direct_packets: mpsc::Receiver<Bytes>,
    mut packets: Subscriber,
    mut frames: mpsc::UnboundedReceiver<(NodeId, OutgoingFrame)>,
) {
    let mut channels = HashMap::<NodeId, Channel>::new();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut gathered = Vec::new();
    let mut connecting = FuturesUnordered::new();
    let mut reminder = Reminder::first_after(RETRY_AFTER);
    loop {
        let mut is_tick = false;
        tokio::select! {
            1.. = frames.recv_many(&mut gathered, 1024) => {
                for (to, frame) in gathered.drain(..) {
                    channels.entry(to).or_default().push(&frame.encode());
                }
            }
            Some(packet) = packets.next() => {
                if let Some(channel) = take_packet(cluster, detector, &mut channels, &packet.payload) {
                    channel.note_repeat(Instant::now());
                }
            }
            Some(packet) = direct_packets.recv() => {
                take_packet(cluster, detector, &mut channels, &packet);
            }
            Some((node, connected)) = connecting.next() => {
                let channel = channels.entry(node).or_default();
                match connected {
                    Ok(connection) => channel.switch_to(Some(connection), Instant::now()),
                    Err(error) if reminder.is_due() => note_no_connection(cluster, node, &error),
                    Err(_) => {}
                }
            }
            _ = ticks.tick(), if !channels.values().all(Channel::is_idle) => {
                is_tick = true;
                channels.retain(|node, _| !detector.has_departed(*node));
            }
            else => return,
        }
        for (to, channel) in &mut channels {
            let (to, now) = (*to, Instant::now());
            if channel.should_connect(now)
                && let Some((direct, contact)) = direct.zip(detector.contact_of(to))
            {
                channel.connect_at = Some(now + RETRY_AFTER);
                connecting.push(async move { (to, direct.connect(contact).await) });
            }
            while let Some(packet) = channel.next_packet(cluster.id(), now, is_tick) {
                match &channel.direct {
                    Some(connection) => connection.send(packet),
                    None => _ = detector.nats.client.publish(node_subject(to), packet).await,
                }
            }
        }
    }
}

fn note_no_connection(cluster: &Cluster, node: NodeId, error: &io::Error) {
    if let Some(node) = cluster.name_of(node) {
        tracing::info!(%node, "no direct connection, so messages go through NATS: {error}");
    }
}

/// Returns the channel if the packet is a repeat.
fn take_packet<'a>(
    cluster: &Cluster,
    detector: &FailureDetector,
    channels: &'a mut HashMap<NodeId, Channel>,
    packet: &[u8],
) -> Option<&'a mut Channel> {
    let mut packet = Cursor::new(packet);
    // A probe is empty.
    let from = NodeId(packet.u64().ok()?);
    let channel = channels.entry(from).or_default();
    channel
        .take(packet, Instant::now(), |frame| deliver(cluster, detector, from, frame))
        .then_some(channel)
}

/// The sender of a frame that cannot be read is expelled. That fails all the work which it waits
/// for, and closes its clients, so they know what was not confirmed.
fn deliver(cluster: &Cluster, detector: &FailureDetector, from: NodeId, frame: &[u8]) -> bool {
    let Err(error) = cluster.receive(from, frame) else { return true };
    tracing::error!(
        node = cluster.name_of(from).as_deref(),
        "cannot read a frame from another node, which is therefore expelled: {error}"
    );
    detector.note_unreadable(from);
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_arrive_once_and_in_order_whatever_happens_to_packets() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ends, mut now) = ([Channel::default(), Channel::default()], Instant::now());
        let (mut sent, mut arrived, mut on_their_way) =
            ([vec![], vec![]], [vec![], vec![]], Vec::new());
        for round in 0..3000 {
            now += TICK;
            let side = rng.usize(..2);
            if round < 500 {
                let len = if rng.u8(..) < 4 { 3 * PACKET_BYTES } else { rng.usize(..100) };
                sent[side].push(vec![rng.u8(..); len]);
                ends[side].push(sent[side].last().unwrap());
            }
            while let Some(packet) = ends[side].next_packet(NodeId(0), now, true) {
                // Lost, delivered, or delivered twice.
                on_their_way.extend(
                    (0..[0, 1, 1, 1, 2][rng.usize(..5)]).map(|_| (1 - side, packet.clone())),
                );
            }
            while !on_their_way.is_empty() && rng.u8(..) > 30 {
                let (to, packet): (usize, Bytes) =
                    on_their_way.remove(rng.usize(..on_their_way.len().min(2)));
                ends[to].take(Cursor::new(&packet[8..]), now, |frame| {
                    arrived[1 - to].push(frame.to_vec());
                    true
                });
            }
        }
        assert!(arrived == sent);
        assert!(ends.iter().all(Channel::is_idle));
    }

    #[test]
    fn nothing_behind_an_unreadable_frame_is_delivered() {
        let (mut sender, mut receiver) = (Channel::default(), Channel::default());
        let (now, mut offered) = (Instant::now(), Vec::new());
        for frames in [[1, 0, 2], [3, 4, 5]] {
            frames.iter().for_each(|frame| sender.push(&[*frame]));
            let packet = sender.next_packet(NodeId(0), now, true).unwrap();
            receiver.take(Cursor::new(&packet[8..]), now, |frame| {
                offered.push(frame[0]);
                frame != [0]
            });
        }
        assert_eq!(offered, [1, 0]);
    }
}
