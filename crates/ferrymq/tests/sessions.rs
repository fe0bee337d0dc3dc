//! What no test through a socket can see: that an acknowledgement waits for its sync, who is
//! refused for their address, and that no input panics a session.

mod panics;
#[expect(dead_code, reason = "the simulation uses the rest")]
mod support;

use ferrymq_broker::{BindingSpec, Settings};
use ferrymq_catalog::DestinationName;
use ferrymq_login::LoginSettings;
use ferrymq_message::Table;
use ferrymq_queue::QueueSpec;
use support::Protocol::{self, Amqp, Mqtt, Stomp};
use support::{
    LOOPBACK, MQTT_HELLO, Machine, STOMP_HELLO, amqp_frame, amqp_hello, amqp_method, at_once,
    ums_post,
};

/// A machine with a durable queue `q`, bound to the topic `t`.
fn machine() -> Machine {
    let mut machine = Machine::new(Settings::default());
    let binding = BindingSpec {
        source: "amq.topic",
        destination: DestinationName::Queue("q"),
        key: "t",
        arguments: Table::default(),
    };
    let spec = QueueSpec { durable: true, ..QueueSpec::default() };
    at_once(machine.gateway().topology(|topology| topology.declare_bound_queue(spec, binding)))
        .unwrap();
    machine.sync();
    machine
}

fn depth(machine: &Machine, queue: &str) -> u64 {
    at_once(machine.gateway().declare_queue_passive(queue)).unwrap().messages
}

fn amqp_publish() -> Vec<u8> {
    let header = amqp_frame(2, 1, b"\0\x3c\0\0\0\0\0\0\0\0\0\x01\x10\0\x02");
    [amqp_method(1, [60, 40], b"\0\0\0\x01q\0"), header, amqp_frame(3, 1, b"m")].concat()
}

/// A request for something durable.
struct Case {
    name: &'static str,
    protocol: Protocol,
    hello: Vec<u8>,
    request: Vec<u8>,
    acknowledgement: Vec<u8>,
    /// A queue that is there afterwards, and its depth.
    outcome: (&'static str, u64),
}

fn cases() -> Vec<Case> {
    let case = |name, protocol, hello: &[u8], request: &[u8], acknowledgement: &[u8]| {
        let (hello, request, acknowledgement) =
            (hello.into(), request.into(), acknowledgement.into());
        Case { name, protocol, hello, request, acknowledgement, outcome: ("q", 1) }
    };
    let method = |id, fields: &[u8]| amqp_method(1, id, fields);
    let confirming = [amqp_hello(), method([85, 10], b"\0")].concat();
    let transactional = [amqp_hello(), method([90, 10], b"")].concat();
    let commit = [amqp_publish(), method([90, 20], b"")].concat();
    let declare = method([50, 10], b"\0\0\x01n\x02\0\0\0\0");
    let declare_ok = method([50, 11], b"\x01n\0\0\0\0\0\0\0\0");
    let send = b"SEND\ndestination:q\npersistent:true\nreceipt:1\n\n\0";
    let transaction = b"BEGIN\ntransaction:t\n\n\0\
        SEND\ndestination:q\npersistent:true\ntransaction:t\n\n\0\
        COMMIT\ntransaction:t\nreceipt:1\n\n\0";
    let receipt = b"RECEIPT\nreceipt-id:1\n\n\0\n";
    let subscribe = case(
        "subscribe",
        Mqtt,
        MQTT_HELLO,
        b"\x82\x07\0\x07\0\0\x01t\x01",
        b"\x90\x04\0\x07\0\x01",
    );
    vec![
        case(
            "confirm",
            Amqp,
            &confirming,
            &amqp_publish(),
            &method([60, 80], b"\0\0\0\0\0\0\0\x01\0"),
        ),
        case("tx.commit", Amqp, &transactional, &commit, &method([90, 21], b"")),
        Case { outcome: ("n", 0), ..case("declare", Amqp, &amqp_hello(), &declare, &declare_ok) },
        case("SEND", Stomp, STOMP_HELLO, send, receipt),
        case("COMMIT", Stomp, STOMP_HELLO, transaction, receipt),
        case("QoS 1", Mqtt, MQTT_HELLO, b"\x32\x06\0\x01t\0\x07\0", b"\x40\x02\0\x07"),
        case("QoS 2", Mqtt, MQTT_HELLO, b"\x34\x06\0\x01t\0\x07\0", b"\x50\x02\0\x07"),
        Case { outcome: ("mqtt-subscription-cqos1", 0), ..subscribe },
    ]
}

#[test]
fn an_acknowledgement_waits_for_its_sync_and_then_survives_a_power_cut() {
    for Case { name, protocol, hello, request, acknowledgement, outcome: (queue, messages) } in
        cases()
    {
        let mut machine = machine();
        let (mut client, _) = machine.connect(protocol, LOOPBACK, &hello);
        assert_eq!([client(&request), client(b"")].concat(), b"", "{name}");
        machine.sync();
        assert_eq!(client(b""), acknowledgement, "{name}");
        for seed in 0..5 {
            assert_eq!(depth(&machine.after_power_cut(seed), queue), messages, "{name}");
        }
    }
}

#[test]
fn ums_answers_a_send_and_a_commit_only_after_the_sync() {
    for is_transacted in [false, true] {
        let mut machine = machine();
        let mut client = machine.accept(Protocol::Ums, LOOPBACK);
        let mut post = |query: String| String::from_utf8(client(&ums_post(&query, b"m"))).unwrap();
        let login = post(format!("service=login&transacted={is_transacted}"));
        let sid = login.lines().last().unwrap();
        let mut early = post(format!("service=send&destination=q&sid={sid}"));
        if is_transacted {
            assert!(early.starts_with("HTTP/1.1 200"), "{early}");
            early = post(format!("service=commit&sid={sid}"));
        }
        assert_eq!(early, "");
        machine.sync();
        assert!(client(b"").starts_with(b"HTTP/1.1 200"));
        assert_eq!(depth(&machine.after_power_cut(1), "q"), 1);
    }
}

#[test]
fn no_client_hears_that_its_session_is_gone_before_that_is_synced() {
    let mut machine = machine();
    drop(machine.connect(Mqtt, LOOPBACK, MQTT_HELLO));
    let clean_start = b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01c";
    assert_eq!(machine.accept(Mqtt, LOOPBACK)(clean_start), b"");
    let mut second = machine.accept(Mqtt, LOOPBACK);
    assert_eq!(second(clean_start), b"");
    machine.sync();
    assert_eq!(second(b""), b"\x20\x02\0\0");
}

#[test]
fn what_is_not_durable_does_not_wait_for_the_disk() {
    let mut machine = machine();
    let (mut client, _) = machine.connect(Stomp, LOOPBACK, STOMP_HELLO);
    assert_eq!(
        client(b"SEND\ndestination:/queue/q\nreceipt:1\n\n\0"),
        b"RECEIPT\nreceipt-id:1\n\n\0\n"
    );
}

#[test]
fn transactions_and_qos_2_are_delivered_only_after_their_sync() {
    let subscribe = [STOMP_HELLO, b"SUBSCRIBE\ndestination:/queue/q\n\n\0"].concat();
    for Case { name, protocol, hello, request, .. } in
        cases().into_iter().filter(|it| it.outcome.1 > 0)
    {
        let mut machine = machine();
        let (mut consumer, _) = machine.connect(Stomp, LOOPBACK, &subscribe);
        let (mut publisher, _) = machine.connect(protocol, LOOPBACK, &hello);
        publisher(&request);
        let before = consumer(b"");
        machine.sync();
        let is_held = ["tx.commit", "COMMIT", "QoS 2"].contains(&name);
        assert_eq!((before.is_empty(), consumer(b"").is_empty()), (is_held, !is_held), "{name}");
    }
}

#[test]
fn guest_is_refused_from_elsewhere_and_told_the_remedy() {
    let remedy = "ferrymq add_client NAME";
    for (protocol, hello) in
        [(Amqp, amqp_hello()), (Stomp, STOMP_HELLO.into()), (Mqtt, MQTT_HELLO.into())]
    {
        let is_refused = |settings, address| {
            String::from_utf8_lossy(&Machine::new(settings).connect(protocol, address, &hello).1)
                .contains(remedy)
        };
        assert!(is_refused(Settings::default(), "192.0.2.1:1"), "{protocol:?}");
        assert!(!is_refused(Settings::default(), "[::ffff:127.0.0.1]:1"), "{protocol:?}");
        assert!(
            !is_refused(
                Settings {
                    login: LoginSettings { loopback_users: Vec::new(), ..LoginSettings::default() },
                    ..Settings::default()
                },
                "192.0.2.1:1"
            ),
            "{protocol:?}"
        );
    }
}

#[test]
fn damaged_input_never_panics_and_leaves_the_broker_serving() {
    let (mut rng, mut machine, cases) = (fastrand::Rng::with_seed(1), machine(), cases());
    for _ in 0..5000 {
        let Case { protocol, hello, request, .. } = rng.choice(&cases).unwrap();
        let mut input = [&hello[..], request, request].concat();
        for _ in 0..rng.usize(1..4) {
            let first = if rng.bool() { hello.len() } else { 0 };
            let at = rng.usize(first..input.len());
            input[at] = [0, 1, 0xff, rng.u8(..)][rng.usize(..4)];
        }
        drop(machine.connect(*protocol, LOOPBACK, &input));
    }
    let (_, answer) = machine.connect(Stomp, LOOPBACK, STOMP_HELLO);
    assert!(answer.starts_with(b"CONNECTED\n"));
}
