"""Alarms, a disk that is really full, too few descriptors, and a consumer that holds too much."""

import contextlib
import errno
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from amqp_clients import (
    AMQP_PORT,
    HOST,
    Client,
    Wire,
    channel_error,
    eventually,
    publish_frames,
)
from callers import CALLERS, Refused
from pika.exceptions import AMQPError
from pika.spec import Basic, Confirm, Connection

MB = 10**6
PERSISTENT = b"\x10\x00\x02"
REQUESTS = [it for it in CALLERS if it in ("http", "ums")]
CONNECTED = [it for it in CALLERS if it not in REQUESTS]


class SmallDisk:
    """A file system in memory, which only a namespace of its own sees."""

    def __init__(self, holder, mount_point):
        self.enter = [
            "nsenter",
            "--preserve-credentials",
            "-U",
            "-m",
            "-t",
            str(holder.pid),
        ]
        self._filler = Path(f"/proc/{holder.pid}/root{mount_point}/filler")

    def fill(self, leaving=0):
        free = os.statvfs(self._filler.parent)
        with self._filler.open("ab", buffering=0) as filler:
            try:
                for _ in range(
                    free.f_bavail - leaving // free.f_frsize + (not leaving)
                ):
                    filler.write(bytes(free.f_frsize))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def clear(self):
        self._filler.unlink()


@pytest.fixture
def disk(idle_broker):
    idle_broker.data.mkdir()
    script = 'mount -t tmpfs -o size=200m none "$0" && echo mounted && exec cat'
    command = ["unshare", "-Urm", "sh", "-c", script, idle_broker.data]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine gives no mount namespace")
        yield SmallDisk(holder, idle_broker.data)


def start_on(disk, broker, config=""):
    return broker.start(command=disk.enter + broker.command(config))


def states(api):
    return sorted(it["state"] for it in api.get("connections"))


@pytest.mark.parametrize("protocol", CONNECTED)
def test_a_publisher_waits_out_an_alarm_while_a_consumer_drains(
    idle_broker, disk, api, protocol
):
    start_on(disk, idle_broker, "disk_free_limit.absolute = 150MB")
    with (
        Client() as consumer,
        CALLERS[protocol]() as publisher,
        ThreadPoolExecutor() as pool,
    ):
        queue = consumer.bound("amq.topic", "a.b")
        publisher.connect("guest", "guest", "/")
        publisher.publish("a.b")
        disk.fill(leaving=100 * MB)
        assert api.status("GET", "health", "checks", "alarms") == 503
        publishing = pool.submit(publisher.publish, "a.b")
        eventually(lambda: states(api) == ["blocked", "blocking"])
        assert len(consumer.drain(queue)) == 1
        assert not publishing.done()
        disk.clear()
        publishing.result()
        assert consumer.get(queue).body == b"m"


@pytest.mark.parametrize("protocol", REQUESTS)
def test_a_request_to_publish_is_refused_during_an_alarm(idle_broker, protocol):
    idle_broker.start("vm_memory_high_watermark.absolute = 1MB")
    with (
        CALLERS[protocol]() as publisher,
        pytest.raises(Refused, match="low on memory"),
    ):
        publisher.connect("guest", "guest", "/")
        publisher.publish("a.b")


def test_an_alarm_raises_itself_and_amqp_hears_of_both_ends(idle_broker, disk):
    start_on(disk, idle_broker, "disk_free_limit.absolute = 150MB")
    with Wire() as wire:
        wire.open(capabilities={"connection.blocked": True}).call(Confirm.Select())
        disk.fill(leaving=100 * MB)

        def answer():
            wire.publish("q")
            method = wire.method()
            return None if isinstance(method, Basic.Ack) else method

        assert eventually(answer).reason == "low on disk"
        disk.clear()
        assert {type(wire.method()), type(wire.method())} == {
            Connection.Unblocked,
            Basic.Ack,
        }


def test_a_memory_alarm_ends_when_the_memory_has_been_freed(idle_broker, api):
    idle_broker.start(
        "vm_memory_high_watermark.absolute = 120MB\nmax_unacked_size = 500MB"
    )
    with Client() as client:
        queue = client.queue()
        for _ in range(150):
            client.send(queue, bytes(MB))
        hoarder = client.consume(queue).wait(150)
        assert api.get("nodes")[0]["mem_alarm"]
        hoarder.ack(-1, multiple=True)
        eventually(lambda: "no longer low on memory" in idle_broker.log)


def test_the_memory_limit_is_a_share_of_the_containers(
    idle_broker, disk, api, tmp_path
):
    """Only in the broker's namespace does the control group seem to have this limit."""
    groups = dict(
        it.split(":")[1:] for it in Path("/proc/self/cgroup").read_text().split()
    )
    if "memory" in groups:
        real = Path(f"/sys/fs/cgroup/memory{groups['memory']}/memory.limit_in_bytes")
    else:
        real = Path(f"/sys/fs/cgroup{groups['']}/memory.max")
    if not real.exists():
        pytest.skip("this control group has no memory limit to stand in for")
    (seeming := tmp_path / "limit").write_text(f"{1000 * MB}\n")
    subprocess.run([*disk.enter, "mount", "--bind", seeming, real], check=True)
    start_on(disk, idle_broker)
    assert api.get("nodes")[0]["mem_limit"] == 600 * MB


class Publisher(Wire):
    """Numbers its messages, and counts those that have been confirmed."""

    def __init__(self):
        super().__init__()
        self.sent = self.confirmed = 0
        self.open().call(Confirm.Select())

    def publish_until(self, is_enough):
        """Returns false if the broker stops confirming before that."""
        self.sock.settimeout(2)
        with contextlib.suppress(TimeoutError):
            while not is_enough():
                if self.confirmed == self.sent:
                    self.sent += 1
                    body = b"%-100000d" % self.sent
                    self.send(*publish_frames(1, "q", body, PERSISTENT))
                self.confirmed = self.method().delivery_tag
        return is_enough()

    def publish_until_held_back(self, has_cause):
        """A pause without that cause may only be a slow sync, so it goes on after one."""
        eventually(lambda: not self.publish_until(lambda: False) and has_cause())


def drained_numbers(count):
    with Client() as client:
        inbox = client.consume("q", auto_ack=True).wait(count)
    return [int(it.body) for it in inbox]


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 17 * MB, 34 * MB])
def test_a_full_disk_loses_nothing_and_the_broker_goes_on(idle_broker, disk, api, room):
    """With more room it is the journal, the pack or the checkpoint that cannot be written."""
    config = "disk_free_limit.absolute = 0"
    start_on(disk, idle_broker, config)
    api.put("queues", "/", "q", durable=True)
    with Publisher() as publisher:
        disk.fill(leaving=room)
        publisher.publish_until_held_back(lambda: "No space left" in idle_broker.log)
        disk.clear()
        goal = publisher.confirmed + 200
        eventually(lambda: publisher.publish_until(lambda: publisher.confirmed >= goal))
    idle_broker.kill()
    start_on(disk, idle_broker, config)
    assert drained_numbers(goal) == list(range(1, goal + 1))


@pytest.mark.slow
def test_a_backlog_that_has_raised_the_alarm_can_be_drained(idle_broker, disk, api):
    start_on(disk, idle_broker)
    api.put("queues", "/", "q", durable=True)
    with Publisher() as publisher:
        publisher.publish_until_held_back(
            lambda: api.get("nodes")[0]["disk_free_alarm"]
        )
        count = publisher.confirmed
        assert drained_numbers(count)[:count] == list(range(1, count + 1))
        eventually(lambda: publisher.publish_until(lambda: publisher.confirmed > count))


def test_clients_cannot_take_the_descriptors_that_the_store_needs(idle_broker):
    idle_broker.start(command=["prlimit", "--nofile=100", *idle_broker.command()])
    with Client() as client, Publisher() as publisher, contextlib.ExitStack() as crowd:
        client.ch.queue_declare("q", durable=True)
        for _ in range(150):
            crowd.enter_context(socket.create_connection((HOST, AMQP_PORT)))
        eventually(lambda: "file descriptors" in idle_broker.log)
        # Through a checkpoint, and back from its pack.
        assert publisher.publish_until(lambda: publisher.confirmed == 400)
        assert int(client.get("q").body) == 1
    with eventually(try_to_connect) as client:
        assert client.depth("q") == 399
    assert "Too many open files" not in idle_broker.log


def try_to_connect():
    with contextlib.suppress(AMQPError):
        return Client()


def test_a_consumer_that_holds_too_much_waits_until_it_acknowledges(idle_broker):
    idle_broker.start("max_unacked_size = 1MiB")
    with Client() as client:
        queue, other = client.queue(), client.queue()
        client.send(queue, *["x" * 100_000] * 40)
        hoarder = client.consume(queue).wait(11).settle()
        assert len(hoarder) < 15
        assert "max_unacked_size" in idle_broker.log
        # The connection's other consumers go on.
        client.send(other, "m", "m")
        client.consume(other, prefetch=1).wait(1)
        with channel_error(406, "max_unacked_size"):
            client.channel().basic_get(other)
        while len(hoarder) < 40:
            hoarder.ack(-1, multiple=True)
            hoarder.wait(len(hoarder) + 1)
