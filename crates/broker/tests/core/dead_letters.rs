//! Dead-lettering under power cuts, and expiry in a backlog on disk.

use ferrymq_broker::BindingSpec;
use ferrymq_catalog::DestinationName;
use ferrymq_message::{Properties, Table, Value};
use ferrymq_queue::Outcome;

use crate::rig::{QUORUM, Rig, TO_DEAD, at_once, numbers, persistent};

#[test]
fn a_power_cut_at_any_write_neither_loses_nor_doubles_a_dead_letter() {
    let mut depths = Vec::new();
    for cut in 0.. {
        let mut rig = Rig::new();
        rig.declare("dead", &[]);
        rig.declare("q", &TO_DEAD);
        rig.fill("q", 0..12, 100_000);
        let consumer = rig.consume("q", &[]);
        let (first, _) = rig.pull(consumer, 12);
        rig.disk.fail_after(cut);
        let is_complete = (first..first + 12).all(|serial| {
            rig.gateway.settle(consumer, serial..serial + 1, Outcome::Reject);
            rig.try_work().is_ok()
        });
        let mut rig = Rig::boot(rig.disk.after_power_cut(cut), rig.now() + 1);
        let (dead, left) = (numbers(&rig.drain("dead")), numbers(&rig.drain("q")));
        depths.push(dead.len());
        assert_eq!([dead, left].concat(), Vec::from_iter(0..12), "cut {cut}");
        if is_complete {
            break;
        }
    }
    depths.dedup();
    assert!(depths.len() > 10, "the cuts did not fall between the moves: {depths:?}");
}

#[test]
fn a_message_expires_within_two_seconds_wherever_it_is_and_across_a_crash() {
    let mut rig = Rig::new();
    rig.declare("dead", &[]);
    rig.declare("q", &TO_DEAD);
    rig.fill("q", 0..100, 50_000);
    rig.publish(["", "q"], 100, 8, Properties { expiration: Some(b"60000"), ..persistent() });
    rig.fill("q", 101..200, 50_000);
    rig.crash();
    rig.pass(59_990);
    assert_eq!(rig.depth("dead"), 0);
    rig.pass(2000);
    assert_eq!((numbers(&rig.drain("dead")), rig.depth("q")), (vec![100], 199));
    let reads = rig.reads();
    rig.pass(3_600_000);
    assert_eq!(rig.reads(), reads, "nothing is left to expire");
}

#[test]
fn messages_that_expire_in_order_are_read_once() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    for number in 0..200 {
        rig.publish(
            ["", "q"],
            number,
            50_000,
            Properties { expiration: Some(b"600000"), ..persistent() },
        );
        rig.pass(2000);
    }
    rig.pass(600_000);
    assert_eq!(rig.depth("q"), 0);
    assert!(rig.reads() <= 200, "{} reads", rig.reads());
}

#[test]
fn only_at_least_once_gets_past_a_full_dead_letter_queue() {
    for (strategy, kept) in [("at-most-once", 1), ("at-least-once", 3)] {
        let mut rig = Rig::new();
        rig.declare(
            "dead",
            &[("x-max-length", Value::Integer(1)), ("x-overflow", Value::text("reject-publish"))],
        );
        let expiring = [
            QUORUM,
            ("x-message-ttl", Value::Integer(10)),
            ("x-dead-letter-strategy", Value::text(strategy)),
        ];
        rig.declare("q", &[&expiring[..], &TO_DEAD].concat());
        rig.fill("q", 0..3, 8);
        rig.pass(10);
        assert_eq!((rig.depth("q"), rig.depth("dead")), (0, kept));
    }
}

#[test]
fn an_unused_queue_expires_after_a_restart_too() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-expires", Value::Integer(5000))]);
    rig.crash();
    for (millis, exists) in [(4999, true), (1, false)] {
        rig.pass(millis);
        assert_eq!(rig.topology(|topology| topology.has_queue("q")), exists);
    }
    rig.crash();
    assert!(!rig.topology(|topology| topology.has_queue("q")));
}

#[test]
fn a_message_expires_behind_one_that_a_crash_has_put_back() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.fill("q", 0..1, 8);
    let consumer = rig.consume("q", &[]);
    rig.pull(consumer, 1);
    rig.publish(["", "q"], 1, 8, Properties { expiration: Some(b"5000"), ..persistent() });
    rig.crash();
    rig.pass(6000);
    assert_eq!(rig.depth("q"), 1);
}

#[test]
fn queues_that_feed_each_other_do_so_in_instalments() {
    let mut rig = Rig::new();
    let overflowing = [
        ("x-max-length", Value::Integer(0)),
        ("x-dead-letter-exchange", Value::text("amq.fanout")),
    ];
    for queue in ["a", "b", "c", "d", "e", "f", "witness"] {
        rig.declare(queue, if queue == "witness" { &[] } else { &overflowing });
        let binding = BindingSpec {
            source: "amq.fanout",
            destination: DestinationName::Queue(queue),
            key: "",
            arguments: Table::default(),
        };
        rig.topology(|topology| topology.bind(binding)).unwrap();
    }
    rig.publish(["amq.fanout", ""], 0, 8, Properties::default());
    let at_once = at_once(rig.gateway.declare_queue_passive("witness")).unwrap().messages;
    // One copy for each way through the six that visits none twice.
    assert!(at_once < 1100, "{at_once}");
    assert_eq!(rig.depth("witness"), 1957);
}

#[test]
fn a_message_expires_behind_a_recovered_backlog() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.fill("q", 0..1, 8);
    rig.restart();
    rig.publish(["", "q"], 1, 8, Properties { expiration: Some(b"5000"), ..persistent() });
    rig.pass(6000);
    assert_eq!(rig.depth("q"), 1);
}
