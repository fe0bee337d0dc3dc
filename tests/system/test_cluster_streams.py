"""What a release stored in NATS opens, whole, in every later one, and damage is never passed over."""

import base64
import json
import select

import pytest
from amqp_clients import bodies, channel_error, publish_frames
from cluster import Cluster, start_together
from cluster_streams import SAMPLES, SETTINGS, JetStream
from fault_load import PERSISTENT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, SETTINGS) as cluster:
        start_together(cluster.servers)
        yield cluster


@pytest.fixture
def version_1():
    return json.loads((SAMPLES / "1.json").read_text())


def restore(cluster, streams):
    with JetStream(cluster.servers[0]) as jet_stream:
        for stream in streams.values():
            jet_stream.restore(**stream)


def test_version_1(cluster, version_1):
    restore(cluster, version_1)
    node = cluster.nodes[0].start()
    client = node.amqp()
    client.publish("orders", "", "new")
    first, *rest = client.drain("quorum")
    assert bodies([first, *rest]) == ["requeued", "ready", "new"]
    assert first.props.headers["x-delivery-count"] == 1
    reader = client.consume("stream", 9, arguments={"x-stream-offset": "first"})
    assert bodies(reader.wait(4)) == ["settled", "requeued", "ready", "new"]
    assert bodies(client.consume("wills").wait(2)) == ["first", "gone"]
    assert not client.has_queue("exclusive")
    with channel_error(404, "is down"):
        client.channel().basic_get("classic")
    session = node.lasting("reader")
    assert session.payloads(2) == ["in flight", "shared"]
    session.subscribe("+")
    assert session.receive().retain


def test_a_shard_with_a_record_that_no_replica_has_stays_down(cluster, version_1):
    for name in ("FMQ_LOG_0", "FMQ_LOG_1"):
        records = version_1[name]["records"]
        damaged = bytearray(base64.b64decode(records[-2]))
        damaged[len(damaged) // 2] ^= 1
        records[-2] = base64.b64encode(damaged).decode()
    restore(cluster, version_1)
    node = cluster.nodes[0].start()
    publisher = node.confirming()
    publisher.send(*publish_frames(1, "quorum", b"m", PERSISTENT))
    node.wait_until(lambda: node.log.count("the shard stays down") >= 2, "says so")
    assert "trying another replica" in node.log
    assert select.select([publisher.sock], [], [], 0)[0] == []


def test_a_later_format_is_refused(cluster, version_1):
    version_1["FMQ_META"]["config"]["metadata"]["ferrymq.format"] = "2"
    restore(cluster, version_1)
    assert "format 2" in cluster.nodes[0].complaint()
