"""What a release stored in NATS opens, whole, in every later one, and damage is never passed over."""

import base64
import select

import pytest
from amqp_clients import bodies, channel_error, publish_frames
from cluster import Cluster, start_together
from cluster_streams import DEVICES, FLEET, FORMAT, SETTINGS, JetStream, restore, sample
from fault_load import PERSISTENT
from jms_client import Jms, Kind, xid
from rotation import Rotation
from stomp_clients import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, SETTINGS) as cluster:
        start_together(cluster.servers)
        yield cluster


def stored_config(cluster):
    with JetStream(cluster.servers[0]) as jet_stream:
        return jet_stream.stream("INFO", "FMQ_META")["config"]


def stored_format(cluster):
    return stored_config(cluster)["metadata"]["ferrymq.format"]


def check_what_was_left_behind(node):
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


def test_a_new_cluster_has_version_2(cluster):
    cluster.nodes[0].start()
    assert stored_format(cluster) == "2"


def test_version_1(cluster):
    """Its node has crashed, and is still a member."""
    restore(cluster, sample("1"))
    expected = stored_config(cluster)
    expected["metadata"]["ferrymq.format"] = "2"
    node = cluster.nodes[0]
    node.launch()
    node.wait_until(lambda: "raised the cluster's streams" in node.log, "raises them")
    node.wait_ready()
    assert stored_config(cluster) == expected
    check_what_was_left_behind(node)


def test_version_2(cluster):
    restore(cluster, sample("2"))
    node = cluster.nodes[0].start()
    check_what_was_left_behind(node)
    client = node.amqp()
    assert sorted(bodies(client.drain("dead"))) == [f"mortal-{it}" for it in range(4)]
    assert node.api().get("overview")["messages_delayed"] == 1
    with Rotation([node.offset]), Jms() as jms:
        assert jms.login().recover() == [xid("branch")]
        jms.request(Kind.COMMIT, xid("branch"))
    assert (bodies(client.drain("in")), bodies(client.drain("out"))) == ([], ["sent"])

    operator = node.mqtt(**FLEET)
    operator.subscribe("+/state", 1)
    assert sorted(operator.payloads(len(DEVICES))) == sorted(DEVICES)
    for it in DEVICES:
        operator.publish(f"{it}/command", "restart", 1)
        assert node.lasting(it, **FLEET).payloads(1) == ["restart"]


@pytest.mark.timeout(180)
def test_version_1_is_not_raised_while_one_of_its_nodes_is_connected(cluster):
    restore(cluster, sample("1"))
    words = "stop all older nodes first"
    with JetStream(cluster.servers[1]) as frozen_node:
        frozen_node.subscribe("fmq.beat")
        for node in cluster.nodes:
            node.launch()
        # The third reminder comes well after the time that a node waits in any case.
        for count in (1, 2, 3):
            for node in cluster.nodes:
                node.wait_until(
                    lambda n=node, c=count: n.log.count(words) >= c, "waits"
                )
        assert stored_format(cluster) == "1"
        assert not any(node.is_ready() for node in cluster.nodes)
    for node in cluster.nodes:
        node.wait_until(lambda: stored_format(cluster) == "2", "sees them raised")
        node.wait_ready()
    assert cluster.nodes[2].amqp().get("quorum").body == b"requeued"


def test_a_node_that_refuses_the_streams_does_not_raise_them(cluster):
    streams = sample("1")
    streams["FMQ_LOG_0"]["config"]["max_msgs"] = 1000
    restore(cluster, streams)
    assert "max_msgs" in cluster.nodes[0].complaint()
    assert stored_format(cluster) == "1"


def test_a_shard_with_a_record_that_no_replica_has_stays_down(cluster):
    streams = sample("1", FORMAT)
    for name in ("FMQ_LOG_0", "FMQ_LOG_1"):
        records = streams[name]["records"]
        damaged = bytearray(base64.b64decode(records[-2]))
        damaged[len(damaged) // 2] ^= 1
        records[-2] = base64.b64encode(damaged).decode()
    restore(cluster, streams)
    node = cluster.nodes[0].start()
    publisher = node.confirming()
    publisher.send(*publish_frames(1, "quorum", b"m", PERSISTENT))
    node.wait_until(lambda: node.log.count("the shard stays down") >= 2, "says so")
    assert "trying another replica" in node.log
    assert select.select([publisher.sock], [], [], 0)[0] == []


def test_a_later_format_is_refused(cluster):
    restore(cluster, sample("1", "3"))
    assert "format 3" in cluster.nodes[0].complaint()


def test_a_node_does_not_join_beside_one_of_another_protocol_version(cluster):
    running, joining, _ = cluster.nodes
    running.start()
    with JetStream(cluster.servers[0]) as other_version:

        def hears(node, words):
            other_version.publish("fmq.beat", bytes([99]))
            return words in node.log

        running.wait_until(lambda: hears(running, "version 99"), "logs the other node")
        # The running node has the lease, so the new one is still joining while it is frozen.
        running.freeze()
        joining.launch()
        eventually(lambda: hears(joining, "speaks version 99"), "it refuses to join")
        eventually(lambda: not joining.is_running, "it ends")
        running.thaw()
    assert joining.joins == 0
    assert running.amqp().queue()
