//! Transactions that reject messages, and what is said of prepared ones.

use ferrymq_access::Principal;
use ferrymq_broker::{Decision, Gateway, Transaction};
use ferrymq_message::Value;
use ferrymq_queue::Outcome;

use crate::rig::{Rig, TO_DEAD, at_once, numbers};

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
    waits(&mut rig, |other| at_once(other.prepared()) == [b"x"]);
    assert!(at_once(rig.gateway.decide(b"x", Decision::Commit)));
    waits(&mut rig, |other| !at_once(other.decide(b"x", Decision::Commit)));
}
