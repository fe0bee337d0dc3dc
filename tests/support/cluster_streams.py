"""What a release has stored in NATS, the making of such a sample, and putting one back.

    python tests/support/cluster_streams.py tests/samples/cluster/NAME.json

A sample that a release has written is never made again.
"""

import base64
import contextlib
import json
import socket
import sys
import tempfile
from pathlib import Path

from amqp_clients import QUORUM, STREAM
from broker import ROOT
from cluster import Cluster, start_together
from data_folders import LONGEST_SECONDS, THE_YEAR_2120, prepare_branch
from jms_client import Jms
from mqtt_clients import Will
from rotation import Rotation
from stomp_clients import HOST, WAIT, eventually

SAMPLES = ROOT / "tests/samples/cluster"
FORMAT = "2"
SETTINGS = {
    "cluster.shards": 2,
    "cluster.shard_sessions_at": 20,
    "mqtt.max_session_expiry_interval_seconds": LONGEST_SECONDS,
}
# The first of these have their queues in the catalogue, and the others in shards.
DEVICES = [f"device-{it}" for it in range(24)]
FLEET = {"username": "fleet:guest", "password": "guest"}


class JetStream:
    """As much of a NATS client as requests take."""

    def __init__(self, server):
        self._socket = socket.create_connection((HOST, server.port), WAIT)
        self._lines = self._socket.makefile("rb")
        options = json.dumps({"verbose": False, "headers": True, "no_responders": True})
        self._socket.sendall(f"CONNECT {options}\r\nSUB answers 1\r\n".encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def request(self, subject, payload):
        """A server may not have heard yet that a new stream's leader listens."""
        return eventually(lambda: self._try_request(subject, payload), "NATS answers")

    def _try_request(self, subject, payload):
        """Returns `None` if nobody listens, which is the only answer with a header."""
        head = f"PUB {subject} answers {len(payload)}\r\n".encode()
        self._socket.sendall(head + payload + b"\r\n")
        while not (line := self._lines.readline()).startswith((b"MSG", b"HMSG")):
            assert line and not line.startswith(b"-ERR"), line
            if line.startswith(b"PING"):
                self._socket.sendall(b"PONG\r\n")
        answer = self._lines.read(int(line.split()[-1]))
        return json.loads(answer) if line.startswith(b"MSG") else None

    def subscribe(self, subject):
        self._socket.sendall(f"SUB {subject} 2\r\nPING\r\n".encode())
        while not (line := self._lines.readline()).startswith(b"PONG"):
            assert line and not line.startswith(b"-ERR"), line

    def publish(self, subject, payload):
        head = f"PUB {subject} {len(payload)}\r\n".encode()
        self._socket.sendall(head + payload + b"\r\n")

    def stream(self, verb, name, **body):
        subject = f"$JS.API.STREAM.{verb}.{name}"
        return self.request(subject, json.dumps(body).encode())

    def dump(self, name):
        info = self.stream("INFO", name)
        first, last = info["state"]["first_seq"], info["state"]["last_seq"]
        seqs = range(first, last + 1) if name != "FMQ_NODES" else []
        found = [self.stream("MSG.GET", name, seq=seq)["message"] for seq in seqs]
        config = {**info["config"], "first_seq": first}
        return {"config": config, "records": [it["data"] for it in found]}

    def restore(self, config, records):
        """Goes on where an earlier attempt has stopped."""
        create = f"$JS.API.STREAM.CREATE.{config['name']}", json.dumps(config).encode()
        eventually(lambda: "error" not in self.request(*create), "it is created")
        state = eventually(
            lambda: self.stream("INFO", config["name"]).get("state"), "it has a leader"
        )
        for record in records[state["messages"] :]:
            stored = self.request(config["subjects"][0], base64.b64decode(record))
            assert "error" not in stored, stored


def sample(name, format=None):
    """With the current `format` in place of its own, a node joins with no wait."""
    streams = json.loads((SAMPLES / f"{name}.json").read_text())
    if format:
        streams["FMQ_META"]["config"]["metadata"]["ferrymq.format"] = format
    return streams


def restore(cluster, streams):
    """While JetStream elects a leader it may leave a request unanswered, so this tries again."""

    def attempt(stream):
        with (
            contextlib.suppress(TimeoutError),
            JetStream(cluster.servers[0]) as jet_stream,
        ):
            jet_stream.restore(**stream)
            return True

    for stream in streams.values():
        assert any(attempt(stream) for _ in range(3)), "NATS does not answer"


def leave_behind(node):
    """Its node then dies, with the clients still connected."""
    client = node.amqp()
    client.ch.exchange_declare("orders", "fanout", durable=True)
    for name, kind in (("quorum", QUORUM), ("stream", STREAM), ("wills", QUORUM)):
        client.ch.queue_declare(name, durable=True, arguments=kind)
    client.ch.queue_declare("classic", durable=True)
    client.ch.queue_declare("exclusive", exclusive=True)
    for queue in ("quorum", "stream", "exclusive"):
        client.ch.queue_bind(queue, "orders")
    client.ch.queue_bind("wills", "amq.topic", "wills")
    for text in ("settled", "requeued", "ready"):
        client.publish("orders", "", text)
    client.get("quorum")
    client.reject("quorum", requeue=True)
    reader = node.mqtt("reader", clean=False, session_expiry=LONGEST_SECONDS)
    reader.subscribe("news", 2)
    reader.subscribe("$share/desk/jobs", 1)
    sender = node.mqtt("sender", will=Will("wills", b"gone", qos=1))
    sender.publish("news", "in flight", 2, retain=True)
    reader.receive(ack=False)
    reader.disconnect()
    sender.publish("jobs", "shared", 1)
    client.send("wills", "first")


def leave_in_shards(node):
    """What format 1 kept in the catalogue or on one node's disk."""
    api, client = node.api(), node.amqp()
    api.put("vhosts", "fleet")
    api.grant("fleet", "guest")
    for it in DEVICES:
        device = node.mqtt(it, clean=False, session_expiry=LONGEST_SECONDS, **FLEET)
        device.subscribe(f"{it}/#", 1)
        device.publish(f"{it}/state", it, 1, retain=True)
        device.receive()
        device.disconnect()
    graveyard = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    mortals = [f"mortal-{it}" for it in range(4)]
    for name in ("dead", "later", "in", "out"):
        client.ch.queue_declare(name, durable=True, arguments=QUORUM)
    for name in mortals:
        client.ch.queue_declare(name, durable=True, arguments=QUORUM | graveyard)
        client.send(name, name)
        client.reject(name)
    eventually(lambda: client.depth("dead") == len(mortals), "the dead letters arrive")
    client.send("later", "delayed", headers={"x-delivery-time": THE_YEAR_2120})
    with Rotation([node.offset]), Jms() as jms:
        prepare_branch(jms)


def make(scratch, target):
    with Cluster(scratch, SETTINGS) as cluster:
        start_together(cluster.servers)
        leave_in_shards(node := cluster.nodes[0].start())
        leave_behind(node)
        node.kill()
        names = ["FMQ_NODES", "FMQ_LOG_0", "FMQ_LOG_1", "FMQ_META"]
        with JetStream(cluster.servers[0]) as jet_stream:
            streams = {name: jet_stream.dump(name) for name in names}
    target.parent.mkdir(exist_ok=True)
    target.write_text(json.dumps(streams, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), Path(sys.argv[1]))
