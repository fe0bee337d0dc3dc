"""What a node cannot read, in a log or from another node, is never passed over."""

import base64
import contextlib
import re
import struct
import zlib

import pytest
from amqp_clients import bodies, publish_frames
from cluster import Cluster, start_together
from cluster_streams import FORMAT, SETTINGS, restore, sample
from fault_load import PERSISTENT, has_input
from mqtt_clients import V5, Mqtt
from pika.spec import Basic
from relay import Relay
from stomp_clients import HOST, TcpLink

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]
PUT = 1


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, SETTINGS) as cluster:
        start_together(cluster.servers)
        yield cluster


@pytest.fixture
def streams():
    return sample("1", FORMAT)


def short(data):
    return bytes([len(data)]) + data


def add_batch(stream, note=b"", records=b""):
    """With a sound checksum, so that only its contents are wrong."""
    seq = stream["config"]["first_seq"] + len(stream["records"])
    floor = base64.b64decode(stream["records"][-1])[:8]
    part = floor + struct.pack(">IB", 0, 1) + short(note) + short(b"") + records
    checksum = zlib.crc32(struct.pack(">Q", seq) + part)
    stream["records"].append(base64.b64encode(part + struct.pack(">I", checksum)))


def put(key, value):
    fields = short(key) + value
    return struct.pack(">BI", PUT, len(fields)) + fields


@pytest.mark.parametrize("note", [b"", b"\x07"])
def test_a_note_of_the_catalogue_that_cannot_be_read_stops_the_start(
    cluster, streams, note
):
    add_batch(streams["FMQ_META"], note=note)
    restore(cluster, streams)
    node = cluster.nodes[0]
    node.launch()
    assert (
        "the catalogue is damaged: the last batch header of FMQ_META"
        in node.last_words()
    )


def test_a_member_whose_id_is_cut_short_stops_the_start(cluster, streams):
    add_batch(streams["FMQ_META"], b"\x00\x63", put(b"\x06" + short(b"old"), b"\x01"))
    restore(cluster, streams)
    node = cluster.nodes[0]
    node.launch()
    assert re.search("the stored entry .*old.* cannot be read", node.last_words())


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(put(b"\xee", b""), id="unknown kind"),
        pytest.param(put(b"\x04" + short(b"cut"), b""), id="delivery count"),
        pytest.param(put(b"\x05" + short(bytes(8)), b"\x01"), id="progress"),
    ],
)
def test_a_shard_with_an_entry_that_cannot_be_read_stays_down(cluster, streams, entry):
    for name in ("FMQ_LOG_0", "FMQ_LOG_1"):
        add_batch(streams[name], records=entry)
    restore(cluster, streams)
    node = cluster.nodes[0].start()
    publisher = node.confirming()
    publisher.send(*publish_frames(1, "quorum", b"m", PERSISTENT))
    words = "cannot be read; a newer FerryMQ may have written it; the shard stays down"
    node.wait_until(lambda: node.log.count(words) >= 2, "says so")
    assert not has_input(publisher, 0)
    health = node.api().request("GET", "health", "checks", "is-in-service")
    assert (health.status_code, "shards [0, 1]" in health.text) == (503, True)


def test_a_session_that_cannot_be_read_holds_up_no_other(cluster, streams):
    """`reader` is adopted before `sender`, which has the will."""
    entry = put(b"\x70" + short(b"/") + short(b"reader"), b"\x01")
    add_batch(streams["FMQ_LOG_1"], records=entry)
    restore(cluster, streams)
    node = cluster.nodes[0].start()
    assert bodies(node.amqp().consume("wills").wait(2)) == ["first", "gone"]
    for _ in range(5):
        with contextlib.closing(TcpLink(1883 + node.offset)) as link:
            connack = Mqtt(link, V5).connect("reader", clean=False)
            assert connack.reason != 0
            assert "session cannot be read" in connack.props["reason_string"]
    words = "a stored entry of a session cannot be read"
    node.wait_until(lambda: words in node.log, "says so")
    (line,) = [it for it in node.log.splitlines() if words in it]
    assert "MQTT session 'reader' in vhost '/'" in line


def test_a_shard_that_stays_down_holds_up_no_session_of_another(cluster, streams):
    """These sessions, some of which are in that shard, are adopted before `sender`."""
    session = b"\x07" + short(b"\x01") + short(b"/")
    catalogue = b"".join(map(base64.b64decode, streams["FMQ_META"]["records"]))
    holder = catalogue.partition(session + short(b"sender"))[2][:8]
    claims = b"".join(put(session + short(bytes([it])), holder) for it in b"abcdefgh")
    add_batch(streams["FMQ_META"], b"\x00\x63", claims)
    add_batch(streams["FMQ_LOG_0"], records=put(b"\xee", b""))
    restore(cluster, streams)
    node = cluster.nodes[0].start()
    client = node.amqp()
    node.wait_until(lambda: client.depth("wills") == 2, "publishes the will")


class Garbler(Relay):
    """Gives the frame that has a certain message a kind that no node knows."""

    MESSAGE = b"this one is garbled"

    def alter(self, data):
        # After the packet's head and the frame's length come an edition and the kind.
        start = rb"(PUB fmq\.node\.\w+ \d+\r\n.{32})..(?=.*%s)" % self.MESSAGE
        return re.sub(start, b"\\1\x00\x7f", data, flags=re.DOTALL)


def test_a_frame_that_cannot_be_read_is_not_confirmed(cluster):
    sender, owner, _ = cluster.nodes
    sender.settings["cluster.direct"] = "false"
    with Garbler(cluster.servers[0].port) as garbler:
        sender.settings["cluster.nats.servers"] = f"nats://{HOST}:{garbler.port}"
        start_together([owner, sender])
        client = owner.amqp()
        queue = client.queue()
        publisher = sender.confirming()
        publisher.send(*publish_frames(1, queue, b"before", PERSISTENT))
        assert isinstance(publisher.method(), Basic.Ack)
        publisher.send(*publish_frames(1, queue, Garbler.MESSAGE, PERSISTENT))
        owner.wait_until(lambda: "cannot read a frame" in owner.log, "says so")
        with contextlib.suppress(OSError):
            publisher.send(*publish_frames(1, queue, b"after", PERSISTENT))
        while answer := publisher.frame():
            assert struct.unpack_from(">I", answer.payload) != (Basic.Ack.INDEX,)
        sender.wait_until(lambda: sender.joins == 2, "joins again")
        assert sender.name in owner.log
        sender.amqp().send(queue, "again")
        assert [it.body for it in client.drain(queue)] == [b"before", b"again"]
