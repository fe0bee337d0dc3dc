"""Clients that wait for another node hold up nobody else."""

import select

import pytest
from amqp_clients import QUORUM
from cluster import Cluster
from mqtt_clients import Kind, Mqtt, Will, connect_packet

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]
# This is more than any pool of threads has.
CLIENTS = 600


@pytest.fixture
def cluster(tmp_path):
    settings = {"cluster.shards": 3, "cluster.node_timeout": 60_000}
    with Cluster(tmp_path, settings) as cluster:
        yield cluster.start()


def test_a_node_serves_on_while_hundreds_of_clients_wait_for_a_frozen_one(cluster):
    node, frozen, _ = cluster.nodes
    client = node.amqp()
    queue = client.queue()
    frozen.freeze()
    waiting = [Mqtt(node.link(1883)) for _ in range(CLIENTS)]
    for number, it in enumerate(waiting):
        it.write(connect_packet(f"waiting-{number}"))

    client.send(queue, "served")
    assert client.get(queue).body == b"served"
    assert node.amqp().drain(queue) == []
    # A third of the client ids are in the frozen node's shard.
    answered, _, _ = select.select([it.link.sock for it in waiting], [], [], 0)
    assert CLIENTS - len(answered) > CLIENTS / 4

    frozen.thaw()
    assert {it.expect(Kind.CONNACK, timeout=30).reason for it in waiting} == {0}


def test_every_will_of_clients_that_drop_together_is_published_once(cluster):
    node, other, _ = cluster.nodes
    watcher = other.amqp()
    wills = watcher.queue(QUORUM)
    watcher.channel().queue_bind(wills, "amq.topic", "wills.#")
    names = [f"dropped-{number}" for number in range(200)]
    dropped = [
        node.mqtt(it, will=Will(f"wills/{it}", it.encode(), qos=1)) for it in names
    ]
    for it in dropped:
        it.close()

    node.mqtt("newcomer").subscribe("news")
    published = watcher.consume(wills).wait(len(names))
    assert sorted(it.body.decode() for it in published) == sorted(names)
    assert watcher.depth(wills) == 0
