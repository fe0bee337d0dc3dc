//! Races on subscriptions that are kept in shards, which the seeds' clients do not run.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Waker;

use ferrymq_broker::{BindingSpec, Broker, OutgoingPublish, PacketSink, SendOptions, TraceScope};
use ferrymq_catalog::DestinationName;
use ferrymq_message::{Message, Table, Timestamp};
use ferrymq_queue::{DeleteConditions, QueueSpec};
use ferrymq_task::poll_once;

use super::devices::{Clients, draft, on_each_node, sharded_cluster, subscribe};
use super::member::on_sound_disk;
use super::nodes::Nodes;
use crate::node::Deployment;
use crate::world::{Topology, World};

const QUEUE: &str = "mqtt-subscription-cqos1";
const TOPICS: [&str; 3] = ["a", "b/c", "d/e/f"];

type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Counts the messages that a session is sent.
struct Counter(usize);

impl PacketSink for Counter {
    fn has_room(&self) -> bool {
        true
    }

    fn publish(&mut self, _: &OutgoingPublish, _: SendOptions) -> bool {
        self.0 += 1;
        true
    }

    fn publish_plain(&mut self, _: &Message, _: Timestamp) -> bool {
        self.0 += 1;
        true
    }

    fn send_pubrel(&mut self, _: u16) {}
}

/// Gives the tasks and the nodes their steps in a random order.
fn interleave(world: &World, nodes: &mut Nodes, tasks: &mut Vec<Task>, steps: u64) {
    for _ in 0..steps {
        tasks.retain_mut(|task| !world.chance(50) || poll_once(task, Waker::noop()).is_none());
        nodes.step(world.pick(&[0, 1, 2]), &|| world.chance(60));
        nodes.pass(1);
    }
}

/// The keys by which a node has the queue bound. It must have loaded that.
fn bound_keys(broker: &Broker) -> BTreeSet<String> {
    let bindings = broker.catalog.bindings_to("/", DestinationName::Queue(QUEUE));
    bindings.iter().map(|it| it.key.to_string()).collect()
}

/// For each node, the keys of the topics that it routes to any queue.
fn routed_keys(nodes: &mut Nodes) -> Vec<BTreeSet<String>> {
    on_each_node(nodes, async |clients, node| {
        let (mut gateway, mut keys) = (clients.gateway(node), BTreeSet::new());
        for draft in TOPICS.map(|it| draft(it, false)) {
            gateway.prefetch_to_publish(&draft).await;
            let scope = TraceScope { max_matches: 0, max_misses: 0, toward: None };
            let explained = gateway.explain(&draft, scope).unwrap();
            keys.extend((!explained.trace.queues.is_empty()).then(|| explained.key.into()));
        }
        keys
    })
}

async fn edit_at_random(clients: &Clients, node: usize, world: &World) {
    let mut gateway = clients.gateway(node);
    for _ in 0..6 {
        let key = &world.pick(&TOPICS).replace('/', ".");
        let (destination, arguments) = (DestinationName::Queue(QUEUE), Table::default());
        let binding = BindingSpec { source: "amq.topic", destination, key, arguments };
        let spec = QueueSpec { durable: true, ..QueueSpec::default() };
        // Any of these is refused if another node has just deleted the queue.
        _ = match world.number(0..6) {
            0 => gateway.delete_queue(QUEUE, DeleteConditions::default()).await.map(drop),
            1 => gateway.topology(|it| it.unbind(binding)).await,
            2 | 3 => gateway.declare_named_queue(QUEUE, spec).await.map(drop),
            _ => gateway.bind(binding).await,
        };
    }
}

#[test]
fn nodes_that_edit_one_session_at_once_end_with_the_same_definitions_and_routes() {
    let mut outcomes = BTreeSet::new();
    for seed in crate::seeds_or(0..100) {
        let world = Rc::new(World::new(seed, Topology::Cluster));
        let mut nodes = sharded_cluster(&world, 3, 4);
        routed_keys(&mut nodes);
        let clients = Clients::of(&nodes);
        let edit = |node| -> Task { Box::pin(edit_at_random(&clients, node, &world)) };
        let mut tasks: Vec<_> = (0..3).map(edit).collect();
        interleave(&world, &mut nodes, &mut tasks, world.number(0..400));
        if world.chance(50) {
            let node = world.pick(&[0, 1, 2]);
            nodes.hosts[node].cut_power(&mut nodes.network);
        }
        interleave(&world, &mut nodes, &mut tasks, 300);
        drop(tasks);
        nodes.heal();

        let bound = on_each_node(&mut nodes, async |clients, node| {
            let broker = &clients.0[node];
            broker.load_queue(&"/".into(), QUEUE).await.unwrap();
            (broker.catalog.queue_handle("/", QUEUE).map(|it| it.id), bound_keys(broker))
        });
        assert!(bound.iter().all(|it| *it == bound[0]), "seed {seed}: {bound:?}");
        assert_eq!(routed_keys(&mut nodes), vec![bound[0].1.clone(); 3], "seed {seed}");
        outcomes.insert(bound[0].1.clone());
    }
    assert!(outcomes.len() > 3);
}

#[test]
fn a_subscription_is_routed_by_every_node_once_it_is_answered_whichever_shard_moves() {
    for seed in crate::seeds_or(0..60) {
        let world = Rc::new(World::new(seed, Topology::Cluster));
        let mut nodes = sharded_cluster(&world, 3, 4);
        routed_keys(&mut nodes);
        let clients = Clients::of(&nodes);
        let mut tasks: Vec<Task> = vec![Box::pin(async {
            let attachment = clients.connect(0, "c", 60).await;
            subscribe(&attachment, "b/c").await.unwrap();
            assert!(clients.0[0].sync().await);
            let scope = TraceScope { max_matches: 0, max_misses: 0, toward: None };
            let explained = clients.gateway(1).explain(&draft("b/c", false), scope).unwrap();
            assert!(explained.trace.queues.names().eq([QUEUE]), "seed {seed}");
        })];
        interleave(&world, &mut nodes, &mut tasks, world.number(0..120));
        nodes.hosts[2].cut_power(&mut nodes.network);
        interleave(&world, &mut nodes, &mut tasks, 200);
        nodes.pass(4_000);
        interleave(&world, &mut nodes, &mut tasks, 1_500);
        assert!(tasks.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_retained_message_reaches_whoever_subscribes_in_a_shard_just_then() {
    for seed in crate::seeds_or(0..100) {
        let world = Rc::new(World::new(seed, Topology::Cluster));
        let mut nodes = sharded_cluster(&world, 3, 4);
        routed_keys(&mut nodes);
        let clients = Clients::of(&nodes);
        let (node, expiry) = (world.pick(&[0, 1]), world.pick(&[0, 60]));
        let attachment = on_sound_disk(nodes.finish(clients.connect(node, "c", expiry)));
        let (mut publisher, mut counter) = (clients.gateway(1), Counter(0));
        let mut tasks: Vec<Task> =
            vec![Box::pin(async { subscribe(&attachment, "b/+").await.unwrap() })];
        // The message may be routed long before it is sent.
        let routed_at = world.number(0..40);
        let sent_at = routed_at + world.pick(&[0, 300]);
        for step in 0..900 {
            if step == routed_at {
                publisher.publish(&draft("b/c", true)).unwrap();
            }
            if step == sent_at {
                publisher.flush();
            }
            interleave(&world, &mut nodes, &mut tasks, 1);
            attachment.with_lock(|it| it.deliver(&mut counter)).unwrap().unwrap();
        }
        assert!((1..=2).contains(&counter.0), "seed {seed}: {}", counter.0);
    }
}

#[test]
fn the_subscription_of_a_clean_session_ends_with_its_node() {
    let world = Rc::new(World::new(0, Topology::Cluster));
    let mut nodes = sharded_cluster(&world, 3, 4);
    let clients = Clients::of(&nodes);
    let attachment = on_sound_disk(nodes.finish(clients.connect(0, "c", 0)));
    on_sound_disk(nodes.finish(subscribe(&attachment, "a"))).unwrap();
    nodes.run_until_idle();
    assert_eq!(routed_keys(&mut nodes), vec![BTreeSet::from(["a".to_owned()]); 3]);

    nodes.hosts[0].kill(&mut nodes.network);
    nodes.heal();
    assert_eq!(routed_keys(&mut nodes), vec![BTreeSet::new(); 3]);
}
