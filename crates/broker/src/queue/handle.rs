//! The only way to a queue. Its operations take batches, and what has to wait rings a bell.

use std::cmp::Ordering;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicBool};

use ferrymq_store::{Id, Page, Position, Read, Records};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::aftermath::Aftermath;
use super::away::Away;
use super::effects::{Effects, Fetch};
use super::state::{EVERY_SERIAL, Queue};
use super::{
    Bell, Collected, Outcome, QueueCounts, QueueSpec, QueueType, Rules, Seat, Shard, Stored, Terms,
};
use crate::cluster::{Answer, Question};
use crate::refusal::Resource;
use crate::timers::{Due, Timer};
use crate::{Broker, Discard, Message, Refusal, RefusalKind, Timestamp, Uptime, Value};

/// What never changes about a queue.
#[derive(Clone)]
pub(crate) struct Identity {
    pub id: Id,
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub spec: QueueSpec,
    /// The link that an exclusive queue belongs to.
    pub owner: Option<Id>,
}

impl Identity {
    /// Whether it survives a restart.
    pub(crate) fn is_stored(&self) -> bool {
        self.spec.durable && self.owner.is_none()
    }

    pub(crate) fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    pub(crate) fn refuse_if_stream(&self, what: &str) -> Result<(), Refusal> {
        if self.spec.queue_type() == QueueType::Stream {
            return Err(RefusalKind::NotImplemented
                .because(format_args!("{what} not supported by stream {}", self.resource())));
        }
        Ok(())
    }
}

/// When a queue may be deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Conditions {
    pub if_unused: bool,
    pub if_empty: bool,
    /// If it has gone unused for as long as its rules allow.
    pub if_expired: bool,
}

/// Handles compare by id, which is also the order in which queues are locked.
#[derive(Clone)]
pub(crate) struct QueueHandle(Arc<Shared>);

struct Shared {
    identity: Identity,
    kind: QueueType,
    shard: Arc<Shard>,
    /// A copy of [`Rules::may_refuse`], for routes.
    may_refuse: AtomicBool,
    guarded: Mutex<Guarded>,
    away: Option<Box<Away>>,
}

struct Guarded {
    queue: Queue,
    timers: Option<Box<QueueTimers>>,
}

/// A timer is set again only for an earlier time. One that fires too soon finds nothing to do.
#[derive(Default)]
struct QueueTimers {
    wall: Option<Timer>,
    steady: Option<Timer>,
}

/// A locked queue, between the start of a command and its end.
pub(super) struct Locked<'a> {
    handle: &'a QueueHandle,
    guarded: MutexGuard<'a, Guarded>,
    pub effects: Effects,
    resident: usize,
}

impl Locked<'_> {
    pub(super) fn run<T>(&mut self, command: impl FnOnce(&mut Queue, &mut Effects) -> T) -> T {
        command(&mut self.guarded.queue, &mut self.effects)
    }

    /// Lets the queue do what is due, and unlocks it. What the command enqueued must be in the
    /// log by now. Records go there under the lock, so a later read sees all that the queue knows.
    pub(super) fn finish(mut self, aftermath: &mut Aftermath) {
        let (handle, shard) = (self.handle, &self.handle.0.shard);
        let fetch = self.guarded.queue.advance(&mut self.effects);
        if self.effects.has_records() {
            let mut records = Records::default();
            self.effects.move_records_to(&mut records);
            aftermath.note(shard.log.append(&records).position);
        }
        self.guarded.queue.record(&self.effects, &shard.queue_totals);
        shard.account(self.resident, self.guarded.queue.resident());
        for &(reason, count) in &self.effects.discards {
            shard.discards.note(reason, count, handle.resource());
        }
        if let Some(due) = self.effects.deadline {
            handle.wake_at(due.into(), &mut self.guarded);
        }
        if let Some(due) = self.effects.timeout {
            handle.wake_at(due.into(), &mut self.guarded);
        }
        aftermath.take_over(handle, &self.guarded.queue, self.effects);
        drop(self.guarded);
        if let Some(Fetch { id, seqs, max_bytes }) = fetch {
            let (handle, start) = (handle.clone(), seqs.start);
            let done = Box::new(move |page: Page| {
                handle.report_damage(&page);
                _ = handle.run(|queue, effects| queue.finish_read(id, start, page, effects))
            });
            shard.log.read(Read { queue: id, seqs, max_bytes, done });
        }
    }
}

impl QueueHandle {
    pub(super) fn new(
        identity: Identity,
        stored: Stored,
        shard: Arc<Shard>,
        away: Option<Away>,
    ) -> Self {
        let mut queue = Queue::new(&identity, shard.clock.uptime());
        queue.recover(stored, shard.clock.now());
        let (kind, guarded) =
            (identity.spec.queue_type(), Mutex::new(Guarded { queue, timers: None }));
        Self(Arc::new(Shared {
            identity,
            kind,
            shard,
            may_refuse: AtomicBool::new(false),
            guarded,
            away: away.map(Box::new),
        }))
    }

    #[inline]
    pub(crate) fn away(&self) -> Option<&Away> {
        self.0.away.as_deref()
    }

    pub(super) fn kind(&self) -> QueueType {
        self.0.kind
    }

    /// Only for the catalogue. Whatever the rules then demand is left to a timer, since
    /// dead-lettering needs the catalogue too.
    pub(crate) fn set_rules(&self, rules: Arc<Rules>) {
        if self.away().is_some() {
            self.running_here().into_iter().for_each(|queue| queue.set_rules(rules.clone()));
        }
        let (mut guarded, now) = (self.0.guarded.lock(), self.0.shard.clock.uptime());
        self.0.may_refuse.store(rules.may_refuse(), atomic::Ordering::Relaxed);
        let queue = &mut guarded.queue;
        if rules.expires != queue.rules.expires {
            queue.last_used = now;
        }
        queue.next_timeout = queue.consumers.iter_mut().next().map(|_| now);
        let has_work = rules.expires.or(rules.max_age).is_some()
            || queue.counts().messages > 0
            || queue.waiting_dead_letters() > 0
            || queue.next_timeout.is_some();
        queue.rules = rules;
        if has_work && self.away().is_none() {
            self.wake_at(now.into(), &mut guarded);
        }
    }

    #[inline]
    pub(super) fn may_refuse(&self) -> bool {
        self.0.may_refuse.load(atomic::Ordering::Relaxed) || self.away().is_some_and(Away::is_down)
    }

    pub(crate) fn has_room(&self, count: u64, bytes: u64) -> bool {
        match self.away() {
            Some(away) => {
                matches!(away.ask(self, Question::HasRoom { count, bytes }), Ok(Answer::Yes))
            }
            None => self.inspect(|queue| queue.has_room(count, bytes)),
        }
    }

    /// For each lane, where its undelivered messages start.
    pub(crate) fn delivery_marks(&self) -> Vec<(Id, u64)> {
        self.0.guarded.lock().queue.delivery_marks()
    }

    /// A declaration, which counts as a use. The counts are zero for a queue that is away.
    pub(crate) fn renew(&self) -> QueueCounts {
        self.away().into_iter().for_each(|away| away.renew(self));
        let queue = &mut self.0.guarded.lock().queue;
        queue.last_used = self.0.shard.clock.uptime();
        queue.counts()
    }

    /// Looks at the queue without changing it.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Queue) -> T) -> T {
        look(&self.0.guarded.lock().queue)
    }

    pub(super) fn shard(&self) -> &Shard {
        &self.0.shard
    }

    /// The bell rings when there is something to collect, or for a get, when there is nothing.
    pub(crate) fn add_consumer(
        &self,
        bell: Bell,
        terms: Terms,
        first_serial: u64,
    ) -> Result<Seat, Refusal> {
        if let Some(away) = self.away() {
            return away.add_consumer(self, bell, terms, first_serial);
        }
        let add = |queue: &mut Queue, _: &mut Effects| {
            let is_taken = queue.consumers.is_exclusive()
                || (terms.spec.exclusive && queue.consumers.subscribers() > 0);
            if queue.is_deleted {
                Err(self.resource().not_found())
            } else if is_taken && !terms.is_get {
                Err(RefusalKind::AccessRefused
                    .because(format_args!("{} in exclusive use", self.resource())))
            } else {
                Ok(queue.add_consumer(bell, terms, first_serial))
            }
        };
        self.run(add).0
    }

    pub(crate) fn collect(&self, seat: Seat, limit: usize) -> (Collected, Position) {
        let now = || self.0.shard.clock.now();
        if let Some(collected) =
            self.with_proxy(seat, |it, cluster| it.collect(self, limit, now(), cluster))
        {
            return (collected, Position::default());
        }
        let (mut collected, position) =
            self.run(|queue, effects| queue.collect(seat, limit, effects));
        let deliveries = collected.deliveries.iter_mut();
        match self.0.kind {
            QueueType::Classic => {}
            QueueType::Quorum => deliveries.filter(|it| it.attempts > 0).for_each(|it| {
                it.message =
                    it.message.with_header("x-delivery-count", Value::Integer(it.attempts.into()));
            }),
            QueueType::Stream => deliveries.for_each(|it| {
                it.message =
                    it.message.with_header("x-stream-offset", Value::Integer(it.seq.cast_signed()));
            }),
        }
        (collected, position)
    }

    /// The messages that the consumer holds under those serials, unless settling them removes nothing.
    pub(crate) fn held(&self, seat: Seat, serials: Range<u64>) -> Vec<Message> {
        if let Some(held) = self.with_proxy(seat, |it, _| it.held(serials.clone())) {
            return held.into_iter().filter(|_| self.0.kind != QueueType::Stream).collect();
        }
        let mut guarded = self.0.guarded.lock();
        let held = guarded.queue.consumers.get(seat).unsettled().range(serials);
        held.filter(|_| self.0.kind != QueueType::Stream).map(|it| it.message.clone()).collect()
    }

    /// Deals the consumer nothing until it next collects.
    pub(crate) fn pause(&self, seat: Seat) {
        if self.with_proxy(seat, |it, cluster| it.put_back_and_ask_for(0, cluster)).is_none() {
            self.0.guarded.lock().queue.consumers.get(seat).pause();
        }
    }

    /// Deals the consumer nothing more. Returns whether the queue is now to be auto-deleted.
    pub(crate) fn cancel(&self, seat: Seat) -> (bool, Position) {
        if let Some(away) = self.away() {
            away.leave(seat, false);
            return Default::default();
        }
        self.run(|queue, effects| {
            queue.cancel(seat, effects.uptime);
            self.spec.auto_delete && queue.is_abandoned()
        })
    }

    /// As [`cancel`](Self::cancel), and requeues what the consumer holds and frees its seat.
    pub(crate) fn release(&self, seat: Seat) -> (bool, Position) {
        if let Some(away) = self.away() {
            away.leave(seat, true);
            return Default::default();
        }
        self.run(|queue, effects| {
            queue.cancel(seat, effects.uptime);
            queue.settle(seat, EVERY_SERIAL, Outcome::Requeue, effects);
            queue.consumers.remove(seat);
            self.spec.auto_delete && queue.is_abandoned()
        })
    }

    pub(crate) fn purge(&self) -> Result<(u64, Position), Refusal> {
        self.refuse_if_stream("queue.purge")?;
        match self.away() {
            Some(away) => Ok((away.count(self, Question::Purge)?.messages, Position::default())),
            None => Ok(self.run(Queue::purge)),
        }
    }

    /// Only for the catalogue, which logs `records` together with the queue's removal.
    pub(crate) fn delete(
        &self,
        conditions: Conditions,
        records: &mut Records,
    ) -> Result<QueueCounts, Refusal> {
        if let Some(away) = self.away() {
            let counts = away.delete(self, conditions)?;
            let was_deleted = std::mem::replace(&mut self.0.guarded.lock().queue.is_deleted, true);
            return if was_deleted { Err(self.resource().not_found()) } else { Ok(counts) };
        }
        let mut locked = self.lock_now();
        let (queue, now) = (&locked.guarded.queue, locked.effects.uptime);
        let counts = queue.counts();
        let messages = counts.messages + queue.waiting_dead_letters();
        let refuse = |why| {
            RefusalKind::PreconditionFailed.because(format_args!("{} {why}", self.resource()))
        };
        if queue.is_deleted {
            return Err(self.resource().not_found());
        } else if conditions.if_unused && counts.consumers > 0 {
            return Err(refuse("in use"));
        } else if conditions.if_expired && queue.lease_end().is_none_or(|end| end > now) {
            return Err(refuse("used again"));
        } else if conditions.if_empty && messages > 0 {
            return Err(refuse("not empty"));
        }
        if conditions.if_expired {
            locked.effects.count_discards(Discard::QueueExpired, messages);
        }
        locked.run(Queue::delete);
        locked.guarded.timers = None;
        locked.effects.move_records_to(records);
        let mut aftermath = Aftermath::default();
        locked.finish(&mut aftermath);
        aftermath.carry_out(&self.0.shard);
        Ok(counts)
    }

    fn report_damage(&self, page: &Page) {
        let damaged = page.messages.iter().filter(|(_, bytes)| !Message::is_whole(bytes)).count();
        if damaged > 0 {
            let event =
                "read damaged messages: each is delivered as a body, with the header x-damaged";
            self.0.shard.warnings.warn(event, damaged as u64, self.resource());
        }
    }

    fn lock_now(&self) -> Locked<'_> {
        let clock = &self.0.shard.clock;
        self.lock(clock.now(), clock.uptime())
    }

    pub(super) fn lock(&self, now: Timestamp, uptime: Uptime) -> Locked<'_> {
        let (mut guarded, effects) =
            (self.0.guarded.lock(), Effects::new(now, uptime, self.0.shard.memory()));
        guarded.queue.catch_up(now);
        Locked { handle: self, resident: guarded.queue.resident(), guarded, effects }
    }

    /// Runs a command that enqueues nothing. Returns where in the log it left its mark, if it did.
    pub(super) fn run<T>(
        &self,
        command: impl FnOnce(&mut Queue, &mut Effects) -> T,
    ) -> (T, Position) {
        let (mut locked, mut aftermath) = (self.lock_now(), Aftermath::default());
        let result = locked.run(command);
        locked.finish(&mut aftermath);
        (result, aftermath.carry_out(&self.0.shard))
    }

    /// As [`run`](Self::run), for a caller that has the catalogue locked.
    pub(super) fn run_under_catalog(&self, command: impl FnOnce(&mut Queue, &mut Effects)) {
        let (mut locked, mut aftermath) = (self.lock_now(), Aftermath::default());
        locked.run(command);
        locked.finish(&mut aftermath);
        aftermath.carry_out_or_defer(&self.0.shard);
    }

    fn wake_at(&self, due: Due, guarded: &mut Guarded) {
        let timers = guarded.timers.get_or_insert_default();
        let timer = match due {
            Due::Wall(_) => &mut timers.wall,
            Due::Steady(_) => &mut timers.steady,
        };
        if timer.as_ref().is_none_or(|timer| due < timer.due()) {
            let shared = Arc::downgrade(&self.0);
            let wake = move |broker: &Arc<Broker>| {
                if let Some(handle) = shared.upgrade().map(Self) {
                    // Every command asks anew for the timers that the queue needs.
                    handle.0.guarded.lock().timers = None;
                    handle.run(|queue, effects| {
                        if let Some(backlog) = queue.backlog() {
                            backlog.check_routes(broker.catalog.generation(), effects.uptime);
                        }
                    });
                }
            };
            *timer = Some(self.0.shard.timers.set(due, wake));
        }
    }
}

impl Deref for QueueHandle {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0.identity
    }
}

impl PartialEq for QueueHandle {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for QueueHandle {}

impl PartialOrd for QueueHandle {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for QueueHandle {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}
