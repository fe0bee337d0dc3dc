"""Setting a node's wall clock moves none of the cluster's leases, watches and timeouts."""

import time

import pytest
from amqp_clients import QUORUM, bodies, eventually
from cluster import Cluster
from wall_clock import WallClock

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]
HOUR = 3600


def seeming_offset(node):
    """By the time that the node gives a new connection."""
    api = node.api()
    known = {it["name"] for it in api.get("connections")}
    node.amqp()
    (new,) = [it for it in api.get("connections") if it["name"] not in known]
    return new["connected_at"] / 1000 - time.time()


def test_nobody_is_expelled_for_a_step_and_a_dead_node_still_is(tmp_path):
    with Cluster(tmp_path, {"cluster.shards": 3}) as cluster:
        clock, (stepped, steady, doomed) = WallClock(tmp_path), cluster.nodes
        stepped.wrapper = clock.wrapper
        cluster.start()
        clients = [stepped.amqp(), steady.amqp()]
        queues = [clients[0].queue(QUORUM) for _ in range(8)]

        def assert_all_works():
            for sender, receiver in (clients, clients[::-1]):
                for queue in queues:
                    sender.send(queue, "hello")
                    assert bodies([receiver.get(queue)]) == ["hello"]
            assert (
                stepped.api().status("GET", "health", "checks", "is-in-service") == 200
            )

        def leases():
            return cluster.servers[0].streams()["FMQ_NODES"]["state"]["last_seq"]

        for offset in (HOUR, -HOUR):
            clock.set_off_by(offset)
            assert seeming_offset(stepped) == pytest.approx(offset, abs=60)
            # Each node renews its lease a few times.
            goal = leases() + 12
            eventually(lambda goal=goal: leases() >= goal)
            assert_all_works()
        assert not any("leaves the cluster" in it.log for it in cluster.nodes)

        doomed.kill()
        clock.set_off_by(-2 * HOUR)
        steady.stop()
        stepped.wait_until(
            lambda: (
                [it["running"] for it in stepped.api().get("nodes")].count(True) == 1
                and doomed.name in stepped.log + steady.log
            ),
            "is alone",
        )
        clients[1] = stepped.amqp()
        assert_all_works()
        assert stepped.joins == 1
