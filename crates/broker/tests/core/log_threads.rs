//! What queues do on the threads of the log, and what they leave to the timers.

use ferrymq_message::{Table, Value};
use ferrymq_queue::ConsumerSpec;

use crate::rig::{Fields, QUORUM, Rig, TO_DEAD, at_once, persistent, table};

/// How many messages a consumer has been dispatched after a sync, and after the timers too.
fn dispatched_by_a_sync(arguments: Fields) -> [u64; 2] {
    let mut rig = Rig::new();
    rig.declare("q", &[QUORUM]);
    let arguments = table(arguments);
    at_once(rig.gateway.consume("q", b"", ConsumerSpec::default(), arguments.as_table())).unwrap();
    rig.work();
    rig.publish(["", "q"], 0, 8, persistent());
    rig.work_on_disk();
    let by_the_log = rig.info("q").figures.unacked_bytes / 8;
    rig.work();
    [by_the_log, rig.info("q").figures.unacked_bytes / 8]
}

#[test]
fn a_sync_dispatches_at_once_unless_a_selector_has_to_run() {
    assert_eq!(dispatched_by_a_sync(&[]), [1, 1]);
    assert_eq!(dispatched_by_a_sync(&[("x-selector", Value::text("absent IS NULL"))]), [0, 1]);
}

#[test]
fn dead_letters_that_a_sync_causes_are_routed_by_the_timers() {
    let mut rig = Rig::new();
    rig.declare("dead", &[]);
    rig.declare("q", &[QUORUM, ("x-max-length", Value::Integer(0)), TO_DEAD[0], TO_DEAD[1]]);
    rig.work();
    rig.publish(["", "q"], 0, 8, persistent());
    rig.work_on_disk();
    assert_eq!(rig.info("dead").figures.ready_bytes, 0);
    assert_eq!(rig.depth("dead"), 1);
}

#[test]
fn a_sync_leaves_most_of_a_large_fan_out_to_the_timers() {
    let mut rig = Rig::new();
    for name in (0..150).map(|it| format!("q{it}")) {
        rig.declare(&name, &[QUORUM]);
        rig.bind("amq.fanout", "", &name);
        at_once(rig.gateway.consume(&name, b"", ConsumerSpec::default(), Table::default()))
            .unwrap();
    }
    let dispatched = |rig: &Rig| {
        rig.broker.catalog.queues("/").iter().filter(|it| it.figures.unacked_bytes > 0).count()
    };
    rig.work();
    rig.publish(["amq.fanout", ""], 0, 8, persistent());
    rig.work_on_disk();
    assert_eq!(dispatched(&rig), 64);
    rig.work();
    assert_eq!(dispatched(&rig), 150);
}
