//! Setting the wall clock moves the stored deadlines, and no other wait.

use ferrymq_message::{Properties, Value};
use ferrymq_queue::ConsumerStatus;

use crate::rig::{Rig, persistent, table};

const HOUR: u64 = 3_600_000;

#[test]
fn a_consumer_times_out_after_its_timeout_however_the_clock_is_set() {
    for step in [HOUR.cast_signed(), -HOUR.cast_signed()] {
        let mut rig = Rig::new();
        rig.declare("q", &[("x-consumer-timeout", Value::Integer(16_000))]);
        rig.fill("q", 0..1, 8);
        let consumer = rig.consume("q", &[]);
        rig.pull(consumer, 1);
        rig.set_wall_clock(rig.now().saturating_add_signed(step));
        rig.pass(15_999);
        assert_eq!(rig.gateway.collect(consumer, 0).status, ConsumerStatus::Active);
        rig.pass(1);
        assert!(matches!(rig.gateway.collect(consumer, 0).status, ConsumerStatus::TimedOut(_)));
    }
}

#[test]
fn an_unused_queue_lasts_for_its_time_however_the_clock_is_set() {
    for step in [HOUR.cast_signed(), -HOUR.cast_signed()] {
        let mut rig = Rig::new();
        rig.declare("q", &[("x-expires", Value::Integer(5000))]);
        rig.set_wall_clock(rig.now().saturating_add_signed(step));
        for (millis, exists) in [(4999, true), (1, false)] {
            rig.pass(millis);
            assert_eq!(rig.topology(|topology| topology.has_queue("q")), exists);
        }
    }
}

#[test]
fn a_message_expires_by_the_wall_clock() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-message-ttl", Value::Integer(60_000))]);
    rig.fill("q", 0..1, 8);
    rig.set_wall_clock(rig.now() + HOUR);
    assert_eq!(rig.depth("q"), 0);
}

#[test]
fn messages_expire_out_of_order_after_the_clock_is_set_back() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.fill("q", 0..1, 8);
    for _ in 0..2 {
        rig.publish(["", "q"], 1, 8, Properties { expiration: Some(b"2000"), ..persistent() });
        rig.pass(3000);
        assert_eq!(rig.depth("q"), 1);
        rig.set_wall_clock(rig.now() - HOUR);
    }
}

#[test]
fn a_delayed_message_arrives_after_the_clock_is_set_back() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.set_wall_clock(rig.now() - HOUR);
    let headers = table(&[("x-delivery-time", Value::Integer(rig.now().cast_signed() + 100))]);
    rig.publish(["", "q"], 0, 8, Properties { headers: Some(headers.as_table()), ..persistent() });
    rig.pass(200);
    assert_eq!(rig.depth("q"), 1);
}
