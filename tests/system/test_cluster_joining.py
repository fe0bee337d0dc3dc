"""How a node finds NATS and logs in to it, and what it refuses to start on."""

import json
import socket
import threading

import pytest
from amqp_clients import QUORUM, bodies, eventually
from broker import Broker
from certificates import authority
from cluster import Cluster, start_together
from commands import Commands
from member import RECOVERY
from nats_operator import operated
from stomp_clients import HOST, WAIT

pytestmark = pytest.mark.timeout(120)
SECRET = "open-sesame"


@pytest.fixture
def cluster(tmp_path):
    """Not yet started."""
    with Cluster(tmp_path, {"cluster.shards": 2}) as cluster:
        yield cluster


def assert_serves(node):
    client = node.amqp()
    queue = client.queue(QUORUM)
    client.send(queue, "hello")
    assert bodies([client.get(queue)]) == ["hello"]


def assert_kept_out(node, phrase):
    node.launch()
    eventually(lambda: phrase in node.log.lower())
    assert not node.is_ready()
    node.kill()


def test_nodes_wait_for_nats_and_keep_the_names_they_chose(cluster):
    for node in cluster.nodes:
        node.launch()
    for node in cluster.nodes:
        node.wait_until(lambda node=node: "waiting for NATS" in node.log, "waits")
        assert node.output == ""
    names = [node.name for node in cluster.start().nodes]
    assert len(set(names)) == 3
    first = cluster.nodes[0]
    first.restart("stop")
    assert first.name == names[0]
    assert_serves(first)
    connections = [server.report("connz")["connections"] for server in cluster.servers]
    # A connection that only reads a server's greeting has no name.
    found = {it.get("name") for each in connections for it in each}
    assert found - {None} == set(names)


def test_a_waiting_node_can_be_stopped(cluster):
    node = cluster.nodes[0]
    node.launch()
    node.wait_until(lambda: "waiting for NATS" in node.log, "waits")
    node.stop()
    assert node.output == ""


def test_a_waiting_node_tells_commands_why(cluster):
    node = cluster.nodes[0]
    node.launch()
    node.wait_until(lambda: "waiting for NATS" in node.log, "waits")
    ferrymq = Commands(node.data)
    for command in (["cluster", "status"], ["health"], ["ping"]):
        assert "waits for NATS" in ferrymq.fails(*command)
    ferrymq("stop")
    eventually(lambda: not node.is_running)
    node.launch()
    node.wait_until(lambda: "waits for NATS" in ferrymq.fails("ping"), "waits again")
    with ferrymq.spawn("await_startup") as waiting:
        start_together(cluster.servers)
        assert waiting.wait(RECOVERY) == 0


def test_the_founder_fixes_the_number_of_shards(cluster):
    founder, late, _ = cluster.nodes
    late.settings["cluster.shards"] = 5
    start_together(cluster.servers)
    founder.start()
    assert_serves(late.start())
    for server in cluster.servers:
        logs = [name for name in server.streams() if name.startswith("FMQ_LOG_")]
        assert sorted(logs) == ["FMQ_LOG_0", "FMQ_LOG_1"]


def test_a_node_that_cannot_listen_leaves_the_cluster_again(cluster):
    start_together(cluster.servers)
    node = cluster.nodes[0]
    node.settings["listeners.tcp.default"] = 5672
    with socket.create_server((HOST, 5672 + node.offset)):
        node.launch()
        assert str(5672 + node.offset) in node.last_words()
    assert "a node leaves the cluster" in node.log


def by_password(_):
    login = {"authorization": {"user": "ferry", "password": SECRET}}
    right = {"cluster.nats.username": "ferry", "cluster.nats.password": SECRET}
    return login, right, right | {"cluster.nats.password": f"{SECRET}-not"}


def by_token(_):
    key = "cluster.nats.token"
    return {"authorization": {"token": SECRET}}, {key: SECRET}, {key: f"{SECRET}-not"}


def by_credentials_file(folder):
    key, right, wrong = "cluster.nats.credentials_file", folder / "a", folder / "b"
    operated(wrong)
    return operated(right), {key: right}, {key: wrong}


@pytest.mark.parametrize("way", [by_password, by_token, by_credentials_file])
def test_a_node_logs_in_to_nats(cluster, tmp_path, way):
    login, right, wrong = way(tmp_path)
    for server in cluster.servers:
        server.settings |= login
    start_together(cluster.servers)
    node = cluster.nodes[0]
    node.settings |= wrong
    assert_kept_out(node, "authoriz")
    node.settings |= right
    assert_serves(node.start())
    assert SECRET not in node.log + node.output


def test_a_node_and_nats_verify_each_other_over_tls(cluster, tmp_path):
    issuer, node = authority(tmp_path), cluster.nodes[0]
    theirs, ours = issuer.server(), issuer.issue("/CN=node")
    for server in cluster.servers:
        server.settings["tls"] = {
            "cert_file": str(theirs.certificate),
            "key_file": str(theirs.key),
            "ca_file": str(issuer.certificate),
            "verify": True,
        }
    start_together(cluster.servers)
    urls = node.settings["cluster.nats.servers"]
    node.settings |= {
        "cluster.nats.servers": urls.replace("nats://", "tls://"),
        "cluster.nats.ssl_options.certfile": ours.certificate,
        "cluster.nats.ssl_options.keyfile": ours.key,
        "cluster.nats.ssl_options.cacertfile": authority(tmp_path).certificate,
    }
    assert_kept_out(node, "certificate")
    node.settings["cluster.nats.ssl_options.cacertfile"] = issuer.certificate
    assert_serves(node.start())


def pose_as_nats(listener, version):
    info = {"server_id": "old", "server_name": "old", "version": version, "proto": 1}
    info |= {"headers": True, "jetstream": True, "max_payload": 1 << 20}
    with listener.accept()[0] as link, link.makefile("rb") as lines:
        link.sendall(f"INFO {json.dumps(info)}\r\n".encode())
        for line in lines:
            if line.startswith(b"PING"):
                link.sendall(b"PONG\r\n")


# The first is newer than 2.15 if compared as text.
@pytest.mark.parametrize("version", ["2.9.10", "2.14.9"])
def test_an_old_server_is_refused(cluster, version):
    node = cluster.nodes[0]
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(WAIT)
        threading.Thread(target=pose_as_nats, args=(listener, version)).start()
        port = listener.getsockname()[1]
        node.settings["cluster.nats.servers"] = f"nats://{HOST}:{port}"
        complaint = node.complaint()
    assert version in complaint and "2.15" in complaint


def test_a_node_and_a_single_broker_refuse_each_others_folder(cluster):
    node, other, _ = cluster.nodes
    start_together(cluster.servers)
    with Broker(other.folder) as single:
        single.start(command=single.command(offset=other.offset))
    assert str(other.data) in other.complaint()
    node.start().stop()
    assert str(node.data) in node.broker.complaint(offset=node.offset)
    assert_serves(node.start())
