//! What goes to `mq.sys.dmq`, and what stays there.

use ferrymq_message::{Properties, Value};
use ferrymq_queue::arguments::JMS_PRIORITIES;
use ferrymq_queue::{DEAD_MESSAGE_QUEUE, Discard, Outcome};

use crate::rig::{Fields, QUORUM, Rig, TO_DEAD, numbers, persistent};

fn fail_21_times(rig: &mut Rig, queue: &str) {
    (0..21).for_each(|_| rig.settle_all(queue, Outcome::Requeue));
}

/// A transient message that has failed 21 times in a quorum queue with these arguments.
fn poisoned(mut rig: Rig, arguments: Fields) -> Rig {
    rig.declare("q", &[&[QUORUM], arguments].concat());
    rig.publish(["", "q"], 7, 8, Properties::default());
    fail_21_times(&mut rig, "q");
    assert_eq!(rig.depth("q"), 0);
    rig
}

fn has_dead_message_queue(rig: &Rig) -> bool {
    rig.gateway.core().catalog.has_queue("/", DEAD_MESSAGE_QUEUE)
}

#[test]
fn the_default_delivery_limit_destroys_nothing() {
    let missing_exchange = [("x-dead-letter-exchange", Value::text("missing"))];
    for arguments in [&[][..], &TO_DEAD, &missing_exchange] {
        let mut rig = poisoned(Rig::new(), arguments);
        rig.crash();
        let letters = rig.drain(DEAD_MESSAGE_QUEUE);
        assert_eq!(numbers(&letters), [7]);
        rig.gateway.replay_dead_letter(&letters[0].message).unwrap();
        assert_eq!(numbers(&rig.drain("q")), [7]);
    }
}

#[test]
fn a_dead_letter_queue_takes_it_even_if_full() {
    let mut rig = Rig::new();
    let full = [("x-max-length", Value::Integer(0)), ("x-overflow", Value::text("reject-publish"))];
    rig.declare("dead", &full);
    let mut rig = poisoned(rig, &TO_DEAD);
    assert_eq!((rig.depth("dead"), has_dead_message_queue(&rig)), (1, false));
}

#[test]
fn a_delivery_limit_that_somebody_set_discards() {
    let rig = poisoned(Rig::new(), &[("x-delivery-limit", Value::Integer(20))]);
    assert_eq!(rig.gateway.core().context.discards.total(Discard::DeliveryLimit), 1);
    assert!(!has_dead_message_queue(&rig));
}

#[test]
fn neither_a_policy_nor_the_default_limit_drops_it_there() {
    let mut rig = Rig::new();
    rig.declare(DEAD_MESSAGE_QUEUE, &[QUORUM]);
    rig.set_policy(
        "^mq",
        &[
            ("message-ttl", Value::Integer(10)),
            ("expires", Value::Integer(10)),
            ("max-length", Value::Integer(0)),
            ("overflow", Value::text("drop-head")),
            ("delivery-limit", Value::Integer(1)),
        ],
    );
    let mut rig = poisoned(rig, &[]);
    fail_21_times(&mut rig, DEAD_MESSAGE_QUEUE);
    rig.pass(1000);
    assert_eq!(rig.depth(DEAD_MESSAGE_QUEUE), 1);
}

#[test]
fn expired_messages_of_open_mqs_queues_go_there_until_it_is_full() {
    let mut rig = Rig::new();
    rig.declare("amqp", &[]);
    rig.declare("jms", &[(JMS_PRIORITIES, Value::Bool(true))]);
    rig.set_policy("^mq", &[("max-length", Value::Integer(2))]);
    for (number, queue) in (0..).zip(["amqp", "jms", "jms", "jms"]) {
        rig.publish(["", queue], number, 8, Properties { expiration: Some(b"10"), ..persistent() });
    }
    rig.pass(10);
    let mut rig = poisoned(rig, &[]);
    assert_eq!(numbers(&rig.drain(DEAD_MESSAGE_QUEUE)), [1, 2, 7]);
    let discarded = [Discard::Expired, Discard::DeadLetterRefused];
    assert_eq!(discarded.map(|reason| rig.gateway.core().context.discards.total(reason)), [1, 1]);
}

#[test]
fn it_takes_100_000_expired_messages_by_default() {
    let mut rig = Rig::new();
    rig.declare("jms", &[(JMS_PRIORITIES, Value::Bool(true))]);
    let expiring = Properties { expiration: Some(b"0"), ..Properties::default() };
    for number in 0..100_001 {
        rig.publish(["", "jms"], number, 8, expiring);
    }
    assert_eq!(rig.depth(DEAD_MESSAGE_QUEUE), 100_000);
}
