//! A gateway's cached routes, and what takes the catalogue's write lock.

use std::sync::Arc;

use ferrymq_access::{Permissions, Principal, TopicPermissions};
use ferrymq_broker::{BindingSpec, Gateway, PublishOutcome, TapReader, TapSpec, TraceScope};
use ferrymq_catalog::{DestinationName, ExchangeKind, ExchangeSpec, TapMode, User, VhostSpec};
use ferrymq_message::{
    Address, Draft, MqttPublish, Properties, Qos, RefusalKind, Table, TableBuf, Value, topic,
};
use ferrymq_queue::{DeleteConditions, PolicyKind, QueueSpec, Stat};

use crate::rig::{Fields, Rig, at_once, table};

const QUEUES: [&str; 4] = ["a", "a.b", "b", "q"];
const EXCHANGES: [&str; 6] = ["amq.topic", "amq.topic", "amq.direct", "x", "y", ""];
const USER: &str = "guest";

fn gateway_of(rig: &Rig, user: &str, vhost: &str) -> Gateway {
    let principal = Principal::account(user.into());
    Gateway::for_request(&rig.broker, principal, vhost, "test", Arc::default()).unwrap()
}

fn draft<'a>(address: Address<'a>, properties: &'a [u8]) -> Draft<'a> {
    Draft { address, properties, has_text_headers: false, jms: &[], body: &[0; 8] }
}

fn by_key<'a>(exchange: &'a str, key: &'a str) -> Address<'a> {
    Address::Exchange { name: exchange.as_bytes(), key: key.as_bytes() }
}

fn by_topic(topic: &str) -> Address<'_> {
    Address::Mqtt(MqttPublish { topic, qos: Qos::AtMostOnce, retain: false, properties: &[] })
}

fn exchange_spec(kind: ExchangeKind, arguments: Fields) -> ExchangeSpec {
    let arguments = table(arguments);
    ExchangeSpec { kind, durable: true, auto_delete: false, internal: false, arguments }
}

fn to_queue<'a>(source: &'a str, key: &'a str, queue: &'a str) -> BindingSpec<'a> {
    let destination = DestinationName::Queue(queue);
    BindingSpec { source, destination, key, arguments: Table::default() }
}

fn set_write_permission(rig: &Rig, vhost: &str, user: &str, write: &str) {
    let admin = rig.broker.administer(&Principal::operator()).unwrap();
    let permissions = Permissions::new([".*", write, ".*"]).unwrap();
    at_once(admin.set_permissions(vhost, user, Some(permissions))).unwrap();
}

/// All that can be seen of one publication.
#[derive(Debug, PartialEq)]
struct Seen {
    outcome: Result<PublishOutcome, RefusalKind>,
    queues: Vec<&'static str>,
    tapped: usize,
}

struct History {
    rig: Rig,
    rng: fastrand::Rng,
    binder: Gateway,
    tap: Option<TapReader>,
    bindings: Vec<(&'static str, DestinationName<'static>, String, TableBuf)>,
}

impl History {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn words(&mut self, choices: &[&str], separator: &str) -> String {
        Vec::from_iter((0..self.rng.usize(1..=2)).map(|_| self.pick(choices))).join(separator)
    }

    /// Many of the changes are refused, as when a binding's queue is not there.
    fn change(&mut self) {
        let queue = self.pick(&QUEUES);
        let exchange = self.pick(&["x", "y"]);
        match self.rng.u8(..24) {
            0..=3 => _ = at_once(self.binder.declare_queue(queue, QueueSpec::default())),
            4 => _ = at_once(self.binder.delete_queue(queue, DeleteConditions::default())),
            5..=7 => {
                let kind = self.pick(&ExchangeKind::ALL[..5]);
                let alternate = [("alternate-exchange", Value::text(self.pick(&["x", "y"])))];
                let spec = exchange_spec(kind, &alternate[..self.rng.usize(..=1)]);
                _ = at_once(self.binder.declare_exchange(exchange, spec));
            }
            8 => _ = self.rig.topology(|it| it.delete_exchange(exchange, false)),
            9..=15 => self.bind(),
            16..=19 if !self.bindings.is_empty() => {
                let at = self.rng.usize(..self.bindings.len());
                let (source, destination, key, arguments) = self.bindings.swap_remove(at);
                let arguments = arguments.as_table();
                let spec = BindingSpec { source, destination, key: &key, arguments };
                _ = self.rig.topology(|it| it.unbind(spec));
            }
            20 => {
                let write = self.pick(&[".*", ".*", "^amq"]);
                set_write_permission(&self.rig, "/", USER, write);
            }
            21 => {
                let patterns = [self.pick(&[".*", "^a"]), self.pick(&[".*", "^[a#*]$"])];
                let permissions = self.rng.bool().then(|| TopicPermissions::new(patterns).unwrap());
                let exchange = self.pick(&["amq.topic", "x"]);
                let admin = self.rig.broker.administer(&Principal::operator()).unwrap();
                at_once(admin.set_topic_permissions("/", USER, exchange, permissions)).unwrap();
            }
            22 => match self.rng.u8(..3) {
                0 => self.rig.set_policy("^amq", &[("alternate-exchange", Value::text(exchange))]),
                1 => {
                    let overflow = ("overflow", Value::text("reject-publish"));
                    self.rig.set_policy("^q$", &[("max-length", Value::Integer(0)), overflow]);
                }
                _ => _ = self.rig.topology(|it| it.clear_policy(PolicyKind::Ordinary, "p")),
            },
            _ => {
                let watch = TapSpec { exchange: None, pattern: "a.#", mode: TapMode::Sampled };
                self.tap = self.rng.bool().then(|| self.binder.tap(watch).unwrap());
            }
        }
    }

    fn bind(&mut self) {
        let source = self.pick(&EXCHANGES);
        let destination = match self.rng.u8(..4) {
            0 => DestinationName::Exchange(self.pick(&EXCHANGES)),
            _ => DestinationName::Queue(self.pick(&QUEUES)),
        };
        let mut key = self.words(&["a", "b", "1", "a/b", "*", "#"], ".");
        let mut arguments = TableBuf::default();
        match self.rng.u8(..8) {
            0 | 1 => {
                let filter = self.words(&["a", "b", "a.b", "+", "#"], "/");
                arguments.push("x-mqtt-filter", Value::text(&filter));
                key = topic::to_key(&filter);
            }
            2 => arguments.push("x-selector", Value::text(self.pick(&["n = 1", "n > 1"]))),
            3 => arguments.push("n", Value::Integer(1)),
            _ => {}
        }
        let spec = BindingSpec { source, destination, key: &key, arguments: arguments.as_table() };
        if at_once(self.binder.bind(spec)).is_ok() {
            self.bindings.push((source, destination, key, arguments));
        }
    }

    fn publish(&self, gateway: &mut Gateway, draft: &Draft) -> Seen {
        let depth =
            |name| self.rig.broker.catalog.queue("/", name).map(|it| it.stats[Stat::Ready].value);
        let before = QUEUES.map(depth);
        let outcome = gateway.publish(draft).map_err(|refusal| refusal.kind);
        gateway.flush();
        let grown = QUEUES.into_iter().zip(before).filter(|(name, it)| depth(name) != *it);
        // The tap starts a new sample.
        self.rig.jump(10_000);
        let tapped = self.tap.as_ref().map_or(0, |it| it.take().map_or(0, |it| it.seen.len()));
        Seen { outcome, queues: grown.map(|(name, _)| name).collect(), tapped }
    }
}

#[test]
fn a_cached_route_is_always_the_same_as_a_fresh_one() {
    let mut published = 0;
    let mut routed = 0;
    let mut misses = 0;
    for seed in 0..6 {
        let rig = Rig::new();
        let mut cached = gateway_of(&rig, USER, "/");
        let binder = gateway_of(&rig, USER, "/");
        let rng = fastrand::Rng::with_seed(seed);
        let mut history = History { rig, rng, binder, tap: None, bindings: Vec::new() };
        for step in 0..300 {
            history.change();
            for _ in 0..12 {
                let exchange = history.pick(&EXCHANGES);
                let key = history.pick(&["a", "b", "a.b", "a/b", "b.a"]);
                let address = match history.rng.u8(..4) {
                    0 => by_topic(key),
                    _ => by_key(exchange, key),
                };
                let headers = table(&[("n", Value::Integer(history.rng.i64(1..=2)))]);
                let properties =
                    Properties { headers: Some(headers.as_table()), ..Properties::default() };
                let properties = properties.to_vec();
                let draft = draft(address, &properties);
                let mut fresh = gateway_of(&history.rig, USER, "/");
                let expected = history.publish(&mut fresh, &draft);
                assert_eq!(history.publish(&mut cached, &draft), expected, "{seed}, {step}");
                if expected.outcome == Ok(PublishOutcome::Routed) {
                    // An explanation tries every selector, and uses no index of them.
                    let scope = TraceScope { max_matches: 1, max_misses: 1, toward: None };
                    let trace = fresh.explain(&draft, scope).unwrap().trace;
                    let mut explained: Vec<Box<str>> =
                        trace.queues.names().map(Into::into).collect();
                    explained.sort();
                    assert!(explained.iter().map(|it| &**it).eq(expected.queues), "{seed}, {step}");
                    routed += 1;
                }
                published += 1;
            }
        }
        misses += cached.route_cache_misses();
    }
    assert!(routed > published / 10 && misses < published * 2 / 3, "{routed}, {misses}");
}

#[test]
fn a_change_outdates_only_the_routes_that_it_can_affect() {
    let mut rig = Rig::new();
    let broker = rig.broker.clone();
    let admin = broker.administer(&Principal::operator()).unwrap();
    rig.declare("q", &[]);
    rig.bind("amq.topic", "news.#", "q");
    let mut publisher = gateway_of(&rig, USER, "/");
    let properties = Properties::default().to_vec();
    let mut misses = || {
        publisher.publish(&draft(by_key("amq.topic", "news.sport"), &properties)).unwrap();
        publisher.route_cache_misses()
    };
    assert_eq!(misses(), 1);

    at_once(admin.put_vhost("other", |_| Ok(VhostSpec::default()))).unwrap();
    at_once(admin.put_user("ann", |_| Ok(User::default()))).unwrap();
    set_write_permission(&rig, "/", "ann", ".*");
    set_write_permission(&rig, "other", USER, ".*");
    let mut elsewhere = gateway_of(&rig, USER, "other");
    at_once(elsewhere.declare_bound_queue(QueueSpec::default(), to_queue("amq.topic", "#", "q")))
        .unwrap();
    rig.declare("news.sport", &[]);
    at_once(rig.gateway.declare_exchange("x", exchange_spec(ExchangeKind::Topic, &[]))).unwrap();
    for source in ["x", "amq.fanout", "amq.direct"] {
        rig.bind(source, "news.sport", "q");
    }
    for key in ["news", "news.weather", "news.sport.golf.*", "new.#", "devices.1.#"] {
        rig.bind("amq.topic", key, "q");
    }
    assert_eq!(misses(), 1);

    for (count, key) in (2..).zip(["news.sport", "news.*", "#", "news.sport.#"]) {
        rig.bind("amq.topic", key, "news.sport");
        assert_eq!([misses(), misses()], [count; 2], "{key}");
    }
}

#[test]
fn a_route_that_grows_in_a_full_cache_takes_the_place_of_the_others() {
    let mut rig = Rig::new();
    let topics = ["small".to_owned(), "a".repeat(60_000), "b".repeat(60_000), "c".repeat(60_000)];
    let properties = Properties::default().to_vec();
    let publish = |rig: &mut Rig, topic| {
        let outcome = rig.gateway.publish(&draft(by_topic(topic), &properties)).unwrap();
        (outcome, rig.gateway.route_cache_misses())
    };
    for (misses, topic) in (1..).zip(&topics) {
        assert_eq!(publish(&mut rig, topic), (PublishOutcome::Unroutable, misses));
    }
    rig.declare("q", &[]);
    rig.bind("amq.topic", "small", "q");
    assert_eq!(publish(&mut rig, &topics[0]), (PublishOutcome::Routed, 5));
    assert_eq!(publish(&mut rig, &topics[1]), (PublishOutcome::Unroutable, 6));
    assert_eq!(publish(&mut rig, &topics[0]), (PublishOutcome::Routed, 6));
}

#[test]
fn a_declaration_that_changes_nothing_takes_no_write_lock() {
    let rig = Rig::new();
    let mut gateway = gateway_of(&rig, USER, "/");
    let mut declare_all = || {
        let spec = QueueSpec { durable: true, ..QueueSpec::default() };
        at_once(gateway.declare_exchange("x", exchange_spec(ExchangeKind::Topic, &[]))).unwrap();
        at_once(gateway.declare_queue("a", spec.clone())).unwrap();
        at_once(gateway.declare_named_queue("b", spec.clone())).unwrap();
        at_once(gateway.bind(to_queue("x", "key", "a"))).unwrap();
        at_once(gateway.declare_bound_queue(spec, to_queue("x", "key", "c"))).unwrap();
        at_once(gateway.declare_queue_passive("a")).unwrap();
        at_once(gateway.declare_queue_passive("absent")).unwrap_err();
        at_once(gateway.view_topology(|view| view.check_exchange("x"))).unwrap();
        rig.broker.catalog.write_locks()
    };
    let before = rig.broker.catalog.write_locks();
    assert_eq!([declare_all(), declare_all()], [before + 5; 2]);
}

#[test]
fn a_repeated_declaration_is_not_acknowledged_before_the_first_is_synced() {
    let mut rig = Rig::new();
    let mut second = gateway_of(&rig, USER, "/");
    rig.declare("q", &[]);
    at_once(second.declare_queue("q", QueueSpec { durable: true, ..QueueSpec::default() }))
        .unwrap();
    let ticket = second.ticket();
    second.flush();
    assert!(second.last_safe() < ticket);
    rig.work();
    assert!(second.last_safe() >= ticket);
}

#[test]
fn a_policy_reaches_many_queues_and_their_virtual_host_goes_in_several_edits() {
    const COUNT: usize = 2500;
    let mut rig = Rig::new();
    for n in 0..COUNT {
        rig.declare(&format!("q{n}"), &[]);
        rig.bind("amq.fanout", "", &format!("q{n}"));
    }
    rig.set_policy("^q", &[("max-length", Value::Integer(5))]);
    let broker = rig.broker.clone();
    let with_policy =
        broker.catalog.iter_queues("/").filter(|it| it.rules.policies.ordinary.is_some());
    assert_eq!([with_policy.count(), broker.catalog.iter_bindings("/").count()], [COUNT; 2]);

    let admin = broker.administer(&Principal::operator()).unwrap();
    let mut deleting = Box::pin(admin.delete_vhost("/"));
    let mut left = Vec::new();
    while ferrymq_task::poll_once(&mut deleting, std::task::Waker::noop()).is_none() {
        left.push(broker.catalog.iter_queues("/").count());
        rig.work();
    }
    assert_eq!(left, [COUNT - 1024, COUNT - 2048]);
    assert!(broker.catalog.vhost("/").is_none());
    assert_eq!(broker.catalog.read().queues.values().count(), 0);
    // The rig needs the virtual host for its own end.
    at_once(admin.put_vhost("/", |_| Ok(VhostSpec::default()))).unwrap();
}
