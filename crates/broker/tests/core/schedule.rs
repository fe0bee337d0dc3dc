//! Delayed delivery, from a millisecond to years.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrymq_broker::{BindingSpec, PublishOutcome, Transaction};
use ferrymq_catalog::{DestinationName, ExchangeKind, ExchangeSpec};
use ferrymq_message::{Address, Draft, Properties, Table, Value};
use ferrymq_queue::Outcome;

use crate::rig::{Rig, at_once, number, numbers, table};

/// The narrowest span of the wheel, and the millisecond that a delay is rounded up by.
const LATEST: u64 = 16;
const YEAR: u64 = 365 * 86_400_000;

/// An exchange `later`, with the queue `q` bound by `k`.
fn rig() -> Rig {
    let mut rig = Rig::new();
    let arguments = table(&[("x-delayed-type", Value::text("direct"))]);
    let spec = ExchangeSpec {
        kind: ExchangeKind::Delayed,
        durable: true,
        auto_delete: false,
        internal: false,
        arguments,
    };
    rig.declare("q", &[("x-queue-type", Value::text("quorum"))]);
    let binding = BindingSpec {
        source: "later",
        destination: DestinationName::Queue("q"),
        key: "k",
        arguments: Table::default(),
    };
    rig.topology(|it| it.declare_exchange("later", spec).and_then(|()| it.bind(binding))).unwrap();
    rig
}

fn publish(
    rig: &mut Rig,
    address: [&str; 2],
    number: u64,
    header: &str,
    value: u64,
) -> PublishOutcome {
    let headers = table(&[(header, Value::Integer(value.cast_signed()))]);
    rig.publish(
        address,
        number,
        8,
        Properties { headers: Some(headers.as_table()), ..Properties::default() },
    )
}

#[test]
fn a_publish_or_transaction_that_is_refused_for_its_delay_retains_nothing() {
    let mut rig = rig();
    let binding = BindingSpec {
        source: "amq.topic",
        destination: DestinationName::Exchange("later"),
        key: "late",
        arguments: Table::default(),
    };
    rig.topology(|it| it.bind(binding)).unwrap();
    let too_late = Value::Integer((200 * YEAR).cast_signed());
    let headers = table(&[("x-retain", Value::Bool(true)), ("x-delay", too_late)]);
    let properties =
        Properties { headers: Some(headers.as_table()), ..Properties::default() }.to_vec();
    let [sound, refused] = [b"soon", b"late"].map(|key| Draft {
        address: Address::Exchange { name: b"amq.topic", key },
        properties: &properties,
        has_text_headers: false,
        jms: &[],
        body: b"body",
    });
    let count_retained = |rig: &mut Rig| at_once(rig.gateway.retained_topics(None)).unwrap().len();

    rig.gateway.publish(&refused).unwrap_err();
    let mut transaction = Transaction::default();
    for draft in [&sound, &refused] {
        let mandatory = false;
        rig.gateway.stage(&mut transaction, draft, mandatory).unwrap();
    }
    at_once(rig.gateway.commit(transaction)).unwrap_err();
    assert_eq!(count_retained(&mut rig), 0);
    rig.gateway.publish(&sound).unwrap();
    assert_eq!(count_retained(&mut rig), 1);
}

#[test]
fn each_message_comes_once_never_early_and_on_time_through_crashes() {
    let (mut rig, mut rng) = (rig(), fastrand::Rng::with_seed(1));
    let (mut dues, mut arrived) = (Vec::new(), 0);
    while arrived < 400 {
        while dues.len() < 400 && rng.u8(..3) > 0 {
            let longest = (50 * YEAR) >> rng.u32(..38);
            let (delay, number) = (rng.u64(1..=longest), dues.len() as u64);
            let due = rig.now() + delay;
            dues.push(Some(due));
            match rng.bool() {
                true => publish(&mut rig, ["later", "k"], number, "x-delay", delay),
                false => publish(&mut rig, ["", "q"], number, "x-delivery-time", due),
            };
        }
        if rng.u8(..40) == 0 {
            rig.crash();
        } else {
            rig.step_towards(rig.now() + YEAR);
        }
        for delivery in rig.drain("q") {
            let due = dues[number(&delivery.message) as usize].take().expect("it came twice");
            assert!(
                (due..=due + LATEST).contains(&rig.now()),
                "due at {due}, came at {}",
                rig.now()
            );
            arrived += 1;
        }
        assert!(dues.iter().flatten().all(|due| rig.now() <= due + LATEST), "one is overdue");
    }
}

#[test]
fn messages_that_are_due_together_keep_their_order() {
    let mut rig = rig();
    let due = rig.now() + 5_000_000;
    for number in 0..22 {
        publish(&mut rig, ["", "q"], number, "x-delivery-time", due);
        rig.pass((due - rig.now()) / 2);
    }
    rig.pass(100);
    assert_eq!(numbers(&rig.drain("q")), Vec::from_iter(0..22));
}

#[test]
fn a_restart_reads_nothing_that_is_not_due() {
    let mut rig = rig();
    (0..5000)
        .for_each(|number| _ = publish(&mut rig, ["later", "k"], number, "x-delay", YEAR + number));
    rig.crash();
    rig.pass(86_400_000);
    assert_eq!(rig.reads(), 0);
    rig.pass(YEAR);
    assert_eq!(numbers(&rig.drain("q")), Vec::from_iter(0..5000));
}

#[test]
fn a_power_cut_at_any_write_neither_loses_nor_doubles_a_delayed_message() {
    for cut in 0..40 {
        let mut rig = rig();
        (0..10).for_each(|number| {
            _ = publish(&mut rig, ["later", "k"], number, "x-delay", 70_000 + 500 * number)
        });
        rig.work();
        rig.disk.fail_after(cut);
        rig.jump(80_000);
        _ = rig.try_work();
        let mut rig = Rig::boot(rig.disk.after_power_cut(cut), rig.now());
        assert_eq!(numbers(&rig.drain("q")), Vec::from_iter(0..10), "cut {cut}");
    }
}

#[test]
fn a_transient_message_is_not_released_again_after_an_answered_acknowledgement() {
    let mut rig = Rig::new();
    rig.declare("classic", &[]);
    let due = rig.now() + 100;
    publish(&mut rig, ["", "classic"], 1, Properties::DELIVERY_TIME, due);
    let consumer = rig.consume("classic", &[]);
    rig.pass(100 + LATEST);
    let (serial, _) = rig.pull(consumer, 1);
    rig.gateway.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
    let answer = rig.gateway.barrier();
    rig.work();
    assert!(rig.gateway.last_safe() >= answer);
    for seed in 0..10 {
        let mut after = Rig::boot(rig.disk.after_power_cut(seed), rig.now() + 1);
        assert_eq!(numbers(&after.drain("classic")), [0; 0]);
    }
}

#[test]
fn a_panic_delays_the_due_messages_but_does_not_stop_them() {
    let mut rig = rig();
    publish(&mut rig, ["later", "k"], 0, "x-delay", 100);
    rig.work();
    rig.panic_at_next_read();
    catch_unwind(AssertUnwindSafe(|| rig.pass(200))).unwrap_err();
    rig.pass(3_000);
    assert_eq!(numbers(&rig.drain("q")), [0]);
}
