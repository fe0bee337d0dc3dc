//! At-least-once dead letters that have no route.

use ferrymq_broker::PublishOutcome;
use ferrymq_message::{Properties, Value};
use ferrymq_queue::{DeleteConditions, Discard, Outcome};

use crate::rig::{QUORUM, Rig, TO_DEAD, at_once, numbers, persistent};

const AT_LEAST_ONCE: (&str, Value) = ("x-dead-letter-strategy", Value::Text(b"at-least-once"));

/// The queue `q`, all of whose `count` messages have been rejected. There is no queue `dead`.
fn rejected(count: u64, size: usize) -> Rig {
    let mut rig = Rig::new();
    rig.declare("q", &[&[QUORUM, AT_LEAST_ONCE][..], &TO_DEAD].concat());
    rig.fill("q", 0..count, size);
    rig.settle_all("q", Outcome::Reject);
    assert_eq!((rig.depth("q"), waiting(&rig)), (0, count));
    rig
}

fn waiting(rig: &Rig) -> u64 {
    rig.info("q").figures.waiting_dead_letters.messages
}

#[test]
fn they_wait_through_a_crash_and_then_move_in_order() {
    let mut rig = rejected(100, 20_000);
    rig.crash();
    rig.pass(10_000);
    assert_eq!((rig.depth("q"), waiting(&rig)), (0, 100));
    rig.declare("dead", &[]);
    rig.pass(500);
    rig.crash();
    let letters = rig.drain("dead");
    assert_eq!((numbers(&letters), waiting(&rig)), (Vec::from_iter(0..100), 0));
    let reason = letters[0].message.properties().header("x-first-death-reason");
    assert_eq!(reason, Some(Value::text("rejected")));
    assert!(
        Discard::ALL.iter().all(|reason| rig.gateway.core().context.discards.total(*reason) == 0)
    );
}

#[test]
fn they_are_not_read_again_until_the_catalogue_changes() {
    let mut rig = rejected(10, 8);
    let reads = rig.reads();
    rig.pass(60_000);
    assert_eq!(rig.reads(), reads);
    rig.declare("another", &[]);
    rig.pass(60_000);
    assert_eq!((rig.reads(), waiting(&rig)), (reads + 1, 10));
}

#[test]
fn one_that_has_no_route_holds_up_no_other() {
    let mut rig = Rig::new();
    let to_direct = ("x-dead-letter-exchange", Value::text("amq.direct"));
    rig.declare("q", &[QUORUM, AT_LEAST_ONCE, to_direct, ("x-message-ttl", Value::Integer(10))]);
    rig.bind("amq.fanout", "", "q");
    for (number, key) in (0..).zip(["a", "b", "a", "b"]) {
        rig.publish(["amq.fanout", key], number, 8, Properties::default());
    }
    rig.pass(10);
    rig.declare("dead", &[]);
    for (key, expected) in [("b", [1, 3]), ("a", [0, 2])] {
        rig.bind("amq.direct", key, "dead");
        rig.pass(500);
        // They were transient, but their quorum queue had promised to keep them.
        rig.crash();
        assert_eq!(numbers(&rig.drain("dead")), expected);
    }
}

#[test]
fn a_power_cut_at_any_write_neither_loses_nor_doubles_one() {
    for cut in 0.. {
        let mut rig = rejected(8, 100_000);
        rig.declare("dead", &[]);
        rig.crash();
        rig.disk.fail_after(cut);
        rig.jump(500);
        let is_complete = rig.try_work().is_ok();
        let mut rig = Rig::boot(rig.disk.after_power_cut(cut), rig.now() + 1);
        rig.pass(500);
        assert_eq!(numbers(&rig.drain("dead")), Vec::from_iter(0..8), "cut {cut}");
        if is_complete {
            break;
        }
    }
}

#[test]
fn they_count_against_a_limit_that_refuses_until_they_have_moved() {
    for (limit, value) in [("max-length", 3), ("max-length-bytes", 3500)] {
        let mut rig = rejected(3, 1000);
        let overflow = ("overflow", Value::text("reject-publish"));
        rig.set_policy("^q$", &[(limit, Value::Integer(value)), overflow]);
        assert_eq!(
            rig.publish(["", "q"], 3, 1000, persistent()),
            PublishOutcome::Refused,
            "{limit}"
        );
        rig.crash();
        assert_eq!(
            rig.publish(["", "q"], 3, 1000, persistent()),
            PublishOutcome::Refused,
            "{limit}"
        );
        rig.declare("dead", &[]);
        rig.pass(500);
        assert_eq!(
            rig.publish(["", "q"], 3, 3500, persistent()),
            PublishOutcome::Routed,
            "{limit}"
        );
    }
}

#[test]
fn they_keep_their_queue_from_being_empty_until_a_purge() {
    let mut rig = rejected(3, 8);
    assert!(
        at_once(
            rig.gateway.delete_queue(
                "q",
                DeleteConditions { if_empty: true, ..DeleteConditions::default() }
            )
        )
        .is_err()
    );
    at_once(rig.gateway.purge("q")).unwrap();
    rig.publish(["", "q"], 3, 8, persistent());
    rig.settle_all("q", Outcome::Reject);
    rig.crash();
    rig.declare("dead", &[]);
    rig.pass(500);
    assert_eq!(numbers(&rig.drain("dead")), [3]);
}
