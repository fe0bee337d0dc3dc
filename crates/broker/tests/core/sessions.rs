//! MQTT sessions whose clients stay away.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use ferrymq_broker::Principal;
use ferrymq_broker::session::{Attachment, Connect, Filter, Options, SendRetained};
use tracing::field::Field;
use tracing::{Event, Metadata, Subscriber, span};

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

/// The session is subscribed to its own client id.
fn leave_session(rig: &Rig, client_id: &str) {
    let link = rig.link.broker().link(Principal::operator(), "/", "test", Arc::default()).unwrap();
    let connect = Connect {
        client_id,
        clean_start: false,
        expiry: u32::MAX,
        will: None,
        window: 1,
        shed_above: 0,
    };
    let (attachment, _) = Attachment::open(link, &connect).unwrap();
    let filter = Filter::parse(client_id).unwrap();
    let subscribed =
        attachment.turn(|it| it.subscribe(filter, Options::default(), SendRetained::Never));
    subscribed.unwrap().unwrap();
}

#[test]
fn a_long_offline_session_is_named_daily_if_its_backlog_is_large() {
    let lines = Lines::default();
    let _logging = tracing::subscriber::set_default(lines.clone());
    let mut rig = Rig::new();
    for (client_id, count) in [("large", 10_000), ("small", 10)] {
        leave_session(&rig, client_id);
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
