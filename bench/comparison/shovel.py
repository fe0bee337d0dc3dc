"""A confirmed shovel between two brokers of one kind, each on a core of its own."""

import base64
import json
import time
import urllib.request
from dataclasses import replace
from typing import Any

from .brokers import FERRYMQ, Bench, new_folder
from .races import QUORUM, RABBITMQ, Race, Result, median_round

# The queue that `backlog-fill` leaves, and `backlog-drain` checks.
QUEUE = "loadgen.backlog"
# Each takes its brokers a few seconds.
MESSAGES = {FERRYMQ: 2_000_000, RABBITMQ: 200_000}
LONGEST_SECONDS = 600
POLL_SECONDS = 0.05
DESTINATION_OFFSET = 50


def request(offset: int, path: str, body: object = None) -> Any:
    login = base64.b64encode(b"guest:guest").decode()
    call = urllib.request.Request(
        f"http://127.0.0.1:{15672 + offset}/api/{path}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Basic {login}", "Content-Type": "application/json"},
        method="GET" if body is None else "PUT",
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(call) as response:
        return json.loads(response.read() or "null")


def rate(bench: Bench, name: str) -> float:
    """The time is from making the shovel until it has deleted itself, with all confirmed."""
    near = replace(bench, plugins="rabbitmq_shovel")
    far = replace(bench, offset=bench.offset + DESTINATION_OFFSET, core=1)
    count, offset = MESSAGES[name], near.offset_of(name)
    shovel = {
        "src-uri": "amqp://",
        "src-queue": QUEUE,
        "src-delete-after": count,
        "dest-uri": f"amqp://127.0.0.1:{5672 + far.offset_of(name)}",
        "dest-queue": QUEUE,
        "dest-queue-args": {"x-queue-type": "quorum"},
    }
    with (
        new_folder() as near_folder,
        new_folder() as far_folder,
        near.running(name, near_folder) as source,
        far.running(name, far_folder) as destination,
    ):
        near.load(source, "backlog-fill", "--messages", count, *QUORUM)
        start = time.monotonic()
        request(offset, "parameters/shovel/%2F/bench", {"value": shovel})
        while request(offset, "parameters/shovel"):
            if time.monotonic() - start > LONGEST_SECONDS:
                raise TimeoutError(f"the shovel of {name} has not ended")
            time.sleep(POLL_SECONDS)
        seconds = time.monotonic() - start
        far.load(destination, "backlog-drain", "--messages", count, *QUORUM)
    bench.has_failed |= near.has_failed or far.has_failed
    return count / seconds


def run(bench: Bench, rounds: int) -> Result:
    race = Race("shovel", RABBITMQ)
    return median_round(
        [
            Result(race, rate(bench, FERRYMQ), rate(bench, RABBITMQ))
            for _ in range(rounds)
        ]
    )
