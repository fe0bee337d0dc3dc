//! At-least-once dead letters that have no route yet.
//!
//! They stay in the log of their quorum queue, unchanged, in a lane for each reason. Memory holds
//! nothing for any one of them. After the catalogue has changed they are read and routed again, and
//! those that still have no route are left where they are.

use std::ops::Range;
use std::time::Duration;

use ferrymq_message::Message;
use ferrymq_store::{Page, Target};
use ferrymq_task::Uptime;

use crate::dead_letter::{DeadLetter, DeadLetterReason};
use crate::delivery::Delivery;
use crate::effects::Effects;
use crate::page_request::PageRequest;

/// The number of the first of these lanes. Those below it have the queue's ready messages.
pub(super) const FIRST_LANE: u8 = 2;
/// The reasons in the order of their lanes, which is part of the format.
const REASONS: [DeadLetterReason; 4] = [
    DeadLetterReason::Rejected,
    DeadLetterReason::Expired,
    DeadLetterReason::MaxLength,
    DeadLetterReason::DeliveryLimit,
];

const PAGE_BYTES: usize = 256 << 10;
/// How often the queue looks whether the catalogue has changed.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The queue backs off for this many times as long as its last retry took.
const BACKOFF_RATIO: u32 = 9;

#[derive(Default)]
pub(crate) struct WaitingDeadLetters {
    lanes: [WaitingLane; REASONS.len()],
    /// The oldest generation of the catalogue in which one of the letters was last tried. It is
    /// `None` after a restart.
    tried_in: Option<u64>,
    /// When the retry began that is under way.
    retry_began: Option<Uptime>,
    /// Whether a page is being routed. No other is read meanwhile, or a letter could move twice.
    is_routing: bool,
    backoff_until: Uptime,
}

#[derive(Default)]
struct WaitingLane {
    seqs: Range<u64>,
    len: u64,
    /// The size of the whole messages. After a restart it is an estimate.
    bytes: u64,
    /// Where the retry has got to.
    next: u64,
}

impl WaitingDeadLetters {
    pub(super) fn recover(&mut self, number: u8, stored: &ferrymq_store::Backlog) {
        if let Some(lane) = self.lanes.get_mut(usize::from(number - FIRST_LANE)) {
            *lane = WaitingLane {
                seqs: stored.seqs.clone(),
                len: stored.messages,
                bytes: stored.bytes,
                next: 0,
            };
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.len).sum()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.bytes).sum()
    }

    /// `message` had no route in that generation of the catalogue.
    pub(super) fn add(
        &mut self,
        message: &Message,
        reason: DeadLetterReason,
        generation: u64,
        effects: &mut Effects,
    ) {
        if self.len() == 0 || self.tried_in > Some(generation) {
            self.tried_in = Some(generation);
        }
        let (number, lane) = self.lane(reason);
        let target = Target { queue: effects.lane_id(number), first: lane.seqs.end, durable: true };
        effects.records().enqueue(&[target], [message.as_bytes()].into_iter());
        lane.seqs.end += 1;
        lane.len += 1;
        lane.bytes += message.as_bytes().len() as u64;
    }

    /// A letter that was retried has moved.
    pub(super) fn remove(
        &mut self,
        letter: &Delivery,
        reason: DeadLetterReason,
        effects: &mut Effects,
    ) {
        let seq = letter.seq;
        let size = letter.message.as_bytes().len() as u64;
        let (number, lane) = self.lane(reason);
        // A purge may have come between.
        if lane.seqs.contains(&seq) {
            effects.remove_from_log(number, seq..seq + 1);
            lane.len -= 1;
            lane.bytes = if lane.len == 0 { 0 } else { lane.bytes.saturating_sub(size) };
            if seq == lane.seqs.start {
                lane.seqs.start += 1;
            }
        }
    }

    pub(super) fn purge(&mut self, effects: &mut Effects) {
        for reason in REASONS {
            let (number, lane) = self.lane(reason);
            if lane.len > 0 {
                effects.remove_from_log(number, lane.seqs.clone());
            }
            lane.seqs.start = lane.seqs.end;
            lane.len = 0;
            lane.bytes = 0;
        }
    }

    /// Starts a retry if the catalogue, which has `generation` now, may have a route for them.
    pub(super) fn check_routes(&mut self, generation: u64, now: Uptime) {
        if self.retry_began.is_none()
            && self.tried_in < Some(generation)
            && self.backoff_until <= now
        {
            self.tried_in = Some(generation);
            self.retry_began = Some(now);
            for lane in &mut self.lanes {
                lane.next = 0;
            }
        }
    }

    pub(super) fn maintain(&mut self, effects: &mut Effects) {
        let now = effects.uptime;
        let is_finished = !self.is_routing && self.next_page().is_none();
        if let Some(began) = self.retry_began.take_if(|_| is_finished) {
            self.backoff_until = now + now.since(began) * BACKOFF_RATIO;
        }
        if self.retry_began.is_none() && self.len() > 0 {
            effects.wake_at(self.backoff_until.max(now + CHECK_INTERVAL));
        }
    }

    pub(super) fn to_read(&self) -> Option<PageRequest> {
        self.next_page().filter(|_| self.retry_began.is_some() && !self.is_routing)
    }

    pub(super) fn finish_read(&mut self, number: u8, page: Page, effects: &mut Effects) {
        let reason = REASONS[usize::from(number - FIRST_LANE)];
        let (_, lane) = self.lane(reason);
        lane.next = page.next;
        for (seq, bytes) in page.messages.into_iter().filter(|(seq, _)| lane.seqs.contains(seq)) {
            effects.retries.push(DeadLetter::new(Delivery::from_log(bytes, number, seq), reason));
        }
        self.is_routing = !effects.retries.is_empty();
    }

    pub(super) fn finish_routing(&mut self) {
        self.is_routing = false;
    }

    fn next_page(&self) -> Option<PageRequest> {
        (FIRST_LANE..).zip(&self.lanes).find_map(|(number, lane)| {
            let seqs = lane.next.max(lane.seqs.start)..lane.seqs.end;
            (lane.len > 0 && !seqs.is_empty()).then(|| PageRequest::new(number, seqs, PAGE_BYTES))
        })
    }

    fn lane(&mut self, reason: DeadLetterReason) -> (u8, &mut WaitingLane) {
        let index = REASONS.iter().position(|it| *it == reason).expect("every reason has a lane");
        (FIRST_LANE + index as u8, &mut self.lanes[index])
    }
}
