//! The size of a queue's bodies after a restart.

use std::sync::mpsc;

use ferrymq_broker::{Outcome, Properties, Routing, Value};

use crate::rig::{Rig, persistent, table};

/// 500 bodies of ten bytes behind long headers, of which the first 100 are consumed.
fn recovered() -> Rig {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    let headers = table(&[("long", Value::Text(&[b'x'; 500]))]);
    let properties = Properties { headers: Some(headers.as_table()), ..persistent() };
    for number in 0..500 {
        rig.publish(["", "q"], number, 10, properties);
    }
    let consumer = rig.consume("q", &[]);
    let (first, _) = rig.pull(consumer, 100);
    rig.link.settle(consumer, first..first + 100, Outcome::Acknowledge);
    rig.crash();
    rig
}

#[test]
fn a_start_measures_a_short_backlog() {
    let mut rig = recovered();
    let (sender, done) = mpsc::channel();
    rig.link.broker().measure_backlogs(move || sender.send(()).unwrap());
    assert!(done.try_recv().is_err());
    rig.work();
    done.try_recv().unwrap();
    let facts = rig.facts("q");
    assert_eq!((facts.is_measured, facts.ready_bytes), (true, 4000));
}

#[test]
fn any_other_is_measured_when_somebody_asks() {
    let mut rig = recovered();
    assert_eq!((rig.reads(), rig.facts("q").is_measured), (0, false));
    rig.work();
    let facts = rig.facts("q");
    assert_eq!((facts.is_measured, facts.ready_bytes), (true, 4000));
}

#[test]
fn a_limit_that_is_set_before_the_measurement_is_not_exceeded() {
    let mut rig = recovered();
    rig.set_policy(
        "^q$",
        &[("max-length-bytes", Value::Integer(4010)), ("overflow", Value::text("reject-publish"))],
    );
    assert_eq!(rig.publish(["", "q"], 0, 11, persistent()), Routing::Refused);
    rig.work();
    assert_eq!(rig.publish(["", "q"], 0, 10, persistent()), Routing::Routed);
    assert_eq!(rig.publish(["", "q"], 0, 8, persistent()), Routing::Refused);
}
