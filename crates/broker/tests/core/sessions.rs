//! MQTT sessions whose clients stay away.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use ferrymq_access::Principal;
use ferrymq_broker::Gateway;
use ferrymq_broker::{
    Attachment, OutgoingPublish, PacketSink, SendRetained, Sending, SessionRequest,
    SubscriptionOptions, TopicFilter,
};
use ferrymq_message::{Message, Qos, Timestamp};
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

use crate::rig::{Rig, at_once, number, persistent};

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

/// The numbers of the messages that a client is sent.
#[derive(Default)]
struct Received(Vec<u64>);

impl PacketSink for Received {
    fn has_room(&self) -> bool {
        true
    }

    fn publish(&mut self, publication: &OutgoingPublish, sending: Sending) -> bool {
        self.publish_plain(&publication.message, sending.now)
    }

    fn publish_plain(&mut self, message: &Message, _: Timestamp) -> bool {
        self.0.push(number(message));
        true
    }

    fn send_pubrel(&mut self, _: u16) {}
}

fn connect(rig: &Rig, client_id: &str) -> Attachment {
    let gateway =
        Gateway::for_request(&rig.broker, Principal::operator(), "/", "test", Arc::default())
            .unwrap();
    let connect = SessionRequest {
        client_id,
        clean_start: false,
        expiry: u32::MAX,
        will: None,
        receive_maximum: 1,
        drop_when_stalled_above: 0,
    };
    at_once(Attachment::open(&rig.broker.sessions, gateway, &connect)).unwrap().attachment
}

fn subscribe(session: &Attachment, filter: &str, qos: Qos) {
    let (filter, options) = (
        TopicFilter::parse(filter).unwrap(),
        SubscriptionOptions { qos, ..SubscriptionOptions::default() },
    );
    let lease = at_once(session.write_lease()).unwrap();
    session
        .with_lock(|it| it.subscribe(&lease, filter, options, SendRetained::Never))
        .unwrap()
        .unwrap();
}

#[test]
fn raising_the_qos_lets_nothing_overtake_a_message_that_is_on_its_way() {
    let mut rig = Rig::new();
    let (session, mut received) = (connect(&rig, "client"), Received::default());
    subscribe(&session, "other", Qos::AtLeastOnce);
    subscribe(&session, "t", Qos::AtMostOnce);
    rig.publish(["amq.topic", "t"], 0, 8, persistent());
    subscribe(&session, "t", Qos::AtLeastOnce);
    rig.publish(["amq.topic", "t"], 1, 8, persistent());
    for _ in 0..5 {
        rig.pass(50);
        session.with_lock(|it| it.deliver(&mut received)).unwrap().unwrap();
    }
    assert_eq!(received.0, [0, 1]);
}

#[test]
fn a_long_offline_session_is_named_daily_if_its_backlog_is_large() {
    let lines = Lines::default();
    let _logging = tracing::subscriber::set_default(lines.clone());
    let mut rig = Rig::new();
    for (client_id, count) in [("large", 10_000), ("small", 10)] {
        subscribe(&connect(&rig, client_id), client_id, Qos::AtMostOnce);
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
