"""What MQTT sessions cost each node of a cluster, with their subscriptions in the catalogue and in shards."""

import asyncio
import time
from pathlib import Path

from .brokers import new_folder
from .devices import connect_device, retain_and_leave

AT_ONCE = 1500
NODE_COUNTS = (3, 9)
# Either number of nodes shares these out evenly.
SHARDS = 18


def compare(count: int | None) -> None:
    devices = count or 60_000
    for nodes in NODE_COUNTS:
        for place, threshold in (("the catalogue", 10 * devices), ("shards", 0)):
            with new_folder() as folder:
                outcome = measure(folder, nodes, devices, threshold)
            print(f"{nodes} nodes, in {place}: {outcome}", flush=True)


def measure(folder: Path, node_count: int, devices: int, threshold: int) -> str:
    from support.cluster import Cluster
    from usage import cpu_seconds, megabytes

    settings = {"cluster.shards": SHARDS, "cluster.shard_sessions_at": threshold}
    with Cluster(folder, settings) as cluster:
        while len(cluster.nodes) < node_count:
            cluster.add_node()
        nodes = cluster.start().nodes
        before = [(megabytes(it, "VmRSS"), cpu_seconds(it)) for it in nodes]
        started = time.monotonic()
        asyncio.run(visit([it.offset for it in nodes], devices))
        rate = devices / (time.monotonic() - started)
        used = list(zip(nodes, before, strict=True))
        memory = max(megabytes(it, "VmRSS") - first for it, (first, _) in used)
        cpu = max(cpu_seconds(it) - first for it, (_, first) in used)
    return f"{devices:,} sessions are made at {rate:,.0f} a second, and take a node at most {memory:.0f} MB and {cpu:.1f} s of CPU"


async def visit(offsets: list[int], devices: int) -> None:
    """Each device connects to the next node, subscribes, retains its state and leaves."""

    async def one_after_another(first: int) -> None:
        for number in range(first, devices, AT_ONCE):
            device = await connect_device(offsets[number % len(offsets)], number)
            await retain_and_leave(device, f"state/{number}")

    await asyncio.gather(*map(one_after_another, range(AT_ONCE)))
