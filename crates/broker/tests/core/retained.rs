//! Retained messages, of which there are more than memory keeps.

use std::sync::Arc;

use ferrymq_access::Principal;
use ferrymq_broker::{CatalogRevision, Gateway, SessionRequest};
use ferrymq_message::{Properties, Qos, Table, Value};
use ferrymq_queue::Discard;
use ferrymq_store::EntryKind;

use crate::mqtt_client::{Client, draft, numbers_of, publish, request, retained};
use crate::rig::{Rig, at_once, number, persistent, table};

/// Three of these are more than the cache holds.
const LARGE: usize = 3 << 20;

/// Pushes all earlier messages out of memory.
fn fill_cache(rig: &mut Rig) {
    rig.work();
    for number in 0..3 {
        publish(rig, retained(&format!("$filler/{number}")), number, LARGE);
        rig.work();
    }
}

#[test]
fn only_what_matches_is_read_and_subscribers_share_it() {
    let mut rig = Rig::new();
    for device in 100..400 {
        publish(&mut rig, retained(&format!("dev/{device}/temperature")), 0, 8);
        if device % 100 == 0 {
            publish(&mut rig, retained(&format!("dev/{device}/alarm")), device, 8);
        }
    }
    fill_cache(&mut rig);
    for _ in 0..2 {
        let before = rig.reads();
        assert_eq!(at_once(rig.gateway.retained_topics(None)).unwrap().len(), 306);
        let [one, other] = ["one", "other"].map(|client_id| {
            let client = Client::open(&rig, &SessionRequest { expiry: 0, ..request(client_id) });
            client.subscribe("dev/+/missing", Qos::AtMostOnce);
            client.subscribe("dev/+/alarm", Qos::AtMostOnce);
            client.receive(&mut rig)
        });
        assert_eq!(numbers_of(&one), [100, 200, 300]);
        assert!(std::ptr::eq(one[0].message.body(), other[0].message.body()));
        assert_eq!(rig.reads() - before, 1);
        rig.crash();
        fill_cache(&mut rig);
    }
}

#[test]
fn a_message_that_changes_while_it_is_read_arrives_only_as_published() {
    let mut rig = Rig::new();
    for (number, topic) in (1..).zip(["t/kept", "t/replaced", "t/removed"]) {
        publish(&mut rig, retained(topic), number, 8);
    }
    fill_cache(&mut rig);
    let client = Client::connect(&rig, "client");
    client.subscribe("t/+", Qos::AtLeastOnce);
    assert!(client.take_turn().is_empty());
    publish(&mut rig, retained("t/replaced"), 4, 8);
    at_once(rig.gateway.forget_retained("t/removed")).unwrap();
    let received = client.receive(&mut rig);
    assert_eq!(numbers_of(&received), [1, 4]);
    assert!(received[0].retain && !received[1].retain);
}

#[test]
fn a_scan_goes_on_within_the_window_of_the_next_connection() {
    let mut rig = Rig::new();
    for number in 0..5 {
        publish(&mut rig, retained(&format!("t/{number}")), number, 8);
    }
    fill_cache(&mut rig);
    let client = Client::connect(&rig, "client");
    client.subscribe("t/+", Qos::AtLeastOnce);
    assert!(client.take_turn().is_empty());
    drop(client);
    let client = Client::open(&rig, &SessionRequest { receive_maximum: 2, ..request("client") });
    for expected in [&[0, 1][..], &[2, 3], &[4]] {
        let received = client.receive(&mut rig);
        assert_eq!(numbers_of(&received), expected);
        client.acknowledge(&received);
    }
}

#[test]
fn a_key_that_no_topic_stands_for_is_matched_as_it_is() {
    let mut rig = Rig::new();
    let retain = table(&[("x-retain", Value::Bool(true))]);
    let properties = Properties { headers: Some(retain.as_table()), ..persistent() };
    for (number, key) in (0..).zip(["a.c++", "b.c__"]) {
        rig.publish(["amq.topic", key], number, 8, properties);
    }
    for (pattern, expected) in [("*.c++", 0), ("*.c__", 1)] {
        let scan = rig.gateway.scan_retained(
            CatalogRevision::default(),
            "amq.topic",
            pattern,
            Table::default(),
        );
        let page = rig.gateway.next_retained(&mut scan.unwrap().unwrap(), 10).unwrap();
        assert_eq!(page.iter().map(number).collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn a_publisher_whose_message_another_batch_has_logged_waits_for_that_sync() {
    let mut rig = Rig::new();
    let operator = Principal::operator();
    let mut second =
        Gateway::for_request(&rig.broker, operator, "/", "test", Arc::default()).unwrap();
    publish(&mut rig, retained("t"), 1, 8);
    second.publish(&draft(retained("t"), &persistent().to_vec(), b"the last")).unwrap();
    let ticket = second.ticket();
    rig.gateway.flush();
    second.flush();
    assert!(second.last_safe() < ticket);
    rig.work();
    assert_eq!(second.last_safe(), ticket);
}

#[test]
fn messages_that_expire_are_removed_from_the_log() {
    let mut rig = Rig::new();
    let retain = table(&[("x-retain", Value::Bool(true))]);
    for number in 0..5000 {
        let expiration = Some(if number == 7 { &b"9000"[..] } else { b"3000" });
        let properties =
            Properties { headers: Some(retain.as_table()), expiration, ..persistent() };
        rig.publish(["amq.topic", &number.to_string()], number, 8, properties);
    }
    rig.crash();
    rig.pass(3000);
    assert_eq!(rig.entry_keys(EntryKind::Retained).len(), 1);
    rig.pass(6000);
    assert!(rig.entry_keys(EntryKind::Retained).is_empty());
    assert_eq!(rig.broker.context.discards.total(Discard::Expired), 5000);
}
