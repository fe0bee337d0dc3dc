//! A queue's ready messages: a lane for each priority in use, and the order of serving them.

mod reads;
mod upkeep;
mod waiting;

use std::sync::Arc;

use ferrymq_store::{Id, Records, Target};

pub(super) use self::reads::Purpose;
use self::waiting::WaitingLetters;
use super::batch::Run;
use super::consumer::Place;
use super::consumers::Consumers;
use super::dead_letter_move::DeadLetterMove;
use super::effects::{Death, Effects};
use super::expiry::{Expiry, deadline};
use super::lane::{Lane, Next, lane_id};
use super::measure::Measurement;
use super::rules::Overflow;
use super::shard::Memory;
use super::state::{Admission, Logging};
use super::{Delivery, Identity, QueueType, Rules, arguments, attempts};
use crate::entry::Kind;
use crate::{Discard, JMS_PRIORITIES, Message, Timestamp, Uptime, Value};

/// A lane this short stays in memory. A longer one goes to disk as it arrives.
const SHORT_LANE: u64 = 256 << 10;
/// While its head is moving and memory lasts, so does one this short.
const MOVING_LANE: u64 = 16 << 20;

/// A quorum queue has two lanes: for priorities above this, and for the rest.
const QUORUM_NORMAL_PRIORITY: u8 = 4;
/// It serves this many from the high one for each from the other.
const QUORUM_HIGH_SHARE: u8 = 2;

const JMS_MAX_AND_DEFAULT: (u8, u8) = (9, 4);

/// What the log held for a queue.
#[derive(Default)]
pub(crate) struct Stored {
    /// Each with its priority, and with where its undelivered messages start if that is known.
    pub lanes: Vec<(u8, ferrymq_store::Backlog, Option<u64>)>,
    /// The priority, the sequence number and the count.
    pub attempts: Vec<(u8, u64, u32)>,
    /// Whether it has a [`Kind::Lifetimes`] entry.
    pub has_lifetimes: bool,
}

impl Stored {
    pub(crate) fn discard(self, queue: Id, records: &mut Records) {
        for (priority, backlog, _) in self.lanes {
            records.settle(lane_id(queue, priority), backlog.seqs);
        }
        for (priority, seq, _) in self.attempts {
            records.delete(&attempts::key(lane_id(queue, priority), seq));
        }
        if self.has_lifetimes {
            records.delete(&Kind::Lifetimes.key(&[&queue.to_bytes()]));
        }
    }
}

pub(super) struct Backlog {
    id: Id,
    is_stored: bool,
    is_quorum: bool,
    max_priority: u8,
    /// For a message that has none.
    default_priority: u8,
    /// The highest priority first. Each is made for its first message.
    lanes: Vec<Lane>,
    /// How many a quorum queue has served from its high lane since the last from the other.
    high_streak: u8,
    /// Whether it has a [`Kind::Lifetimes`] entry.
    has_logged_lifetimes: bool,
    waiting: Option<Box<WaitingLetters>>,
    /// It is set while somebody wants the size of the recovered bodies.
    measurement: Option<Arc<Measurement>>,
}

impl Backlog {
    pub(super) fn new(queue: &Identity) -> Self {
        let max_priority = queue.spec.get(&arguments::MAX_PRIORITY).and_then(Value::as_integer);
        let is_jms =
            queue.spec.arguments.as_table().get(JMS_PRIORITIES).is_some_and(Value::is_true);
        let (jms_max, default_priority) = if is_jms { JMS_MAX_AND_DEFAULT } else { (0, 0) };
        Self {
            id: queue.id,
            is_stored: queue.is_stored(),
            is_quorum: queue.spec.queue_type() == QueueType::Quorum,
            max_priority: max_priority.and_then(|it| it.try_into().ok()).unwrap_or(jms_max),
            default_priority,
            lanes: Vec::new(),
            high_streak: 0,
            has_logged_lifetimes: false,
            waiting: None,
            measurement: None,
        }
    }

    pub(super) fn recover(&mut self, stored: Stored, now: Timestamp) {
        self.has_logged_lifetimes = stored.has_lifetimes;
        for (priority, backlog, first_undelivered) in stored.lanes {
            if self.is_quorum && priority >= waiting::FIRST_LANE {
                self.waiting().recover(priority, &backlog);
                continue;
            }
            let lane = self.lane(priority);
            lane.recover(&backlog, first_undelivered);
            lane.expiry = Expiry::recovered(stored.has_lifetimes, now);
        }
        for (priority, seq, count) in stored.attempts {
            self.lane(priority).attempts.recover(seq, count);
        }
    }

    /// For each lane, where its undelivered messages start.
    pub(super) fn delivery_marks(&self) -> impl Iterator<Item = (Id, u64)> {
        self.lanes
            .iter()
            .filter(|lane| lane.len() > 0)
            .map(|lane| (lane.id, lane.first_undelivered))
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.lanes.iter().map(Lane::len).sum()
    }

    pub(super) fn resident(&self) -> usize {
        self.lanes.iter().map(Lane::resident).sum()
    }

    pub(super) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    pub(super) fn waiting_dead_letters(&self) -> u64 {
        self.waiting.as_ref().map_or(0, |waiting| waiting.len())
    }

    pub(super) fn waiting_bytes(&self) -> u64 {
        self.waiting.as_ref().map_or(0, |waiting| waiting.bytes())
    }

    /// Dead letters that wait are tried again if the catalogue has changed.
    pub(super) fn check_routes(&mut self, generation: u64, now: Uptime) {
        if let Some(waiting) = &mut self.waiting {
            waiting.check_routes(generation, now);
        }
    }

    /// Whether the size of its bodies is known. That of recovered ones is not until they are read.
    pub(super) fn is_measured(&self) -> bool {
        self.lanes.iter().all(|lane| lane.first_unmeasured().is_none())
    }

    /// Has the recovered bodies read, and drops `measurement` when that is done.
    pub(super) fn measure(&mut self, measurement: Arc<Measurement>) {
        self.measurement.get_or_insert(measurement);
    }

    /// Of the bodies. It errs on the high side until they are [measured](Self::is_measured).
    pub(super) fn estimated_bytes(&self) -> u64 {
        self.lanes.iter().map(Lane::estimated_bytes).sum()
    }

    /// Whether it would take that many more messages, with bodies of `bytes` in all. Dead letters
    /// that wait take up room, or a missing route would let a limited queue fill the disk.
    pub(super) fn has_room(&self, count: u64, bytes: u64, rules: &Rules) -> bool {
        !(rules.may_refuse()
            && rules.is_exceeded_by(
                self.len() + self.waiting_dead_letters() + count,
                self.estimated_bytes() + self.waiting_bytes() + bytes,
            ))
    }

    pub(super) fn enqueue(
        &mut self,
        run: &Run,
        rules: &Rules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) -> Admission {
        let count = run.messages.len() as u64;
        if run.is_refusable && !self.has_room(count, run.bytes, rules) {
            if rules.overflow == Overflow::RejectAndDeadLetter && rules.dead_letters.is_some() {
                let refused = run
                    .messages
                    .iter()
                    .map(|it| (Delivery::new(it.clone(), 0, 0, false), Death::MaxLength));
                effects.dying.extend(refused);
            } else if run.messages.iter().any(Message::has_died) {
                effects.count_discards(Discard::DeadLetterRefused, count);
            } else {
                effects.count_discards(Discard::Refused, count);
            }
            return Admission::Refused;
        }
        let durable = self.is_stored && (run.persistent || self.is_quorum);
        let logged = durable || (self.is_stored && run.is_tied);
        let held = durable && (run.treatment.after_sync || self.is_quorum);
        let priority = match run.treatment.priority.unwrap_or(self.default_priority) {
            priority if self.is_quorum => (priority > QUORUM_NORMAL_PRIORITY).into(),
            priority => priority.min(self.max_priority),
        };
        let goes_straight_out = self.len() == 0 && !held && !consumers.has_places();
        let lane = self.lane(priority);
        let first = lane.next_seq;
        lane.next_seq += count;
        if held {
            lane.holds.add(first, run.bytes);
        }

        let is_moving =
            consumers.is_attended() || (rules.is_limited() && effects.memory == Memory::Plenty);
        let paged = !has_room(lane.weight(), run.weight as u64, is_moving, effects.memory);
        let mut queued = &run.messages[..];
        if paged {
            lane.extend_paged(first..lane.next_seq, count, run.weight as u64, run.bytes);
        } else {
            let delivery = |(index, message): (usize, &Message)| {
                Delivery::new(message.clone(), priority, first + index as u64, logged)
            };
            let mut deliveries = run.messages.iter().enumerate().map(delivery);
            if goes_straight_out && lane.holds.limit() == u64::MAX {
                consumers.deal(queued.len(), effects, |_, _| deliveries.next());
            }
            queued = &queued[queued.len() - deliveries.len()..];
            lane.extend(deliveries);
        }
        let sample = if run.has_lifetimes { queued } else { queued.get(..1).unwrap_or_default() };
        sample.iter().for_each(|message| lane.expiry.note_arrival(message.expires()));
        lane.has_logged |= logged || paged;
        let target = Target { queue: lane.id, first, durable };
        if durable && run.has_lifetimes && !std::mem::replace(&mut self.has_logged_lifetimes, true)
        {
            effects.entries.put(&self.lifetimes_key(), &[]);
        }
        Admission::Taken((logged || paged).then_some(Logging { target, held }))
    }

    /// The run that starts at `first` is synced.
    pub(super) fn release(
        &mut self,
        priority: u8,
        first: u64,
        rules: &Rules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        let holds = &mut self.lane(priority).holds;
        let released = holds.limit();
        holds.release(first);
        // Only now have they arrived, so not even a time to live of 0 has run out.
        self.deal_sparing(
            |it| it.priority == priority && it.seq >= released,
            rules,
            consumers,
            effects,
        );
    }

    pub(super) fn deal(&mut self, rules: &Rules, consumers: &mut Consumers, effects: &mut Effects) {
        self.deal_sparing(|_| false, rules, consumers, effects);
    }

    /// Those that `is_fresh` picks do not expire on the way.
    #[inline]
    fn deal_sparing(
        &mut self,
        is_fresh: impl Fn(&Delivery) -> bool,
        rules: &Rules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        let ready = self.len() as usize;
        if ready > 0 {
            consumers.deal(ready, effects, |mut place, effects| {
                loop {
                    let delivery = match &mut place {
                        Some(Place::Selection(selection)) => {
                            self.take_first(|lane| selection.take_from(lane))
                        }
                        _ => self.take_first(Lane::pop),
                    }?;
                    // One that has only just come gets its chance, even with no time to live.
                    if deadline(&delivery.message, rules.message_ttl)
                        .is_none_or(|it| it >= effects.now || is_fresh(&delivery))
                    {
                        return Some(delivery);
                    }
                    self.kill(delivery, Death::Expired, rules, effects);
                    effects.has_room_for_deaths().then_some(())?;
                }
            });
        }
    }

    /// A consumer has been handed these. Unless it `acknowledges`, that is the end of them.
    pub(super) fn note_delivered(
        &mut self,
        deliveries: &[Delivery],
        acknowledges: bool,
        effects: &mut Effects,
    ) {
        for of_one_lane in deliveries.chunk_by(|one, other| one.priority == other.priority) {
            let lane = self.lane(of_one_lane[0].priority);
            for delivery in of_one_lane {
                lane.first_undelivered = lane.first_undelivered.max(delivery.seq + 1);
                if !acknowledges {
                    lane.discard(delivery, effects);
                }
            }
        }
    }

    /// Takes back a message that its consumer never saw.
    pub(super) fn put_back(&mut self, delivery: Delivery, consumers: &mut Consumers) {
        let lane = self.lane(delivery.priority);
        consumers.for_each_place(|place| {
            if let Place::Selection(selection) = place {
                selection.note_return(lane, &delivery);
            }
        });
        lane.expiry.note_return(delivery.message.expires());
        lane.requeue(delivery);
    }

    /// Takes back a message whose delivery has failed.
    pub(super) fn requeue(
        &mut self,
        mut delivery: Delivery,
        rules: &Rules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        (delivery.redelivered, delivery.attempts) = (true, delivery.attempts.saturating_add(1));
        if rules.delivery_limit.is_some_and(|limit| u64::from(delivery.attempts) > limit) {
            return self.kill(delivery, Death::DeliveryLimit, rules, effects);
        }
        if self.is_quorum {
            let lane = self.lane(delivery.priority);
            lane.attempts.record(lane.id, &delivery, &mut effects.entries);
        }
        self.put_back(delivery, consumers);
    }

    /// A message that is no longer ready becomes a dead letter, or else leaves for good.
    pub(super) fn kill(
        &mut self,
        delivery: Delivery,
        death: Death,
        rules: &Rules,
        effects: &mut Effects,
    ) {
        effects.count(death.figure(), 1);
        if rules.dead_letters.is_some() || rules.keeps(death) {
            effects.dying.push((delivery, death));
        } else {
            effects.count_discards(death.discard(), 1);
            self.discard(&delivery, effects);
        }
    }

    pub(super) fn finish_move(&mut self, letters: &DeadLetterMove, effects: &mut Effects) {
        if letters.is_retry {
            let waiting = self.waiting();
            for letter in letters.letters.iter().filter(|it| !it.waits) {
                waiting.remove(&letter.delivery, letter.death, effects);
            }
            return waiting.finish_routing();
        }
        for letter in &letters.letters {
            self.discard(&letter.delivery, effects);
            if letter.waits {
                self.waiting().add(
                    &letter.delivery.message,
                    letter.death,
                    letters.generation,
                    effects,
                );
            }
        }
    }

    #[inline]
    pub(super) fn discard(&mut self, delivery: &Delivery, effects: &mut Effects) {
        if delivery.logged {
            self.lane(delivery.priority).discard(delivery, effects);
        }
    }

    pub(super) fn purge(&mut self, consumers: &mut Consumers, effects: &mut Effects) {
        let held = consumers.iter_mut().flat_map(|(_, consumer)| consumer.held());
        let mut held: Vec<_> = held.map(|delivery| (delivery.priority, delivery.seq)).collect();
        held.sort_unstable();
        for lane in &mut self.lanes {
            let of_lane = held.iter().filter(|(priority, _)| *priority == lane.priority());
            lane.purge(&of_lane.map(|(_, seq)| *seq).collect::<Vec<_>>(), effects);
        }
        self.waiting.iter_mut().for_each(|waiting| waiting.purge(effects));
    }

    pub(super) fn delete(&mut self, effects: &mut Effects) {
        self.lanes.iter_mut().for_each(|lane| lane.purge(&[], effects));
        self.waiting.iter_mut().for_each(|waiting| waiting.purge(effects));
        self.measurement = None;
        if self.has_logged_lifetimes {
            effects.entries.delete(&self.lifetimes_key());
        }
    }

    fn waiting(&mut self) -> &mut WaitingLetters {
        self.waiting.get_or_insert_with(|| Box::new(WaitingLetters::new(self.id)))
    }

    fn lifetimes_key(&self) -> Vec<u8> {
        Kind::Lifetimes.key(&[&self.id.to_bytes()])
    }

    fn bytes(&self) -> u64 {
        self.lanes.iter().map(Lane::bytes).sum()
    }

    /// Waits for a higher lane that is on disk, rather than serve a lower one.
    #[inline]
    fn take_first(
        &mut self,
        mut take: impl FnMut(&mut Lane) -> Next<Delivery>,
    ) -> Option<Delivery> {
        if let [only] = &mut self.lanes[..] {
            return if let Next::Here(delivery) = take(only) { Some(delivery) } else { None };
        }
        let (count, normal_is_due) = (self.lanes.len(), self.high_streak >= QUORUM_HIGH_SHARE);
        for index in 0..count {
            match take(&mut self.lanes[if normal_is_due { count - 1 - index } else { index }]) {
                Next::Here(delivery) => {
                    let is_high = self.is_quorum && delivery.priority > 0;
                    self.high_streak = if is_high { self.high_streak.saturating_add(1) } else { 0 };
                    return Some(delivery);
                }
                Next::OnDisk => break,
                Next::Nothing => {}
            }
        }
        None
    }

    #[inline]
    fn lane(&mut self, priority: u8) -> &mut Lane {
        let index = self
            .lanes
            .iter()
            .position(|lane| lane.priority() <= priority)
            .unwrap_or(self.lanes.len());
        if self.lanes.get(index).is_none_or(|lane| lane.priority() != priority) {
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane::new(self.id, priority));
        }
        &mut self.lanes[index]
    }
}

fn has_room(lane: u64, run: u64, is_moving: bool, memory: Memory) -> bool {
    match (is_moving, memory) {
        (true, Memory::Spent) => lane < SHORT_LANE,
        (true, _) => lane < MOVING_LANE,
        (false, Memory::Plenty) => lane + run <= SHORT_LANE,
        (false, _) => false,
    }
}
