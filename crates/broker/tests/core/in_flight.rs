//! What is in flight to MQTT clients when they lose their connections.

use ferrymq_broker::SessionRequest;
use ferrymq_message::{Properties, Qos};
use ferrymq_queue::Discard;
use ferrymq_store::{EntryKind, Records};

use crate::mqtt_client::{Client, Received, numbers_of, publish, request, retained, to};
use crate::rig::{Rig, at_once, persistent};

const CLIENTS: usize = 20;
const SIZE: usize = 100_000;

fn connect_all(rig: &Rig) -> Vec<Client> {
    (0..CLIENTS).map(|number| Client::connect(rig, &number.to_string())).collect()
}

fn assert_resent(resent: &[Received], first: &[Received]) {
    assert_eq!(numbers_of(resent), numbers_of(first));
    for (again, first) in resent.iter().zip(first) {
        assert_eq!((again.id, again.qos, again.retain), (first.id, first.qos, first.retain));
        assert!(again.duplicate && again.message == first.message);
    }
}

#[test]
fn a_broadcast_in_flight_is_stored_once_and_resent_as_it_was() {
    for qos in [Qos::AtLeastOnce, Qos::ExactlyOnce] {
        let mut rig = Rig::new();
        publish(&mut rig, retained("all/config"), 0, SIZE);
        rig.work();
        let clients = connect_all(&rig);
        for client in &clients {
            client.subscribe("all/#", qos);
        }
        for number in 1..5 {
            // A small message stays in its session's entry.
            publish(&mut rig, to("all/news", qos), number, if number == 2 { 8 } else { SIZE });
        }
        rig.work();
        let before = rig.logged_bytes();
        let first: Vec<_> = clients.into_iter().map(|it| it.receive(&mut rig)).collect();
        assert!(first.iter().all(|it| numbers_of(it) == [0, 1, 2, 3, 4]));
        assert!(rig.logged_bytes() - before < 5 * SIZE as u64);
        assert_eq!(rig.entry_keys(EntryKind::PooledMessage).len(), 4);

        let [resent, other] = ["0", "1"].map(|id| Client::connect(&rig, id).receive(&mut rig));
        assert_resent(&resent, &first[0]);
        assert!(std::ptr::eq(resent[1].message.body(), other[1].message.body()));

        // The message must last until the last of its sessions has acknowledged it.
        for (number, first) in first.iter().enumerate() {
            if number % 8 == 0 {
                rig.crash();
            }
            let client = Client::connect(&rig, &number.to_string());
            let resent = client.receive(&mut rig);
            assert_resent(&resent, first);
            client.acknowledge(&resent);
        }
        assert!(rig.entry_keys(EntryKind::PooledMessage).is_empty());
        assert!(rig.entry_keys(EntryKind::InFlight).is_empty());
    }
}

/// A client that has been sent one large message, and has gone.
fn with_one_in_flight(properties: Properties) -> (Rig, Vec<Received>) {
    let mut rig = Rig::new();
    let client = Client::connect(&rig, "device");
    client.subscribe("t", Qos::AtLeastOnce);
    rig.publish(["amq.topic", "t"], 0, SIZE, properties);
    let first = client.receive(&mut rig);
    (rig, first)
}

#[test]
fn neither_expiry_nor_a_purge_takes_a_message_in_flight_and_nothing_overtakes_it() {
    let (mut rig, first) =
        with_one_in_flight(Properties { expiration: Some(b"1000"), ..persistent() });
    rig.pass(2000);
    at_once(rig.gateway.purge("mqtt-subscription-deviceqos1")).unwrap();
    rig.publish(["amq.topic", "t"], 1, 8, persistent());
    let received = Client::connect(&rig, "device").receive(&mut rig);
    assert_resent(&received[..1], &first);
    assert_eq!(numbers_of(&received), [0, 1]);
}

#[test]
fn the_end_of_a_session_frees_its_messages_in_flight() {
    let (mut rig, _) = with_one_in_flight(persistent());
    rig.crash();
    drop(Client::open(&rig, &SessionRequest { clean_start: true, ..request("device") }));
    assert!(rig.entry_keys(EntryKind::PooledMessage).is_empty());
}

#[test]
fn a_client_may_acknowledge_a_message_while_that_is_read() {
    let (mut rig, first) = with_one_in_flight(persistent());
    let client = Client::connect(&rig, "device");
    assert!(client.take_turn().is_empty());
    client.acknowledge(&first);
    rig.publish(["amq.topic", "t"], 1, 8, persistent());
    assert_eq!(numbers_of(&client.receive(&mut rig)), [1]);
    assert_eq!(rig.broker.context.discards.total(Discard::Damaged), 0);
}

#[test]
fn a_message_that_a_repair_has_lost_is_counted_and_its_session_goes_on() {
    let (mut rig, _) = with_one_in_flight(persistent());
    let mut records = Records::default();
    records.delete(&rig.entry_keys(EntryKind::PooledMessage)[0]);
    rig.append(&records);
    rig.crash();
    rig.publish(["amq.topic", "t"], 1, 8, persistent());
    assert_eq!(numbers_of(&Client::connect(&rig, "device").receive(&mut rig)), [1]);
    assert_eq!(rig.broker.context.discards.total(Discard::Damaged), 1);
}

#[test]
fn a_message_whose_last_reference_a_repair_has_lost_is_deleted() {
    let (mut rig, _) = with_one_in_flight(persistent());
    let mut records = Records::default();
    records.delete(&rig.entry_keys(EntryKind::InFlight)[0]);
    rig.append(&records);
    rig.crash();
    assert!(rig.entry_keys(EntryKind::PooledMessage).is_empty());
}
