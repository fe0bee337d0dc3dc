//! Transactions that reject messages, and what is said of prepared ones.

use ferrymq_access::Principal;
use ferrymq_broker::{Decision, Gateway, Transaction};
use ferrymq_message::{Address, Draft, Value};
use ferrymq_queue::Outcome;

use crate::rig::{Rig, TO_DEAD, at_once, numbers, persistent};

#[test]
fn the_first_settlement_counts_and_a_letter_that_is_refused_fails_no_commit() {
    let mut rig = Rig::new();
    let full_at_two =
        [("x-max-length", Value::Integer(2)), ("x-overflow", Value::text("reject-publish"))];
    rig.declare("dead", &full_at_two);
    rig.declare("q", &TO_DEAD);
    rig.fill("q", 0..6, 8);
    let consumer = rig.consume("q", &[]);
    let (first, _) = rig.pull(consumer, 6);

    let mut transaction = Transaction::default();
    transaction.settle(consumer, 0..first + 2, Outcome::Acknowledge);
    transaction.settle(consumer, 0..first + 5, Outcome::Reject);
    at_once(rig.gateway.commit(transaction)).unwrap();
    rig.crash();
    assert_eq!(numbers(&rig.drain("dead")), [2, 3]);
    assert_eq!(numbers(&rig.drain("q")), [5]);
}

#[test]
fn a_transaction_that_alternates_between_queues_has_one_record_for_each() {
    let mut rig = Rig::new();
    let may_refuse =
        [("x-max-length", Value::Integer(5000)), ("x-overflow", Value::text("reject-publish"))];
    rig.declare("a", &[]);
    rig.declare("b", &may_refuse);
    let mut transaction = Transaction::default();
    let properties = &persistent().to_vec();
    for number in 0..2000u64 {
        let key = if number % 3 == 0 { b"a" } else { b"b" };
        let address = Address::Exchange { name: b"", key };
        let body = &number.to_be_bytes();
        let draft = Draft { address, properties, has_text_headers: false, jms: &[], body };
        let mandatory = false;
        rig.gateway.stage(&mut transaction, &draft, mandatory).unwrap();
    }
    at_once(rig.gateway.commit(transaction)).unwrap();
    assert_eq!(rig.enqueue_records(), 2);
    rig.crash();
    let (in_a, in_b): (Vec<_>, Vec<_>) = (0..2000).partition(|it| it % 3 == 0);
    assert_eq!(numbers(&rig.drain("a")), in_a);
    assert_eq!(numbers(&rig.drain("b")), in_b);
}

#[test]
fn an_answer_about_a_prepared_transaction_waits_for_what_another_gateway_did_to_it() {
    let mut rig = Rig::new();
    let broker = rig.broker.clone();
    let waits = |rig: &mut Rig, ask: fn(&mut Gateway) -> bool| {
        let mut other =
            Gateway::for_request(&broker, Principal::operator(), "/", "test", Default::default())
                .unwrap();
        assert!(ask(&mut other));
        let ticket = other.barrier();
        other.flush();
        assert!(other.last_safe() < ticket);
        rig.work();
        assert!(other.last_safe() >= ticket);
    };
    at_once(rig.gateway.prepare(b"x", Transaction::default())).unwrap();
    waits(&mut rig, |other| at_once(other.prepared()).unwrap() == [b"x"]);
    assert!(at_once(rig.gateway.decide(b"x", Decision::Commit)).unwrap());
    waits(&mut rig, |other| !at_once(other.decide(b"x", Decision::Commit)).unwrap());
}
