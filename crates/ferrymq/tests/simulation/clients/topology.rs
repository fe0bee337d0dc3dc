//! An AMQP client that makes, fills, purges and deletes a queue, an exchange and their binding.

use ferrymq_message::codec::Put;
use ferrymq_message::{TableBuf, Value};

use super::amqp::{Amqp, names};
use super::plain_message;
use super::worker::{Client, Subscription};
use crate::connection::{Connection, Outcome};
use crate::ledger::Settlement;
use crate::workload::To;
use crate::world::Event;

const NAME: &str = "passing";
const QUEUE: &str = "queue passing";
const EXCHANGE: &str = "exchange passing";
const BINDING: &str = "binding passing passing";
const NO_ARGUMENTS: [u8; 4] = [0; 4];

/// A method, and what it makes true.
struct Change {
    method: [u8; 2],
    fields: Vec<u8>,
    defines: Vec<(&'static str, u64)>,
    empties: bool,
}

/// Each change is repeated until it is answered, so the client knows how things stand between two.
pub(super) async fn change_topology(connection: Connection) {
    let world = &connection.world;
    let mut client = None;
    let mut existing = Vec::new();
    let queue_type = world.pick(&["classic", "quorum"]);
    while !world.is_winding_down.get() {
        let change = choose(&connection, &existing, queue_type);
        loop {
            if client.is_none() {
                client = Amqp::log_in(Subscription::new(&connection, NAME, false)).await.ok();
            }
            let Some(open) = &mut client else { continue };
            match apply(open, &connection, &change).await {
                Ok(()) => break,
                Err(_) => client = None,
            }
        }
        existing.retain(|name| change.defines.iter().all(|(changed, _)| changed != name));
        existing.extend(change.defines.iter().filter(|it| it.1 == 1).map(|it| it.0));
        if let Some(open) = client.as_mut().filter(|_| existing.contains(&QUEUE))
            && fill(open, &connection, &existing).await.is_err()
        {
            client = None;
        }
    }
}

fn choose(connection: &Connection, existing: &[&str], queue_type: &str) -> Change {
    let change = |method, fields: &[&[u8]], defines: &[_], empties| Change {
        method,
        fields: fields.concat(),
        defines: defines.to_vec(),
        empties,
    };
    let name = &names(&[NAME])[..];
    let binding = &names(&[NAME, NAME, ""])[..];
    match connection.world.number(0..8) {
        _ if !existing.contains(&QUEUE) => {
            let mut arguments = Vec::new();
            let table = TableBuf::from_iter([("x-queue-type", Value::text(queue_type))]);
            arguments.put_bytes32(table.as_table().as_bytes());
            change([50, 10], &[name, &[2], &arguments], &[(QUEUE, 1)], false)
        }
        0 | 1 => change([50, 30], &[name, &[0]], &[], true),
        2 => change([50, 40], &[name, &[0]], &[(QUEUE, 0), (BINDING, 0)], true),
        _ if !existing.contains(&EXCHANGE) => {
            let fields = [&names(&[NAME, "fanout"]), &[2][..], &NO_ARGUMENTS];
            change([40, 10], &fields, &[(EXCHANGE, 1)], false)
        }
        3 => change([40, 20], &[name, &[0]], &[(EXCHANGE, 0), (BINDING, 0)], false),
        4 | 5 => change([50, 50], &[binding, &NO_ARGUMENTS], &[(BINDING, 0)], false),
        _ => change([50, 20], &[binding, &[0], &NO_ARGUMENTS], &[(BINDING, 1)], false),
    }
}

async fn apply(client: &mut Amqp, connection: &Connection, change: &Change) -> Outcome {
    let world = &connection.world;
    let emptied = if change.empties { world.ledger().sent_to(NAME) } else { Vec::new() };
    emptied.iter().for_each(|it| world.ledger().settle(NAME, *it, Settlement::Acknowledge));
    change.defines.iter().for_each(|(name, value)| _ = world.ledger().ask(name, *value));
    client.call(change.method, &change.fields).await?;
    emptied
        .iter()
        .for_each(|it| world.ledger().confirm_settled(NAME, *it, Settlement::Acknowledge));
    change.defines.iter().for_each(|(name, value)| world.ledger().learn(name, *value));
    world.count(Event::Definition);
    Ok(())
}

async fn fill(client: &mut Amqp, connection: &Connection, existing: &[&str]) -> Outcome {
    let world = &connection.world;
    for _ in 0..world.number(0..3) {
        let exchange = if existing.contains(&EXCHANGE) && world.chance(50) { NAME } else { "" };
        let is_routed = exchange.is_empty() || existing.contains(&BINDING);
        let queues = if is_routed { &[(NAME, true)][..] } else { &[] };
        let message = world.ledger().write_to(plain_message(connection, To::Queue(NAME)), queues);
        world.ledger().send(message.number);
        client.publish_to(exchange, NAME, &message);
        client.answer().await?;
        world.ledger().confirm(message.number);
    }
    Ok(())
}
