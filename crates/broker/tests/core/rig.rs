//! A broker in one thread. Nothing happens in the background until the test says so.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use ferrymq_access::Principal;
use ferrymq_broker::{
    BindingSpec, Broker, BrokerSetup, Gateway, PublishOutcome, Settings, Topology,
};
use ferrymq_catalog::DestinationName;
use ferrymq_message::codec::Cursor;
use ferrymq_message::{
    Address, Draft, Message, Properties, Refusal, Table, TableBuf, Timestamp, Value,
};
use ferrymq_queue::{
    ApplyTo, ConsumerId, ConsumerSpec, Delivery, Outcome, PeekScope, Policy, PolicyKind, QueueInfo,
    QueueSpec,
};
use ferrymq_store::disk::SimulatedDisk;
use ferrymq_store::{
    Appended, EntryKind, EntryRead, LocalLog, Log, OnCommit, Opened, Position, Read, Record,
    Records, Store, Workers,
};
use ferrymq_task::{Clock, Uptime, poll_once};

pub(crate) type Fields<'a> = &'a [(&'a str, Value<'a>)];

pub(crate) const QUORUM: (&str, Value) = ("x-queue-type", Value::Text(b"quorum"));
/// Arguments that send dead letters to the queue `dead`.
pub(crate) const TO_DEAD: [(&str, Value); 2] = [
    ("x-dead-letter-exchange", Value::Text(b"")),
    ("x-dead-letter-routing-key", Value::Text(b"dead")),
];

const START: u64 = 1_800_000_000_000;
/// A queue from which nothing is taken is surely idle after this many milliseconds.
pub(crate) const IDLE: u64 = 2000;

#[derive(Default)]
struct SetClock {
    wall: AtomicU64,
    steady: AtomicU64,
}

impl Clock for SetClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.wall.load(Ordering::Relaxed))
    }

    fn uptime(&self) -> Uptime {
        Uptime(self.steady.load(Ordering::Relaxed))
    }
}

/// The store, with its reads, its enqueue records and the bytes of its appends counted.
struct CountingLog {
    store: Arc<Store>,
    reads: AtomicU64,
    enqueues: AtomicU64,
    bytes: AtomicU64,
    panics_at_next_read: AtomicBool,
    /// While this is set, pages that have been read wait here.
    late_pages: Arc<Mutex<Option<Vec<Callback>>>>,
}

type Callback = Box<dyn FnOnce() + Send>;

impl Log for CountingLog {
    fn append(&self, records: &Records) -> Appended {
        self.bytes.fetch_add(records.as_bytes().len() as u64, Ordering::Relaxed);
        let mut input = Cursor::new(records.as_bytes());
        while !input.is_empty() {
            if let Record::Enqueue { .. } = Record::decode(&mut input).unwrap() {
                self.enqueues.fetch_add(1, Ordering::Relaxed);
            }
        }
        self.store.append(records)
    }

    fn committed(&self) -> Position {
        self.store.committed()
    }

    fn on_commit(&self, position: Position, done: OnCommit) {
        self.store.on_commit(position, done);
    }

    fn read(&self, Read { queue, seqs, max_bytes, done }: Read) {
        assert!(!self.panics_at_next_read.swap(false, Ordering::Relaxed), "planted");
        self.reads.fetch_add(1, Ordering::Relaxed);
        let late_pages = self.late_pages.clone();
        let done = Box::new(move |page| {
            if let Some(late) = &mut *late_pages.lock().unwrap() {
                return late.push(Box::new(|| done(page)));
            }
            done(page);
        });
        self.store.read(Read { queue, seqs, max_bytes, done });
    }
}

impl LocalLog for CountingLog {
    fn read_entries(&self, read: EntryRead) {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.store.read_entries(read);
    }
}

pub(crate) struct Rig {
    pub gateway: Gateway,
    pub disk: SimulatedDisk,
    pub broker: Arc<Broker>,
    clock: Arc<SetClock>,
    log: Arc<CountingLog>,
    workers: Workers,
    budget: Option<usize>,
}

/// What is left waiting in an open store refers to its queues, and they to the store.
impl Drop for Rig {
    fn drop(&mut self) {
        self.gateway = open_gateway(&self.broker);
        self.log.store.close();
        _ = self.workers.run_until_idle();
    }
}

/// On one machine no call waits, unless it reads the disk.
pub(crate) fn at_once<T>(call: impl Future<Output = T>) -> T {
    poll_once(&mut Box::pin(call), Waker::noop()).expect("the call has had to wait")
}

pub(crate) fn table(fields: Fields) -> TableBuf {
    fields.iter().copied().collect()
}

/// The number that a test's message has at the start of its body.
pub(crate) fn number(message: &Message) -> u64 {
    u64::from_be_bytes(*message.body().first_chunk().unwrap())
}

pub(crate) fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|it| number(&it.message)).collect()
}

pub(crate) fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(Properties::PERSISTENT), ..Properties::default() }
}

fn open_gateway(broker: &Arc<Broker>) -> Gateway {
    Gateway::for_request(broker, Principal::operator(), "/", "test", Arc::default()).unwrap()
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::boot(SimulatedDisk::default(), START)
    }

    /// A broker with so many bytes for messages in memory, after a restart too.
    pub(crate) fn with_budget(bytes: usize) -> Self {
        Self::boot_with_budget(SimulatedDisk::default(), START, Some(bytes))
    }

    pub(crate) fn boot(disk: SimulatedDisk, now: u64) -> Self {
        Self::boot_with_budget(disk, now, None)
    }

    fn boot_with_budget(disk: SimulatedDisk, now: u64, budget: Option<usize>) -> Self {
        let settings = ferrymq_store::Settings { segment_bytes: 1 << 20 };
        let Opened { store, replay, workers } =
            Store::open(Arc::new(disk.clone()), settings).unwrap();
        let log = Arc::new(CountingLog {
            store,
            reads: AtomicU64::new(0),
            enqueues: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            panics_at_next_read: AtomicBool::new(false),
            late_pages: Arc::default(),
        });
        let clock = Arc::new(SetClock { wall: now.into(), ..SetClock::default() });
        let secret = std::array::from_fn(|index| now.to_be_bytes()[index % 8]);
        let (broker, _) = Broker::open(
            BrokerSetup {
                settings: Settings::default(),
                log: log.clone(),
                clock: clock.clone(),
                secret,
            },
            replay,
        )
        .unwrap();
        if let Some(bytes) = budget {
            broker.context.memory.set_limit(bytes);
        }
        let mut rig =
            Self { gateway: open_gateway(&broker), disk, broker, clock, log, workers, budget };
        rig.work();
        rig
    }

    /// A power cut, once all that was done is synced.
    pub(crate) fn crash(&mut self) {
        self.work();
        self.log.on_commit(self.log.append(&Records::default()).position, Box::new(drop));
        self.work();
        *self = Self::boot_with_budget(
            self.disk.after_power_cut(self.now()),
            self.now() + 1,
            self.budget,
        );
    }

    /// A clean stop and start.
    pub(crate) fn restart(&mut self) {
        self.gateway = open_gateway(&self.broker);
        self.work();
        self.broker.close();
        self.crash();
    }

    pub(crate) fn now(&self) -> u64 {
        self.clock.now().0
    }

    /// Writes to the log behind the broker's back.
    pub(crate) fn append(&self, records: &Records) {
        self.log.append(records);
    }

    pub(crate) fn reads(&self) -> u64 {
        self.log.reads.load(Ordering::Relaxed)
    }

    pub(crate) fn panic_at_next_read(&self) {
        self.log.panics_at_next_read.store(true, Ordering::Relaxed);
    }

    pub(crate) fn enqueue_records(&self) -> u64 {
        self.log.enqueues.load(Ordering::Relaxed)
    }

    /// How much of the budget is in use.
    pub(crate) fn memory(&self) -> usize {
        self.broker.context.memory.used()
    }

    /// Pages are still read, but reach nobody until they are [released](Self::release_pages).
    pub(crate) fn delay_pages(&self) {
        *self.log.late_pages.lock().unwrap() = Some(Vec::new());
    }

    pub(crate) fn release_pages(&self) {
        let late = self.log.late_pages.lock().unwrap().take();
        for deliver in late.into_iter().flatten() {
            deliver();
        }
    }

    /// Lets the queues go idle, with no deadline coming nearer.
    pub(crate) fn idle(&mut self) {
        self.work();
        self.clock.steady.fetch_add(IDLE, Ordering::Relaxed);
        self.work();
    }

    /// Lets the disk catch up, and runs no timer.
    pub(crate) fn work_on_disk(&mut self) {
        self.gateway.flush();
        self.workers.run_until_idle().unwrap();
    }

    /// How much has been appended to the log since the last start.
    pub(crate) fn logged_bytes(&self) -> u64 {
        self.log.bytes.load(Ordering::Relaxed)
    }

    /// The keys of the entries of that kind that a start would find.
    pub(crate) fn entry_keys(&mut self, kind: EntryKind) -> Vec<Vec<u8>> {
        self.work();
        let opened = Store::open(Arc::new(self.disk.copy()), Default::default());
        let keys = opened.unwrap().replay.entries.map(|entry| entry.unwrap().0);
        keys.filter(|key| key[0] == kind as u8).collect()
    }

    pub(crate) fn try_work(&mut self) -> ferrymq_store::Result<()> {
        self.gateway.flush();
        self.workers.run_until_idle()?;
        while self.broker.timers.run_next() {
            self.workers.run_until_idle()?;
        }
        Ok(())
    }

    /// Lets the disk and the timers catch up.
    pub(crate) fn work(&mut self) {
        self.try_work().unwrap();
    }

    /// Moves the clock to the next timer, or to `limit` if that comes first, and works.
    pub(crate) fn step_towards(&mut self, limit: u64) {
        self.work();
        let wait = self.broker.timers.time_to_next(Waker::noop()).unwrap_or(Duration::MAX);
        self.jump(wait.min(Duration::from_millis(limit - self.now())).as_millis() as u64);
        self.work();
    }

    /// Moves the clock, and lets nothing notice yet.
    pub(crate) fn jump(&self, millis: u64) {
        self.clock.wall.fetch_add(millis, Ordering::Relaxed);
        self.clock.steady.fetch_add(millis, Ordering::Relaxed);
    }

    /// Sets the wall clock, as an operator does, while no time passes.
    pub(crate) fn set_wall_clock(&mut self, now: u64) {
        self.clock.wall.store(now, Ordering::Relaxed);
        self.work();
    }

    pub(crate) fn pass(&mut self, millis: u64) {
        let end = self.now() + millis;
        while self.now() < end {
            self.step_towards(end);
        }
    }

    pub(crate) fn topology<T>(&mut self, change: impl FnOnce(&mut Topology) -> T + Clone) -> T {
        at_once(self.gateway.topology(|it| Ok::<_, Refusal>(change(it)))).unwrap()
    }

    pub(crate) fn declare(&mut self, queue: &str, arguments: Fields) {
        let spec = QueueSpec { durable: true, arguments: table(arguments), ..QueueSpec::default() };
        self.topology(|topology| topology.declare_queue(queue, spec)).unwrap();
    }

    pub(crate) fn bind(&mut self, source: &str, key: &str, queue: &str) {
        let (destination, arguments) = (DestinationName::Queue(queue), Table::default());
        let binding = BindingSpec { source, destination, key, arguments };
        self.topology(|topology| topology.bind(binding)).unwrap();
    }

    pub(crate) fn set_policy(&mut self, pattern: &str, definition: Fields) {
        let definition = table(definition);
        let policy =
            Policy::new(PolicyKind::Ordinary, "p", pattern, ApplyTo::All, 0, definition.as_table());
        self.topology(|topology| topology.set_policy(policy.unwrap())).unwrap();
    }

    pub(crate) fn info(&self, queue: &str) -> QueueInfo {
        self.broker.catalog.queue("/", queue).unwrap()
    }

    pub(crate) fn publish(
        &mut self,
        [exchange, key]: [&str; 2],
        number: u64,
        size: usize,
        properties: Properties,
    ) -> PublishOutcome {
        let mut body = number.to_be_bytes().to_vec();
        body.resize(size.max(8), 0);
        let address = Address::Exchange { name: exchange.as_bytes(), key: key.as_bytes() };
        self.gateway
            .publish(&Draft {
                address,
                properties: &properties.to_vec(),
                has_text_headers: false,
                jms: &[],
                body: &body,
            })
            .unwrap()
    }

    /// Persistent messages of `size` bytes, each in a batch of its own.
    pub(crate) fn fill(&mut self, queue: &str, numbers: Range<u64>, size: usize) {
        for number in numbers {
            self.publish(["", queue], number, size, persistent());
            self.gateway.flush();
        }
        self.work();
    }

    pub(crate) fn depth(&mut self, queue: &str) -> u64 {
        self.work();
        at_once(self.gateway.declare_queue_passive(queue)).unwrap().messages
    }

    /// A consumer that acknowledges, and is dealt nothing between two [pulls](Self::pull).
    pub(crate) fn consume(&mut self, queue: &str, arguments: Fields) -> ConsumerId {
        let spec =
            ConsumerSpec { acknowledges: true, prefetch: u32::MAX, ..ConsumerSpec::default() };
        let consumer =
            at_once(self.gateway.consume(queue, b"", spec, table(arguments).as_table())).unwrap();
        self.gateway.collect(consumer, 0);
        consumer
    }

    /// Up to `limit` deliveries, with the serial of the first.
    pub(crate) fn pull(&mut self, consumer: ConsumerId, limit: usize) -> (u64, Vec<Delivery>) {
        let first = self.gateway.collect(consumer, limit);
        let mut deliveries = first.deliveries.into_vec();
        loop {
            self.work();
            let more =
                self.gateway.collect(consumer, limit - deliveries.len()).deliveries.into_vec();
            if more.is_empty() {
                self.gateway.collect(consumer, 0);
                return (first.first_serial, deliveries);
            }
            deliveries.extend(more);
        }
    }

    /// Takes all that is ready, and gives it this outcome.
    pub(crate) fn settle_all(&mut self, queue: &str, outcome: Outcome) {
        let consumer = self.consume(queue, &[]);
        let (first, deliveries) = self.pull(consumer, u32::MAX as usize);
        self.gateway.settle(consumer, first..first + deliveries.len() as u64, outcome);
        self.gateway.close_consumer(consumer);
        self.work();
    }

    /// Looks at all that is ready.
    pub(crate) fn peek(&mut self, queue: &str) -> Vec<Delivery> {
        self.peek_at(queue, PeekScope::Ready)
    }

    pub(crate) fn peek_at(&mut self, queue: &str, scope: PeekScope) -> Vec<Delivery> {
        let (mut seen, mut place) = (Vec::new(), self.gateway.peek(queue, scope).ok());
        while let Some(peek) = place {
            let mut reading = Box::pin(peek.read());
            let (page, rest) = poll_once(&mut reading, Waker::noop()).unwrap_or_else(|| {
                self.work();
                at_once(reading)
            });
            seen.extend(page);
            place = rest;
        }
        seen
    }

    /// Takes all that is ready.
    pub(crate) fn drain(&mut self, queue: &str) -> Vec<Delivery> {
        let consumer =
            at_once(self.gateway.consume(queue, b"", ConsumerSpec::default(), Table::default()))
                .unwrap();
        let (_, deliveries) = self.pull(consumer, usize::MAX);
        self.gateway.close_consumer(consumer);
        deliveries
    }
}
