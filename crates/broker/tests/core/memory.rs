//! Which messages are in memory, and what that costs in reads.

use ferrymq_message::{Properties, Table, Value};
use ferrymq_queue::{ConsumerSpec, DeliveryList, Outcome, PeekScope};

use crate::rig::{IDLE, Rig, TO_DEAD, at_once, numbers, persistent};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn declare_fan_out(rig: &mut Rig, queues: usize, arguments: &[(&str, Value)]) {
    for name in (0..queues).map(|it| format!("q{it}")) {
        rig.declare(&name, arguments);
        rig.bind("amq.fanout", "", &name);
    }
}

#[test]
fn what_a_consumer_holds_counts_and_goes_back_to_disk_when_it_is_requeued() {
    for properties in [persistent(), Properties::default()] {
        let mut rig = Rig::new();
        rig.declare("q", &[]);
        let worker = rig.consume("q", &[]);
        for number in 0..200 {
            rig.publish(["", "q"], number, 10 * KIB, properties);
        }
        rig.pull(worker, 200);
        assert!(rig.memory() >= 200 * 10 * KIB);
        rig.gateway.close_consumer(worker);
        rig.pass(IDLE);
        assert_eq!(rig.memory(), 0);

        assert_eq!(numbers(&rig.peek("q")), Vec::from_iter(0..200));
        let again = rig.drain("q");
        assert_eq!(numbers(&again), Vec::from_iter(0..200));
        assert!(again.iter().all(|it| it.is_redelivered() && it.delivery_count() == 2));
        assert_eq!(rig.memory(), 0);
        rig.crash();
        assert_eq!(rig.depth("q"), 0);
    }
}

#[test]
fn the_consumers_of_a_fan_out_share_a_batch_until_one_of_them_differs() {
    let mut rig = Rig::new();
    declare_fan_out(&mut rig, 5, &[]);
    let consumers = ["q0", "q1", "q2", "q3", "q4"].map(|queue| {
        at_once(rig.gateway.consume(queue, b"", ConsumerSpec::default(), Table::default())).unwrap()
    });
    let [prompt, short_of_room, closed, late, _] = consumers;
    let publish = |rig: &mut Rig, numbers: std::ops::Range<u64>| {
        for number in numbers {
            rig.publish(["amq.fanout", ""], number, 10, Properties::default());
        }
        rig.gateway.flush();
    };
    publish(&mut rig, 0..10);

    let collected = rig.gateway.collect(prompt, usize::MAX).deliveries;
    assert!(matches!(collected, DeliveryList::Shared(_)));
    assert_eq!(numbers(&collected.into_vec()), Vec::from_iter(0..10));
    assert_eq!(numbers(&rig.gateway.collect(short_of_room, 3).deliveries.into_vec()), [0, 1, 2]);
    assert_eq!(numbers(&rig.peek("q1")), Vec::from_iter(3..10));
    rig.gateway.close_consumer(closed);
    assert_eq!(numbers(&rig.peek("q2")), Vec::from_iter(0..10));
    assert_eq!(numbers(&rig.peek_at("q4", PeekScope::Unsettled)), Vec::from_iter(0..10));

    publish(&mut rig, 10..20);
    let collected = rig.gateway.collect(late, usize::MAX).deliveries;
    assert_eq!(numbers(&collected.into_vec()), Vec::from_iter(0..20));
}

#[test]
fn a_peek_pages_through_more_than_a_page_that_a_consumer_holds() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    let worker = rig.consume("q", &[]);
    rig.fill("q", 0..4000, 10);
    rig.pull(worker, 3000);
    assert_eq!(numbers(&rig.peek_at("q", PeekScope::Unsettled)), Vec::from_iter(0..4000));
}

#[test]
fn a_large_requeue_is_evicted_at_once() {
    let mut rig = Rig::with_budget(1024 * MIB);
    rig.declare("q", &[]);
    let worker = rig.consume("q", &[]);
    for number in 0..35 {
        rig.publish(["", "q"], number, MIB, Properties::default());
        rig.pull(worker, 1);
    }
    rig.gateway.close_consumer(worker);
    assert_eq!((rig.memory(), rig.info("q").figures.ready_bytes), (0, 35 * MIB as u64));
}

#[test]
fn the_scattered_requeues_of_one_of_several_consumers_come_back_in_few_reads() {
    let mut rig = Rig::with_budget(0);
    rig.declare("q", &[]);
    rig.fill("q", 0..1000, 8);
    let consumer = rig.consume("q", &[]);
    let (first, _) = rig.pull(consumer, 1000);
    for serial in (first..first + 1000).step_by(2) {
        rig.gateway.settle(consumer, serial..serial + 1, Outcome::Requeue);
    }
    rig.idle();
    let reads = rig.reads();
    assert_eq!(numbers(&rig.drain("q")), Vec::from_iter((0..1000).step_by(2)));
    assert!((1..=3).contains(&(rig.reads() - reads)));
}

#[test]
fn a_head_that_waits_for_its_deadline_stays_on_disk() {
    let mut rig = Rig::new();
    rig.declare("dead", &[]);
    declare_fan_out(
        &mut rig,
        5,
        &[("x-message-ttl", Value::Integer(60_000)), TO_DEAD[0], TO_DEAD[1]],
    );
    let deadline = rig.now() + 60_000;
    rig.publish(["amq.fanout", ""], 0, MIB, persistent());
    rig.work();
    assert_eq!((rig.memory(), rig.reads()), (0, 0));

    rig.crash();
    assert_eq!((rig.memory(), rig.reads()), (0, 5));
    rig.pass(deadline - 1 - rig.now());
    assert_eq!((rig.depth("dead"), rig.reads()), (0, 5));
    rig.pass(1);
    assert_eq!(rig.depth("dead"), 5);
}

#[test]
fn a_head_that_was_read_for_a_length_limit_goes_back() {
    let mut rig = Rig::new();
    declare_fan_out(&mut rig, 5, &[("x-max-length", Value::Integer(2))]);
    for number in 0..4 {
        rig.publish(["amq.fanout", ""], number, 300 * KIB, persistent());
        rig.work();
    }
    rig.pass(IDLE);
    assert_eq!(rig.memory(), 0);
    assert_eq!(numbers(&rig.drain("q4")), [2, 3]);
}

#[test]
fn a_broadcast_to_idle_queues_takes_no_memory() {
    let mut rig = Rig::new();
    declare_fan_out(&mut rig, 300, &[]);
    for (number, properties) in (0..).zip([persistent(), Properties::default()]) {
        rig.publish(["amq.fanout", ""], number, KIB, properties);
    }
    rig.work();
    assert_eq!((rig.memory(), rig.enqueue_records()), (0, 2));
    assert_eq!(numbers(&rig.drain("q299")), [0, 1]);
}

#[test]
fn a_short_idle_queue_stays_in_memory_while_that_is_plentiful() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.publish(["", "q"], 0, KIB, Properties::default());
    rig.pass(10 * IDLE);
    assert_eq!(numbers(&rig.drain("q")), [0]);
    assert_eq!((rig.reads(), rig.enqueue_records()), (0, 0));
}

#[test]
fn slow_consumers_give_way_and_a_drain_past_the_budget_reads_large_pages() {
    let mut rig = Rig::with_budget(2 * MIB);
    rig.declare("backlog", &[]);
    rig.fill("backlog", 0..1024, 16 * KIB);
    rig.declare("slow", &[]);
    let slow = rig.consume("slow", &[]);
    rig.fill("slow", 0..100, 16 * KIB);
    assert!(rig.memory() > MIB);

    // What this consumer holds exhausts the budget by itself.
    let greedy = rig.consume("backlog", &[]);
    rig.pull(greedy, 150);
    rig.pull(slow, 1);
    assert!(rig.info("slow").figures.memory < 128 * KIB as u64);

    let reads = rig.reads();
    assert_eq!(numbers(&rig.drain("backlog")), Vec::from_iter(150..1024));
    assert!(rig.reads() - reads < 25, "14 MiB took {} reads", rig.reads() - reads);
    assert_eq!(numbers(&rig.pull(slow, 100).1), Vec::from_iter(1..100));
}

#[test]
fn gets_of_a_paged_backlog_share_their_reads() {
    let mut rig = Rig::with_budget(MIB);
    rig.declare("q", &[]);
    rig.fill("q", 0..1000, KIB);
    rig.crash();
    for number in 0..1000 {
        let get = at_once(rig.gateway.get("q", ConsumerSpec::default())).unwrap();
        rig.work();
        assert_eq!(numbers(&rig.gateway.collect(get, 1).deliveries.into_vec()), [number]);
        rig.gateway.close_consumer(get);
        rig.pass(100);
    }
    assert!(rig.reads() <= 5, "{} reads", rig.reads());
}

#[test]
fn a_selector_finds_a_match_that_was_evicted_behind_its_cursor() {
    let mut rig = Rig::with_budget(0);
    rig.declare("q", &[]);
    let selective = rig.consume("q", &[("x-selector", Value::text("absent IS NULL"))]);
    for number in 0..10 {
        rig.publish(["", "q"], number, 8, Properties::default());
    }
    let (first, _) = rig.pull(selective, 8);
    rig.gateway.settle(selective, first + 2..first + 4, Outcome::Requeue);
    rig.idle();
    assert_eq!(rig.memory(), 0);
    assert_eq!(numbers(&rig.pull(selective, 10).1), [2, 3, 8, 9]);
}

#[test]
fn a_queue_that_is_deleted_gives_back_its_part_of_the_budget() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    at_once(rig.gateway.consume("q", b"", ConsumerSpec::default(), Table::default())).unwrap();
    rig.fill("q", 0..100, 10 * KIB);
    assert!(rig.memory() > 900 * KIB);
    at_once(rig.gateway.delete_queue("q", Default::default())).unwrap();
    assert_eq!(rig.memory(), 0);
}
