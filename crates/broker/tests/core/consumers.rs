//! Selectors over a backlog on disk, the consumer timeout, and whose turn it is.

use std::time::Duration;

use ferrymq_broker::BindingSpec;
use ferrymq_catalog::{DestinationName, ExchangeKind, ExchangeSpec};
use ferrymq_message::{Properties, Table, TableBuf, Value};
use ferrymq_queue::{ConsumerStatus, Outcome};

use crate::rig::{QUORUM, Rig, numbers, persistent};

#[test]
fn an_idle_selector_reads_the_backlog_once() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.fill("q", 0..400, 50_000);
    let consumer = rig.consume("q", &[("x-selector", Value::text("JMSType = 'rare'"))]);
    assert_eq!(rig.pull(consumer, 10).1.len(), 0);
    let reads = rig.reads();
    assert!(reads > 20);
    for number in 400..410 {
        rig.publish(["", "q"], number, 8, Properties { kind: Some(b"rare"), ..persistent() });
        assert_eq!(numbers(&rig.pull(consumer, 10).1), [number]);
    }
    assert!(rig.reads() <= reads + 10);
    assert_eq!(numbers(&rig.drain("q")), Vec::from_iter(0..400));
}

#[test]
fn the_timeout_counts_from_the_oldest_delivery_that_is_still_held() {
    let mut rig = Rig::new();
    rig.declare("q", &[("x-consumer-timeout", Value::Integer(16_000))]);
    rig.fill("q", 0..2, 8);
    let consumer = rig.consume("q", &[]);
    let (first, _) = rig.pull(consumer, 1);
    rig.pass(10_000);
    rig.pull(consumer, 1);
    rig.gateway.settle(consumer, first..first + 1, Outcome::Acknowledge);
    rig.pass(15_999);
    assert_eq!(rig.gateway.collect(consumer, 0).status, ConsumerStatus::Active);
    rig.pass(1);
    assert_eq!(rig.depth("q"), 1);
    assert_eq!(
        rig.gateway.collect(consumer, 0).status,
        ConsumerStatus::TimedOut(Duration::from_secs(16))
    );
}

#[test]
fn the_timeout_is_half_an_hour_unless_it_is_turned_off() {
    for (arguments, requeued) in [(&[][..], 1), (&[("x-consumer-timeout", Value::Integer(0))], 0)] {
        let mut rig = Rig::new();
        rig.declare("q", arguments);
        rig.fill("q", 0..1, 8);
        let consumer = rig.consume("q", &[]);
        rig.pull(consumer, 1);
        rig.pass(30 * 60_000 - 1);
        assert_eq!(rig.depth("q"), 0);
        rig.pass(1);
        assert_eq!(rig.depth("q"), requeued);
    }
}

#[test]
fn a_quorum_queue_serves_high_priorities_two_to_one() {
    let mut rig = Rig::new();
    rig.declare("q", &[QUORUM]);
    for number in 0..8 {
        rig.publish(
            ["", "q"],
            number,
            8,
            Properties { priority: Some(if number < 3 { 4 } else { 5 }), ..persistent() },
        );
    }
    rig.work();
    assert_eq!(numbers(&rig.drain("q")), [3, 4, 0, 5, 6, 1, 7, 2]);
}

#[test]
fn consistent_hashing_follows_the_weights_and_moves_only_what_it_must() {
    let mut rig = Rig::new();
    let spec = ExchangeSpec {
        kind: ExchangeKind::ConsistentHash,
        durable: true,
        auto_delete: false,
        internal: false,
        arguments: TableBuf::default(),
    };
    rig.topology(|topology| topology.declare_exchange("x", spec)).unwrap();
    let binding = |queue, key| BindingSpec {
        source: "x",
        destination: DestinationName::Queue(queue),
        key,
        arguments: Table::default(),
    };
    for (queue, weight) in [("a", "1"), ("b", "1"), ("c", "2")] {
        rig.declare(queue, &[]);
        rig.topology(|topology| topology.bind(binding(queue, weight))).unwrap();
    }
    let spread = |rig: &mut Rig| {
        (0..2000).for_each(|number| {
            _ = rig.publish(["x", &number.to_string()], number, 8, Properties::default())
        });
        ["a", "b", "c"].map(|queue| numbers(&rig.drain(queue)))
    };
    let before = spread(&mut rig);
    assert_eq!(before.each_ref().map(|it| (it.len() + 50) / 100), [5, 5, 10]);
    rig.crash();
    assert_eq!(spread(&mut rig), before);
    rig.topology(|topology| topology.unbind(binding("b", "1"))).unwrap();
    let after = spread(&mut rig);
    assert_eq!(after[0].len() + after[2].len(), 2000);
    assert!([0, 2].iter().all(|&queue| before[queue].iter().all(|it| after[queue].contains(it))));
    let refusal = rig.topology(|topology| topology.bind(binding("b", "one"))).unwrap_err();
    assert!(refusal.detail.contains("must be an integer"));
}

#[test]
fn what_a_selector_holds_is_not_read_back_with_later_messages() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.fill("q", 0..1, 300_000);
    let consumer = rig.consume("q", &[("x-selector", Value::text("JMSType = 'rare'"))]);
    rig.publish(["", "q"], 1, 8, Properties { kind: Some(b"rare"), ..persistent() });
    assert_eq!(numbers(&rig.pull(consumer, 1).1), [1]);
    rig.gateway.cancel(consumer);
    rig.fill("q", 2..5, 300_000);
    assert_eq!(numbers(&rig.drain("q")), [0, 2, 3, 4]);
}

#[test]
fn no_time_to_live_still_reaches_a_waiting_consumer_after_a_slow_sync() {
    let mut rig = Rig::new();
    rig.declare("q", &[QUORUM, ("x-message-ttl", Value::Integer(0))]);
    let consumer = rig.consume("q", &[("x-selector", Value::text("TRUE"))]);
    rig.gateway.collect(consumer, 10);
    for (number, priority) in [(0, 9), (1, 0)] {
        rig.publish(["", "q"], number, 8, Properties { priority: Some(priority), ..persistent() });
        rig.gateway.flush();
        rig.jump(50);
        rig.work();
    }
    assert_eq!(numbers(&rig.pull(consumer, 10).1), [0, 1]);
}
