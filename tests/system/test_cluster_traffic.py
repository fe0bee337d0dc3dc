"""Which way messages take between nodes, and how much NATS has to send."""

import contextlib
import os
import re
import socket
import ssl

import pytest
from amqp_clients import QUORUM, unique
from cluster import Cluster
from fault_load import read_all
from stomp_clients import HOST, WAIT, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(150)]
MIB = 1 << 20


@pytest.fixture(scope="module")
def through_nats(tmp_path_factory):
    settings = {"cluster.direct": "false"}
    with Cluster(tmp_path_factory.mktemp("cluster"), settings) as cluster:
        yield cluster.start()


def received_bytes(cluster):
    """From NATS, by each node."""
    reports = [server.report("connz") for server in cluster.servers]
    connections = [it for report in reports for it in report["connections"]]
    return [
        sum(it["out_bytes"] for it in connections if it["name"] == node.name)
        for node in cluster.nodes
    ]


@pytest.mark.parametrize("qos", [0, 1])
def test_topic_traffic_goes_once_to_a_node_with_subscribers_and_to_no_other(
    through_nats, qos
):
    cluster = through_nats
    source, listening, deaf = cluster.nodes
    topic, payload, count = unique(), "x" * 20_000, 50
    subscribers = [listening.mqtt() for _ in range(4)]
    for subscriber, topic_filter in zip(subscribers, [f"{topic}/a", f"{topic}/#"] * 2):
        subscriber.subscribe(topic_filter, qos)
    stomp = listening.stomp()
    stomp.subscribe(f"/topic/{topic}.*")
    deaf.mqtt().subscribe(f"{topic}/b", qos)
    publisher, before = source.mqtt(), received_bytes(cluster)
    for _ in range(count):
        publisher.publish(f"{topic}/a", payload, qos)
        for subscriber in subscribers:
            assert subscriber.payloads(1) == [payload]
        assert stomp.bodies(1) == [payload]
    grown = zip(before, received_bytes(cluster), strict=True)
    copies = [(new - old) / (count * len(payload)) for old, new in grown]
    assert copies == pytest.approx([0, 1, 0], abs=0.3)


def test_a_node_gets_one_copy_for_all_the_shards_that_it_runs(through_nats):
    cluster = through_nats
    source, topic, payload, count = cluster.nodes[0], unique(), "x" * 20_000, 30
    for _ in range(48):
        session = source.lasting(unique())
        session.subscribe(topic, 1)
        session.disconnect()
    publisher, before = source.mqtt(), received_bytes(cluster)
    for _ in range(count):
        publisher.publish(topic, payload, 1)
    grown = zip(before, received_bytes(cluster), strict=True)
    copies = [(new - old) / (count * len(payload)) for old, new in grown]
    assert copies == pytest.approx([0, 1, 1], abs=0.3)


def test_nodes_connect_directly_where_they_can_and_let_no_stranger_in(tmp_path):
    with Cluster(tmp_path) as cluster:
        source, direct, unreachable = cluster.nodes
        unreachable.settings["cluster.direct"] = "false"
        cluster.start()
        port = int(re.search(r"other nodes address=\S+:(\d+)", direct.log)[1])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with (
            socket.create_connection((HOST, port), WAIT) as plain,
            pytest.raises(ssl.SSLError),
        ):
            context.wrap_socket(plain)
        with (
            socket.create_connection((HOST, port), WAIT) as plain,
            contextlib.suppress(OSError),
        ):
            plain.sendall(bytes(64))
            assert b"\x01" != plain.recv(1)

        subscribers = [node.mqtt() for node in (direct, unreachable)]
        for subscriber in subscribers:
            subscriber.subscribe("t", 1)
        publisher, payload = source.mqtt(), "x" * MIB

        def copies_through_nats():
            before = received_bytes(cluster)
            publisher.publish("t", payload, 1)
            assert [it.payloads(1) for it in subscribers] == [[payload]] * 2
            return [
                (new - old) // MIB
                for old, new in zip(before, received_bytes(cluster), strict=True)
            ]

        eventually(lambda: copies_through_nats() == [0, 0, 1], "one goes directly")


def test_a_takeover_does_not_read_the_backlog(tmp_path):
    with Cluster(tmp_path) as cluster:
        client = cluster.start().nodes[0].amqp()
        queue, sent = client.queue(QUORUM), [os.urandom(MIB) for _ in range(72)]
        client.send(queue, *sent)
        owner = cluster.owners()[queue]
        client = next(it for it in cluster.nodes if it is not owner).amqp()
        before = received_bytes(cluster)
        owner.kill()
        client.send(queue, b"after")
        grown = zip(cluster.nodes, before, received_bytes(cluster), strict=True)
        assert (
            sum(new - old for node, old, new in grown if node is not owner) < 36 * MIB
        )
        is_intact = read_all(client, queue) == [*sent, b"after"]
        assert is_intact
