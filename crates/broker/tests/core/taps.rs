//! What a tap sees, and how it samples.

use ferrymq_broker::{PublishOutcome, TapReader, TapSpec};
use ferrymq_catalog::{TapMode, TappedMessage};
use ferrymq_message::{Properties, Value};

use crate::rig::{Rig, TO_DEAD, number, table};

fn watch(rig: &Rig, mode: TapMode) -> TapReader {
    rig.gateway.tap(TapSpec { exchange: None, pattern: "#", mode }).unwrap()
}

/// All that it has seen, and how many it has missed.
fn drain(rig: &mut Rig, reader: &TapReader) -> (Vec<TappedMessage>, u64) {
    rig.work();
    let (mut seen, mut missed) = (Vec::new(), 0);
    loop {
        let taken = reader.take().unwrap();
        missed += taken.missed;
        if taken.seen.is_empty() {
            return (seen, missed);
        }
        seen.extend(taken.seen);
    }
}

fn flood(rig: &mut Rig, count: u64, size: usize) {
    for number in 0..count {
        let outcome = rig.publish(["amq.topic", "key"], number, size, Properties::default());
        assert_eq!(outcome, PublishOutcome::Unroutable);
    }
}

fn counts(rig: &mut Rig, reader: &TapReader) -> (usize, u64) {
    let (seen, missed) = drain(rig, reader);
    (seen.len(), missed)
}

#[test]
fn a_burst_is_seen_whole_and_a_flood_is_sampled_and_counted() {
    let mut rig = Rig::new();
    let reader = watch(&rig, TapMode::Sampled);
    flood(&mut rig, 3000, 8);
    assert_eq!(counts(&mut rig, &reader), (1000, 2000));
    for _ in 0..1000 {
        rig.jump(1);
        flood(&mut rig, 10, 8);
        rig.gateway.flush();
    }
    assert_eq!(counts(&mut rig, &reader), (200, 9800));
    rig.jump(60_000);
    flood(&mut rig, 1001, 8);
    assert_eq!(counts(&mut rig, &reader), (1000, 1));
}

#[test]
fn a_reader_that_falls_behind_holds_only_so_much() {
    let mut rig = Rig::new();
    let reader = watch(&rig, TapMode::Full);
    flood(&mut rig, 10_050, 8);
    let (seen, missed) = drain(&mut rig, &reader);
    assert!(seen.iter().map(|it| number(&it.message)).eq(0..10_000));
    assert_eq!(missed, 50);
    flood(&mut rig, 40, 1 << 20);
    assert_eq!(counts(&mut rig, &reader), (32, 8));
}

#[test]
fn a_route_that_was_cached_before_the_tap_is_seen() {
    let mut rig = Rig::new();
    flood(&mut rig, 1, 8);
    let reader = watch(&rig, TapMode::Full);
    flood(&mut rig, 2, 8);
    assert_eq!(counts(&mut rig, &reader), (2, 0));
}

#[test]
fn what_the_broker_routes_itself_is_seen_too() {
    let mut rig = Rig::new();
    rig.declare("dead", &[]);
    rig.declare("work", &[TO_DEAD[0], TO_DEAD[1], ("x-message-ttl", Value::Integer(10))]);
    let reader = watch(&rig, TapMode::Full);
    let later = table(&[("x-delivery-time", Value::Integer(rig.now().cast_signed() + 500))]);
    let properties = Properties { headers: Some(later.as_table()), ..Properties::default() };
    rig.publish(["", "work"], 1, 8, Properties::default());
    rig.publish(["", "dead"], 2, 8, properties);
    rig.pass(2000);
    let (seen, _) = drain(&mut rig, &reader);
    let ways: Vec<_> =
        seen.iter().map(|it| (number(&it.message), it.origin, it.queues().collect())).collect();
    let expected =
        [(1, "test", vec!["work"]), (1, "dead-letter", vec!["dead"]), (2, "delay", vec!["dead"])];
    assert_eq!(ways, expected);
}

#[test]
fn a_tap_that_is_dropped_makes_room_for_another() {
    let rig = Rig::new();
    let mut watchers: Vec<_> = (0..32).map(|_| watch(&rig, TapMode::Full)).collect();
    let another = TapSpec { exchange: None, pattern: "#", mode: TapMode::Full };
    assert!(rig.gateway.tap(another).is_err());
    watchers.pop();
    assert!(rig.gateway.tap(another).is_ok());
}
