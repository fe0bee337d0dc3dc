//! MQTT sessions whose clients come, go and stay away.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use ferrymq_broker::SessionRequest;
use ferrymq_message::Qos;
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use crate::mqtt_client::{Client, draft, numbers_of, publish, request, to};
use crate::rig::{Rig, persistent};

const HOUR: u64 = 3_600_000;

/// Keeps the fields of each line of the log.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl Subscriber for Lines {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, "{field}={value:?} ").unwrap();
        });
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[test]
fn raising_the_qos_lets_nothing_overtake_a_message_that_is_on_its_way() {
    let mut rig = Rig::new();
    let client = Client::connect(&rig, "client");
    client.subscribe("other", Qos::AtLeastOnce);
    client.subscribe("t", Qos::AtMostOnce);
    rig.publish(["amq.topic", "t"], 0, 8, persistent());
    client.subscribe("t", Qos::AtLeastOnce);
    rig.publish(["amq.topic", "t"], 1, 8, persistent());
    let mut received = Vec::new();
    for _ in 0..5 {
        rig.pass(50);
        received.extend(client.take_turn());
    }
    assert_eq!(numbers_of(&received), [0, 1]);
}

#[test]
fn lowering_the_qos_spares_a_message_of_the_same_millisecond() {
    let mut rig = Rig::new();
    let client = Client::connect(&rig, "client");
    client.subscribe("t", Qos::AtLeastOnce);
    publish(&mut rig, to("t", Qos::AtLeastOnce), 0, 8);
    client.subscribe("t", Qos::AtMostOnce);
    rig.pass(2);
    publish(&mut rig, to("t", Qos::AtLeastOnce), 1, 8);
    let is_acknowledged: Vec<_> = client.receive(&mut rig).iter().map(|it| it.id != 0).collect();
    assert_eq!(is_acknowledged, [true, false]);
}

#[test]
fn a_new_expiry_and_a_delayed_will_of_an_endless_session_hold_through_a_crash() {
    let mut rig = Rig::new();
    rig.declare("wills", &[]);
    rig.bind("amq.topic", "will", "wills");
    let properties = persistent().to_vec();
    let will = Some((draft(to("will", Qos::AtLeastOnce), &properties, b"gone"), 10));
    drop(Client::open(&rig, &SessionRequest { will, ..request("device") }));
    rig.pass(6000);
    rig.crash();
    rig.pass(3000);
    assert_eq!(rig.depth("wills"), 0);
    rig.pass(2000);
    assert_eq!(rig.depth("wills"), 1);

    drop(Client::open(&rig, &SessionRequest { expiry: 10, ..request("device") }));
    rig.crash();
    rig.pass(5000);
    drop(Client::connect(&rig, "device"));
    rig.crash();
    rig.pass(HOUR);
    assert!(rig.broker.sessions.get("/", "device").is_some());

    drop(Client::open(&rig, &SessionRequest { expiry: 10, ..request("device") }));
    rig.crash();
    rig.pass(11_000);
    assert!(rig.broker.sessions.get("/", "device").is_none());
}

#[test]
fn a_long_offline_session_is_named_daily_if_its_backlog_is_large() {
    let lines = Lines::default();
    let _logging = tracing::subscriber::set_default(lines.clone());
    let mut rig = Rig::new();
    for (client_id, count) in [("large", 10_000), ("small", 10)] {
        Client::connect(&rig, client_id).subscribe(client_id, Qos::AtMostOnce);
        for number in 0..count {
            rig.publish(["amq.topic", client_id], number, 8, persistent());
        }
    }
    rig.work();
    rig.pass(23 * HOUR);
    rig.restart();
    assert_eq!(*lines.0.lock().unwrap(), [""; 0]);

    rig.pass(26 * HOUR);
    let lines = lines.0.lock().unwrap();
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert!(lines[0].contains(r#"session="large" offline_hours=24 messages=10000"#), "{lines:?}");
    assert_eq!(rig.depth("mqtt-subscription-largeqos0"), 10_000);
}
