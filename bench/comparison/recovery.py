"""How soon a cluster serves again after it has lost a node, and what a restart costs."""

import asyncio
import contextlib
import resource
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .brokers import new_folder, report_of
from .clusters import SHARDS, Node
from .devices import HOST, connect_device
from .races import QUORUM

SCENARIOS = ["kill", "freeze", "mqtt-return", "restart"]
Peers = Mapping[str, Callable[[Path], contextlib.AbstractContextManager[list[Node]]]]

BACKLOG = "loadgen.backlog"
PATIENCE = 600


def compare(scenario: str, peers: Peers, loadgen: Path, count: int | None) -> None:
    if scenario == "restart":
        with new_folder() as folder:
            print(restart(folder))
        return
    for name, running in peers.items():
        with new_folder() as folder, running(folder) as nodes:
            if scenario == "mqtt-return":
                outcome = asyncio.run(mqtt_return(nodes, count or 10_000))
            else:
                fault = signal.SIGKILL if scenario == "kill" else signal.SIGSTOP
                outcome = takeover(nodes, fault, loadgen, count or 10_000_000)
            print(f"{name}: {outcome}", flush=True)


def takeover(nodes: list[Node], fault: int, loadgen: Path, messages: int) -> str:
    """Strikes the node of a queue with a backlog, and times a confirm through another."""
    import pika
    from api_client import Api

    fill = [loadgen, "backlog-fill", *QUORUM, "--size", 1024, "--messages", messages]
    if not report_of([*fill, "--offset", nodes[0].offset, "--timeout", 3600])["ok"]:
        sys.exit("the queue could not be filled")
    with Api(port=15672 + nodes[0].offset) as api:
        owner = api.get("queues", "/", BACKLOG)["node"]
    victim = next(it for it in nodes if it.name == owner)
    other = next(it for it in nodes if it is not victim)
    where = pika.ConnectionParameters(HOST, 5672 + other.offset, heartbeat=0)
    with pika.BlockingConnection(where) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish("", BACKLOG, b"before")
        victim.send_signal(fault)
        started = time.monotonic()
        channel.basic_publish("", BACKLOG, b"after")
        pause = time.monotonic() - started
    victim.send_signal(signal.SIGKILL)
    return f"confirms resume after {pause:.1f} s, with {messages:,} messages waiting"


async def mqtt_return(nodes: list[Node], clients: int) -> str:
    """All clients of a node that is killed connect to the two others at once."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    victim, *others = nodes
    writers = []
    for first in range(0, clients, 500):
        numbers = range(first, min(first + 500, clients))
        connecting = (connect_device(victim.offset, it) for it in numbers)
        writers += [writer for _, writer in await asyncio.gather(*connecting)]
    victim.send_signal(signal.SIGKILL)
    started, times = time.monotonic(), []
    for writer in writers:
        writer.close()

    async def come_back(number: int) -> asyncio.StreamWriter:
        _, writer = await connect_device(others[number % 2].offset, number)
        times.append(time.monotonic() - started)
        return writer

    returning = asyncio.gather(*map(come_back, range(clients)))
    for writer in await asyncio.wait_for(returning, PATIENCE):
        writer.close()
    return f"the first of {clients:,} is back after {times[0]:.1f} s, the last after {times[-1]:.1f} s"


def restart(folder: Path) -> str:
    """What NATS sends while all nodes start with 200 MiB in 40 queues, and list those."""
    from support.cluster import Cluster

    def sent() -> int:
        nodes = (
            it.report("connz", state="all")["connections"] for it in cluster.servers
        )
        return sum(it["out_bytes"] for each in nodes for it in each)

    with Cluster(folder, {"cluster.shards": SHARDS}) as cluster:
        channel = cluster.start().nodes[0].amqp().conn.channel()
        channel.confirm_delivery()
        queues = [f"q{it}" for it in range(40)]
        for queue in queues:
            channel.queue_declare(
                queue, durable=True, arguments={"x-queue-type": "quorum"}
            )
        for queue in queues * 80:
            channel.basic_publish("", queue, bytes(64 << 10))
        for node in cluster.nodes:
            node.kill()
        before, started = sent(), time.monotonic()
        channel = cluster.start().nodes[0].amqp().conn.channel()
        for queue in queues:
            channel.queue_declare(queue, passive=True)
        seconds = time.monotonic() - started
        return f"NATS sends {(sent() - before) >> 20} MiB, and all queues serve after {seconds:.1f} s"
