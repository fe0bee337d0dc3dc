//! Policies and operator policies, on queues and exchanges that are in use.

use ferrymq_broker::{BindingSpec, PublishOutcome};
use ferrymq_catalog::DestinationName;
use ferrymq_message::{Table, Value};
use ferrymq_queue::PolicyKind::{self, Operator, Ordinary};
use ferrymq_queue::{ApplyTo, Policy};

use crate::rig::{Fields, QUORUM, Rig, numbers, persistent, table};

fn set(
    rig: &mut Rig,
    kind: PolicyKind,
    name: &str,
    (pattern, apply_to, priority): (&str, ApplyTo, i64),
    definition: Fields,
) {
    let policy =
        Policy::new(kind, name, pattern, apply_to, priority, table(definition).as_table()).unwrap();
    rig.topology(|topology| topology.set_policy(policy)).unwrap();
}

fn max_length(count: i64) -> [(&'static str, Value<'static>); 1] {
    [("max-length", Value::Integer(count))]
}

const EVERYTHING: (&str, ApplyTo, i64) = ("", ApplyTo::All, 0);

#[test]
fn a_limit_cuts_a_backlog_on_disk_at_once_and_survives_a_crash() {
    let mut rig = Rig::new();
    rig.declare("dead", &[]);
    rig.declare("q", &[]);
    rig.fill("q", 0..100, 50_000);
    rig.crash();
    let definition = [
        ("max-length-bytes", Value::Integer(500_000)),
        ("dead-letter-exchange", Value::text("")),
        ("dead-letter-routing-key", Value::text("dead")),
    ];
    set(&mut rig, Ordinary, "p", ("^q$", ApplyTo::Queues, 0), &definition);
    assert_eq!((rig.depth("q"), rig.depth("dead")), (10, 90));
    rig.crash();
    rig.fill("q", 100..101, 50_000);
    assert_eq!(numbers(&rig.drain("dead")), Vec::from_iter(0..91));
    assert_eq!(rig.topology(|topology| topology.clear_policy(Ordinary, "p")), Ok(true));
    rig.crash();
    rig.fill("q", 101..103, 50_000);
    assert_eq!(rig.depth("q"), 12);
}

#[test]
fn the_lowest_limit_wins_and_otherwise_the_argument() {
    let mut rig = Rig::new();
    rig.declare(
        "q",
        &[("x-max-length", Value::Integer(5)), ("x-overflow", Value::text("drop-head"))],
    );
    for (kind, limit, depth) in
        [(Ordinary, 9, 5), (Ordinary, 4, 4), (Operator, 3, 3), (Ordinary, 2, 2)]
    {
        let overflow = (kind == Ordinary).then_some(("overflow", Value::text("reject-publish")));
        set(
            &mut rig,
            kind,
            "p",
            EVERYTHING,
            &Vec::from_iter(max_length(limit).into_iter().chain(overflow)),
        );
        rig.fill("q", 0..10, 8);
        assert_eq!(numbers(&rig.drain("q")), Vec::from_iter(10 - depth..10));
    }
}

#[test]
fn only_the_match_of_highest_priority_applies() {
    let mut rig = Rig::new();
    set(&mut rig, Ordinary, "all", EVERYTHING, &max_length(1));
    set(&mut rig, Ordinary, "quorum", ("^q", ApplyTo::QuorumQueues, 1), &max_length(2));
    for (queue, arguments, depth) in
        [("q1", &[QUORUM][..], 2), ("q2", &[], 1), ("other", &[QUORUM], 1)]
    {
        rig.declare(queue, arguments);
        rig.fill(queue, 0..3, 8);
        assert_eq!(rig.depth(queue), depth, "{queue}");
    }
}

#[test]
fn a_policy_that_moves_on_or_goes_leaves_its_queues_to_the_next() {
    let mut rig = Rig::new();
    let depths = |rig: &mut Rig| {
        ["a", "b"].map(|queue| {
            rig.fill(queue, 0..3, 8);
            rig.drain(queue).len()
        })
    };
    rig.declare("a", &[]);
    rig.declare("b", &[]);
    set(&mut rig, Ordinary, "all", EVERYTHING, &max_length(1));
    for (pattern, expected) in [("^a$", [2, 1]), ("^b$", [1, 2])] {
        set(&mut rig, Ordinary, "p", (pattern, ApplyTo::Queues, 1), &max_length(2));
        assert_eq!(depths(&mut rig), expected);
    }
    rig.topology(|topology| topology.clear_policy(Ordinary, "p")).unwrap();
    assert_eq!(depths(&mut rig), [1, 1]);
}

#[test]
fn a_publisher_sees_a_policy_at_once_although_it_has_the_route_cached() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    let binding = BindingSpec {
        source: "amq.fanout",
        destination: DestinationName::Queue("q"),
        key: "",
        arguments: Table::default(),
    };
    rig.topology(|topology| topology.bind(binding)).unwrap();
    let publish = |rig: &mut Rig| rig.publish(["amq.direct", "k"], 0, 8, persistent());
    assert_eq!(publish(&mut rig), PublishOutcome::Unroutable);
    set(
        &mut rig,
        Ordinary,
        "x",
        ("direct", ApplyTo::Exchanges, 0),
        &[("alternate-exchange", Value::text("amq.fanout"))],
    );
    assert_eq!(publish(&mut rig), PublishOutcome::Routed);
    set(
        &mut rig,
        Ordinary,
        "q",
        ("q", ApplyTo::Queues, 0),
        &[max_length(1)[0], ("overflow", Value::text("reject-publish"))],
    );
    assert_eq!(publish(&mut rig), PublishOutcome::Refused);
}

#[test]
fn a_time_to_live_reaches_messages_that_are_queued_already() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.fill("q", 0..50, 50_000);
    rig.pass(5000);
    rig.fill("q", 50..51, 8);
    set(&mut rig, Operator, "p", EVERYTHING, &[("message-ttl", Value::Integer(3000))]);
    assert_eq!(rig.depth("q"), 1);
}

#[test]
fn a_bad_policy_is_refused_by_its_key() {
    for (kind, pattern, field, cause) in [
        (Ordinary, "", ("ha-mode", Value::text("all")), "ha-mode: it is not a key"),
        (Ordinary, "", ("max-length", Value::text("5")), "max-length: '5' is not an integer"),
        (Ordinary, "", ("max-priority", Value::Integer(5)), "max-priority: it is not a key"),
        (Operator, "", ("consumer-timeout", Value::Integer(5)), "timeout: it is not a key"),
        (Ordinary, "", ("delayed-retry-type", Value::text("all")), "needs delayed-retry-min"),
        (Ordinary, "(", max_length(1)[0], "not a regular expression"),
    ] {
        let refusal = Policy::new(kind, "p", pattern, ApplyTo::All, 0, table(&[field]).as_table())
            .unwrap_err();
        assert!(refusal.detail.contains(cause), "{refusal}");
    }
}
