//! A queue's ready messages: a lane for each priority in use, and the order of serving them.

pub(crate) mod delayed_retries;
mod lanes;
pub(crate) mod maintenance;
mod memory;
pub(crate) mod reads;
mod requeueing;
pub(crate) mod waiting;

use std::mem;
use std::sync::Arc;

use ferrymq_message::{Message, Timestamp, Value};
use ferrymq_store::{EntryKind, Id, Target};
use ferrymq_task::Uptime;

use crate::arguments;
use crate::arguments::JMS_PRIORITIES;
use crate::backlog::delayed_retries::DelayedRetries;
use crate::backlog::lanes::Lanes;
use crate::backlog::waiting::WaitingDeadLetters;
use crate::consumer::ReadCursor;
use crate::consumers::Consumers;
use crate::consumption_rate::ConsumptionRate;
use crate::dead_letter::{DeadLetter, DeadLetterReason, DeadLetters};
use crate::delivery::Delivery;
use crate::delivery_list::{DeliveryList, SharedRun};
use crate::discards::Discard;
use crate::effects::Effects;
use crate::expiry::{Expiry, deadline};
use crate::lane::{Lane, Next};
use crate::lane_id::lane_id;
use crate::measure::SizeScan;
use crate::queue_type::QueueType;
use crate::rules::{Overflow, QueueRules};
use crate::run::{Enqueued, LogWrite, MessageRun};
use crate::spec::QueueIdentity;
use crate::stored::{StoredLane, StoredQueue, StoredRequeueCount};
use crate::tally::Volume;

/// A quorum queue has two lanes: for priorities above this, and for the rest.
const QUORUM_NORMAL_PRIORITY: u8 = 4;
/// A quorum queue serves this many messages from its high lane for each from the other.
const QUORUM_HIGH_RATIO: u8 = 2;

const JMS_MAX_PRIORITY: u8 = 9;
const JMS_DEFAULT_PRIORITY: u8 = 4;

pub(crate) struct Backlog {
    survives_restart: bool,
    is_quorum: bool,
    max_priority: u8,
    /// The priority of a message that has none.
    default_priority: u8,
    lanes: Lanes,
    consumption: ConsumptionRate,
    /// How many a quorum queue has served from its high lane since the last from the other.
    high_streak: u8,
    /// Whether the queue has a [`EntryKind::Lifetimes`] entry.
    has_logged_ttls: bool,
    set_aside: Option<Box<SetAside>>,
}

/// The messages of a quorum queue that are neither ready nor with a consumer.
#[derive(Default)]
struct SetAside {
    waiting: WaitingDeadLetters,
    delayed: DelayedRetries,
}

impl Backlog {
    pub(crate) fn new(queue: &QueueIdentity) -> Self {
        let max_priority = queue.spec.get(&arguments::MAX_PRIORITY).and_then(Value::as_integer);
        let is_jms =
            queue.spec.arguments.as_table().get(JMS_PRIORITIES).is_some_and(Value::is_true);
        let implied_max = if is_jms { JMS_MAX_PRIORITY } else { 0 };
        Self {
            survives_restart: queue.survives_restart(),
            is_quorum: queue.spec.queue_type() == QueueType::Quorum,
            max_priority: max_priority.and_then(|it| it.try_into().ok()).unwrap_or(implied_max),
            default_priority: if is_jms { JMS_DEFAULT_PRIORITY } else { 0 },
            lanes: Lanes::default(),
            consumption: ConsumptionRate::default(),
            high_streak: 0,
            has_logged_ttls: false,
            set_aside: None,
        }
    }

    pub(crate) fn recover(&mut self, stored: StoredQueue, now: Timestamp) {
        self.has_logged_ttls = stored.has_ttls;
        for StoredLane { priority, backlog, first_undelivered } in stored.lanes {
            if self.is_quorum && priority >= waiting::FIRST_LANE {
                self.waiting().recover(priority, &backlog);
                continue;
            }
            let lane = self.lanes.of(priority);
            lane.recover(&backlog, first_undelivered);
            if stored.has_ttls {
                *lane.ensure_expiry() = Expiry::recovered(now);
            }
        }
        for StoredRequeueCount { priority, seq, count } in stored.requeue_counts {
            self.lanes.of(priority).requeue_counts().recover(seq, count);
        }
    }

    /// For each lane of the queue `id`, where its undelivered messages start.
    pub(crate) fn first_undelivered_by_lane(&self, id: Id) -> impl Iterator<Item = (Id, u64)> {
        self.lanes
            .iter()
            .filter(|lane| lane.len() > 0)
            .map(move |lane| (lane_id(id, lane.priority()), lane.first_undelivered))
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.lanes.iter().map(Lane::len).sum()
    }

    /// A consumer has come, so the head is about to be wanted.
    pub(crate) fn mark_active(&mut self, now: Uptime) {
        self.consumption.note(0, now);
    }

    pub(crate) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    pub(crate) fn waiting_dead_letters(&self) -> u64 {
        self.set_aside.as_ref().map_or(0, |it| it.waiting.len())
    }

    pub(crate) fn waiting_bytes(&self) -> u64 {
        self.set_aside.as_ref().map_or(0, |it| it.waiting.bytes())
    }

    /// The messages that wait to be delivered again.
    pub(crate) fn delayed(&self) -> Volume {
        let volume = |it: &DelayedRetries| Volume { messages: it.len(), bytes: it.bytes() };
        self.set_aside.as_ref().map(|it| volume(&it.delayed)).unwrap_or_default()
    }

    /// Dead letters that wait are tried again if the catalogue has changed.
    pub(crate) fn check_routes(&mut self, generation: u64, now: Uptime) {
        if let Some(set_aside) = &mut self.set_aside {
            set_aside.waiting.check_routes(generation, now);
        }
    }

    /// Whether the size of the bodies is known. That of recovered ones is not until they are read.
    pub(crate) fn is_measured(&self) -> bool {
        self.lanes.iter().all(|lane| lane.first_unmeasured().is_none())
    }

    /// Starts reading the recovered bodies, and drops `size_scan` when that is done.
    pub(crate) fn measure(&mut self, size_scan: Arc<SizeScan>) {
        for lane in self.lanes.iter_mut() {
            lane.join_size_scan(&size_scan);
        }
    }

    pub(crate) fn is_being_measured(&self) -> bool {
        self.lanes.iter().any(Lane::is_in_size_scan)
    }

    /// The size of the bodies. It errs on the high side until they are
    /// [measured](Self::is_measured).
    pub(crate) fn estimated_bytes(&self) -> u64 {
        self.lanes.iter().map(Lane::estimated_bytes).sum()
    }

    /// Whether the queue would take `count` more messages, with bodies of `bytes` in all. What
    /// is set aside takes up room, or a missing route would let a limited queue fill the disk.
    pub(crate) fn has_room(&self, count: u64, bytes: u64, rules: &QueueRules) -> bool {
        !(rules.may_refuse()
            && rules.is_exceeded_by(
                self.len() + self.waiting_dead_letters() + self.delayed().messages + count,
                self.estimated_bytes() + self.waiting_bytes() + self.delayed().bytes + bytes,
            ))
    }

    pub(crate) fn enqueue(
        &mut self,
        run: &MessageRun,
        rules: &QueueRules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) -> Enqueued {
        let count = run.messages.len() as u64;
        if run.is_refusable && !self.has_room(count, run.bytes, rules) {
            if rules.overflow == Overflow::RejectAndDeadLetter && rules.dead_letter_route.is_some()
            {
                let refused = run.messages.iter().map(|it| {
                    DeadLetter::new(Delivery::new(it.clone(), 0, 0), DeadLetterReason::MaxLength)
                });
                effects.dead_letters.extend(refused);
            } else if run.messages.iter().any(Message::was_dead_lettered) {
                effects.count_discards(Discard::DeadLetterRefused, count);
            } else {
                effects.count_discards(Discard::Refused, count);
            }
            return Enqueued::Refused;
        }
        let durable = self.survives_restart && (run.persistent || self.is_quorum);
        let logged = durable || (self.survives_restart && run.is_always_logged);
        let awaits_sync = durable && (run.options.after_sync || self.is_quorum);
        let priority = match run.options.priority.unwrap_or(self.default_priority) {
            priority if self.is_quorum => (priority > QUORUM_NORMAL_PRIORITY).into(),
            priority => priority.min(self.max_priority),
        };
        let is_empty = self.len() == 0;
        let lane = self.lanes.of(priority);
        let seqs = lane.take_seqs(run.messages.len());
        let first = seqs.start;
        if awaits_sync {
            lane.await_sync(first, run.bytes);
        }
        let deliveries = |skipped: usize| {
            let first = first + skipped as u64;
            run.messages[skipped..].iter().enumerate().map(move |(index, message)| Delivery {
                logged,
                ..Delivery::new(message.clone(), priority, first + index as u64)
            })
        };

        let mut dispatched = 0;
        if is_empty && lane.first_unsynced() == u64::MAX && !consumers.has_cursors() {
            let share = || {
                if logged || priority != SharedRun::PRIORITY {
                    return None;
                }
                Some(SharedRun { messages: run.shared_messages()?, first_seq: first })
            };
            let (count, weight) =
                consumers.dispatch_arrived(deliveries(0), share, run.weight, effects);
            dispatched = count;
            self.note_dispatched(weight, effects.uptime);
        }
        // Only what is in memory can be dropped at once.
        let may_overflow =
            rules.drops_new() && self.is_too_long_with(run, rules, consumers, effects.uptime);
        let paged =
            dispatched == 0 && !may_overflow && !self.admits(run, priority, consumers, effects);
        let lane = self.lanes.of(priority);
        if paged {
            let is_head = lane.len() == 0;
            lane.extend_paged(run, seqs);
            if is_head && (run.has_ttls || rules.message_ttl.is_some()) {
                lane.ensure_expiry().remember_head(first, &run.messages[0]);
            }
        } else if dispatched < run.messages.len() {
            lane.extend(run, dispatched, deliveries(dispatched));
        }
        lane.has_logged |= logged || paged;
        if may_overflow {
            self.drop_newest(priority, first + dispatched as u64..first + count, rules, effects);
        }
        if durable && run.has_ttls && !mem::replace(&mut self.has_logged_ttls, true) {
            let key = lifetimes_key(effects.queue);
            effects.records().put(&key, &[]);
        }
        let target = Target { queue: effects.lane_id(priority), first, durable };
        Enqueued::Accepted((logged || paged).then_some(LogWrite { target, awaits_sync }))
    }

    /// The run that starts at `first` is synced.
    pub(crate) fn mark_synced(
        &mut self,
        priority: u8,
        first: u64,
        rules: &QueueRules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        let lane = self.lanes.of(priority);
        let first_synced = lane.first_unsynced();
        lane.mark_synced(first);
        // Only now have they arrived, so not even a time to live of 0 has run out.
        self.dispatch_exempting(
            |it| it.priority == priority && it.seq >= first_synced,
            rules,
            consumers,
            effects,
        );
    }

    #[inline]
    pub(crate) fn dispatch(
        &mut self,
        rules: &QueueRules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        self.dispatch_exempting(|_| false, rules, consumers, effects);
    }

    /// Dispatches ready messages. Those that `has_just_arrived` picks do not expire on the way.
    #[inline]
    fn dispatch_exempting(
        &mut self,
        has_just_arrived: impl Fn(&Delivery) -> bool,
        rules: &QueueRules,
        consumers: &mut Consumers,
        effects: &mut Effects,
    ) {
        let ready = self.len() as usize;
        if ready > 0 {
            let weight = consumers.dispatch(ready, effects, |mut cursor, effects| {
                loop {
                    let delivery = match &mut cursor {
                        Some(ReadCursor::Selection(selection)) => {
                            self.take_first(|lane| selection.take_from(lane))
                        }
                        _ => self.take_first(Lane::pop),
                    }?;
                    // A message that has only just arrived gets its chance, even with no time to
                    // live.
                    if deadline(&delivery.message, rules.message_ttl)
                        .is_none_or(|it| it >= effects.now || has_just_arrived(&delivery))
                    {
                        return Some(delivery);
                    }
                    self.dead_letter_or_drop(delivery, DeadLetterReason::Expired, rules, effects);
                    if !effects.has_room_for_dead_letters() {
                        return None;
                    }
                }
            });
            self.note_dispatched(weight, effects.uptime);
        }
    }

    #[inline]
    fn note_dispatched(&mut self, weight: usize, now: Uptime) {
        if weight > 0 {
            self.consumption.note(weight, now);
        }
    }

    /// Notes that a consumer has collected `deliveries`. Unless it `acknowledges`, they leave the
    /// queue now.
    pub(crate) fn note_delivered(
        &mut self,
        deliveries: &DeliveryList,
        acknowledges: bool,
        effects: &mut Effects,
    ) {
        if let Some(SharedRun { messages, first_seq }) = deliveries.shared() {
            let lane = self.lanes.of(SharedRun::PRIORITY);
            lane.first_undelivered = lane.first_undelivered.max(first_seq + messages.len() as u64);
        }
        for of_one_lane in deliveries.own().chunk_by(|one, other| one.priority == other.priority) {
            let lane = self.lanes.of(of_one_lane[0].priority);
            for delivery in of_one_lane {
                lane.first_undelivered = lane.first_undelivered.max(delivery.seq + 1);
                if !acknowledges && delivery.may_be_in_log() {
                    lane.remove_from_log(delivery, effects);
                }
            }
        }
    }

    /// A message that is no longer ready becomes a dead letter, or else leaves for good.
    pub(crate) fn dead_letter_or_drop(
        &mut self,
        delivery: Delivery,
        reason: DeadLetterReason,
        rules: &QueueRules,
        effects: &mut Effects,
    ) {
        effects.count(reason.stat(), 1);
        if rules.dead_letter_route.is_some() || rules.uses_dead_message_queue(reason) {
            effects.dead_letters.push(DeadLetter::new(delivery, reason));
        } else {
            effects.count_discards(reason.discard(), 1);
            self.remove_from_log(&delivery, effects);
        }
    }

    pub(crate) fn finish_move(&mut self, letters: &DeadLetters, effects: &mut Effects) {
        if letters.is_retry {
            let waiting = self.waiting();
            for letter in letters.letters.iter().filter(|it| !it.waits) {
                waiting.remove(&letter.delivery, letter.reason, effects);
            }
            return waiting.finish_routing();
        }
        for letter in &letters.letters {
            self.remove_from_log(&letter.delivery, effects);
            if letter.waits {
                self.waiting().add(
                    &letter.delivery.message,
                    letter.reason,
                    letters.generation,
                    effects,
                );
            }
        }
    }

    #[inline]
    pub(crate) fn remove_from_log(&mut self, delivery: &Delivery, effects: &mut Effects) {
        if delivery.may_be_in_log() {
            self.lanes.of(delivery.priority).remove_from_log(delivery, effects);
        }
    }

    pub(crate) fn purge(&mut self, consumers: &Consumers, effects: &mut Effects) {
        let outstanding = consumers.iter().flat_map(|(_, consumer)| consumer.outstanding());
        let mut outstanding: Vec<_> =
            outstanding.map(|delivery| (delivery.priority, delivery.seq)).collect();
        outstanding.sort_unstable();
        for lane in self.lanes.iter_mut() {
            let of_lane = outstanding.iter().filter(|(priority, _)| *priority == lane.priority());
            lane.purge(&of_lane.map(|(_, seq)| *seq).collect::<Vec<_>>(), effects);
        }
        self.purge_set_aside(effects);
    }

    pub(crate) fn delete(&mut self, effects: &mut Effects) {
        for lane in self.lanes.iter_mut() {
            lane.purge(&[], effects);
        }
        self.purge_set_aside(effects);
        if self.has_logged_ttls {
            let key = lifetimes_key(effects.queue);
            effects.records().delete(&key);
        }
    }

    fn waiting(&mut self) -> &mut WaitingDeadLetters {
        &mut self.set_aside.get_or_insert_default().waiting
    }

    /// The lanes take the delayed messages out of the log, with all else that no consumer holds.
    fn purge_set_aside(&mut self, effects: &mut Effects) {
        if let Some(set_aside) = &mut self.set_aside {
            set_aside.waiting.purge(effects);
            set_aside.delayed = DelayedRetries::default();
        }
    }

    fn bytes(&self) -> u64 {
        self.lanes.iter().map(Lane::bytes).sum()
    }

    /// Takes a message from the lane whose turn it is. A higher lane that is on disk is waited for,
    /// and no lower one is served meanwhile.
    #[inline]
    fn take_first(
        &mut self,
        mut take: impl FnMut(&mut Lane) -> Next<Delivery>,
    ) -> Option<Delivery> {
        if let [only] = &mut self.lanes[..] {
            return if let Next::Here(delivery) = take(only) { Some(delivery) } else { None };
        }
        for index in self.serving_order() {
            match take(&mut self.lanes[index]) {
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

    /// The indexes of the lanes, first that whose turn it is.
    fn serving_order(&self) -> impl Iterator<Item = usize> + use<> {
        let count = self.lanes.len();
        let normal_is_due = self.high_streak >= QUORUM_HIGH_RATIO;
        (0..count).map(move |index| if normal_is_due { count - 1 - index } else { index })
    }
}

fn lifetimes_key(queue: Id) -> Vec<u8> {
    EntryKind::Lifetimes.key(&[&queue.to_bytes()])
}
