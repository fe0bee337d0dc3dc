//! MQTT 3.1.1 and 5, with clients that keep their half of a session as the standard asks.

use std::collections::BTreeSet;

use ferrymq_message::codec::{Cursor, Put};

use super::{Script, plain_message};
use crate::connection::{Connection, Outcome};
use crate::ledger::Settlement::Acknowledge;
use crate::support::Protocol;
use crate::workload::{ARCHIVE, Message, Number, TOPIC, To, body, number_in};
use crate::world::Event;

pub(crate) const SHARED_QUEUE: &str = "mqtt-subscription-g/t:shared";

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH: u8 = 0x30;
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const UNSUBSCRIBE: u8 = 0xa2;
const UNSUBACK: u8 = 0xb0;
const DISCONNECT: u8 = 0xe0;
const SESSION_TAKEN_OVER: u8 = 0x8e;
const DUPLICATE: u8 = 0x08;
const RETAIN: u8 = 0x01;

struct Mqtt {
    connection: Connection,
    is_v5: bool,
}

fn packet(input: &[u8]) -> Option<((u8, Vec<u8>), usize)> {
    let mut cursor = Cursor::new(input);
    let packet = (cursor.u8().ok()?, cursor.bytes().ok()?.to_vec());
    Some((packet, input.len() - cursor.rest().len()))
}

fn text(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text].concat()
}

impl Mqtt {
    fn new(connection: &Connection) -> Self {
        Self { connection: connection.clone(), is_v5: connection.world.chance(50) }
    }

    fn no_properties(&self) -> &'static [u8] {
        if self.is_v5 { &[0] } else { &[] }
    }

    fn send(&self, first: u8, parts: &[&[u8]]) {
        let mut bytes = vec![first];
        bytes.put_varbytes(&parts.concat());
        self.connection.send(&bytes);
    }

    /// A clean start ends the session, and leaves none behind. Returns whether there was one.
    async fn connect(&self, is_clean: bool, will: Option<Number>) -> Outcome<bool> {
        let connection = &self.connection;
        let session = format!("session {}", self.connection.name);
        let flags = u8::from(is_clean) << 1 | if will.is_some() { 0x14 } else { 0 };
        let lasting =
            if self.is_v5 && !is_clean { b"\x05\x11\0\x01\0\0" } else { self.no_properties() };
        let will = will.map(|it| [self.no_properties(), &text(b"will"), &text(&body(it))].concat());
        let could_be = connection.world.ledger().ask(&session, (!is_clean).into());
        connection.dial(Protocol::Mqtt);
        let head = [4 + u8::from(self.is_v5), flags, 0, 0];
        let id = text(connection.name.as_bytes());
        self.send(CONNECT, &[&text(b"MQTT"), &head, lasting, &id, &will.unwrap_or_default()]);
        let answer = self.expect(CONNACK).await?;
        assert!(
            is_clean || could_be.contains(&answer[0].into()),
            "{session} is lost or has come back"
        );
        connection.world.ledger().learn(&session, (!is_clean).into());
        Ok(answer[0] == 1)
    }

    /// Gives the next packet's first byte and the rest of it, unless it is a refusal.
    async fn receive(&self) -> Outcome<(u8, Vec<u8>)> {
        let (first, rest) = self.connection.read(packet).await?;
        let is_refusal = match first {
            DISCONNECT if rest.starts_with(&[SESSION_TAKEN_OVER]) => {
                return Err(self.connection.closed(&rest));
            }
            DISCONNECT => true,
            CONNACK => rest[1] != 0,
            PUBACK | PUBREC => rest.get(2).is_some_and(|reason| *reason >= 0x80),
            SUBACK => rest.last() != Some(&2),
            _ => false,
        };
        if is_refusal { Err(self.connection.refused(&rest)) } else { Ok((first, rest)) }
    }

    async fn expect(&self, kind: u8) -> Outcome<Vec<u8>> {
        let (first, rest) = self.receive().await?;
        assert_eq!(first, kind, "{}", rest.escape_ascii());
        Ok(rest)
    }

    fn publish(&self, flags: u8, topic: &str, id: u16, body: &[u8]) {
        let parts = [&text(topic.as_bytes()), &id.to_be_bytes()[..], self.no_properties(), body];
        self.send(PUBLISH | flags, &parts);
    }

    fn subscribe(&self, filter: &str) {
        self.connection.world.ledger().ask(&self.subscription(filter), 1);
        self.send(SUBSCRIBE, &[&[0, 1], self.no_properties(), &text(filter.as_bytes()), &[2]]);
    }

    fn subscription(&self, filter: &str) -> String {
        format!("subscription {} {filter}", self.connection.name)
    }
}

/// A publication that is not finished.
struct InFlight {
    id: u16,
    message: Message,
    is_released: bool,
}

/// Publishes at QoS 1 and 2 under very few packet ids, and leaves a will at some connections.
pub(super) async fn publish(connection: Connection) {
    let client = Mqtt::new(&connection);
    let mut in_flight = Vec::new();
    while !(connection.world.is_winding_down.get() && in_flight.is_empty()) {
        _ = publish_until_cut(&client, &mut in_flight).await;
    }
}

async fn publish_until_cut(client: &Mqtt, in_flight: &mut Vec<InFlight>) -> Outcome {
    let connection = &client.connection;
    let world = &client.connection.world;
    // Sent again, one at QoS 1 may rightly arrive twice. So it is given up.
    in_flight.retain(|publication| publication.message.is_held_back);
    let will = world.chance(30).then(|| {
        let will = world.ledger().write(plain_message(connection, To::Queue(ARCHIVE))).number;
        world.ledger().exempt_from_order(ARCHIVE, will);

        world.ledger().send(will);
        will
    });
    client.connect(false, will).await?;
    if let Some(will) = will {
        world.ledger().confirm(will);
    }
    let transmit = |publication: &InFlight, flags| {
        let InFlight { id, message, is_released } = publication;
        if *is_released {
            return client.send(PUBREL, &[&id.to_be_bytes()]);
        }
        world.ledger().send(message.number);
        client.publish(
            flags | 2 << u8::from(message.is_held_back),
            TOPIC,
            *id,
            &body(message.number),
        );
    };
    for publication in &*in_flight {
        world.count(Event::Qos2Resent);

        transmit(publication, DUPLICATE);
    }
    loop {
        for id in 1..=3 {
            if in_flight.iter().all(|it| it.id != id)
                && !world.is_winding_down.get()
                && world.chance(60)
            {
                let message = Message {
                    is_held_back: world.chance(65),
                    ..plain_message(connection, To::Topic)
                };
                let publication =
                    InFlight { id, message: world.ledger().write(message), is_released: false };
                transmit(&publication, 0);
                in_flight.push(publication);
            }
        }
        match in_flight.is_empty() {
            true if world.is_winding_down.get() => return Ok(()),
            true => continue,
            false => {}
        }
        // MQTT 3 has no answer for a message that is refused, so its client has to give up waiting.
        while !client.is_v5 && !connection.has_input() {
            if world.is_winding_down.get() && connection.has_seen_fault() {
                return Err(connection.refused(b"no answer"));
            }
            connection.pause().await;
        }
        let (kind, rest) = client.receive().await?;
        let index = in_flight.iter().position(|it| rest.starts_with(&it.id.to_be_bytes())).unwrap();
        if kind != PUBCOMP {
            assert!(rest.get(2).is_none_or(|reason| *reason == 0), "a message is refused");
            world.ledger().confirm(in_flight[index].message.number);
            world.count(Event::Confirm);
        }
        if kind == PUBREC {
            in_flight[index].is_released = true;
            transmit(&in_flight[index], 0);
        } else {
            in_flight.remove(index);
        }
    }
}

/// Subscribes at QoS 2 for good. `queue` is where the broker keeps its messages.
pub(super) fn subscribe(
    connection: Connection,
    filter: &'static str,
    queue: &'static str,
) -> Script {
    connection.world.ledger().subscriptions.insert(queue, false);
    *connection.world.ledger().consumers.entry(queue).or_default() += 1;
    Box::pin(async move {
        let client = Mqtt::new(&connection);
        let mut unreleased = BTreeSet::new();
        let mut is_subscribed = false;
        loop {
            _ = take_until_cut(&client, [filter, queue], &mut unreleased, &mut is_subscribed).await;
        }
    })
}

async fn take_until_cut(
    client: &Mqtt,
    [filter, queue]: [&'static str; 2],
    unreleased: &mut BTreeSet<[u8; 2]>,
    is_subscribed: &mut bool,
) -> Outcome {
    let world = &client.connection.world;
    client.connect(false, None).await?;
    if !*is_subscribed {
        client.subscribe(filter);
    }
    loop {
        let (first, rest) = client.receive().await?;
        let mut fields = Cursor::new(&rest);
        if first == SUBACK {
            world.ledger().learn(&client.subscription(filter), 1);
            world.ledger().subscriptions.insert(queue, true);
            *is_subscribed = true;
        } else if first == PUBREL {
            unreleased.remove(&fields.array().unwrap());
            client.send(PUBCOMP, &[&rest[..2]]);
        } else {
            assert_eq!((first & 0xf0, fields.bytes16()), (PUBLISH, Ok(TOPIC.as_bytes())));
            let id = fields.array().unwrap();
            let is_qos_2 = first & 4 != 0;
            client.is_v5.then(|| fields.bytes());
            let number = number_in(fields.rest());
            if !is_qos_2 || unreleased.insert(id) {
                world.ledger().deliver(queue, number);
                world.ledger().settle(queue, number, Acknowledge);
                is_qos_2.then(|| world.ledger().receive_once(queue, number));
                world.count(if is_qos_2 { Event::Qos2Delivery } else { Event::Delivery });
            }
            client.send(if is_qos_2 { PUBREC } else { PUBACK }, &[&id]);
        }
    }
}

/// Starts and ends sessions, subscribes and unsubscribes, and sets and clears retained messages.
pub(super) async fn change_sessions(connection: Connection) {
    let client = Mqtt::new(&connection);
    while !connection.world.is_winding_down.get() {
        _ = change_sessions_until_cut(&client).await;
    }
}

async fn change_sessions_until_cut(client: &Mqtt) -> Outcome {
    const FILTERS: [&str; 2] = ["a", "$share/h/b"];
    let world = &client.connection.world;
    let is_clean = client.connection.world.chance(30);
    let mut own = FILTERS.map(|it| client.subscription(it)).to_vec();
    own.extend(["sessionsqos1", "h/b:shared"].map(|it| format!("queue mqtt-subscription-{it}")));
    own.iter().filter(|_| is_clean).for_each(|name| _ = world.ledger().ask(name, 0));
    if !is_clean && world.shard_sessions_at.get() > 0 {
        world.ledger().resume(&own[0], &own[2]);
    }
    if !client.connect(is_clean, None).await? {
        own.iter().for_each(|name| world.ledger().learn(name, 0));
    }
    while !(is_clean || world.is_winding_down.get() || world.chance(15)) {
        let index = world.pick(&[0, 1]);
        let topic = world.pick(&["r/1", "r/2"]);
        let subscription = own[index].clone();
        let queue = own[index + 2].clone();
        let (changes, answer) = match world.number(0..4) {
            0 => {
                client.subscribe(FILTERS[index]);
                (vec![(subscription, 1), (queue, 1)], SUBACK)
            }
            1 => {
                let filter = text(FILTERS[index].as_bytes());
                client.send(UNSUBSCRIBE, &[&[0, 1], client.no_properties(), &filter]);
                // A session keeps its own queue, but a group's goes with its last member.
                ([(subscription, 0), (queue, 0)][..=index].to_vec(), UNSUBACK)
            }
            choice => {
                let number = if choice == 2 { 0 } else { world.number(1..1000) };
                let body = if number == 0 { Vec::new() } else { body(number) };
                client.publish(2 | RETAIN, topic, 1, &body);
                (vec![(format!("retained {topic}"), number)], PUBACK)
            }
        };
        changes.iter().for_each(|(name, value)| _ = world.ledger().ask(name, *value));
        client.expect(answer).await?;
        changes.iter().for_each(|(name, value)| world.ledger().learn(name, *value));
        world.count(Event::Definition);
    }
    Ok(())
}
