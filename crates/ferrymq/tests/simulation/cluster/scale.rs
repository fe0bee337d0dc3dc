//! What a node holds and does as its cluster grows, with the same number of clients on each node.

use std::rc::Rc;

use ferrymq_broker::{Attachment, Broker};
use futures_util::future::join_all;

use super::devices::{on_each_node, sharded_cluster};
use super::member::on_sound_disk;
use super::nodes::Nodes;
use crate::node::Deployment;
use crate::world::{Topology, World};

const DEVICES_PER_NODE: usize = 40;
const SHARDS_PER_NODE: usize = 4;

/// The most that any node has.
#[derive(Debug)]
struct Load {
    queues: usize,
    routes: usize,
    retained: usize,
    /// The frames that it has been sent, for each of its devices.
    frames: usize,
}

struct Fleet {
    devices: Vec<Attachment>,
    nodes: Nodes,
}

impl Fleet {
    fn new(node_count: usize) -> Self {
        let world = Rc::new(World::new(0, Topology::Cluster));
        Self {
            devices: Vec::new(),
            nodes: sharded_cluster(&world, node_count, node_count * SHARDS_PER_NODE),
        }
    }

    /// Each device subscribes to its commands, retains its state, and sends another device a command.
    fn work(&mut self) {
        let device_count = self.nodes.hosts.len() * DEVICES_PER_NODE;
        let devices_of = |node| node * DEVICES_PER_NODE..(node + 1) * DEVICES_PER_NODE;
        let devices = on_each_node(&mut self.nodes, async |clients, node| {
            join_all(devices_of(node).map(|it| clients.device(node, it))).await
        });
        self.devices = devices.into_iter().flatten().collect();
        on_each_node(&mut self.nodes, async |clients, node| {
            let publish = async |device| {
                clients.publish(node, &format!("devices/{device}/state"), true).await;
                let other = (device + DEVICES_PER_NODE) % device_count;
                clients.publish(node, &format!("devices/{other}/commands"), false).await;
            };
            join_all(devices_of(node).map(publish)).await
        });
    }

    fn waiting_commands(&self) -> u64 {
        let totals =
            self.nodes.nodes().into_iter().map(|it| it.machine.broker.catalog.queue_totals("/"));
        totals.map(|it| it.depths.depth().value).sum()
    }
}

fn load_of(node_count: usize) -> Load {
    let mut fleet = Fleet::new(node_count);
    let revision = fleet.nodes.network.catalog.revision();
    fleet.nodes.network.received_frames.clear();
    fleet.work();
    assert_eq!(
        fleet.nodes.network.catalog.revision(),
        revision,
        "a device has edited the catalogue"
    );
    assert_eq!(fleet.waiting_commands(), fleet.devices.len() as u64);

    let brokers: Vec<_> = fleet.nodes.nodes().iter().map(|it| it.machine.broker.clone()).collect();
    let most = |count: fn(&Broker) -> usize| brokers.iter().map(|it| count(it)).max().unwrap();
    let load = Load {
        queues: most(|it| it.catalog.queue_count("/")),
        routes: most(route_count),
        retained: most(|it| it.retained.volume("/").0 as usize),
        frames: fleet.nodes.network.received_frames.values().max().unwrap() / DEVICES_PER_NODE,
    };
    println!("{node_count} nodes: {load:?}");
    load
}

fn route_count(broker: &Broker) -> usize {
    broker.catalog.read().vhost("/").unwrap().sharded.as_ref().unwrap().routes().count()
}

/// A node has the queues of its own clients and of its own shards. The hash spreads those a little unevenly.
#[test]
fn a_node_holds_and_does_no_more_among_32_nodes_than_among_4() {
    let (small, large) = (load_of(4), load_of(32));
    assert!(large.queues < 3 * DEVICES_PER_NODE, "{large:?}");
    assert!(large.retained < 2 * DEVICES_PER_NODE, "{large:?}");
    assert_eq!([small.routes, large.routes], [DEVICES_PER_NODE; 2]);
    assert!(large.frames < 2 * small.frames, "{small:?}, {large:?}");
}

#[test]
fn a_node_lets_go_of_what_it_no_longer_uses_and_loads_it_again() {
    let mut fleet = Fleet::new(4);
    fleet.work();
    let queue_counts = |fleet: &Fleet| -> Vec<_> {
        fleet.nodes.nodes().iter().map(|it| it.machine.broker.catalog.queue_count("/")).collect()
    };
    let before = queue_counts(&fleet);
    let broker = fleet.nodes.nodes()[0].machine.broker.clone();
    let count_all = async { broker.catalog.queue_count("/") };
    let all = on_sound_disk(fleet.nodes.finish(broker.with_all_sessions(&["/".into()], count_all)));
    assert_eq!(all.unwrap(), fleet.devices.len());

    for _ in 0..3 {
        fleet.nodes.pass(60_000);
        fleet.nodes.run_until_idle();
    }
    assert_eq!(queue_counts(&fleet), before);
    assert!(fleet.nodes.nodes().iter().all(|it| route_count(&it.machine.broker) == 0));
    on_each_node(&mut fleet.nodes, async |clients, node| {
        clients.publish(node, "devices/0/commands", false).await
    });
    assert_eq!(fleet.waiting_commands(), fleet.devices.len() as u64 + 4);
}
