"""Messages that are on their way between nodes when one of those goes or comes."""

import threading
import time

import pytest
from amqp_clients import QUORUM, STREAM, bodies, unique
from cluster import fixtures
from member import RECOVERY
from mqtt_clients import Kind

pytestmark = [pytest.mark.slow, pytest.mark.timeout(150)]
MIB = 1 << 20
STORED = {"delivery_mode": 2}
running, cluster = fixtures({"max_unacked_size": "2MiB", "mqtt.prefetch": 50})


def test_delayed_messages_and_dead_letters_wait_for_a_queue_that_is_down(cluster):
    home, other, _ = cluster.nodes
    target, client = home.amqp().queue(), other.amqp()
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
    sources = [client.queue({**route, **kind}) for kind in ({}, QUORUM)]
    due = time.time() + 1
    client.send(
        target, "delayed", headers={"x-delivery-time": int(due * 1000)}, **STORED
    )
    home.stop()
    for source in sources:
        client.send(source, source, **STORED)
        client.reject(source)
    other.wait_until(lambda: time.time() > due + 1, "has released the delayed one")
    home.start()
    arrived = client.consume(target).exactly(3)
    assert sorted(bodies(arrived)) == sorted(["delayed", *sources])


def test_a_stream_reader_that_has_had_nothing_yet_misses_nothing_in_a_move(cluster):
    stream = cluster.nodes[0].amqp().queue(STREAM)
    cluster.nodes[0].amqp().send(stream, "before")
    owner = cluster.owners()[stream]
    client = next(it for it in cluster.nodes if it is not owner).amqp()
    reader = client.consume(stream, 10)
    owner.kill()
    client.send(stream, "during", "after")
    assert bodies(reader.exactly(2)) == ["during", "after"]


def test_qos_2_stays_exactly_once_while_the_sessions_shard_moves(cluster):
    topic, name, count = unique(), unique(), 3000
    first = cluster.nodes[0].lasting(name)
    first.subscribe(topic, 2)
    first.disconnect()
    owner = cluster.owners()[f"mqtt-subscription-{name}qos1"]
    node = next(it for it in cluster.nodes if it is not owner)
    sender = node.mqtt()
    numbers = range(1, count + 1)
    sender.write(
        b"".join(sender.publish_packet(topic, str(n), 2, id=n) for n in numbers)
    )
    for _ in numbers:
        sender.expect(Kind.PUBREC)
    node.mqtt().publish(topic, "the end", 2)

    reader, received = node.lasting(name), []
    killer = threading.Thread(target=owner.kill)
    while received[-1:] != ["the end"]:
        packet = reader.next_packet(RECOVERY)
        if packet.kind == Kind.PUBREL:
            reader.answer(Kind.PUBCOMP, packet.id)
            continue
        reader.answer(Kind.PUBREC, packet.id)
        received.append(packet.payload.decode())
        if len(received) == count // 3:
            killer.start()
    killer.join()
    assert received[:-1] == [str(n) for n in numbers]


def test_a_connection_holds_no_more_for_having_many_consumers_elsewhere(cluster):
    client = cluster.nodes[0].amqp()
    queues = [client.queue(QUORUM) for _ in range(4)]
    for queue in queues:
        client.send(queue, *["x" * (MIB // 8)] * 24)
    inboxes = [client.consume(queue) for queue in queues]
    held = [len(inbox.wait(1).settle()) for inbox in inboxes]
    # The limit is 16 of these, and each consumer may go over it by two shares of two.
    assert sum(held) <= 16 + 4 * 4
    for inbox in inboxes:
        while len(inbox) < 24:
            seen = len(inbox)
            inbox.ack(-1, multiple=True)
            inbox.wait(seen + 1)
