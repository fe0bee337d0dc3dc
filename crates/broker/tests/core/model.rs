//! Random histories of one queue, held against a plain list. `SEEDS=n` runs more of them.
//!
//! Bodies are large enough that backlogs go to disk. Each step takes ten seconds and each time to
//! live ends in the middle of one, so at the end of a step it is certain what has expired.
//!
//! Two in three histories have a tiny budget of memory, or none, so that their messages are evicted.

use std::cmp::Reverse;

use fastrand::Rng;
use ferrymq_broker::PublishOutcome;
use ferrymq_message::{Properties, Value};
use ferrymq_queue::{ConsumerId, Delivery, Outcome, PeekScope, QueueInfo, Stat, Volume};

use crate::rig::{QUORUM, Rig, TO_DEAD, at_once, number, numbers, table};

const STEP: u64 = 10_000;
const RETRY_DELAY: u64 = 5 * STEP / 2;
const COLOURS: i64 = 3;
const BUDGETS: [usize; 3] = [32 << 20, 300_000, 0];
/// What a message that a consumer holds takes in memory besides its body, at the most.
const MAX_OVERHEAD: u64 = 512;

#[derive(Debug, Clone, Default)]
struct QueueRules {
    is_quorum: bool,
    max_priority: u8,
    ttl: Option<u64>,
    max_length: Option<u64>,
    max_bytes: Option<u64>,
    rejects: bool,
    delivery_limit: Option<u32>,
    delays_retries: bool,
}

#[derive(Debug, Clone)]
struct Item {
    number: u64,
    priority: u8,
    colour: i64,
    size: u64,
    is_durable: bool,
    deadline: Option<u64>,
    attempts: u32,
    is_redelivered: bool,
}

struct Consumer {
    id: ConsumerId,
    colour: Option<i64>,
    /// Each with its serial.
    held: Vec<(u64, Item)>,
}

struct World {
    rig: Rig,
    rng: Rng,
    rules: QueueRules,
    budget: usize,
    ready: Vec<Item>,
    /// Each with the uptime at which it is ready again.
    delayed: Vec<(u64, Item)>,
    consumers: Vec<Consumer>,
    /// Since the last check: the number and the reason.
    dead: Vec<(u64, String)>,
    published: u64,
}

fn time_to_live(rng: &mut Rng) -> u64 {
    rng.u64(..30) * STEP + STEP / 2
}

impl QueueRules {
    fn random(rng: &mut Rng) -> Self {
        let is_quorum = rng.u8(..3) == 0;
        let rules = Self {
            is_quorum,
            max_priority: if is_quorum { 0 } else { [0, 3][rng.usize(..2)] },
            ttl: (rng.u8(..4) == 0).then(|| 10 * STEP + time_to_live(rng)),
            max_length: (rng.u8(..4) == 0).then(|| rng.u64(..150)),
            max_bytes: (rng.u8(..4) == 0).then(|| rng.u64(..2_000_000)),
            rejects: rng.bool(),
            delivery_limit: is_quorum.then(|| rng.u32(..4)),
            delays_retries: false,
        };
        // A limit would act between a release and an expiry of one step.
        let is_limited = rules.max_length.or(rules.max_bytes).is_some();
        Self { delays_retries: is_quorum && !is_limited && rng.u8(..3) > 0, ..rules }
    }

    fn arguments(&self) -> Vec<(&'static str, Value<'static>)> {
        let numbers = [
            ("x-max-priority", Some(self.max_priority.into()).filter(|max| *max > 0)),
            ("x-message-ttl", self.ttl),
            ("x-max-length", self.max_length),
            ("x-max-length-bytes", self.max_bytes),
            ("x-delivery-limit", self.delivery_limit.map(Into::into)),
            ("x-delayed-retry-min", self.delays_retries.then_some(RETRY_DELAY)),
        ];
        let numbers = numbers
            .into_iter()
            .filter_map(|(name, it)| Some((name, Value::Integer(it?.cast_signed()))));
        let overflow =
            ("x-overflow", Value::text(if self.rejects { "reject-publish" } else { "drop-head" }));
        let retries = self.delays_retries.then_some(("x-delayed-retry-type", Value::text("all")));
        let optional = self.is_quorum.then_some(QUORUM).into_iter().chain(retries);
        numbers.chain(TO_DEAD).chain([overflow]).chain(optional).collect()
    }

    fn is_exceeded(&self, ready: &[Item], newcomer: Option<&Item>) -> bool {
        let sizes = ready.iter().chain(newcomer).map(|item| item.size);
        self.max_length.is_some_and(|max| sizes.clone().count() as u64 > max)
            || self.max_bytes.is_some_and(|max| sizes.sum::<u64>() > max)
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let budget = BUDGETS[seed as usize % BUDGETS.len()];
        let mut rig = Rig::with_budget(budget);
        let mut rng = Rng::with_seed(seed);
        let rules = QueueRules::random(&mut rng);
        println!("seed {seed}: {rules:?}");
        rig.declare("dead", &[QUORUM]);
        rig.declare("q", &rules.arguments());
        Self {
            rig,
            rng,
            rules,
            budget,
            ready: Vec::new(),
            delayed: Vec::new(),
            consumers: Vec::new(),
            dead: Vec::new(),
            published: 0,
        }
    }

    fn step(&mut self) {
        self.acknowledge_what_would_blur_a_limit();
        match self.rng.u8(..46) {
            0..14 => self.publish(),
            14..17 if self.consumers.len() < 3 => self.subscribe(),
            14..26 => self.pull(),
            26..34 => self.settle(),
            34 => self.unsubscribe(),
            35 => self.cancel(),
            36 => self.purge(),
            37..43 => self.act_during_a_read(),
            _ => self.restart(),
        }
        self.ready.sort_by_key(|item| (Reverse(item.priority), item.number));
        while !self.rules.rejects && self.rules.is_exceeded(&self.ready, None) {
            self.dead.push((self.ready.remove(0).number, "maxlen".to_owned()));
        }
        self.rig.pass(STEP);
        self.release_and_expire();
        self.check();
    }

    fn release_and_expire(&mut self) {
        let now = self.rig.broker.timers.uptime().0;
        let due = self.delayed.extract_if(.., |(due, _)| *due <= now);
        self.ready.extend(due.map(|(_, item)| item));
        self.ready.sort_by_key(|item| (Reverse(item.priority), item.number));
        let now = self.rig.now();
        let expired = self.ready.extract_if(.., |item| item.deadline.is_some_and(|it| it <= now));
        self.dead.extend(expired.map(|item| (item.number, "expired".to_owned())));
    }

    fn check(&mut self) {
        assert_eq!(self.rig.depth("q"), self.ready.len() as u64);
        let held: usize = self.consumers.iter().map(|consumer| consumer.held.len()).sum();
        let info = self.rig.info("q");
        assert_eq!(info.stats[Stat::Unacked].value, held as u64);
        if !info.figures.is_unmeasured {
            assert_eq!(info.figures.ready_bytes, self.ready.iter().map(|it| it.size).sum());
        }
        self.check_figures(&info);
        if self.rng.u8(..8) == 0 {
            assert_eq!(
                numbers(&self.rig.peek("q")),
                Vec::from_iter(self.ready.iter().map(|it| it.number))
            );
            let held = self.consumers.iter().flat_map(|it| &it.held).map(|(_, item)| item);
            let mut unsettled = Vec::from_iter(self.ready.iter().chain(held));
            unsettled.sort_by_key(|item| (Reverse(item.priority), item.number));
            assert_eq!(
                numbers(&self.rig.peek_at("q", PeekScope::Unsettled)),
                Vec::from_iter(unsettled.iter().map(|it| it.number))
            );
        }
        let letters = self.rig.drain("dead");
        let reason = |it: Properties| it.header("x-last-death-reason").unwrap().to_string();
        let mut found: Vec<_> = letters
            .iter()
            .map(|it| (number(&it.message), reason(it.message.properties())))
            .collect();
        found.sort();
        self.dead.sort();
        assert_eq!(found, std::mem::take(&mut self.dead));
        if self.budget == 0 {
            self.rig.idle();
            let most = info.figures.unacked_bytes + held as u64 * MAX_OVERHEAD;
            assert!(self.rig.memory() as u64 <= most, "a ready message is in memory");
            self.release_and_expire();
        }
    }

    fn check_figures(&self, info: &QueueInfo) {
        assert_eq!(info.stats[Stat::Delayed].value, self.delayed.len() as u64);
        let held = || self.consumers.iter().flat_map(|it| &it.held).map(|(_, item)| item);
        let transient = self.ready.iter().chain(held()).filter(|it| !it.is_durable);
        let expected = Volume {
            messages: transient.clone().count() as u64,
            bytes: transient.map(|it| it.size).sum(),
        };
        assert_eq!(info.figures.transient, expected);
        // Each message has its number as its timestamp.
        if !info.figures.is_unmeasured && self.rules.max_priority == 0 {
            let oldest = self.ready.iter().chain(held()).map(|it| it.number).min();
            assert_eq!(info.figures.head_timestamp, oldest);
        }
    }

    /// A message that is requeued when it has expired may count against a limit for a moment.
    fn acknowledge_what_would_blur_a_limit(&mut self) {
        let (now, is_limited) =
            (self.rig.now(), self.rules.max_length.or(self.rules.max_bytes).is_some());
        for consumer in self.consumers.iter_mut().filter(|_| is_limited) {
            for (serial, _) in
                consumer.held.extract_if(.., |(_, item)| item.deadline.is_some_and(|it| it <= now))
            {
                self.rig.gateway.settle(consumer.id, serial..serial + 1, Outcome::Acknowledge);
            }
        }
    }

    fn publish(&mut self) {
        let has_ttls = self.rng.u8(..3) == 0;
        for _ in 0..self.rng.usize(1..30) {
            let rng = &mut self.rng;
            let (priority, is_persistent) = (rng.u8(..5), rng.u8(..4) > 0);
            let own_ttl = (has_ttls && rng.bool()).then(|| time_to_live(rng));
            self.published += 1;
            let item = Item {
                number: self.published,
                priority: priority.min(self.rules.max_priority),
                colour: rng.i64(0..COLOURS),
                size: [8, 100, 40_000][rng.usize(..3)],
                is_durable: is_persistent || self.rules.is_quorum,
                deadline: own_ttl
                    .into_iter()
                    .chain(self.rules.ttl)
                    .min()
                    .map(|ttl| self.rig.now() + ttl),
                attempts: 0,
                is_redelivered: false,
            };
            let (headers, expiration) = (
                table(&[("colour", Value::Integer(item.colour))]),
                own_ttl.map(|it| it.to_string()),
            );
            let properties = Properties {
                headers: Some(headers.as_table()),
                priority: Some(priority),
                timestamp: Some(item.number),
                delivery_mode: is_persistent.then_some(Properties::PERSISTENT),
                expiration: expiration.as_deref().map(str::as_bytes),
                ..Properties::default()
            };
            let is_refused = self.rules.rejects && self.rules.is_exceeded(&self.ready, Some(&item));
            let outcome = self.rig.publish(["", "q"], item.number, item.size as usize, properties);
            assert_eq!(
                outcome,
                if is_refused { PublishOutcome::Refused } else { PublishOutcome::Routed }
            );
            self.ready.extend((!is_refused).then_some(item));
        }
    }

    fn subscribe(&mut self) {
        let colour = (self.rng.u8(..3) > 0).then(|| self.rng.i64(0..COLOURS));
        let selector = colour.map(|it| format!("colour = {it}")).unwrap_or_default();
        let id = self.rig.consume("q", &[("x-selector", Value::text(&selector))]);
        self.consumers.push(Consumer { id, colour, held: Vec::new() });
    }

    fn pull(&mut self) {
        let Some(index) = self.rng.choice(0..self.consumers.len()) else { return };
        let limit = self.rng.usize(1..25);
        let (first_serial, deliveries) = self.rig.pull(self.consumers[index].id, limit);
        self.expect(index, limit, first_serial, &deliveries);
    }

    /// The queue changes and evicts between the reading of a page and its arrival.
    fn act_during_a_read(&mut self) {
        let Some(index) = self.rng.choice(0..self.consumers.len()) else { return };
        let id = self.consumers[index].id;
        self.rig.delay_pages();
        let collected = self.rig.gateway.collect(id, 25);
        self.rig.gateway.collect(id, 0);
        let deliveries = collected.deliveries.into_vec();
        self.expect(index, deliveries.len(), collected.first_serial, &deliveries);
        self.rig.work();
        match self.rng.u8(..10) {
            0..6 => self.settle(),
            6 => self.unsubscribe(),
            7 => self.purge(),
            _ => self.publish(),
        }
        self.rig.idle();
        self.rig.release_pages();
        // A sweep that has waited for its page then rests for nine times as long.
        (0..10).for_each(|_| self.rig.idle());
    }

    /// The consumer of that index has been given the first `limit` messages that it wants.
    fn expect(&mut self, index: usize, limit: usize, first_serial: u64, deliveries: &[Delivery]) {
        let consumer = &mut self.consumers[index];
        let wanted =
            self.ready.extract_if(.., |item| consumer.colour.is_none_or(|it| it == item.colour));
        let expected: Vec<_> = wanted.take(limit).collect();
        let count =
            |it: Properties| it.header("x-delivery-count").and_then(Value::as_integer).unwrap_or(0);
        let found: Vec<_> = deliveries
            .iter()
            .map(|it| (number(&it.message), count(it.message.properties())))
            .collect();
        assert_eq!(
            found,
            expected.iter().map(|it| (it.number, it.attempts.into())).collect::<Vec<_>>()
        );
        assert!(
            expected
                .iter()
                .zip(deliveries)
                .all(|(item, it)| it.is_redelivered() || !item.is_redelivered)
        );
        consumer.held.extend((first_serial..).zip(expected));
    }

    fn settle(&mut self) {
        let Some(index) = self.rng.choice(0..self.consumers.len()) else { return };
        let (id, rng) = (self.consumers[index].id, &mut self.rng);
        for (serial, item) in
            self.consumers[index].held.extract_if(.., |_| rng.bool()).collect::<Vec<_>>()
        {
            let outcome = [
                Outcome::Acknowledge,
                Outcome::Reject,
                Outcome::Requeue,
                Outcome::PutBack,
                Outcome::RejectToDeadMessageQueue,
                Outcome::Expire,
                Outcome::Return,
            ][self.rng.usize(..7)];
            self.rig.gateway.settle(id, serial..serial + 1, outcome);
            match outcome {
                Outcome::Acknowledge => {}
                Outcome::Reject | Outcome::RejectToDeadMessageQueue => {
                    self.dead.push((item.number, "rejected".to_owned()))
                }
                Outcome::Expire => self.dead.push((item.number, "expired".to_owned())),
                Outcome::Requeue | Outcome::Return => self.requeue(item, outcome),
                Outcome::PutBack => self.ready.push(item),
            }
        }
    }

    fn requeue(&mut self, mut item: Item, outcome: Outcome) {
        item.is_redelivered = true;
        let is_failure = outcome == Outcome::Requeue || !self.rules.delays_retries;
        item.attempts += u32::from(self.rules.is_quorum && is_failure);
        if self.rules.delivery_limit.is_some_and(|limit| item.attempts > limit) {
            self.dead.push((item.number, "delivery_limit".to_owned()));
        } else if self.rules.delays_retries {
            self.delayed.push((self.rig.broker.timers.uptime().0 + RETRY_DELAY, item));
        } else {
            self.ready.push(item);
        }
    }

    /// It keeps what it holds, but the queue may go back to paging.
    fn cancel(&mut self) {
        let Some(consumer) = self.rng.choice(&mut self.consumers) else { return };
        self.rig.gateway.cancel(consumer.id);
        consumer.colour = Some(COLOURS);
    }

    fn unsubscribe(&mut self) {
        let Some(consumer) = self.consumers.pop() else { return };
        self.rig.gateway.close_consumer(consumer.id);
        consumer.held.into_iter().for_each(|(_, item)| self.requeue(item, Outcome::Requeue));
    }

    fn purge(&mut self) {
        assert_eq!(
            at_once(self.rig.gateway.purge("q")),
            Ok((self.ready.len() + self.delayed.len()) as u64)
        );
        self.ready.clear();
        self.delayed.clear();
    }

    fn restart(&mut self) {
        if self.rng.bool() {
            if !self.consumers.is_empty() {
                return self.unsubscribe();
            }
            self.rig.restart();
        } else {
            self.rig.crash();
            let held = self.consumers.drain(..).flat_map(|consumer| consumer.held);
            self.ready.extend(held.map(|(_, item)| Item { is_redelivered: true, ..item }));
        }
        self.ready.extend(self.delayed.drain(..).map(|(_, item)| item));
        self.ready.retain(|item| item.is_durable);
    }
}

#[test]
fn a_queue_behaves_as_a_sorted_list() {
    for seed in 0..std::env::var("SEEDS").map_or(45, |seeds| seeds.parse().unwrap()) {
        let mut world = World::new(seed);
        (0..150).for_each(|_| world.step());
    }
}
