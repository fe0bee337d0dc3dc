//! Single courses of events that the seeds reach seldom, or whose harm the ledger cannot see.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

use ferrymq_broker::{BindingSpec, Decision, Gateway, Transaction};
use ferrymq_catalog::DestinationName;
use ferrymq_message::{
    Address, Draft, MqttPublish, Properties, Qos, RefusalKind, Table, TableBuf, Value,
};
use ferrymq_queue::{ConsumerId, ConsumerSpec, Outcome, QueueSpec};
use ferrymq_task::poll_once;

use super::member::on_sound_disk;
use super::nodes::Nodes;
use crate::node::Deployment;
use crate::support::at_once;
use crate::world::{Topology, World};

/// Two quorum queues in different shards.
const NEAR: &str = "near";
const FAR: &str = "far";

const PERSISTENT: &[u8] = &[0x10, 0, 2];

struct Scene {
    /// The node that the gateway is on does not run [`FAR`].
    gateway: Gateway,
    nodes: Nodes,
    far_owner: usize,
    far_shard: u16,
}

fn draft<'a>(queue: &'a str, properties: &'a [u8]) -> Draft<'a> {
    let address = Address::Exchange { name: b"", key: queue.as_bytes() };
    Draft { address, properties, has_text_headers: false, jms: &[], body: b"body" }
}

impl Scene {
    fn new() -> Self {
        Self::of(&Rc::new(World::new(0, Topology::Cluster)))
    }

    fn of(world: &Rc<World>) -> Self {
        let mut nodes = Nodes::new(world, 3, 16);
        nodes.heal();
        let mut gateway = nodes.nodes()[0].machine.gateway();
        let [near, far] = [NEAR, FAR].map(|name| {
            let arguments = TableBuf::from_iter([("x-queue-type", Value::text("quorum"))]);
            let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
            on_sound_disk(nodes.finish(gateway.declare_queue(name, spec))).unwrap();
            nodes.run_until_idle();
            gateway.core().catalog.queue("/", name).unwrap()
        });
        assert_ne!(near.shard, far.shard);
        let far_owner =
            nodes.hosts.iter().position(|it| Some(&*it.name) == far.node.as_deref()).unwrap();
        let gateway = nodes.nodes()[(far_owner + 1) % 3].machine.gateway();
        Self { gateway, nodes, far_owner, far_shard: far.shard.unwrap() }
    }

    /// Publishes a message to [`FAR`], and returns the consumer that has got it and its serial.
    fn receive(&mut self) -> (ConsumerId, u64) {
        self.receive_from(FAR)
    }

    fn receive_from(&mut self, queue: &str) -> (ConsumerId, u64) {
        self.gateway.publish(&draft(queue, PERSISTENT)).unwrap();
        let spec = ConsumerSpec { acknowledges: true, ..ConsumerSpec::default() };
        let consuming = self.gateway.consume(queue, b"", spec, Table::default());
        let consumer = on_sound_disk(self.nodes.finish(consuming)).unwrap();
        self.nodes.run_until_idle();
        let collected = self.gateway.collect(consumer, 1);
        assert_eq!(collected.deliveries.len(), 1);
        (consumer, collected.first_serial)
    }

    fn stall_far(&mut self) {
        self.nodes.network.stalled_shard = Some(self.far_shard);
    }

    fn restart_owner_of_far(&mut self) {
        self.nodes.hosts[self.far_owner].kill(&mut self.nodes.network);
        self.nodes.network.stalled_shard = None;
        self.nodes.heal();
    }

    fn pass(&mut self, millis: u64) {
        for _ in 0..millis / 100 {
            self.nodes.run_until_idle();
            self.nodes.pass(100);
        }
        self.nodes.run_until_idle();
    }

    fn prepared(&mut self) -> Vec<Vec<u8>> {
        let mut gateway = self.another_gateway();
        on_sound_disk(self.nodes.finish(gateway.prepared())).unwrap()
    }

    fn is_synced(&mut self) -> bool {
        on_sound_disk(self.nodes.finish(self.gateway.sync()))
    }

    fn another_gateway(&self) -> Gateway {
        self.nodes.nodes()[(self.far_owner + 1) % 3].machine.gateway()
    }

    /// The gateway is replaced first, so that its consumer holds nothing.
    fn depth(&mut self, queue: &str) -> u64 {
        self.gateway = self.another_gateway();
        self.nodes.run_until_idle();
        on_sound_disk(self.nodes.finish(self.gateway.declare_queue_passive(queue)))
            .unwrap()
            .messages
    }

    /// A transaction that acknowledges a delivery from [`FAR`] and publishes to `queue`.
    fn transaction(&mut self, queue: &str) -> Transaction {
        let (consumer, serial) = self.receive();
        let mut transaction = Transaction::default();
        transaction.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
        let mandatory = false;
        self.gateway.stage(&mut transaction, &draft(queue, &[0, 0]), mandatory).unwrap();
        transaction
    }
}

#[test]
fn a_transaction_is_refused_whole_once_its_delivery_has_gone_back() {
    for is_xa in [false, true] {
        let mut scene = Scene::new();
        let transaction = scene.transaction(NEAR);
        scene.restart_owner_of_far();
        let outcome = if is_xa {
            on_sound_disk(scene.nodes.finish(scene.gateway.prepare(b"xid", transaction)))
        } else {
            at_once(scene.gateway.commit(transaction)).map(drop)
        };
        assert_eq!(outcome.unwrap_err().kind, RefusalKind::PreconditionFailed);
        assert!(scene.prepared().is_empty());
        assert_eq!([scene.depth(NEAR), scene.depth(FAR)], [0, 1]);
    }
}

#[test]
fn a_commit_that_the_shard_loses_is_not_answered_and_publishes_nothing() {
    let mut scene = Scene::new();
    let transaction = scene.transaction(FAR);
    scene.stall_far();
    at_once(scene.gateway.commit(transaction)).unwrap();
    scene.nodes.run_until_idle();
    scene.restart_owner_of_far();
    assert!(!scene.is_synced());
    assert_eq!(scene.depth(FAR), 1);
}

#[test]
fn an_acknowledgement_that_a_move_undoes_fails_a_barrier_only_if_it_is_strict() {
    for (is_strict, is_on_its_way) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut scene = Scene::new();
        let (consumer, serial) = scene.receive();
        if is_on_its_way {
            scene.stall_far();
        } else {
            scene.restart_owner_of_far();
        }
        if is_strict {
            scene.gateway.make_settlements_strict();
        }
        scene.gateway.settle(consumer, serial..serial + 1, Outcome::Acknowledge);
        scene.gateway.flush();
        if is_on_its_way {
            scene.restart_owner_of_far();
        }
        assert_eq!(scene.is_synced(), !is_strict);
        assert_eq!(scene.depth(FAR), 1);
    }
}

#[test]
fn a_declaration_waits_for_the_lease_for_30_seconds() {
    let mut scene = Scene::new();
    let mut holder = scene.nodes.nodes()[scene.far_owner].machine.gateway();
    on_sound_disk(scene.nodes.finish(holder.declare_queue("first", QueueSpec::default()))).unwrap();
    scene.nodes.network.is_lease_stuck = true;
    let mut gateway = scene.another_gateway();
    let mut declaring = pin!(gateway.declare_queue("second", QueueSpec::default()));
    assert!(poll_once(&mut declaring, Waker::noop()).is_none());
    scene.pass(29_900);
    assert!(poll_once(&mut declaring, Waker::noop()).is_none());
    scene.pass(100);
    assert_eq!(at_once(declaring).unwrap_err().kind, RefusalKind::Unavailable);

    scene.nodes.network.is_lease_stuck = false;
    scene.pass(100);
    on_sound_disk(scene.nodes.finish(holder.declare_queue("third", QueueSpec::default()))).unwrap();
    assert!(!holder.core().catalog.has_queue("/", "second"));
}

#[test]
fn a_branch_that_waits_for_a_shard_holds_up_no_other_branch() {
    let mut scene = Scene::new();
    for (xid, queue) in [(b"slow", FAR), (b"fast", NEAR)] {
        let mut transaction = Transaction::default();
        let mandatory = false;
        scene.gateway.stage(&mut transaction, &draft(queue, &[0, 0]), mandatory).unwrap();
        on_sound_disk(scene.nodes.finish(scene.gateway.prepare(xid, transaction))).unwrap();
    }
    assert!(scene.is_synced());
    scene.stall_far();
    assert!(
        on_sound_disk(scene.nodes.finish(scene.gateway.decide(b"slow", Decision::Commit))).unwrap()
    );
    let mut other = scene.another_gateway();
    assert!(on_sound_disk(scene.nodes.finish(other.decide(b"fast", Decision::Commit))).unwrap());
    assert!(on_sound_disk(scene.nodes.finish(other.sync())));

    let mut deciding_again = pin!(other.decide(b"slow", Decision::Commit));
    assert!(poll_once(&mut deciding_again, Waker::noop()).is_none());
    scene.nodes.network.stalled_shard = None;
    assert!(!on_sound_disk(scene.nodes.finish(deciding_again)).unwrap());
    assert_eq!([scene.depth(NEAR), scene.depth(FAR)], [1, 1]);
}

#[test]
fn a_delayed_message_for_a_silent_shard_holds_up_no_other_and_arrives_once() {
    let mut scene = Scene::new();
    scene.stall_far();
    for (queue, delay) in [(FAR, 100), (NEAR, 100), (NEAR, 500), (FAR, 40_000), (NEAR, 40_000)] {
        let due = Value::Integer(scene.gateway.now().0.cast_signed() + delay);
        let headers = TableBuf::from_iter([(Properties::DELIVERY_TIME, due)]);
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        scene.gateway.publish(&draft(queue, &properties.to_vec())).unwrap();
    }
    assert!(scene.is_synced());
    scene.pass(1_000);
    assert_eq!(scene.depth(NEAR), 2);
    scene.pass(70_000);
    assert_eq!(scene.depth(NEAR), 3);
    // The one that fell due when the shard had long been silent waits on the disk.
    assert_eq!(
        scene.nodes.nodes().iter().map(|it| it.machine.broker.delayed.count()).sum::<u64>(),
        1
    );
    scene.nodes.network.stalled_shard = None;
    scene.pass(3_000);
    assert_eq!([scene.depth(NEAR), scene.depth(FAR)], [3, 2]);
}

/// The seeds' clients settle in one queue. This one does in two shards and in a node's own store.
#[test]
fn a_transaction_over_several_logs_is_whole_or_not_at_all_wherever_a_node_dies() {
    let mut outcomes = BTreeSet::new();
    for seed in crate::seeds_or(0..150) {
        let world = Rc::new(World::new(seed, Topology::Cluster));
        let mut scene = Scene::of(&world);
        let dead_letters = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "dead")];
        for (name, arguments) in [("classic", &dead_letters[..]), ("dead", &[]), ("out", &[])] {
            let arguments = arguments.iter().map(|(key, it)| (*key, Value::text(it))).collect();
            let spec = QueueSpec { durable: true, arguments, ..QueueSpec::default() };
            let mut gateway = world.pick(&scene.nodes.nodes()).machine.gateway();
            on_sound_disk(scene.nodes.finish(gateway.declare_queue(name, spec))).unwrap();
            scene.nodes.run_until_idle();
        }
        let mut transaction = Transaction::default();
        for (queue, outcome) in [
            (NEAR, Outcome::Acknowledge),
            (FAR, Outcome::Acknowledge),
            ("classic", Outcome::Reject),
        ] {
            let (consumer, serial) = scene.receive_from(queue);
            transaction.settle(consumer, serial..serial + 1, outcome);
        }
        let mandatory = false;
        scene.gateway.stage(&mut transaction, &draft("out", PERSISTENT), mandatory).unwrap();
        assert!(scene.is_synced());

        _ = poll_once(&mut pin!(scene.gateway.commit(transaction)), Waker::noop());
        for _ in 0..world.number(0..60) {
            scene.nodes.step(world.pick(&[0, 1, 2]), &|| world.chance(60));
        }
        scene.nodes.hosts[world.pick(&[0, 1, 2])].cut_power(&mut scene.nodes.network);
        scene.nodes.heal();
        scene.gateway = scene.another_gateway();
        scene.pass(3_000);
        let depths = [NEAR, FAR, "classic", "dead", "out"].map(|it| scene.depth(it));
        assert!([[1, 1, 1, 0, 0], [0, 0, 0, 1, 1]].contains(&depths), "seed {seed}: {depths:?}");
        outcomes.insert(depths);
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn a_takeover_marks_as_redelivered_only_what_has_been_delivered() {
    let mut scene = Scene::new();
    let flags_of = |scene: &mut Scene, prefetch| {
        scene.gateway = scene.another_gateway();
        let spec = ConsumerSpec { acknowledges: true, prefetch, ..ConsumerSpec::default() };
        let consuming = scene.gateway.consume(FAR, b"", spec, Table::default());
        let consumer = on_sound_disk(scene.nodes.finish(consuming)).unwrap();
        let mut flags = Vec::new();
        while flags.len() < prefetch as usize {
            scene.pass(100);
            let deliveries = scene.gateway.collect(consumer, usize::MAX).deliveries.into_vec();
            flags.extend(deliveries.iter().map(|it| it.redelivered));
        }
        flags
    };
    for _ in 0..10 {
        scene.gateway.publish(&draft(FAR, PERSISTENT)).unwrap();
    }
    assert!(scene.is_synced());
    assert_eq!(flags_of(&mut scene, 3), [false; 3]);
    scene.restart_owner_of_far();
    assert_eq!(flags_of(&mut scene, 10), [[true; 3].as_slice(), &[false; 7]].concat());
}

#[test]
fn a_prepared_branch_and_a_delayed_message_outlive_their_node() {
    let mut scene = Scene::new();
    let transaction = scene.transaction(NEAR);
    on_sound_disk(scene.nodes.finish(scene.gateway.prepare(b"xid", transaction))).unwrap();
    let due = Value::Integer(scene.gateway.now().0.cast_signed() + 1_000);
    let headers = TableBuf::from_iter([(Properties::DELIVERY_TIME, due)]);
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    scene.gateway.publish(&draft(NEAR, &properties.to_vec())).unwrap();
    assert!(scene.is_synced());

    let mut other = scene.nodes.nodes()[scene.far_owner].machine.gateway();
    let host = &mut scene.nodes.hosts[(scene.far_owner + 1) % 3];
    host.down_until = u64::MAX;
    host.kill(&mut scene.nodes.network);
    scene.pass(20_000);
    assert!(on_sound_disk(scene.nodes.finish(other.decide(b"xid", Decision::Commit))).unwrap());
    assert!(on_sound_disk(scene.nodes.finish(other.sync())));
    assert_eq!(
        on_sound_disk(scene.nodes.finish(other.declare_queue_passive(NEAR))).unwrap().messages,
        2
    );
}

fn retained(topic: &str) -> Draft<'_> {
    let publish = MqttPublish { topic, qos: Qos::AtLeastOnce, retain: true, properties: &[] };
    Draft { address: Address::Mqtt(publish), ..draft("", PERSISTENT) }
}

#[test]
fn a_retained_message_reaches_whoever_binds_just_then_in_exactly_one_way() {
    let mut outcomes = BTreeSet::new();
    for seed in crate::seeds_or(0..150) {
        let world = Rc::new(World::new(seed, Topology::Cluster));
        let mut scene = Scene::of(&world);
        let mut other = world.pick(&scene.nodes.nodes()).machine.gateway();
        let (destination, arguments) = (DestinationName::Queue(NEAR), Table::default());
        let mut subscribing = Box::pin(async {
            let before = other.catalog_revision();
            other
                .bind(BindingSpec { source: "amq.topic", destination, key: "t", arguments })
                .await
                .unwrap();
            let mut scan =
                other.scan_retained(before, "amq.topic", "t", arguments).unwrap().unwrap();
            let mut count = 0;
            while !scan.is_finished() {
                let page = poll_fn(|_| {
                    other.next_retained(&mut scan, 10).map_or(Poll::Pending, Poll::Ready)
                });
                count += page.await.len() as u64;
            }
            count
        });
        // The message may be routed long before it is sent.
        let routed_at = world.number(0..20);
        let (sent_at, mut as_retained) = (routed_at + world.pick(&[0, 0, 200]), None);
        for step in 0..1_500 {
            if step == routed_at {
                scene.gateway.publish(&retained("t")).unwrap();
            }
            if step == sent_at {
                scene.gateway.flush();
            }
            if step >= 5 && as_retained.is_none() {
                as_retained = poll_once(&mut subscribing, Waker::noop());
            }
            scene.nodes.step(world.pick(&[0, 1, 2]), &|| world.chance(60));
            scene.nodes.pass(1);
        }
        assert!(scene.is_synced());
        let ways = [as_retained.unwrap(), scene.depth(NEAR)];
        assert!([[1, 0], [0, 1]].contains(&ways), "seed {seed}: {ways:?}");
        outcomes.insert(ways);
    }
    assert_eq!(outcomes.len(), 2);
}

#[test]
fn retained_messages_take_effect_with_their_transaction_wherever_a_node_dies() {
    let mut outcomes = BTreeSet::new();
    for seed in crate::seeds_or(0..150) {
        let world = Rc::new(World::new(seed, Topology::Cluster));
        let mut scene = Scene::of(&world);
        let mut transaction = scene.transaction(NEAR);
        for topic in ["a", "b", "c"] {
            let mandatory = false;
            scene.gateway.stage(&mut transaction, &retained(topic), mandatory).unwrap();
        }
        _ = poll_once(&mut pin!(scene.gateway.commit(transaction)), Waker::noop());
        for _ in 0..world.number(0..40) {
            scene.nodes.step(world.pick(&[0, 1, 2]), &|| world.chance(60));
        }
        scene.nodes.hosts[world.pick(&[0, 1, 2])].cut_power(&mut scene.nodes.network);
        scene.nodes.heal();
        scene.gateway = scene.another_gateway();
        scene.pass(3_000);
        let topics =
            on_sound_disk(scene.nodes.finish(scene.gateway.retained_topics(None))).unwrap();
        let counts = [topics.len() as u64, scene.depth(NEAR), scene.depth(FAR)];
        assert!([[0, 0, 1], [3, 1, 0]].contains(&counts), "seed {seed}: {counts:?}");
        outcomes.insert(counts);
    }
    assert_eq!(outcomes.len(), 2);
}
