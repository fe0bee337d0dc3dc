"""`cluster.node_timeout`, on nodes that are set differently. All other tests have the default."""

import time

import pytest
from amqp_clients import QUORUM, bodies
from cluster import Cluster

pytestmark = [pytest.mark.slow, pytest.mark.timeout(150)]
KEY = "cluster.node_timeout"
SHORTEST, DEFAULT, LONGEST = 6000, 6500, 300_000


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, {"cluster.shards": 3, KEY: LONGEST}) as cluster:
        yield cluster


def test_a_silent_node_is_expelled_after_the_shortest_timeout_of_the_others(cluster):
    patient, hasty, silent = cluster.start().nodes
    client = silent.amqp()
    queues = [client.queue(QUORUM) for _ in range(8)]
    for queue in queues:
        client.send(queue, "kept")

    def is_expelled():
        lines = (patient.log + hasty.log).splitlines()
        return any("leaves the cluster" in it and silent.name in it for it in lines)

    silent.freeze()
    time.sleep(DEFAULT / 1000 + 2)
    assert not is_expelled()
    silent.thaw()

    hasty.settings[KEY] = SHORTEST
    hasty.restart("stop")
    silent.freeze()
    hasty.wait_until(is_expelled, "expels the silent node")
    client = patient.amqp()
    assert [bodies(client.drain(queue)) for queue in queues] == [["kept"]] * 8
    silent.thaw()
    silent.wait_until(lambda: silent.joins == 2, "joins again")


def test_a_node_that_is_alone_without_a_quorum_starts_over_by_its_own_timeout(cluster):
    usual, patient, gone = cluster.nodes
    del usual.settings[KEY]
    cluster.start()
    for member in (*cluster.servers[:2], gone):
        member.kill()

    def has_given_up(node):
        return "without a quorum of NATS servers for too long" in node.log

    usual.wait_until(lambda: has_given_up(usual), "gives up")
    assert not has_given_up(patient)


@pytest.mark.parametrize("timeout", [SHORTEST - 1, LONGEST + 1, "15s"])
def test_a_timeout_out_of_range_is_refused(idle_broker, timeout):
    line = idle_broker.complaint(f"{KEY} = {timeout}")
    assert KEY in line
    assert f"from {SHORTEST} to {LONGEST}" in line
