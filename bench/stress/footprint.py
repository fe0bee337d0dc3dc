"""Cases in which memory and disk must follow the payload, however many hold it."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial

import neglect
import usage
import workload
from broker import Broker
from figures import Case, Figure
from mqtt_clients import Kind
from pika.spec import Queue
from workload import amqp, encode, names

# What a broker may use for itself and its buffers, in MB of memory and again of disk.
ALLOWANCE = 100
# What it may use besides for each thing that it keeps track of, in MB.
PER_SESSION = (2**30 / 1e6 - ALLOWANCE) / 10**6  # So a million fit in 1 GiB.
PER_QUEUE = 2 / 1000
PER_CONNECTION = 200 / 1000
PER_RETAINED = 200 / 10**6
LARGE = 8 << 20
DAY_MS = 86_400_000
GIVE_BACK_SECONDS = 30


def memory(broker: Broker, limit: float, when: str = "") -> Figure:
    usage.settle(broker)
    return Figure(f"memory{when}, MB", usage.megabytes(broker, "VmRSS"), limit)


def disk(broker: Broker, limit: float) -> Figure:
    workload.pass_checkpoints()
    usage.settle(broker)
    return Figure("disk, MB", usage.disk_megabytes(broker), limit)


def after_restart(broker: Broker, limit: float) -> Figure:
    broker.restart("kill")
    return memory(broker, limit, " after a restart")


def dropped_in_flight(broker: Broker, sessions: int) -> Iterator[Figure]:
    """The sessions are sent ten broadcasts of 50 KB, and drop before any PUBACK."""
    devices = workload.devices(range(sessions))
    workload.broadcast(10, 50_000)
    for device in devices:
        for _ in range(10):
            device.expect(Kind.PUBLISH)
        workload.drop(device)
    limit = ALLOWANCE + sessions * PER_QUEUE
    yield memory(broker, limit)
    yield disk(broker, limit)
    yield after_restart(broker, limit)
    workload.check_broadcasts(10, 50_000)


def large_with_ttl(broker: Broker, queues: int) -> Iterator[Figure]:
    with amqp() as client:
        client.declare(names("q", queues), {"x-message-ttl": DAY_MS}, "amq.fanout")
        client.publish([encode("amq.fanout", "", b"x" * LARGE)])
        assert client.depth("q0") == 1
    limit = ALLOWANCE + queues * PER_QUEUE
    yield memory(broker, limit)
    yield after_restart(broker, limit)


def slow_readers(protocol: str, broker: Broker, readers: int) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        for _ in range(readers):
            stack.enter_context(neglect.SUBSCRIBERS[protocol](False))
        neglect.publish(LARGE, LARGE)
        yield memory(broker, ALLOWANCE + readers * PER_CONNECTION)


def dead_workers(broker: Broker, queues: int) -> Iterator[Figure]:
    """On each queue in turn, a worker with no prefetch takes 40 MB and dies."""
    with amqp() as client:
        client.declare(names("q", queues))
        for queue in names("q", queues):
            client.fill(queue, 5000, 10_000)
    for queue in names("q", queues):
        with amqp() as worker:
            worker.consume(queue)
            worker.receive(3900)
    yield given_back(broker, 2 * ALLOWANCE)


def offline_broadcasts(
    count: int, size: int, broker: Broker, sessions: int
) -> Iterator[Figure]:
    workload.offline_devices(sessions)
    workload.broadcast(count, size)
    limit = ALLOWANCE + sessions * PER_SESSION
    yield memory(broker, limit)
    yield Figure("peak memory, MB", usage.megabytes(broker, "VmHWM"), limit)
    yield disk(broker, limit)
    yield after_restart(broker, limit)
    yield Figure("peak of the restart, MB", usage.megabytes(broker, "VmHWM"), limit)
    workload.check_broadcasts(count, size)


def trickle(broker: Broker, queues: int) -> Iterator[Figure]:
    """Each queue gets a hundred messages of 100 bytes, one at a time."""
    with amqp() as client:
        client.declare(names("q", queues))
        before = usage.megabytes(broker, "VmRSS")
        one_each = [encode("", queue, b"x" * 100) for queue in names("q", queues)]
        for _ in range(100):
            client.publish(one_each)
        assert client.depth("q0") == 100
    bodies = queues * 100 * 100 / 1e6
    yield memory(broker, before + max(bodies, ALLOWANCE))


def broadcasts_amid_purged(broker: Broker, megabytes: int) -> Iterator[Figure]:
    """Offline sessions are owed a broadcast for each 12 MB of a queue that is then purged."""
    workload.offline_devices(4000)
    rounds = range(0, megabytes, 12)
    with amqp() as client:
        client.declare(["busy"])
        for _ in rounds:
            client.fill("busy", 1200, 10_000)
            workload.broadcast(1, 5000)
        client.wire.call(Queue.Purge(queue="busy"))
    yield disk(broker, ALLOWANCE)
    workload.check_broadcasts(len(rounds), 5000)


def burst(broker: Broker, consumers: int) -> Iterator[Figure]:
    """Each consumer holds 30 MB for a moment, and then acknowledges it all."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(amqp()) for _ in range(consumers)]
        for queue, worker in zip(names("q", consumers), workers, strict=True):
            worker.declare([queue])
            worker.fill(queue, 30_000, 1000)
            worker.consume(queue)
            worker.receive(30_000)
        for worker in workers:
            worker.acknowledge_all()
    yield given_back(broker, ALLOWANCE)


def given_back(broker: Broker, limit: float) -> Figure:
    end = time.monotonic() + GIVE_BACK_SECONDS
    while usage.megabytes(broker, "VmRSS") > limit and time.monotonic() < end:
        time.sleep(1)
    return memory(broker, limit, " afterwards")


def retained(broker: Broker, messages: int) -> Iterator[Figure]:
    """The bodies, of 500 bytes each, do not fit in the limit."""
    workload.retain((f"dev/{it}/state" for it in range(messages)), 500)
    limit = ALLOWANCE + messages * PER_RETAINED
    yield memory(broker, limit)
    yield after_restart(broker, limit)


CASES = {
    "dropped-in-flight": Case(dropped_in_flight, 500, "sessions"),
    "large-with-ttl": Case(large_with_ttl, 100, "queues"),
    **{
        f"slow-readers, {protocol}": Case(
            partial(slow_readers, protocol), 50, "readers"
        )
        for protocol in neglect.SUBSCRIBERS
    },
    "dead-workers": Case(dead_workers, 10, "queues"),
    "offline-20-of-5k": Case(partial(offline_broadcasts, 20, 5000), 50_000, "sessions"),
    "offline-100-of-3k": Case(partial(offline_broadcasts, 100, 3000), 2000, "sessions"),
    "offline-million": Case(partial(offline_broadcasts, 100, 3000), 10**6, "sessions"),
    "trickle": Case(trickle, 20_000, "queues"),
    "broadcasts-amid-purged": Case(broadcasts_amid_purged, 400, "MB"),
    "burst": Case(burst, 10, "consumers"),
    "retained-bodies": Case(retained, 10**6, "messages"),
}
