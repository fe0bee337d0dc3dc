//! Streams: offsets, retention and filters, in memory and on disk.

use ferrymq_message::{ArrayBuf, Properties, Value};

use crate::rig::{Fields, Rig, number, persistent, table};

const STREAM: (&str, Value) = ("x-queue-type", Value::Text(b"stream"));

/// What a new consumer gets. Each message's number is its offset.
fn read(rig: &mut Rig, offset: Value, arguments: Fields) -> Vec<u64> {
    let consumer = rig.consume("s", &[&[("x-stream-offset", offset)], arguments].concat());
    let (_, deliveries) = rig.pull(consumer, usize::MAX);
    rig.gateway.close_consumer(consumer);
    let numbered = deliveries
        .iter()
        .map(|it| (number(&it.message), it.message.properties().header("x-stream-offset")));
    numbered
        .inspect(|(number, offset)| assert_eq!(*offset, Some(Value::Integer(number.cast_signed()))))
        .map(|it| it.0)
        .collect()
}

#[test]
fn every_kind_of_offset_finds_its_place_after_a_crash() {
    let mut rig = Rig::new();
    rig.declare("s", &[STREAM]);
    let began = rig.now();
    for number in 0..100 {
        rig.fill("s", number..number + 1, 30_000);
        rig.pass(1000);
    }
    rig.crash();
    for (offset, first) in [
        (Value::text("first"), 0),
        (Value::Integer(37), 37),
        (Value::Timestamp(began / 1000 + 61), 61),
        (Value::Timestamp(0), 0),
        (Value::text("10s"), 91),
        (Value::text("last"), 99),
        (Value::text("next"), 100),
        (Value::Integer(500), 100),
    ] {
        assert_eq!(read(&mut rig, offset, &[]), Vec::from_iter(first..100), "{offset}");
    }
}

#[test]
fn a_reader_that_falls_behind_and_catches_up_misses_nothing() {
    let (mut rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(1));
    rig.declare("s", &[STREAM]);
    let (consumer, mut end, mut seen) = (rig.consume("s", &[]), 0, Vec::new());
    for _ in 0..60 {
        let more = rng.u64(..40);
        rig.fill("s", end..end + more, 30_000);
        end += more;
        seen.extend(rig.pull(consumer, rng.usize(..45)).1.iter().map(|it| number(&it.message)));
    }
    seen.extend(rig.pull(consumer, usize::MAX).1.iter().map(|it| number(&it.message)));
    assert_eq!(seen, Vec::from_iter(0..end));
}

#[test]
fn retention_by_size_and_age_keeps_the_offsets() {
    let mut rig = Rig::new();
    rig.declare(
        "s",
        &[
            STREAM,
            ("x-max-length-bytes", Value::Integer(1_010_000)),
            ("x-max-age", Value::text("1h")),
        ],
    );
    rig.fill("s", 0..100, 50_000);
    rig.crash();
    rig.pass(1_800_000);
    rig.fill("s", 100..105, 50_000);
    assert_eq!(read(&mut rig, Value::Integer(0), &[]), Vec::from_iter(85..105));
    rig.pass(1_801_000);
    assert_eq!(read(&mut rig, Value::Integer(0), &[]), Vec::from_iter(100..105));
    rig.pass(1_801_000);
    rig.crash();
    rig.fill("s", 105..106, 8);
    assert_eq!(read(&mut rig, Value::Integer(0), &[]), [105]);
}

#[test]
fn filters_and_selectors_pick_exactly() {
    let mut rig = Rig::new();
    rig.declare("s", &[STREAM]);
    for (number, value) in (0..).zip(["a", "b", "", "c", "a"]) {
        let headers = table(&[("x-stream-filter-value", Value::text(value))]);
        rig.publish(
            ["", "s"],
            number,
            8,
            Properties { headers: (!value.is_empty()).then(|| headers.as_table()), ..persistent() },
        );
    }
    let (first, both) = (Value::text("first"), ArrayBuf::from_iter(["b", "c"].map(Value::text)));
    assert_eq!(read(&mut rig, first, &[("x-stream-filter", Value::text("a"))]), [0, 4]);
    assert_eq!(
        read(
            &mut rig,
            first,
            &[
                ("x-stream-filter", both.as_value()),
                ("x-stream-match-unfiltered", Value::Bool(true))
            ]
        ),
        [1, 2, 3]
    );
    assert_eq!(
        read(&mut rig, first, &[("x-selector", Value::text("\"x-stream-filter-value\" IS NULL"))]),
        [2]
    );
}

#[test]
fn a_restart_trims_nothing_that_is_within_the_limit() {
    let mut rig = Rig::new();
    rig.declare("s", &[STREAM, ("x-max-length-bytes", Value::Integer(20_000))]);
    (0..51).for_each(|number| {
        _ = rig.publish(["", "s"], number, if number == 0 { 100_000 } else { 8 }, persistent())
    });
    assert_eq!(rig.depth("s"), 50);
    rig.crash();
    rig.fill("s", 51..101, 8);
    assert_eq!(rig.depth("s"), 100);
}
