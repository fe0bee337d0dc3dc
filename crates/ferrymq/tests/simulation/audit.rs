//! The queues that every run starts with, and looking through all that a broker at rest holds.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_broker::{BindingSpec, Broker, Gateway, SessionInfo, TraceScope};
use ferrymq_catalog::{BindingInfo, DestinationName};
use ferrymq_message::{Address, Draft, Qos, Table, TableBuf, Value};
use ferrymq_queue::{PeekScope, QueueSpec, Queues};

use crate::clients::transaction_of;
use crate::ledger::Contents;
use crate::node::{Deployment, Down};

use crate::workload::{
    ARCHIVE, EXPIRING, Number, ON_TOPIC, PLAIN, PRIORITY, QUORUM, STREAM, TOPIC, WORK_QUEUES,
    dead_letters_of, number_in,
};
use crate::world::{Event, World};

pub(crate) fn declare_topology(broker: &mut impl Deployment, world: &World) -> Result<(), Down> {
    let kind = |it| ("x-queue-type", Value::text(it));
    let number = Value::Integer;
    let mut queues = Vec::new();
    for queue in [PLAIN, PRIORITY, QUORUM, EXPIRING, STREAM, ARCHIVE] {
        let mut arguments = TableBuf::from_iter(match queue {
            PRIORITY => vec![("x-max-priority", number(9))],
            QUORUM => vec![kind("quorum"), ("x-delivery-limit", number(2))],
            EXPIRING => vec![("x-message-ttl", number(300)), ("x-max-length", number(4))],
            STREAM => vec![kind("stream")],
            ARCHIVE if world.is_cluster() && world.chance(50) => vec![kind("quorum")],
            _ => Vec::new(),
        });
        // The limit is never reached, but each publisher has to wait for the queue's verdict.
        if [PLAIN, PRIORITY, QUORUM].contains(&queue) && world.chance(30) {
            arguments.push("x-max-length", number(1_000_000));
            arguments.push("x-overflow", Value::text("reject-publish"));
        }
        if WORK_QUEUES.contains(&queue) {
            let is_replicated = world.is_cluster() && world.chance(50);
            let dead_letters = TableBuf::from_iter(is_replicated.then(|| kind("quorum")));
            queues.push((dead_letters_of(queue), dead_letters));
            arguments.push("x-dead-letter-exchange", Value::text(""));
            arguments.push("x-dead-letter-routing-key", Value::text(&dead_letters_of(queue)));
        }
        queues.push((queue.to_owned(), arguments));
    }
    let mut names = Vec::new();
    for (name, arguments) in queues {
        let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
        let mut gateway = any_gateway(broker, world);
        broker.finish(gateway.topology(|topology| topology.declare_queue(&name, spec)))?.unwrap();
        names.push(format!("queue {name}"));
    }
    for (queue, key) in ON_TOPIC.map(|it| (it, TOPIC)).into_iter().chain([(ARCHIVE, "will")]) {
        let destination = DestinationName::Queue(queue);
        let binding =
            BindingSpec { source: "amq.topic", destination, key, arguments: Table::default() };
        let mut gateway = any_gateway(broker, world);
        broker.finish(gateway.topology(|topology| topology.bind(binding)))?.unwrap();
        names.push(format!("binding amq.topic {queue}"));
    }
    broker.sync()?;
    for name in names {
        world.ledger().ask(&name, 1);
        world.ledger().learn(&name, 1);
    }
    Ok(())
}

/// No client is connected. What it finds is synced, so it must be found again.
pub(crate) fn audit(broker: &mut impl Deployment, world: &World) -> Result<(), Down> {
    broker.sync()?;
    let mut sessions = Vec::new();
    let mut prepared = Vec::new();
    let mut catalogs = Vec::new();
    for index in 0..broker.nodes().len() {
        let machine = &broker.nodes()[index].machine;
        let mut gateway = machine.gateway();
        sessions.extend(machine.broker.sessions.list("/"));
        let node = machine.broker.clone();
        let routes = broker.finish(find_routes(&mut gateway))?;
        let reading = async { (read_catalog(&node), node.catalog.bindings("/")) };
        let (mut catalog, bindings) =
            broker.finish(node.with_all_sessions(&["/".into()], reading))?.unwrap();
        check_routes(routes, &bindings);
        catalog.extend(broker.finish(read_retained(&mut gateway))?);
        catalogs.push(catalog);
        prepared = broker
            .finish(gateway.prepared())?
            .unwrap()
            .iter()
            .map(|xid| transaction_of(xid))
            .collect();
    }
    assert!(catalogs.iter().all(|it| *it == catalogs[0]), "the nodes disagree: {catalogs:#?}");
    let mut definitions = catalogs.swap_remove(0);
    definitions.extend(prepared.iter().map(|id| (format!("prepared {id}"), 1)));
    for name in sessions.iter().flat_map(definitions_of_session) {
        assert!(definitions.insert(name.clone(), 1).is_none(), "{name} is on two nodes");
    }

    check_subscriptions(&broker.nodes()[0].machine.broker, &sessions);

    let mut gateway = any_gateway(broker, world);
    let mut found = BTreeMap::new();
    let mut queues = world.ledger().queues();
    queues.extend(WORK_QUEUES.into_iter().chain([STREAM, ARCHIVE]));
    let in_flight = sessions.iter().map(|session| session.in_flight).sum();
    for queue in queues {
        let queued = peek(broker, &mut gateway, queue)?;
        let dead = peek(broker, &mut gateway, &dead_letters_of(queue))?;
        dead.iter().for_each(|_| world.count(Event::DeadLetterFound));
        let unseen = if queue.starts_with("mqtt") { in_flight } else { 0 };
        found.insert(queue, Contents { queued, dead, unseen });
    }
    world.ledger().audit(&found, &prepared);
    world.ledger().audit_definitions(&definitions);
    world.count(Event::Audit);
    Ok(())
}

/// The queues that a node sends each topic to, by the routes that it has kept up to date or loads now.
async fn find_routes(gateway: &mut Gateway) -> Vec<(&'static str, Queues)> {
    let mut routes = Vec::new();
    for topic in [TOPIC, "a"] {
        let address = Address::Exchange { name: b"amq.topic", key: topic.as_bytes() };
        let draft =
            Draft { address, properties: &[0, 0], has_text_headers: false, jms: &[], body: b"" };
        gateway.prefetch_to_publish(&draft).await;
        let scope = TraceScope { max_matches: 0, max_misses: 0, toward: None };
        routes.push((topic, gateway.explain(&draft, scope).unwrap().trace.queues));
    }
    routes
}

fn check_routes(routes: Vec<(&str, Queues)>, bindings: &[BindingInfo]) {
    for (topic, queues) in routes {
        let bound = bindings.iter().filter(|it| (&*it.source, &*it.key) == ("amq.topic", topic));
        let bound: BTreeSet<_> = bound.map(|it| &*it.destination).collect();
        assert_eq!(queues.names().collect::<BTreeSet<_>>(), bound, "the routes of {topic}");
    }
}

fn any_gateway(broker: &impl Deployment, world: &World) -> Gateway {
    world.pick(&broker.nodes()).machine.gateway()
}

/// All that every node must know, under the names that the ledger has for it.
fn read_catalog(broker: &Broker) -> BTreeMap<String, u64> {
    let catalog = &broker.catalog;
    let mut names: Vec<_> =
        catalog.queues("/").iter().map(|it| format!("queue {}", it.name)).collect();
    names.extend(catalog.exchanges("/").iter().map(|it| format!("exchange {}", it.name)));
    let bindings = catalog.bindings("/");
    names.extend(bindings.iter().map(|it| format!("binding {} {}", it.source, it.destination)));
    names.into_iter().map(|name| (name, 1)).collect()
}

async fn read_retained(gateway: &mut Gateway) -> BTreeMap<String, u64> {
    let mut numbers = BTreeMap::new();
    for found in gateway.retained_topics(None).await.unwrap() {
        let message = gateway.core().retained.message(&"/".into(), &found.topic).await;
        numbers.insert(
            format!("retained {}", found.topic),
            number_in(message.unwrap().unwrap().body()),
        );
    }
    numbers
}

/// A session's own queue is bound for just the filters that the session lists, and ends with it.
fn check_subscriptions(broker: &Broker, sessions: &[SessionInfo]) {
    let bindings = broker.catalog.bindings("/");
    for queue in broker.catalog.queues("/").iter().filter(|it| it.name.ends_with("qos1")) {
        let name = &*queue.name;
        let session = sessions.iter().find(|it| it.queues[1] == name);
        let session = session.unwrap_or_else(|| panic!("{name} has outlasted its session"));
        let own = session.subscriptions.iter().filter(|(it, _)| !it.starts_with("$share/"));
        let listed: Vec<_> = own.map(|(filter, options)| (&**filter, options.qos)).collect();
        let to_queue =
            bindings.iter().filter(|it| *it.destination == *name && !it.source.is_empty());
        let bound: Vec<_> = to_queue.map(|it| (&*it.key, Qos::ExactlyOnce)).collect();
        assert_eq!(listed, bound, "the subscriptions and the bindings of {name}");
    }
}

fn definitions_of_session(session: &SessionInfo) -> Vec<String> {
    let id = &session.client_id;
    let mut names = vec![format!("session {id}")];
    names.extend(
        session.subscriptions.iter().map(|(filter, _)| format!("subscription {id} {filter}")),
    );
    names
}

/// A queue that is not there holds nothing.
fn peek(
    broker: &mut impl Deployment,
    gateway: &mut Gateway,
    queue: &str,
) -> Result<Vec<Number>, Down> {
    let Ok(first) = gateway.peek(queue, PeekScope::Ready) else { return Ok(Vec::new()) };
    let mut numbers = Vec::new();
    let mut cursor = Some(first);
    while let Some(peek) = cursor {
        let (page, rest) = broker.finish(peek.read())?;
        numbers.extend(page.iter().map(|it| number_in(it.message.body())));
        cursor = rest;
    }
    let counts = broker.finish(gateway.declare_queue_passive(queue))?.unwrap();
    assert_eq!(numbers.len() as u64, counts.messages, "{queue} miscounts its messages");
    assert_eq!(counts.consumers, 0, "{queue} has a consumer whose client is gone");
    Ok(numbers)
}
