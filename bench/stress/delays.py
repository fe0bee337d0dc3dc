"""Cases in which one client's wait must not grow with what the broker holds for others."""

import contextlib
import itertools
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import usage
import workload
from amqp_clients import Wire
from api_client import Api
from broker import Broker
from figures import Case, Figure
from pika.spec import Queue, Tx
from workload import amqp, encode, names

SLOW_SYNCS = b"""
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) { usleep(10000); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(10000); return syscall(SYS_fdatasync, file); }
"""


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


@contextlib.contextmanager
def bystanders(count: int) -> Iterator[list[float]]:
    """Each sends one durable message at a time. The list gets their waits, in ms."""
    done = threading.Event()
    waits: list[float] = []

    def send() -> None:
        with amqp() as client:
            client.declare(["bystander"], {"x-max-length": 10})
            while not (waits and done.wait(0.003)):
                waits.append(milliseconds(lambda: client.fill("bystander", 1, 1)))

    with ThreadPoolExecutor(count) as pool:
        senders = [pool.submit(send) for _ in range(count)]
        try:
            yield waits
        finally:
            done.set()
        for sender in senders:
            sender.result()


def restart_with_slow_syncs(broker: Broker) -> None:
    """Each sync takes 10 ms longer from now on. This needs a C compiler."""
    library = broker.data.parent / "slow-syncs.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", str(library)]
    subprocess.run(build, input=SLOW_SYNCS, check=True)
    broker.stop()
    broker.start(command=["env", f"LD_PRELOAD={library}", *broker.command()])


def slow_sync_drain(broker: Broker, consumers: int) -> Iterator[Figure]:
    """100 MB are drained beside durable publishers, without slow consumers and with."""

    def drain(queue: str) -> float:
        with amqp() as client, bystanders(3):
            client.consume(queue, acknowledges=False)
            return milliseconds(lambda: client.receive(6000))

    with amqp() as client:
        client.declare(["first", "second"])
        client.fill("first", 6000, 16 << 10)
        client.fill("second", 6000, 16 << 10)
    restart_with_slow_syncs(broker)
    alone = drain("first")
    with contextlib.ExitStack() as stack:
        publisher = stack.enter_context(amqp())
        for queue in names("slow", consumers):
            publisher.declare([queue])
            stack.enter_context(amqp()).consume(queue, prefetch=1)
            publisher.fill(queue, 500, 16 << 10)
        yield Figure("times as long", drain("second") / alone, 3)


def headers(broker: Broker, bindings: int) -> Iterator[Figure]:
    """There is a binding for each tenant, and each message matches one."""
    messages = 10_000
    with amqp() as client:
        queue = client.wire.queue()
        tenants: list[workload.Arguments] = [
            {"tenant": tenant, "kind": "order"} for tenant in names("t", bindings)
        ]
        for tenant in tenants:
            bind = Queue.Bind(queue=queue, exchange="amq.headers", arguments=tenant)
            client.wire.call(bind)
        before = usage.cpu_seconds(broker)
        chosen = itertools.islice(itertools.cycle(tenants), messages)
        client.publish(encode("amq.headers", "", b"x", tenant) for tenant in chosen)
        spent = usage.cpu_seconds(broker) - before
        assert client.depth(queue) == messages
    yield Figure("CPU for a message, µs", spent * 1e6 / messages, 60)


def retained_wildcard(broker: Broker, messages: int) -> Iterator[Figure]:
    """Ten of the devices have an alarm."""
    workload.retain((f"dev/{it}/state" for it in range(messages)), 64)
    workload.retain((f"dev/{it * messages // 10}/alarm" for it in range(10)), 64)
    usage.settle(broker)
    with contextlib.closing(workload.mqtt("watcher")) as client:

        def fetch() -> None:
            client.subscribe("dev/+/alarm")
            client.payloads(10)

        client.ping()
        # Each device is a branch that the filter may match.
        limit = max(20, messages / 10_000)
        yield Figure("`dev/+/alarm`, ms", milliseconds(fetch), limit)


def listing(broker: Broker, queues: int) -> Iterator[Figure]:
    with amqp() as client, Api() as api:
        client.declare(names("q", queues))
        api.get("whoami")
        usage.settle(broker)
        before = usage.reset_peak(broker)
        page = milliseconds(lambda: api.get("queues", page=1, page_size=100))
        overview = milliseconds(lambda: api.get("overview"))
        # Both have to look at every queue.
        limit = max(50, queues / 2000)
        yield Figure("a page of queues, ms", page, limit)
        yield Figure("the overview, ms", overview, limit)
        yield Figure("peak growth, MB", usage.megabytes(broker, "VmHWM") - before, 10)


def large_transaction(broker: Broker, messages: int) -> Iterator[Figure]:
    """Each million is a transaction, since several would pass the limit of one."""
    with amqp() as client, Wire() as wire:
        client.declare(["q"])
        wire.open().call(Tx.Select())
        wire.sock.settimeout(workload.PATIENCE)
        with bystanders(1) as waits:
            message = encode("", "q", b"x")
            for left in range(messages, 0, -(10**6)):
                staged = itertools.repeat(message, min(left, 10**6))
                for burst in workload.bursts(staged):
                    wire.send(*burst)
                answer = wire.call(Tx.Commit())
                assert isinstance(answer, Tx.CommitOk), answer
        assert client.depth("q") == messages
    yield Figure("a bystander's longest wait, ms", max(waits), 1000)


CASES = {
    "slow-sync-drain": Case(slow_sync_drain, 8, "slow consumers"),
    "headers": Case(headers, 10_000, "bindings"),
    "retained-wildcard": Case(retained_wildcard, 200_000, "messages"),
    "listing": Case(listing, 100_000, "queues"),
    "transaction": Case(large_transaction, 10**6, "messages"),
}
