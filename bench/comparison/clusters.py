"""Three nodes of each broker on loopback. Each function gives them once they are one cluster."""

import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .brokers import ROOT, START_SECONDS, is_listening

# The product's default, where the tests make do with fewer.
SHARDS = 64


@dataclass
class Node:
    name: str
    offset: int
    send_signal: Callable[[int], None]


@contextlib.contextmanager
def ferrymq(folder: Path) -> Iterator[list[Node]]:
    from support.cluster import Cluster

    with Cluster(folder, {"cluster.shards": SHARDS}) as cluster:
        yield [
            Node(it.name, it.offset, partial(os.kill, it.pid))
            for it in cluster.start().nodes
        ]


@contextlib.contextmanager
def rabbitmq(folder: Path) -> Iterator[list[Node]]:
    """With an epmd and a home folder of their own, so that they leave nothing behind."""
    from neighbour import RABBITMQ
    from ports import free_offset, free_port

    offsets = [free_offset() for _ in range(3)]
    cookie = folder / ".erlang.cookie"
    cookie.write_text(secrets.token_hex())
    cookie.chmod(0o400)
    settings = ["cluster_formation.peer_discovery_backend = classic_config"]
    settings += [
        f"cluster_formation.classic_config.nodes.{it} = reference{it}@localhost"
        for it in offsets
    ]
    env = os.environ | {
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(free_port()),
        "RABBIT_PREFIX": str(RABBITMQ.parent),
        "RABBIT_CONF": "\n".join(settings),
    }
    script = ROOT / "bench/rabbitmq"
    subprocess.run([script, "install"], check=True)
    with contextlib.ExitStack() as running:

        def launch(*command: object, **more: str) -> subprocess.Popen[bytes]:
            words = [*map(str, command)]
            process = subprocess.Popen(
                words, env=env | more, stdout=subprocess.DEVNULL, process_group=0
            )
            running.enter_context(process)
            running.callback(process.terminate)
            return process

        launch(RABBITMQ / "epmd")
        nodes = [launch(script, it, RABBIT_STATE=f"{folder}/{it}") for it in offsets]
        deadline = time.monotonic() + START_SECONDS
        while not all(
            is_listening(port + it) for port in (5672, 15672) for it in offsets
        ):
            if (
                any(it.poll() is not None for it in nodes)
                or time.monotonic() > deadline
            ):
                sys.exit("RabbitMQ did not start")
            time.sleep(0.2)
        if _replicas(offsets[0]) != len(offsets):
            sys.exit("RabbitMQ's nodes did not form one cluster")
        yield [
            Node(f"reference{offset}@localhost", offset, partial(os.killpg, it.pid))
            for offset, it in zip(offsets, nodes, strict=True)
        ]


def _replicas(offset: int) -> int:
    """Of a new quorum queue. A node that found no others would run alone, and faster."""
    from api_client import Api

    with Api(port=15672 + offset) as api:
        path = ("queues", "/", api.own("queues", "/", "probe"))
        api.put(*path, durable=True, arguments={"x-queue-type": "quorum"})
        return len(api.poll(*path, until=lambda queue: queue["members"])["members"])
