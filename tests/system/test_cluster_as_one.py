"""Alarms, limits and Live, which cover the whole cluster."""

import contextlib

import pytest
from amqp_clients import Wire, publish_frames, unique
from cluster import fixtures
from commands import Commands
from fault_load import PERSISTENT, has_input
from live import Live
from pika.exceptions import AMQPConnectionError
from pika.spec import Basic, Connection
from stomp_clients import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]
running, cluster = fixtures()


@pytest.mark.parametrize("ending", ["is cleared", "goes with its node"])
def test_an_alarm_on_one_node_holds_all_publishers_back_until_it(cluster, ending):
    first, short, _ = cluster.nodes
    queue = first.amqp().queue()
    publisher = first.confirming(capabilities={"connection.blocked": True})
    Commands(short.data)("set_vm_memory_high_watermark", "absolute", "1")

    def answer():
        publisher.send(*publish_frames(1, queue, b"m", PERSISTENT))
        return publisher.method()

    eventually(lambda: isinstance(answer(), Connection.Blocked), "it is blocked")
    assert first.api().request("GET", "health", "checks", "local-alarms").ok
    if ending == "is cleared":
        Commands(short.data)("set_vm_memory_high_watermark", "0.6")
    else:
        short.kill()
    assert has_input(publisher, 30)
    assert {type(publisher.method()) for _ in range(2)} == {
        Basic.Ack,
        Connection.Unblocked,
    }


@pytest.mark.parametrize("whose", ["user", "vhost"])
def test_a_limit_of_connections_counts_those_of_all_nodes(cluster, whose):
    first, second, third = cluster.nodes
    api, limit = (
        first.api(),
        (f"{whose}-limits", "guest" if whose == "user" else "/", "max-connections"),
    )
    api.poll("connections", until=lambda it: it == [])
    api.put(*limit, value=2)
    try:
        clients = [first.amqp(), second.amqp()]
        for node in cluster.nodes:
            with pytest.raises(AMQPConnectionError, match="limit"):
                node.amqp()
        clients[0].conn.close()
        api.poll("connections", until=lambda it: len(it) == 1)
        third.amqp()
    finally:
        api.delete(*limit)


@pytest.mark.parametrize("most", [1, 10])
def test_connections_that_arrive_together_fill_a_limit_exactly(cluster, most):
    api, limit = cluster.nodes[0].api(), ("vhost-limits", "/", "max-connections")
    api.poll("connections", until=lambda it: it == [])
    api.put(*limit, value=most)
    with contextlib.ExitStack() as opened:
        opened.callback(api.delete, *limit)
        wires = [Wire(5672 + it.offset) for it in cluster.nodes * most]
        for wire in map(opened.enter_context, wires):
            wire.login()
            wire.cast(Connection.TuneOk(2047, 131072, 0), 0)
        for wire in wires:
            wire.cast(Connection.Open("/"), 0)
        answers = [type(it.method()) for it in wires]
    assert answers.count(Connection.OpenOk) == most


def test_live_shows_what_passes_on_any_node_once(cluster):
    topic = unique()
    with Live(cluster.nodes[0].api(), key=topic) as live:
        for node in cluster.nodes:
            node.mqtt().publish(topic, node.name, 1)
        seen = [live.item()["payload"] for _ in cluster.nodes]
        assert sorted(seen) == sorted(it.name for it in cluster.nodes)
        cluster.nodes[1].mqtt().publish(topic, "end", 1)
        assert live.until("end") == []
