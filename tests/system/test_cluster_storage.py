"""JetStream's storage fills: the disk alarm comes while the queues can still be drained."""

import socket

import pytest
from amqp_clients import QUORUM, eventually, publish_frames
from cluster import Cluster, start_together
from cluster_streams import JetStream
from fault_load import PERSISTENT, has_input
from pika.spec import Basic
from stomp_clients import HOST

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]
MIB = 1 << 20
BODY_BYTES = 50_000
WINDOW = 20


def limit_servers(cluster, size):
    for server in cluster.servers:
        server.settings["jetstream"]["max_file_store"] = size


def limit_account(cluster, size):
    """An account's limit counts every replica."""
    account = {
        "jetstream": {"max_file": 3 * size},
        "users": [{"user": "ferry", "password": "open-sesame"}],
    }
    for server in cluster.servers:
        server.settings |= {"accounts": {"ferry": account}, "no_auth_user": "ferry"}


def alarm_of(node):
    with node.api() as api:
        return (
            api.request("GET", "health", "checks", "local-alarms").json().get("reason")
        )


class Publisher:
    """Sends numbered messages to its queues in turn, a window at a time."""

    def __init__(self, node, queues):
        self._node, self._queues, self._wire = node, queues, node.confirming()
        self.sent = self.confirmed = 0

    def send(self, count):
        for _ in range(count):
            queue = self._queues[self.sent % len(self._queues)]
            body = b"%-*d" % (BODY_BYTES, self.sent)
            self._wire.send(*publish_frames(1, queue, body, PERSISTENT))
            self.sent += 1

    def is_confirmed(self):
        while self.confirmed < self.sent and has_input(self._wire, 0.5):
            answer = self._wire.method()
            assert isinstance(answer, Basic.Ack), answer
            self.confirmed = answer.delivery_tag
        return self.confirmed == self.sent

    def is_held_back(self):
        with self._node.api() as api:
            return "blocked" in [it["state"] for it in api.get("connections")]

    def fill(self):
        """Returns when an alarm holds it back."""
        while self.is_confirmed() or not self.is_held_back():
            if self.confirmed == self.sent:
                self.send(WINDOW)


def drain(node, queue, count):
    client = node.amqp()
    inbox = client.consume(queue, 50)
    for number in range(count):
        inbox.wait(number + 1).ack(number)
    inbox.cancel()
    return [int(it.body) for it in inbox[:count]]


@pytest.mark.parametrize(
    ("limit", "setting"),
    [(limit_servers, "max_file_store"), (limit_account, "max_file allows")],
)
def test_the_alarm_comes_in_time_to_drain_and_names_its_cause(tmp_path, limit, setting):
    """The two queues share a log, so draining the larger has the other one copied."""
    with Cluster(tmp_path, {"cluster.shards": 1}) as cluster:
        limit(cluster, 96 * MIB)
        start_together(cluster.servers)
        nodes = cluster.nodes[:2]
        start_together(nodes)
        queues = [nodes[0].amqp().queue(QUORUM) for _ in range(2)]
        owner = eventually(lambda: cluster.owners()[queues[0]])
        (other,) = [it for it in nodes if it is not owner]
        turns = [queues[0]] * 3 + [queues[1]] * 2
        publisher = Publisher(other, turns)
        publisher.fill()
        assert 40 * MIB < publisher.confirmed * BODY_BYTES < 72 * MIB

        assert "JetStream's storage" in alarm_of(other) and setting in alarm_of(other)
        owner.wait_until(lambda: "low on disk" in owner.log, "logs the alarm")
        described = other.api().get("nodes", owner.name)
        assert described["disk_free_alarm"]
        for text in (owner.log, alarm_of(owner), described["disk_free_alarm_cause"]):
            assert setting in text and queues[0] in text and queues[1] in text

        confirmed = range(publisher.confirmed)
        for queue in queues:
            numbers = [it for it in confirmed if turns[it % len(turns)] == queue]
            assert drain(other, queue, len(numbers)) == numbers
            # The log is shortened, by copying or because all is consumed.
            eventually(publisher.is_confirmed)
        eventually(lambda: alarm_of(other) is None)
        assert [node.joins for node in nodes] == [1, 1]
        assert not any("limits exceeded" in it.log for it in cluster.servers)


def test_what_idle_logs_have_left_over_keeps_no_alarm_up(tmp_path):
    """One old message keeps all of a log that came after it, until it is copied forward."""
    with Cluster(tmp_path, {"cluster.shards": 1}) as cluster:
        limit_servers(cluster, 6 * MIB)
        start_together(cluster.servers)
        node = cluster.nodes[0].start()
        client = node.amqp()
        lasting, passing = client.queue(QUORUM), client.queue(QUORUM)
        client.send(lasting, "old")
        publisher = Publisher(node, [passing])
        for number in range(4 * MIB // BODY_BYTES - 5):
            publisher.send(1)
            eventually(publisher.is_confirmed)
            assert drain(node, passing, 1) == [number]
        eventually(lambda: cluster.servers[0].report("jsz")["storage"] < 2 * MIB)
        eventually(lambda: alarm_of(node) is None)
        assert client.get(lasting).body == b"old"


def test_storage_that_another_program_has_filled_is_named(tmp_path):
    with Cluster(tmp_path, {"cluster.shards": 1}) as cluster:
        limit_servers(cluster, 4 * MIB)
        start_together(cluster.servers)
        node = cluster.nodes[0].start()
        assert alarm_of(node) is None
        with JetStream(cluster.servers[0]) as jet_stream:
            config = {"name": "OTHER", "subjects": ["other"], "num_replicas": 3}
            jet_stream.restore(config, [])
            for _ in range(6):
                assert "error" not in jet_stream.request("other", bytes(MIB // 2))
        assert "3 MiB of the 4 MiB" in eventually(lambda: alarm_of(node))


def test_with_no_monitoring_a_refused_write_raises_the_alarm(tmp_path):
    """The servers are then given more room, and nothing that was confirmed is lost."""
    with socket.socket() as closed, Cluster(tmp_path, {"cluster.shards": 1}) as cluster:
        closed.bind((HOST, 0))
        node = cluster.nodes[0]
        node.settings |= {
            "cluster.nats.monitoring": f"http://{HOST}:{closed.getsockname()[1]}",
            "cluster.nats.assume_sync_always": "true",
        }
        limit_servers(cluster, 4 * MIB)
        start_together(cluster.servers)
        queue = node.start().amqp().queue(QUORUM)
        publisher = Publisher(node, [queue])
        while publisher.is_confirmed() or not alarm_of(node):
            if publisher.confirmed == publisher.sent:
                publisher.send(1)
        assert "JetStream's storage is full" in alarm_of(node)
        for server in cluster.servers:
            server.kill()
        limit_servers(cluster, 64 * MIB)
        start_together(cluster.servers)
        node.wait_until(lambda: "no longer low on disk" in node.log, "goes on")
        count = publisher.confirmed
        assert drain(node, queue, count) == list(range(count))
