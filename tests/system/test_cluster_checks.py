"""A node runs only on a NATS that keeps what it confirms, and that keeps strangers out.

Where a node is left to try port 8222, all runs in a network namespace of the test's own.
"""

import json

import pytest
from amqp_clients import QUORUM, bodies
from certificates import authority
from cluster import Cluster, start_together
from cluster_streams import JetStream
from networks import Machine
from stomp_clients import HOST, eventually

pytestmark = pytest.mark.timeout(120)
UNSYNCED = "does not sync always"
ASSUME = "cluster.nats.assume_sync_always"
HERE, THERE = "10.7.0.1", "10.7.0.2"


@pytest.fixture
def cluster(tmp_path):
    """Not yet started."""
    with Cluster(tmp_path, {"cluster.shards": 2}) as cluster:
        yield cluster


@pytest.fixture
def machine(cluster):
    """All of the cluster runs on it, and no node is told of monitoring ports."""
    with Machine() as machine:
        for member in cluster.members:
            member.wrapper = machine.enter
        for node in cluster.nodes:
            del node.settings["cluster.nats.monitoring"]
        yield machine


def assert_serves(node):
    client = node.amqp()
    queue = client.queue(QUORUM)
    client.send(queue, "hello")
    assert bodies([client.get(queue)]) == ["hello"]


def refusal(node):
    node.launch()
    words = node.last_words()
    assert node.output == ""
    return words


def launch(*servers):
    """For servers whose ports the test cannot reach."""
    for server in servers:
        server.launch()
        server.wait_until(lambda it=server: "Server is ready" in it.log, "listens")


def make_lax(server):
    del server.settings["jetstream"]["sync_interval"]


@pytest.mark.parametrize("stated", [{}, {ASSUME: "true"}])
def test_one_server_that_does_not_sync_always_is_refused(cluster, stated):
    lax, node = cluster.servers[1], cluster.nodes[0]
    make_lax(lax)
    node.settings |= stated
    start_together(cluster.servers)
    words = refusal(node)
    assert UNSYNCED in words and "sync_interval: always" in words
    assert lax.monitoring in words
    assert lax.streams() == {}


def test_a_server_that_is_down_stops_no_start_and_is_checked_on_its_return(cluster):
    late, (founder, node, _) = cluster.servers[2], cluster.nodes
    start_together(cluster.servers)
    founder.start().stop()
    late.stop()
    assert_serves(node.start())
    assert "cannot see how this NATS server syncs" in node.log
    late.start()
    node.wait_until(lambda: "answers, and syncs always" in node.log, "sees it")
    assert node.joins == 1
    late.stop()
    make_lax(late)
    late.launch()
    words = node.last_words()
    assert UNSYNCED in words and late.monitoring in words


def test_port_8222_of_each_server_is_tried(cluster, machine):
    node, hosts = cluster.nodes[0], [f"127.0.0.{it}" for it in (2, 3, 4)]
    for server, host in zip(cluster.servers, hosts, strict=True):
        server.settings |= {"listen": f"{host}:4222", "http": f"{host}:8222"}
    node.settings["cluster.nats.servers"] = ",".join(hosts)
    launch(*cluster.servers)
    node.start().stop()
    assert "cannot see" not in node.log
    lax = cluster.servers[2]
    lax.stop()
    make_lax(lax)
    lax.launch()
    lax.wait_until(lambda: lax.log.count("Server is ready") == 2, "listens")
    assert f"http://{hosts[2]}:8222 {UNSYNCED}" in refusal(node)


def test_with_no_server_to_check_a_node_needs_the_operators_word(cluster, machine):
    node = cluster.nodes[0]
    launch(*cluster.servers)
    words = refusal(node)
    assert f"http://{HOST}:8222" in words
    assert "cluster.nats.monitoring" in words and ASSUME in words
    node.settings[ASSUME] = "true"
    node.start()


def test_another_server_on_port_8222_vouches_for_nobody(cluster, machine):
    (lax, other, _), node = cluster.servers, cluster.nodes[0]
    make_lax(lax)
    other.settings["http"] = f"{HOST}:8222"
    node.settings["cluster.nats.servers"] = f"{HOST}:{lax.port}"
    launch(lax, other)
    assert "another server" in refusal(node)


@pytest.fixture
def remote(cluster, machine):
    """The servers, not yet started, on another machine than the nodes."""
    other = machine.neighbour(HERE, THERE)
    for server in cluster.servers:
        server.wrapper = other.enter
        server.settings["listen"] = f"{THERE}:{server.port}"
    cluster.servers[0].settings["http"] = f"{THERE}:8222"
    for node in cluster.nodes:
        urls = node.settings["cluster.nats.servers"]
        node.settings["cluster.nats.servers"] = urls.replace(HOST, THERE)
    return cluster.servers


def test_a_server_elsewhere_that_asks_for_no_login_has_to_be_meant(cluster, remote):
    node = cluster.nodes[0]
    launch(*remote)
    words = refusal(node)
    assert "asks for no login" in words and "cluster.nats.allow_no_login" in words
    node.settings["cluster.nats.allow_no_login"] = "true"
    node.start()


def test_a_server_that_returns_with_no_login_is_refused(cluster, remote):
    node, late = cluster.nodes[0], remote[2]
    for server in remote:
        server.settings["authorization"] = {"token": "open-sesame"}
    node.settings["cluster.nats.token"] = "open-sesame"
    launch(*remote)
    node.start()
    late.stop()
    del late.settings["authorization"]
    late.launch()
    assert f"{THERE}:{late.port} asks for no login" in node.last_words()


def test_a_client_certificate_counts_as_a_login(cluster, remote, tmp_path):
    issuer, node = authority(tmp_path), cluster.nodes[0]
    theirs = issuer.issue("/CN=nats", f"IP:{THERE}")
    ours = issuer.issue("/CN=node")
    for server in remote:
        server.settings["tls"] = {
            "cert_file": str(theirs.certificate),
            "key_file": str(theirs.key),
            "ca_file": str(issuer.certificate),
            "verify": True,
        }
    node.settings |= {
        "cluster.nats.ssl_options.cacertfile": issuer.certificate,
        "cluster.nats.ssl_options.certfile": ours.certificate,
        "cluster.nats.ssl_options.keyfile": ours.key,
    }
    launch(*remote)
    node.start()


def change_stream(cluster, name, **changes):
    subject = f"$JS.API.STREAM.UPDATE.{name}"
    with JetStream(cluster.servers[0]) as jet_stream:

        def is_changed():
            config = jet_stream.stream("INFO", name).get("config", {}) | changes
            if "error" in jet_stream.request(subject, json.dumps(config).encode()):
                return False
            found = jet_stream.stream("INFO", name).get("config", {})
            return changes.items() <= found.items()

        eventually(is_changed, f"{name} is changed")


def test_a_stream_with_a_limit_or_too_few_replicas_is_refused(cluster):
    node = cluster.nodes[0]
    start_together(cluster.servers)
    node.start()
    change_stream(cluster, "FMQ_LOG_1", max_age=3600 * 10**9)
    assert "FMQ_LOG_1 has max_age = 3600000000000" in node.last_words()
    change_stream(cluster, "FMQ_LOG_1", max_age=0)
    for key in ("max_bytes", "max_msgs", "max_msgs_per_subject", "max_msg_size"):
        change_stream(cluster, "FMQ_META", **{key: 10**6})
        assert f"FMQ_META has {key} = 1000000" in refusal(node)
        change_stream(cluster, "FMQ_META", **{key: -1})
    change_stream(cluster, "FMQ_LOG_0", num_replicas=1)
    assert "FMQ_LOG_0 has num_replicas = 1, and needs at least 3" in refusal(node)
