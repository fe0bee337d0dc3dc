//! The queues that every run starts with, and looking through all that a restarted broker holds.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::Waker;

use ferrymq_task::poll_once;

use ferrymq_broker::{BindingSpec, Destination, Gateway};
use ferrymq_message::{Table, TableBuf, Value};
use ferrymq_queue::QueueSpec;

use crate::clients::transaction_of;
use crate::ledger::Contents;
use crate::node::{Down, Node};
use crate::support::at_once;
use crate::workload::{
    ARCHIVE, EXPIRING, Number, ON_TOPIC, PLAIN, PRIORITY, QUORUM, STREAM, TOPIC, WORK_QUEUES,
    dead_letters_of, number_in,
};
use crate::world::{Event, World};

pub(crate) fn declare_topology(node: &mut Node, world: &World) -> Result<(), Down> {
    let mut gateway = node.machine.gateway();
    let mut names = Vec::new();
    let mut declare = |name: &str, arguments: TableBuf| {
        let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
        at_once(gateway.topology(|topology| topology.declare_queue(name, spec))).unwrap();
        names.push(format!("queue {name}"));
    };
    for queue in [PLAIN, PRIORITY, QUORUM, EXPIRING, STREAM, ARCHIVE] {
        let kind = |it| ("x-queue-type", Value::text(it));
        let number = Value::Integer;
        let mut arguments = TableBuf::from_iter(match queue {
            PRIORITY => vec![("x-max-priority", number(9))],
            QUORUM => vec![kind("quorum"), ("x-delivery-limit", number(2))],
            EXPIRING => vec![("x-message-ttl", number(300)), ("x-max-length", number(4))],
            STREAM => vec![kind("stream")],
            _ => Vec::new(),
        });
        if WORK_QUEUES.contains(&queue) {
            declare(&dead_letters_of(queue), TableBuf::default());
            arguments.push("x-dead-letter-exchange", Value::text(""));
            arguments.push("x-dead-letter-routing-key", Value::text(&dead_letters_of(queue)));
        }
        declare(queue, arguments);
    }
    for queue in ON_TOPIC {
        let destination = Destination::Queue(queue);
        let arguments = Table::default();
        let binding = BindingSpec { source: "amq.topic", destination, key: TOPIC, arguments };
        at_once(gateway.topology(|topology| topology.bind(binding))).unwrap();
        names.push(format!("binding amq.topic {queue}"));
    }
    let will = BindingSpec {
        source: "amq.topic",
        destination: Destination::Queue(ARCHIVE),
        key: "will",
        arguments: Table::default(),
    };
    at_once(gateway.topology(|topology| topology.bind(will))).unwrap();
    node.sync()?;
    for name in names {
        world.ledger().ask(&name, 1);
        world.ledger().learn(&name, 1);
    }
    Ok(())
}

/// Before any client has connected. What it finds is synced, so it must be found again.
pub(crate) fn audit(node: &mut Node, world: &World) -> Result<(), Down> {
    node.sync()?;
    let broker = node.machine.broker.clone();
    let mut gateway = node.machine.gateway();
    let mut found = BTreeMap::new();
    let mut queues = world.ledger().queues();
    queues.extend(WORK_QUEUES.into_iter().chain([STREAM, ARCHIVE]));
    let sessions = broker.sessions.list("/");
    let in_flight = sessions.iter().map(|session| session.in_flight).sum();
    for queue in queues {
        let queued = peek(node, &mut gateway, queue)?;
        let dead = peek(node, &mut gateway, &dead_letters_of(queue))?;
        dead.iter().for_each(|_| world.count(Event::DeadLetterFound));
        let unseen = if queue.starts_with("mqtt") { in_flight } else { 0 };
        found.insert(queue, Contents { queued, dead, unseen });
    }
    let prepared: Vec<_> =
        at_once(gateway.prepared()).iter().map(|xid| transaction_of(xid)).collect();

    let mut names: Vec<_> = prepared.iter().map(|id| format!("prepared {id}")).collect();
    names.extend(broker.catalog.queues("/").iter().map(|it| format!("queue {}", it.name)));
    names.extend(broker.catalog.exchanges("/").iter().map(|it| format!("exchange {}", it.name)));
    let bindings = broker.catalog.bindings("/");
    names.extend(bindings.iter().map(|it| format!("binding {} {}", it.source, it.destination)));
    for session in &sessions {
        let id = &session.client_id;
        names.push(format!("session {id}"));
        names.extend(session.subscriptions.iter().map(|it| format!("subscription {id} {}", it.0)));
    }
    let mut definitions: BTreeMap<_, _> = names.into_iter().map(|name| (name, 1)).collect();
    if let Some(mut scan) = gateway.scan_topics(None).unwrap() {
        while !scan.is_finished() {
            for message in gateway.next_retained(&mut scan, usize::MAX) {
                definitions
                    .insert(format!("retained {}", message.topic()), number_in(message.body()));
            }
        }
    }
    world.ledger().audit(&found, &prepared);
    world.ledger().audit_definitions(&definitions);
    world.count(Event::Audit);
    Ok(())
}

/// A queue that is not there holds nothing.
fn peek(node: &mut Node, gateway: &mut Gateway, queue: &str) -> Result<Vec<Number>, Down> {
    let mut numbers = Vec::new();
    let mut cursor = gateway.peek(queue).ok();
    while let Some(peek) = cursor {
        let mut reading = pin!(peek.read());
        let in_memory = poll_once(&mut reading, Waker::noop());
        node.settle()?;
        let (page, rest) = in_memory.unwrap_or_else(|| at_once(reading));
        numbers.extend(page.iter().map(|it| number_in(it.message.body())));
        cursor = rest;
    }
    let counted = node
        .machine
        .broker
        .catalog
        .has_queue("/", queue)
        .then(|| at_once(gateway.count_queue(queue)).unwrap().messages as usize);
    assert_eq!(numbers.len(), counted.unwrap_or(0), "{queue} miscounts its messages");
    Ok(numbers)
}
