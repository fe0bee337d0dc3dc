//! The size of a queue's bodies after a restart.

use ferrymq_broker::PublishOutcome;
use ferrymq_message::{Properties, Value};
use ferrymq_queue::Outcome;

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
    rig.gateway.settle(consumer, first..first + 100, Outcome::Acknowledge);
    rig.crash();
    rig
}

#[test]
fn a_start_measures_a_short_backlog() {
    let mut rig = recovered();
    let measured = rig.broker.measure_backlogs();
    assert!(measured.is_pending());
    rig.work();
    assert!(measured.has_succeeded());
    let info = rig.info("q");
    assert_eq!((!info.figures.is_unmeasured, info.figures.ready_bytes), (true, 4000));
}

#[test]
fn any_other_is_measured_when_somebody_asks() {
    let mut rig = recovered();
    assert_eq!((rig.reads(), !rig.info("q").figures.is_unmeasured), (0, false));
    rig.work();
    let info = rig.info("q");
    assert_eq!((!info.figures.is_unmeasured, info.figures.ready_bytes), (true, 4000));
}

#[test]
fn a_list_of_many_queues_has_a_few_measured_each_second() {
    let mut rig = Rig::new();
    for name in (0..100).map(|it| format!("q{it}")) {
        rig.declare(&name, &[]);
        rig.bind("amq.fanout", "", &name);
    }
    rig.publish(["amq.fanout", ""], 0, 10, persistent());
    rig.crash();
    let list = |rig: &mut Rig| {
        let queues = rig.broker.catalog.queues("/");
        rig.work();
        queues.iter().filter(|it| !it.figures.is_unmeasured).count()
    };
    assert_eq!([list(&mut rig), list(&mut rig), list(&mut rig)], [0, 64, 64]);
    assert_eq!(rig.reads(), 64);
    rig.pass(1000);
    assert_eq!([list(&mut rig), list(&mut rig)], [64, 100]);
}

#[test]
fn a_limit_that_is_set_before_the_measurement_is_not_exceeded() {
    let mut rig = recovered();
    rig.set_policy(
        "^q$",
        &[("max-length-bytes", Value::Integer(4010)), ("overflow", Value::text("reject-publish"))],
    );
    assert_eq!(rig.publish(["", "q"], 0, 11, persistent()), PublishOutcome::Refused);
    rig.work();
    assert_eq!(rig.publish(["", "q"], 0, 10, persistent()), PublishOutcome::Routed);
    assert_eq!(rig.publish(["", "q"], 0, 8, persistent()), PublishOutcome::Refused);
}
